"""The questions that tasks have put to people, across all DAGs."""

from sqlalchemy import Connection, select

from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.listings.paging import Listing, Page, fetch
from rayflow_storage.tables.runs import approval, instance, run
from rayflow_storage.teams import Sight

# Not a join, which SQLite would begin by reading every task instance.
_IS_WAITED_FOR = (
    select(instance.c.state)
    .where(*(instance.c[name] == approval.c[name] for name in InstanceKey._fields), instance.c.state == "deferred")
    .exists()
)


def page_of(connection: Connection, page: Page, seen: Sight, *, answered: bool) -> Listing:
    query = select(approval, run.c.dag_id, run.c.run_id).join_from(approval, run, run.c.key == approval.c.run_key)
    which = [approval.c.answer.is_not(None)] if answered else [approval.c.answer.is_(None), _IS_WAITED_FOR]
    query = query.where(*which, *seen.of_dag(run.c.dag_id))
    return fetch(connection, query, page, {"asked_at": approval.c.asked_at}, list(approval.primary_key))
