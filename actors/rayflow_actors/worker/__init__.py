"""The remote function: what runs in a Ray worker, around `rayflow.runtime`."""
