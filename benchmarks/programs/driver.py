"""For systems with no API of their own: the harness writes "FLOW SIZE" and is answered when that has run."""

import os
import sys

# Libraries print, so the answers get the only copy of the real standard output.
_answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)


def runs_of(flow, size):
    """The size to give each run. "many_runs" has that many runs, and each is given its number."""
    return range(size) if flow == "many_runs" else [size]


def serve(run):
    print("ready", file=_answers)
    for line in sys.stdin:
        flow, size = line.split()
        run(flow, int(size))
        print("done", file=_answers)
