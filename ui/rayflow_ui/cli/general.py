"""The commands that belong to no group, and need no DAG file."""

from collections.abc import Iterable

import click
from click.shell_completion import get_completion_class

from rayflow.states import FINISHED
from rayflow_ui.cli import names, options
from rayflow_ui.cli.output import Row, lists, note
from rayflow_ui.cli.session import api

_ENDINGS = {
    "running": "It is running.",
    "success": "It has succeeded.",
    "failed": "It has failed.",
    "skipped": "It was skipped.",
    "upstream_failed": "A task before it has failed.",
}


@click.command()
@names.dag
@names.run
@click.argument("task_id", required=False, shell_complete=names.task_ids)
@click.option("--map-index", type=int, help="By default, one instance speaks for a mapped task.")
@lists("task_id", "state", "reason", whole=True)
def why(dag_id: str, run: str, task_id: str | None, map_index: int | None, limit: int | None) -> Iterable[Row]:
    """Say why a task is not running, or what keeps a run from succeeding.

    RUN is a run's id, its logical date, or `latest`.
    """
    return explain(dag_id, run, task_id, map_index)


def explain(dag_id: str, run: str, task_id: str | None, map_index: int | None) -> list[Row]:
    found = names.find_run(dag_id, run)
    waiting = {each.task_id: each for each in api().runs.why(dag_id, found.dag_run_id, task_id, map_index)}
    rows: dict[str, Row] = {}
    for name, each in waiting.items():
        state = "stuck" if each.stuck else "waiting"
        rows[name] = {"task_id": name, "map_index": each.map_index, "state": state, "reason": each.reason}
    indexes = [] if map_index is None else [map_index]
    # Of a mapped task, the instance that matters most.
    for states in (["failed"], ["running"], *([[]] if task_id else [])):
        for each in api().tasks.list(dag_id, found.dag_run_id, task_id=task_id, map_index=indexes, state=states):
            ended = "The run ended before it started." if found.end_date and each.state not in FINISHED else None
            reason = each.error or ended or _ENDINGS.get(each.state, f"It is {each.state or 'about to be scheduled'}.")
            row = {"task_id": each.task_id, "map_index": each.map_index, "state": each.state, "reason": reason}
            rows.setdefault(each.task_id, row)
            if task_id:
                return list(rows.values())
    if found.error or not rows:
        reason = found.error or f"The run's state is {found.state}."
        rows[""] = {"task_id": None, "map_index": None, "state": found.state, "reason": reason}
    return list(rows.values())


@click.command()
@options.yes
def rotate_fernet_key(yes: bool) -> None:
    """Encrypt all variables and connections under a new key."""
    options.confirm("Encrypt all variables and connections under a new key?", yes, asks_scripts=False)
    note(f"Variables and connections encrypted anew: {api().system.rotate_keys():,}. Back the key up.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, DAGs, runs and tasks.

    For bash, add this to ~/.bashrc: eval "$(rayflow completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(click.get_current_context().find_root().command, {}, "rayflow", "_RAYFLOW_COMPLETE").source())
