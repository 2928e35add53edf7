"""`rayflow drain`, `resume`, `stop`, `shards` and `doctor`."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import click

from rayflow.errors import RayflowError, Unavailable
from rayflow.rules.partitions import PARTITIONS
from rayflow_ui.cli import options, session
from rayflow_ui.cli.output import Row, end_as, lists, note

_PATIENCE = 120
_RESTART = 10  # Seconds for which shards that are being replaced may be away.
_UNANSWERED = "Tasks are on record as running, but no scheduler answers for them."
_timeout = click.option("--timeout", type=click.FloatRange(0), help="Give up waiting after this many seconds.")


def _wait(is_done: Callable[[Any], bool], timeout: float | None, complaint: str) -> None:
    began, told = time.monotonic(), 0
    while not is_done(engine := session.api().system.engine()):
        if timeout is not None and time.monotonic() - began > timeout:
            raise RayflowError(complaint.format(**engine))
        if engine["state"] == "draining" and engine["running"] not in (0, told):
            note(f"Still running: {(told := engine['running']):,}.")
        time.sleep(0.25)


def _drain(timeout: float | None) -> None:
    session.api().system.steer(state="draining")
    last_heard = time.monotonic()

    def is_drained(engine: Any) -> bool:
        nonlocal last_heard
        if engine["shards_up"]:
            last_heard = time.monotonic()
        elif time.monotonic() > last_heard + _PATIENCE:
            raise RayflowError(_UNANSWERED)
        # Shards that start later read the order for themselves.
        return not engine["running"] and (engine["is_settled"] or not engine["shards_up"])

    _wait(is_drained, timeout, "Still running: {running}. No task starts until `rayflow resume`.")


@click.command()
@click.option("--no-wait", is_flag=True, help="Only give the order, as for a scheduler that has not started yet.")
@_timeout
def drain(no_wait: bool, timeout: float | None) -> None:
    """Start no more tasks, and wait for the running ones.

    Runs are still created, and wait. It holds until `rayflow resume`, even through a restart.
    """
    if no_wait:
        session.api().system.steer(state="draining")
        return note("No task starts until `rayflow resume`.")
    _drain(timeout)
    note("Drained. `rayflow resume` lets tasks start again.")


@click.command()
def resume() -> None:
    """End a drain."""
    session.api().system.steer(state="running")
    note("Tasks may start.")


@click.command()
@click.option(
    "--now", is_flag=True, help="End the running tasks. Those that allow retries run again at the next start."
)
@_timeout
@options.yes
def stop(now: bool, timeout: float | None, yes: bool) -> None:
    """Wait for the running tasks, then stop the scheduler and its actors.

    Ray goes on, unless it is Rayflow's own. Unfinished runs go on at the next start.
    """
    try:
        _wait(lambda engine: engine["shards_up"], _RESTART, "No scheduler is running.")
    except RayflowError:
        if session.api().system.engine()["running"]:
            raise RayflowError(_UNANSWERED) from None
        return note("No scheduler is running.")
    if now:
        options.confirm("End all running tasks?", yes)
    else:
        _drain(timeout)
    try:
        session.api().system.steer(state="stopping")
        complaint = "The shards are still up: only a running `rayflow scheduler` can stop them."
        _wait(lambda engine: not engine["shards_up"], _PATIENCE, complaint)
    except Unavailable:
        if not session.server()[0]:  # Else the API server has stopped with the rest.
            raise
    note("Stopped.")


@click.command()
@click.argument("count", type=click.IntRange(1, PARTITIONS), required=False)
def shards(count: int | None) -> None:
    """Show the number of shards, or change it while tasks go on.

    The number stands until the setting `shards` is changed.
    """
    if count is not None and session.api().system.steer(shards=count)["shards_up"]:
        complaint = "There are not {shards} shards yet. Is `rayflow scheduler` running?"
        _wait(lambda engine: engine["is_settled"], _PATIENCE, complaint)
    click.echo("{shards_up} of {shards} shards are up.".format(**session.api().system.engine()))


@click.command()
@lists("check", "status", "detail", whole=True)
def doctor(limit: int | None) -> Iterable[Row]:
    """Check the database, the storage from every node, versions, and that some node serves each queue.

    Run it where the scheduler runs, with its settings. Exits with 1 if a check fails.
    """
    from rayflow.settings import load_settings
    from rayflow_actors.checkup import findings

    session.require_local("This opens the database and joins Ray")
    found = list(findings(load_settings()))
    end_as(all(each.status != "failed" for each in found))
    return [each._asdict() for each in found]
