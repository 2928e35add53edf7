"""The shortcuts that lists of instances take give what sorting all of them would."""

import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import insert, select, update

from benchmarks.seeding import BUSY_DAG, seed
from rayflow_storage import schema
from rayflow_storage.database import Database
from rayflow_storage.listings import instances
from rayflow_storage.listings.paging import Page
from rayflow_storage.tables.runs import approval, instance, run

START = datetime(2024, 1, 1, tzinfo=UTC)
COLUMNS = {
    "run_after": run.c.run_after,
    "logical_date": run.c.logical_date,
    "start_date": instance.c.started_at,
    "end_date": instance.c.ended_at,
    "task_id": instance.c.task_id,
}


@pytest.fixture
def connection(database_url):
    """Runs in no order, with ties, of which some have no logical date and some have not ended."""
    dice = random.Random(0)
    with closing(Database(database_url)) as database:
        schema.prepare(database)
        seed(database, 5, 400)
        with database.write() as writing:
            for key in range(1, 81):
                times = sorted(START + timedelta(hours=dice.randrange(30)) for _ in range(4))
                is_live = key % 17 == 0
                dates = {"run_after": times[0], "logical_date": times[1] if key % 9 else None}
                writing.execute(
                    update(run).where(run.c.key == key).values(dates | {"ended_at": None if is_live else times[3]})
                )
                own = {"started_at": times[1], "ended_at": None if is_live else times[2]}
                writing.execute(update(instance).where(instance.c.run_key == key).values(own))
            writing.execute(update(instance).where(instance.c.run_key % 30 == 1).values(state="failed"))
            asked = {"task_id": "task_1", "map_index": -1, "question": {}}
            rows = [asked | {"run_key": key, "asked_at": START - timedelta(hours=key)} for key in (1, 2, 31)]
            writing.execute(insert(approval), rows)
        with database.read() as reading:
            yield reading


def test_each_order_gives_the_same_pages_as_sorting_everything(connection):
    for states, of_runs in (((), []), (("failed",), []), ((), [run.c.dag_id == BUSY_DAG])):
        wanted = instances.Criteria(states=states)
        for name, column in COLUMNS.items():
            query = select(column.label("value"), *instance.primary_key).where(run.c.key == instance.c.run_key)
            rows = connection.execute(query.where(*of_runs, *wanted.conditions()))
            ascending = [tuple(row[1:]) for row in sorted(rows, key=lambda row: (row.value is None, *row))]
            for order, every in ((name, ascending), (f"-{name}", ascending[::-1])):
                for offset, limit in ((0, 1), (0, 7), (12, 30), (395, 10)):
                    page = Page(limit, offset, [order])
                    found, total = instances.search(connection, page, wanted, of_runs, is_huge=True)
                    keys = [(row.run_key, row.task_id, row.map_index) for row in found]
                    assert (keys, total) == (every[offset : offset + limit], len(every)), (order, offset)


def test_approvals_are_filtered_by_their_own_instances(connection):
    page = Page(order_by=["created_at"])
    found, total = instances.approval_page(connection, page, instances.Criteria(states=["failed"]), [])

    assert ([(row.run_key, row.task_id, row.state) for row in found], total) == (
        [(31, "task_1", "failed"), (1, "task_1", "failed")],
        2,
    )
