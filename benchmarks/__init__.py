"""Rayflow beside its peers, on the same workloads in one run. See `scripts/bench --help`."""
