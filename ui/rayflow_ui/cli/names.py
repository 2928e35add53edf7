"""The arguments that name a DAG, a run or a task, and their completion in the shell."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import click

from rayflow.client.api import Api
from rayflow.client.transport import PAGE, Record
from rayflow.errors import BadInput, NotFound, RayflowError
from rayflow_ui.cli import session
from rayflow_ui.cli.options import parse_time


def _completer(find: Callable[[Api, Any, str], Iterable[str]]) -> Callable[[click.Context, Any, str], list[str]]:
    def complete(context: click.Context, _: Any, begun: str) -> list[str]:
        with suppress(RayflowError), session.connect() as api:
            names = find(api, context.params.get("dag_id"), begun)
            return [name for name in names if name.startswith(begun) and name.isprintable()]
        return []

    return complete


@_completer
def dag_ids(api: Api, _: Any, begun: str) -> Iterable[str]:
    return (each.dag_id for each in api.dags.list(dag_id_pattern=begun, limit=PAGE))


@_completer
def run_ids(api: Api, dag_id: str, begun: str) -> Iterable[str]:
    return (each.dag_run_id for each in api.runs.list(dag_id, run_id_pattern=begun, order_by=["-run_after"], limit=50))


@_completer
def task_ids(api: Api, dag_id: str, _: str) -> Iterable[str]:
    return (each.task_id for each in api.dags.tasks(dag_id))


dag = click.argument("dag_id", shell_complete=dag_ids)
run = click.argument("run", shell_complete=run_ids)
task = click.argument("task_id", shell_complete=task_ids)


def find_run(dag_id: str, name: str) -> Record:
    """By its id, by its logical date, or as `latest`."""
    runs = session.api().runs
    try:
        return runs.get(dag_id, name)
    except NotFound:
        found = list(runs.list(dag_id, order_by=["-run_after"], limit=1)) if name == "latest" else []
        with suppress(ValueError):
            found = list(runs.list(dag_id, logical_date_gte=parse_time(name), logical_date_lte=parse_time(name)))
        if not found:
            raise
    if len(found) > 1:
        ids = ", ".join(each.dag_run_id for each in found[:5])
        raise BadInput(f"{len(found):,} runs have that logical date. Give a run's id: {ids}")
    return found[0]


def run_id(dag_id: str, name: str) -> str:
    return str(find_run(dag_id, name).dag_run_id)
