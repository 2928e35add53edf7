"""`rayflow tasks`."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from rayflow.client.transport import Record
from rayflow.errors import BadInput, Conflict, NotFound
from rayflow_ui.cli import names, options
from rayflow_ui.cli.general import explain
from rayflow_ui.cli.output import Row, end_as, lists, note, show_rows, shows, write
from rayflow_ui.cli.session import api

_PREVIEWED = 30

_upstream = click.option("-u", "--upstream", "include_upstream", is_flag=True, help="With the tasks before.")
_downstream = click.option("-d", "--downstream", "include_downstream", is_flag=True, help="With the tasks after.")
_past = click.option("--past", "include_past", is_flag=True, help="Also in the runs with earlier logical dates.")
_future = click.option("--future", "include_future", is_flag=True, help="Also in those with later ones.")


def _instance(command: Callable[..., Any]) -> Callable[..., Any]:
    """In Airflow's order: the task comes before the run."""
    return names.dag(names.task(names.run(options.map_index(command))))


def clearing_options(command: Callable[..., Any]) -> Callable[..., Any]:
    failed = click.option("-f", "--only-failed", is_flag=True)
    running = click.option("-r", "--only-running", is_flag=True)
    latest = click.option("--run-on-latest-version", is_flag=True, help="By default, each run keeps its version.")
    return failed(running(latest(options.dry_run(options.yes(command)))))


def clear_after_preview(dag_id: str, dry_run: bool, yes: bool, **how: Any) -> None:
    _after_preview(partial(api().tasks.clear, dag_id, **how), "cleared", dry_run, yes)


def _after_preview(change: Callable[..., Record], done: str, dry_run: bool, yes: bool) -> None:
    if dry_run or not yes:
        preview = change(dry_run=True)
        shown = preview.task_instances[: None if dry_run else _PREVIEWED]
        show_rows(shown, ("dag_run_id", "task_id", "map_index", "state"), err=not dry_run)
        count = f"Task instances to be {done}: {preview.total_entries:,}."
        if dry_run or not shown:
            note(count)
            return
        options.confirm(f"{count} Go ahead?", yes)
    note(f"Task instances {done}: {change(dry_run=False).total_entries:,}.")


@click.group()
def tasks() -> None:
    """Look at tasks and their logs, and clear, mark or test them.

    RUN is a run's id, its logical date, or `latest`.
    """


@tasks.command("list")
@names.dag
@lists("task_id", "operator_name", "upstream_task_ids")
def list_(dag_id: str, limit: int | None) -> Iterable[Row]:
    """List a DAG's tasks."""
    return api().dags.tasks(dag_id, order_by="topological")


@tasks.command()
@names.dag
@names.run
@click.option("--state", multiple=True, help="Such as failed, running or none.")
@lists("task_id", "map_index", "state", "try_number", "start_date", "duration", "error")
def states_for_dag_run(dag_id: str, run: str, **filters: Any) -> Iterable[Row]:
    """List a run's task instances."""
    return api().tasks.list(dag_id, names.run_id(dag_id, run), **filters)


@tasks.command()
@_instance
def state(dag_id: str, task_id: str, run: str, map_index: int) -> None:
    """Print a task instance's state."""
    write(str(api().tasks.get(dag_id, names.run_id(dag_id, run), task_id, map_index).state))


@tasks.command()
@_instance
@click.option("--try-number", type=click.IntRange(1), help="[default: the latest]")
@shows()
def details(dag_id: str, task_id: str, run: str, map_index: int, try_number: int | None) -> Row:
    """Show all that is known of a task instance."""
    return api().tasks.get(dag_id, names.run_id(dag_id, run), task_id, map_index, try_number)


@tasks.command()
@_instance
def failed_deps(dag_id: str, task_id: str, run: str, map_index: int) -> None:
    """Say why a task is not running, as `rayflow why` does."""
    reasons = explain(dag_id, run, task_id, None if map_index < 0 else map_index)
    show_rows(reasons, ("task_id", "state", "reason"), whole=True)


