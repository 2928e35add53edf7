"""Turns DAG files into specs, snapshots and versions. Users' code runs only in short-lived child processes."""
