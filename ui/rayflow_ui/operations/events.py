"""The audit log, which Airflow calls the event log."""

import json
from datetime import datetime

from pydantic import Field

from rayflow.errors import NotFound
from rayflow_storage import audit
from rayflow_storage.listings.paging import Page, Record
from rayflow_ui.operations.base import HugeList, Id, MapIndex, Model, Paging, Pattern, Some, Time, counted
from rayflow_ui.operations.caller import Caller, Role, reads


class Event(Model):
    event_log_id: int
    when: datetime
    event: str = Field(description="The name of the operation.")
    owner: str = Field(description="Who did it.")
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    extra: str = Field(description="What was asked, as JSON.")


class Events(HugeList):
    event_logs: list[Event]


class EventFilter(Paging):
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: MapIndex | None = None
    owner: str | None = None
    event: str | None = None
    included_events: Some[str] = []
    excluded_events: Some[str] = []
    before: Time | None = None
    after: Time | None = None
    dag_id_pattern: Pattern | None = None
    run_id_pattern: Pattern | None = None
    task_id_pattern: Pattern | None = None
    owner_pattern: Pattern | None = None
    event_pattern: Pattern | None = None


_COLUMNS = {"dag_id": "dag_id", "run_id": "run_id", "task_id": "task_id", "owner": "user_name", "event": "event"}


@reads(Role.VIEWER)
def get_event_logs(caller: Caller, wanted: EventFilter) -> Events:
    """Changes to the DAGs that you can see. An admin also gets those to users, teams, pools and secrets."""
    caller.backend.journal.flush()
    with caller.read() as connection:
        rows, total = audit.page_of(
            connection,
            wanted.page,
            caller.sight,
            only_dags=not caller.is_admin,
            exactly={column: getattr(wanted, name) for name, column in (_COLUMNS | {"map_index": "map_index"}).items()},
            patterns={column: getattr(wanted, f"{name}_pattern") for name, column in _COLUMNS.items()},
            events=wanted.included_events,
            other_than=wanted.excluded_events,
            after=wanted.after,
            before=wanted.before,
        )
    return Events(event_logs=[_event(row) for row in rows], **counted(total, wanted))


@reads(Role.VIEWER)
def get_event_log(caller: Caller, event_log_id: Id) -> Event:
    with caller.read() as connection:
        rows, _ = audit.page_of(
            connection, Page(), caller.sight, only_dags=not caller.is_admin, exactly={"id": event_log_id}
        )
    if not rows:
        raise NotFound(f"There is no event {event_log_id}.")
    return _event(rows[0])


def _event(row: Record) -> Event:
    extra = json.dumps(row.details, ensure_ascii=False)
    return Event(**row._asdict(), event_log_id=row.id, when=row.at, owner=row.user_name, extra=extra)
