"""`rayflow approvals`."""

from collections.abc import Iterable
from typing import Any

import click

from rayflow_ui.cli import names, options
from rayflow_ui.cli.output import Row, lists, shows
from rayflow_ui.cli.session import api


def _flat(approval: Row) -> Row:
    where = {name: approval["task_instance"][name] for name in ("dag_id", "dag_run_id", "task_id", "map_index")}
    return where | {name: value for name, value in approval.items() if name != "task_instance"}


@click.group()
def approvals() -> None:
    """Answer the questions that tasks put to people."""


@approvals.command("list")
@click.argument("dag_id", default="~", shell_complete=names.dag_ids)
@click.option("--all", "with_closed", is_flag=True, help="Also those that wait no longer.")
@lists("dag_id", "task_id", "dag_run_id", "subject", "options", "chosen_options")
def list_(dag_id: str, with_closed: bool, limit: int | None) -> Iterable[Row]:
    """List the questions that wait for an answer, the oldest first."""
    still_open: dict[str, Any] = {} if with_closed else {"response_received": False, "state": ["deferred"]}
    return map(_flat, api().approvals.list(dag_id, order_by=["created_at"], limit=limit, **still_open))


@approvals.command()
@names.dag
@names.task
@names.run
@options.map_index
@shows()
def details(dag_id: str, task_id: str, run: str, map_index: int) -> Row:
    """Show a question in full."""
    return _flat(api().approvals.get(dag_id, names.run_id(dag_id, run), task_id, map_index))


@approvals.command()
@names.dag
@names.task
@names.run
@click.argument("chosen", metavar="OPTION...", nargs=-1, required=True)
@options.map_index
@options.json_object("--params", help="Values for the question's params.")
@shows("chosen_options", "params_input", "responded_at")
def answer(dag_id: str, task_id: str, run: str, chosen: tuple[str, ...], **more: Any) -> Row:
    """Answer a question with one or more of its options, such as Approve or Reject."""
    return api().approvals.answer(dag_id, names.run_id(dag_id, run), task_id, *chosen, **more)
