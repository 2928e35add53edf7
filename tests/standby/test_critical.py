"""Critical DAGs come first, and a single site pays for none of this."""

import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import update

from rayflow.protocol.work import Code
from rayflow.rules.lanes import MAX_PRIORITY, rank_of
from rayflow.rules.partitions import PARTITIONS
from rayflow.spec import DagSpec
from rayflow_storage import catalog, dags, schema
from rayflow_storage.database import Database
from rayflow_storage.tables.dags import dag
from tests.support.cli import invoke


def test_a_critical_dag_outranks_every_priority_but_its_backfills_do_not():
    lowest = {"team": -MAX_PRIORITY, "queue": -MAX_PRIORITY, "weight": -(2**40)}
    highest = {name: -value for name, value in lowest.items()}
    ranks = [
        rank_of(is_backfill=is_backfill, is_critical=is_critical, **priorities)
        for is_backfill in (True, False)
        for is_critical in (False, True)
        for priorities in (lowest, highest)
    ]

    assert ranks == sorted(set(ranks))
    assert max(map(abs, ranks)) < 2**63  # It is sent as msgpack.


def test_overdue_critical_dags_are_looked_at_before_all_others(database_url):
    past, future = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
    specs = [DagSpec(dag_id=name, tasks=(), tags=("critical",) if name > "a" else ()) for name in "abc"]
    code = Code(snapshot="s", file="f.py", origin="o")
    with closing(Database(database_url)) as database:
        schema.prepare(database)
        with catalog.writing(database) as connection:
            catalog.publish(connection, [catalog.Definition(s, s.digest(), "c", code) for s in specs], pause_new=False)
            connection.execute(update(dag).values(planned_version_id=dag.c.version_id, next_run_after=past))
            connection.execute(update(dag).where(dag.c.dag_id == "c").values(next_run_after=future))
            *first, last = dags.timetable(connection, range(PARTITIONS))

    assert (sorted(first), last) == ([("b", past, True), ("c", future, False)], ("a", past, False))


@pytest.mark.parametrize(
    ("other", "complaint"), [("", "There is no second site"), ("postgresql://west/db", "two PostgreSQL databases")]
)
def test_half_a_setup_is_named(home, other, complaint):
    env = {"RAYFLOW_SITE": "east", "RAYFLOW_OTHER_DATABASE_URL": other}

    assert complaint in invoke("site", "status", env=env, code=2).output


def test_the_supervisor_of_a_single_site_imports_nothing_heavy_and_starts_no_thread(home, tmp_path):
    code = """
import sys, threading
from rayflow_ui.cli import standing_by
standing_by.wait_for_turn(), standing_by.keep_watch()
print(sorted({"pydantic", "sqlalchemy", "rayflow_ui.standby"} & sys.modules.keys()), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[] 1\n"
