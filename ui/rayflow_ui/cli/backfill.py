"""`rayflow backfill`."""

import sys
import time
from collections.abc import Iterable
from typing import Any

import click

from rayflow.client.transport import Record
from rayflow_ui.cli import names, options
from rayflow_ui.cli.output import Row, end_as, lists, note, shows
from rayflow_ui.cli.session import api

_FIELDS = ("id", "dag_id", "state", "from_date", "to_date", "total_dates", "dates_taken")

_id = click.argument("backfill_id", type=int)


@click.group()
def backfill() -> None:
    """Run a DAG for a range of dates."""


@backfill.command()
@click.option("--dag-id", required=True, shell_complete=names.dag_ids)
@options.time("--from-date", required=True, help="The first logical date.")
@options.time("--to-date", required=True, help="The last logical date.")
@options.json_object("--dag-run-conf", help="Each run's conf.")
@click.option("--run-backwards", is_flag=True, help="The latest date first.")
@click.option("--max-active-runs", type=int, default=10, show_default=True)
@click.option(
    "--reprocess-behavior",
    type=click.Choice(["none", "failed", "completed"]),
    default="none",
    show_default=True,
    help="Which existing runs to do again.",
)
@click.option("--run-on-latest-version/--no-run-on-latest-version", default=True, help="For runs that are done again.")
@click.option("--task", "task_ids", multiple=True, shell_complete=names.task_ids, help="Only this task or task group.")
@click.option("-d", "--downstream", "include_downstream", is_flag=True, help="With all that follows those tasks.")
@options.dry_run
@click.option("--wait", is_flag=True, help="Show its progress, as `watch` does.")
@shows(*_FIELDS, "runs")
def create(dag_id: str, task_ids: tuple[str, ...], dry_run: bool, wait: bool, **how: Any) -> Row | list[Row]:
    """Start a backfill."""
    if dry_run:
        preview = api().backfills.preview(dag_id, task_ids=task_ids or None, **how)
        note(f"Dates to run: {len(preview.backfills):,}. Left alone: {len(preview.left_alone):,}.")
        return list(preview.backfills)
    created = api().backfills.create(dag_id, task_ids=task_ids or None, **how)
    if api().dags.get(dag_id).is_paused:
        note(f"The backfill waits until the DAG is unpaused: rayflow dags unpause {dag_id}")
    return _watch(created) if wait else created


@backfill.command()
@_id
@shows(*_FIELDS, "runs")
def watch(backfill_id: int) -> Row:
    """Show a backfill's progress until it is over. Exits with 1 if a run failed or it was cancelled."""
    return _watch(api().backfills.get(backfill_id))


def _watch(now: Record) -> Record:
    bar = click.progressbar(
        length=now.total_dates,
        label=f"Backfill {now.id}",
        show_pos=True,
        item_show_func=lambda text: text and str(text),
        file=sys.stderr,
    )
    try:
        with bar:
            while True:
                done = now.dates_taken - now.runs["queued"] - now.runs["running"]
                states = [f"{count:,} {state}" for state, count in now.runs.items() if count]
                bar.update(done - bar.pos, ", ".join(states + ["paused"] * now.is_paused))  # type: ignore[arg-type]
                bar.render_progress()
                if now.completed_at:
                    break
                time.sleep(0.25)
                now = api().backfills.get(now.id)
    except KeyboardInterrupt:
        note(f"The backfill goes on. To stop it: rayflow backfill cancel {now.id}")
        raise
    end_as(now.state == "completed" and not now.runs["failed"])
    return now


@backfill.command("list")
@click.option("--dag-id", shell_complete=names.dag_ids)
@click.option("--state", type=click.Choice(["running", "paused", "cancelled", "completed"]))
@lists(*_FIELDS)
def list_(**filters: Any) -> Iterable[Row]:
    """List backfills, the newest first."""
    return api().backfills.list(order_by=["-id"], **filters)


@backfill.command()
@_id
@shows()
def details(backfill_id: int) -> Row:
    """Show all that is known of a backfill."""
    return api().backfills.get(backfill_id)


@backfill.command()
@_id
@click.option("--state", type=click.Choice(["queued", "running", "success", "failed"]), multiple=True)
@lists("logical_date", "step", "dag_run_id", "state")
def dates(backfill_id: int, **filters: Any) -> Iterable[Row]:
    """List what became of each date."""
    return api().backfills.dates(backfill_id, **filters)


@backfill.command()
@_id
@shows(*_FIELDS)
def pause(backfill_id: int) -> Row:
    """Start no more of its runs. Those under way go on."""
    return api().backfills.pause(backfill_id)


@backfill.command()
@_id
@shows(*_FIELDS)
def unpause(backfill_id: int) -> Row:
    """Let it go on."""
    return api().backfills.unpause(backfill_id)


@backfill.command()
@_id
@options.yes
@shows(*_FIELDS)
def cancel(backfill_id: int, yes: bool) -> Row:
    """Fail its unfinished runs, and start no more."""
    options.confirm(f"Cancel backfill {backfill_id} of DAG {api().backfills.get(backfill_id).dag_id!r}?", yes)
    return api().backfills.cancel(backfill_id)
