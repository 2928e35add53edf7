"""What follows the loss of a value that was kept only in memory."""

from datetime import datetime

from rayflow.rules import surgery
from rayflow.rules.instances import Instance
from rayflow.rules.run import Changes, Run

REMAKES = 3  # How often in one run a task is run again for its lost values.


def affected(run: Run, producer: str) -> list[Instance]:
    """All that must run again, so that the run never mixes two versions of a value.

    That is every instance of the producer, since values are mostly lost together, and everything downstream.
    """
    chosen = surgery.select(run, [(producer, None)], downstream=True)
    widened = surgery.select(run, [(producer, None)], downstream=True, with_setups=True)
    # What a setup has made is still there, unless a teardown has begun.
    return widened if any(one.node.task.is_teardown and one.state for one in widened) else chosen


def remake(run: Run, chosen: list[Instance], producer: str, now: datetime, changes: Changes) -> list[Instance]:
    """Clear the chosen instances. The tries that this voids use up no retry, and those that had failed still do."""
    allowed = {one: max(one.max_tries + surgery.has_current_try(one), one.try_number) for one in chosen}
    reason = f"A scratch value of task {producer!r} was lost, so that task and all after it run again."
    kept = surgery.clear(run, chosen, now, changes, reason)
    for instance, max_tries in allowed.items():
        instance.max_tries = max_tries
    return kept