@tasks.command()
@_instance
def render(dag_id: str, task_id: str, run: str, map_index: int) -> None:
    """Print a task's template fields as its latest try rendered them."""
    found = api().tasks.get(dag_id, names.run_id(dag_id, run), task_id, map_index)
    if not found.try_number:
        raise Conflict(f"Task {task_id!r} has not run in this run, and fields are rendered when it does.")
    for name, value in found.rendered_fields.items():
        write(f"# {name}\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")


@tasks.command()
@_instance
@click.option("--try-number", type=click.IntRange(1), help="[default: the latest]")
@click.option("-f", "--follow", is_flag=True, help="Wait for the try to start, and print its output until it ends.")
def logs(dag_id: str, task_id: str, run: str, map_index: int, try_number: int | None, follow: bool) -> None:
    """Print a task's log."""
    for text in api().tasks.log(dag_id, names.run_id(dag_id, run), task_id, map_index, try_number, follow=follow):
        write(text, end="")


@tasks.command()
@_instance
@click.option("--key", default="return_value", show_default=True)
def xcom(dag_id: str, task_id: str, run: str, map_index: int, key: str) -> None:
    """Print what a task returned or pushed, as JSON."""
    write(json.dumps(api().xcoms.get(dag_id, names.run_id(dag_id, run), task_id, key, map_index)))


@tasks.command()
@names.dag
@click.option("--run-id", "run", metavar="RUN", shell_complete=names.run_ids, help="By default, in all runs.")
@click.option("--task", "task_ids", multiple=True, shell_complete=names.task_ids, help="A task or a task group.")
@click.option("-t", "--task-regex", help="The tasks whose ids match.")
@options.time("-s", "--start-date", help="The first logical date.")
@options.time("-e", "--end-date", help="The last logical date.")
@_upstream
@_downstream
@_past
@_future
@clearing_options
def clear(dag_id: str, run: str | None, task_ids: tuple[str, ...], task_regex: str | None, **how: Any) -> None:
    """Run task instances again."""
    if task_regex is not None:
        pattern = options.regex(task_regex)
        matched = [each.task_id for each in api().dags.tasks(dag_id) if pattern.search(each.task_id)]
        if not matched:
            raise NotFound(f"No task of DAG {dag_id!r} matches {task_regex!r}.")
        task_ids += tuple(matched)
    run_id = None if run is None else names.run_id(dag_id, run)
    clear_after_preview(dag_id, run_id=run_id, task_ids=task_ids or None, **how)


@tasks.command()
@names.dag
@names.task
@names.run
@click.argument("state", type=click.Choice(["success", "failed", "skipped"]))
@click.option("--map-index", type=int, help="By default, all instances of a mapped task.")
@_upstream
@_downstream
@_past
@_future
@options.dry_run
@options.yes
def mark(dag_id: str, task_id: str, run: str, state: Any, dry_run: bool, yes: bool, **how: Any) -> None:
    """Set the state of a task, or of all tasks in a task group."""
    change = partial(api().tasks.mark, dag_id, names.run_id(dag_id, run), task_id, state, **how)
    _after_preview(change, f"marked as {state}", dry_run, yes)


@tasks.command()
@names.dag
@names.task
@click.argument("run", required=False, shell_complete=names.run_ids)
@click.option("--dagfile-path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.json_object("-t", "--task-params", help="Values for params.")
@options.json_object("--env-vars", help="Environment variables.")
def test(
    dag_id: str,
    task_id: str,
    run: str | None,
    dagfile_path: Path | None,
    task_params: dict[str, Any],
    env_vars: dict[str, Any],
) -> None:
    """Run one task once in this process, whatever it depends on, and store nothing. Exits with 1 if it fails.

    If RUN is a stored run, the task gets its dates, conf and XComs. Otherwise it is the logical date, by default now.
    """
    from rayflow_ui.cli.trying import try_task

    if bad := [name for name, value in env_vars.items() if not (name and isinstance(value, str)) or "=" in name]:
        raise BadInput(f"--env-vars takes names with texts, and {bad[0]!r} is none.")
    end_as(try_task(dag_id, task_id, dagfile_path, run, task_params, env_vars))
