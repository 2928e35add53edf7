"""What counts as old, on rows made by hand."""

from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import JSON, Boolean, Integer, LargeBinary, insert, select

from rayflow.errors import Conflict
from rayflow_storage import catalog, cleaning, sweeps
from rayflow_storage.cleaning import Survey
from rayflow_storage.tables import metadata
from rayflow_storage.tables.base import Instant


def day(number):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=number)


BLANK = {Instant: day(0), Boolean: False, Integer: 0, JSON: [], LargeBinary: b"", object: ""}


def add(database, table, /, **row):
    table = metadata.tables[table]
    required = [column for column in table.c if not column.nullable]
    blank = {each.name: next(BLANK[kind] for kind in BLANK if isinstance(each.type, kind)) for each in required}
    with database.write() as connection:
        connection.execute(insert(table).values(blank | row))


def add_run(database, key, dag_id, **row):
    times = {"run_after": day(key), "logical_date": day(key), "ended_at": day(key)}
    add(database, "dag_run", key=key, dag_id=dag_id, run_id=str(key), **times | row)


def test_a_run_stays_while_anything_may_need_it(database):
    for key in range(1, 10):
        add_run(
            database, key, "d", **{2: {"backfill_id": 1}, 3: {"backfill_id": 2}, 6: {"ended_at": None}}.get(key, {})
        )
    add_run(database, 0, "only_one")
    add(database, "job", key=1, run_key=4)
    add(database, "backfill", id=1, state="paused")
    add(database, "backfill", id=2, state="completed")

    with database.read() as connection:
        # 2 is of a backfill under way, 4 owes a callback, 5 is the past of the unfinished 6, and 9 is the latest.
        assert [each.key for each in cleaning.old_runs(connection, day(99))] == [1, 3, 7, 8]
        assert [each.key for each in cleaning.old_runs(connection, day(7))] == [1, 3]
    assert Survey(database, day(99), pretend=True).backfills() == [2]
    assert Survey(database, day(99), pretend=False).backfills() == []


def test_manual_and_dateless_runs_do_not_stand_in_for_the_past_of_a_scheduled_one(database):
    manual, dateless = {"run_type": "manual"}, {"run_type": "manual", "logical_date": None}
    for key, row in enumerate([{}, {}, manual, manual, dateless, {"ended_at": None}, {}, manual, manual, dateless], 1):
        add_run(database, key, "d", **row)

    with database.read() as connection:
        # The unfinished 6 waits on 2 with catch-up, else on 4. The next one will wait on 7 or 9.
        assert [each.key for each in cleaning.old_runs(connection, day(99))] == [1, 3, 5, 8]


def test_an_event_stays_until_it_is_consumed_and_its_runs_are_gone(database):
    add_run(database, 1, "d")
    add_run(database, 2, "d")
    for number in range(1, 7):
        add(database, "asset_event", id=number, name="table", timestamp=day(number))
    for number, run_key in {1: None, 2: 1, 3: 2, 4: 77}.items():
        add(database, "asset_delivery", event_id=number, run_key=run_key)

    assert sorted(Survey(database, day(99), pretend=True).events()) == [2, 4, 5]
    cleaning.delete_events(database, Survey(database, day(99), pretend=False).events())

    with database.read() as connection:
        assert sorted(connection.scalars(select(metadata.tables["asset_event"].c.id))) == [1, 2, 3, 6]
        assert sorted(connection.scalars(select(metadata.tables["asset_delivery"].c.event_id))) == [1, 2, 3]


def test_a_sweep_waits_for_writers_and_outdates_what_they_knew(database):
    def sweep():
        with sweeps.sweeping(database):
            pass

    with ThreadPoolExecutor(1) as beside:
        with sweeps.held_off(database) as so_far:
            swept = beside.submit(sweep)
            assert not wait([swept], timeout=0.1).done
        swept.result(30)

    with pytest.raises(Conflict), catalog.writing(database) as connection:
        sweeps.confirm(connection, so_far)
