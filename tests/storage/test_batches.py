"""Fenced commits and the schema, on both databases."""

from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from rayflow.errors import BadInput, Stale, Unavailable
from rayflow.protocol.work import Value
from rayflow_storage import leases, schema, xcoms
from rayflow_storage.batch import Batch, put
from rayflow_storage.committing import Committer
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.tables import metadata
from rayflow_storage.tables.engine import pool
from rayflow_storage.tables.runs import xcom

NOW = datetime(2026, 1, 1, 0, 0, 0, 1, tzinfo=UTC)
INSTANCE = {"run_key": 2**60, "task_id": "task", "map_index": -1}


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        yield database


@pytest.fixture
def shard(database):
    """Takes a lease, and returns what commits under it."""
    schema.prepare(database)
    with database.read() as connection:

        def take(index=0, shards=1):
            with database.write() as writer:
                lease = leases.take(writer, shard=index, shards=shards, address="", secret="")
            return Committer(database, connection, lease)

        yield take


def pushes(*pairs):
    batch = Batch()
    for key, data in pairs:
        xcoms.save(batch, INSTANCE, key, data and Value(format="json", data=data), NOW)
    return batch


def stored(database):
    with database.read() as connection:
        return dict(connection.execute(select(xcom.c.key, xcom.c.data)).all())


def test_a_batch_keeps_its_order_and_text_stays_text(database, shard):
    odd = "100% '); DROP TABLE xcom; -- VALUES ON CONFLICT %s \\ 東京"
    shard().commit(pushes(("a", b"1"), ("a", b"2"), ("b", b"1"), ("b", None), (odd, None), (odd, b"\0\xff'")))

    assert stored(database) == {"a": b"2", odd: b"\0\xff'"}
    with database.read() as connection:
        assert set(connection.scalars(select(xcom.c.pushed_at))) == {NOW}


@pytest.mark.parametrize("successor", [(0, 2), (2, 3)], ids=["the same shard", "another shard count"])
def test_a_shard_that_has_been_replaced_cannot_write(database, shard, successor):
    old, new = shard(0, 2), shard(*successor)
    with pytest.raises(Stale):
        old.commit(pushes(("old", b"1")))
    new.commit(pushes(("new", b"1")))

    assert stored(database) == {"new": b"1"}


def test_a_shard_is_not_fenced_by_its_neighbour(database, shard):
    first, _ = shard(0, 2), shard(1, 2)
    first.commit(pushes(("first", b"1")))

    assert stored(database) == {"first": b"1"}


def test_a_batch_that_fails_leaves_nothing(database, shard):
    batch = pushes(("a", b"1"))
    batch.add(put(pool), dict.fromkeys(pool.c.keys()) | {"name": "no slots given"})
    with pytest.raises(Unavailable):
        shard().commit(batch)

    assert stored(database) == {}


def test_commits_are_synced(database):
    query, wanted = ("PRAGMA synchronous", 2) if database.is_sqlite else ("SHOW synchronous_commit", "on")
    with database.read() as connection:
        assert connection.scalar(text(query)) == wanted


def test_the_migrations_build_the_declared_schema(database):
    with database.write() as connection:
        schema.migrate(connection)
        context = MigrationContext.configure(connection, opts={"version_table": "rayflow_schema"})

        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == schema.revisions()[-1]


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [("CREATE TABLE dag (x INT)", "another program"), ("UPDATE rayflow_schema SET version_num = '9999'", "newer")],
)
def test_a_database_that_is_not_ours_is_refused(database, statement, complaint):
    if "UPDATE" in statement:
        schema.prepare(database)
    with database.write() as connection:
        connection.execute(text(statement))

    with pytest.raises(BadInput, match=complaint):
        schema.prepare(database)


def test_an_unreachable_database_is_named_without_its_password(tmp_path):
    with pytest.raises(Unavailable, match="Cannot use the database at postgresql") as raised:
        schema.prepare(Database(f"postgresql://me:hunter22@/name?host={tmp_path}"))

    assert "hunter22" not in str(raised.value)


def test_files_are_joined_and_read_by_range(storage_url):
    files = Files(storage_url)
    files.write("a/b", [b"012", memoryview(b"345"), b""])

    assert [files.read("a/b", *span) for span in ((), (2,), (2, 4), (3, 3))] == [b"012345", b"2345", b"23", b""]
    assert (files.exists("a/b"), files.exists("a/c")) == (True, False)


@pytest.mark.slow
def test_a_shard_that_falls_silent_while_it_takes_its_lease_does_not_hold_up_the_next(postgres):
    with closing(Database(postgres.new_database())) as database:
        schema.prepare(database)
        take = partial(leases.take, shard=0, shards=1, address="", secret="")
        with database.read() as silent:
            silent.exec_driver_sql("BEGIN")
            take(silent)
            with database.write() as connection:
                successor = take(connection)
            silent.invalidate()

        with database.read() as connection:
            assert leases.current(connection) == [successor]
