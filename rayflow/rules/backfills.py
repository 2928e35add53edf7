"""What a backfill does about each of its dates."""

from typing import Literal

from rayflow.states import RUN_ENDED, DagRunState

MAX_RUNS = 100_000

Reprocess = Literal["none", "failed", "completed"]
Step = Literal["create", "redo", "exists", "in flight"]  # The last two leave the date alone, and say why.


def step_for(existing: DagRunState | None, reprocess: Reprocess, completes: bool = False) -> Step:
    """`existing` is the state of the run that has the date. A backfill of all tasks `completes` a run of only some."""
    if existing is None:
        return "create"
    if existing not in RUN_ENDED:
        return "in flight"
    is_wanted = completes or reprocess == "completed" or (reprocess == "failed" and existing is DagRunState.FAILED)
    return "redo" if is_wanted else "exists"
