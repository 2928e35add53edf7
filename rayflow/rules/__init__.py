"""Scheduling rules. Values go in and decisions come out: no clock, no I/O and no user code."""
