"""The commands of `rayflow dags` that are about runs."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import click

from rayflow.errors import Conflict
from rayflow.states import DagRunState, DagRunType
from rayflow_ui.cli import names, options
from rayflow_ui.cli.output import Row, end_as, lists, note, shows, write
from rayflow_ui.cli.session import api, need_engine
from rayflow_ui.cli.tasks import clear_after_preview, clearing_options

RUN_FIELDS = ("dag_id", "dag_run_id", "state", "logical_date", "start_date", "end_date")

group = click.Group()


@group.command()
@click.argument("dag_id", default="~", shell_complete=names.dag_ids)
@click.option("--state", type=click.Choice([each.value for each in DagRunState]), multiple=True)
@click.option("--no-backfill", is_flag=True)
@options.time("-s", "--start-date", "logical_date_gte", help="The first logical date.")
@options.time("-e", "--end-date", "logical_date_lte", help="The last logical date.")
@lists(*RUN_FIELDS)
def list_runs(dag_id: str, no_backfill: bool, **filters: Any) -> Iterable[Row]:
    """List the runs of a DAG, or of all, the newest first."""
    kinds = [each.value for each in DagRunType if no_backfill and each is not DagRunType.BACKFILL_JOB]
    return api().runs.list(dag_id, run_type=kinds, order_by=["-run_after"], **filters)


@group.command()
@names.dag
@names.run
def state(dag_id: str, run: str) -> None:
    """Print a run's state."""
    write(names.find_run(dag_id, run).state)


@group.command()
@names.dag
@click.option("-r", "--run-id")
@options.json_object("-c", "--conf", help="The run's conf, which overrides params.")
@options.time("-l", "--logical-date", help="By default the run has none.")
@click.option("--note", "text")
@click.option("--wait", is_flag=True, help="Until the run has ended. Exits with 1 if it failed.")
@shows(*RUN_FIELDS)
def trigger(
    dag_id: str, run_id: str | None, conf: dict[str, Any], logical_date: datetime | None, text: str | None, wait: bool
) -> Row:
    """Start a run."""
    is_paused = api().dags.get(dag_id).is_paused
    run = api().runs.trigger(dag_id, conf, run_id=run_id, logical_date=logical_date, note=text)
    if is_paused:
        note(f"The run waits until the DAG is unpaused: rayflow dags unpause {dag_id}")
    began = time.monotonic()
    while wait and not run.end_date:
        time.sleep(min(1, 0.02 + (time.monotonic() - began) / 10))
        run = api().runs.get(dag_id, run.dag_run_id)
    end_as(not wait or run.state == "success")
    return run


@group.command()
@names.dag
@click.option("--run-id", "run", metavar="RUN", required=True, shell_complete=names.run_ids)
@clearing_options
def clear(dag_id: str, run: str, **how: Any) -> None:
    """Run a run's tasks again. `rayflow tasks clear` can choose tasks and several runs."""
    clear_after_preview(dag_id, run_id=names.run_id(dag_id, run), **how)


@group.command()
@names.dag
@names.run
@options.yes
@shows(*RUN_FIELDS)
def cancel(dag_id: str, run: str, yes: bool) -> Row:
    """Fail an unfinished run, and stop its tasks."""
    found = names.find_run(dag_id, run)
    if found.end_date:
        raise Conflict(f"Run {found.dag_run_id!r} has ended already, as {found.state}.")
    options.confirm(f"Cancel run {found.dag_run_id!r} and stop its tasks?", yes)
    return api().runs.cancel(dag_id, found.dag_run_id)


@group.command()
@names.dag
@names.run
@click.argument("state", type=click.Choice(["success", "failed"]))
@options.yes
@shows(*RUN_FIELDS)
def mark(dag_id: str, run: str, state: Any, yes: bool) -> Row:
    """Set a run's state. Success marks all its tasks, and failed stops those that are unfinished."""
    run_id = names.run_id(dag_id, run)
    options.confirm(f"Mark run {run_id!r} as {state}?", yes)
    return api().runs.mark(dag_id, run_id, state)


@group.command()
@names.dag
@names.run
@options.yes
def delete_run(dag_id: str, run: str, yes: bool) -> None:
    """Delete a run that has ended, with its values and logs."""
    run_id = names.run_id(dag_id, run)
    options.confirm(f"Delete run {run_id!r} with its values and logs?", yes)
    need_engine()
    api().runs.delete(dag_id, run_id)
    note(f"Deleted run {run_id!r}.")
