"""Deleting runs and DAGs, and cleaning the database, for a caller. `cleaning` does the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from pydantic import Field

from rayflow.errors import BadInput
from rayflow_storage import audit
from rayflow_storage.listings import dags
from rayflow_ui.backend import Backend
from rayflow_ui.operations import cleaning
from rayflow_ui.operations.base import Input, Time
from rayflow_ui.operations.caller import Caller, Role, changes


class Cleaning(Input):
    before: Time = Field(description="Runs that ended before this go, and then all that nothing needs.")
    dry_run: bool = True


class Cleaned(cleaning.Cleaned):
    audit_entries: int


@changes(Role.USER)
def delete_dag_run(caller: Caller, dag_id: str, run_id: str) -> None:
    """With its values and logs. It must have ended."""
    with _in_steps(caller):
        cleaning.delete_runs(caller.backend, dag_id, [run_id])


@changes(Role.OPERATOR)
def delete_dag(caller: Caller, dag_id: str) -> None:
    """With its runs, which must have ended. If a file still defines it, it comes back when that is next imported."""
    remove_dag(caller, dag_id)


def remove_dag(caller: Caller, dag_id: str) -> None:
    """Within a change."""
    with caller.read() as connection:
        caller.change.entry.last_team = dags.get(connection, dag_id).team
    with _in_steps(caller):
        cleaning.delete_dag(caller.backend, dag_id)


@changes(Role.ADMIN)
def clean_database(caller: Caller, asked: Cleaning) -> Cleaned:
    """Rayflow's own. Remove old runs and audit entries, and the values, logs and versions that nothing needs."""
    if asked.dry_run:
        return clean(caller.backend, asked.before, dry_run=True)
    with _in_steps(caller):
        cleaned = clean(caller.backend, asked.before)
    caller.change.entry.details |= cleaned.model_dump()
    return cleaned


def clean(backend: Backend, before: datetime, dry_run: bool = False) -> Cleaned:
    cleaned = cleaning.clean(backend, before, dry_run)
    return Cleaned(**vars(cleaned), audit_entries=audit.prune(backend.database, before, dry_run))


@contextmanager
def _in_steps(caller: Caller) -> Iterator[None]:
    """Work that breaks off may have deleted something, so it is logged unless it was refused."""
    caller.change.has_acted = True
    try:
        yield
    except BadInput:
        caller.change.has_acted = False
        raise
