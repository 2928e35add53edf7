"""The cache and metrics in the database."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import insert, select

from rayflow.protocol.ml import Cached, GetCached, PutCached, RecordMetrics
from rayflow_storage import cache, cleaning, metrics
from rayflow_storage.batch import Batch
from rayflow_storage.tables.stores import asset_state

NOW = datetime.now(UTC)
HOUR = timedelta(hours=1)


def commit(database, batch):
    with database.write() as connection:
        for write, rows in batch.steps():
            connection.execute(write.build(connection.dialect), list(rows))


def test_an_entry_holds_within_its_scope_and_lifetime_and_then_goes(database):
    def find(key, scope="team", lifetime=None, at=NOW):
        with database.read() as connection:
            return cache.get(connection, batch, scope, GetCached(key=key, queue="", lifetime=lifetime), at)

    batch, entry = Batch(), Cached(source="a")
    for key, lifetime in {"brief": 3600, "used": None, "unused": None}.items():
        cache.save(batch, "team", PutCached(entries={key: entry}, queue="", lifetime=lifetime), NOW - 9 * HOUR)
    commit(database, batch)
    assert find("brief", at=NOW - 8.5 * HOUR) == find("used") == entry
    assert find("brief") is find("used", "other team") is find("used", lifetime=3600) is None
    commit(database, batch)
    with database.write() as connection:
        for key, end in {"over": NOW - HOUR, "later": NOW + HOUR, "never": None}.items():
            connection.execute(insert(asset_state).values(asset_name="a", key=key, value="1", expires_at=end))

    assert cleaning.delete_expired(database, NOW - 99 * HOUR, pretend=False) == 2
    assert cleaning.delete_expired(database, NOW - 5 * HOUR, pretend=False) == 1
    assert (find("used"), find("unused")) == (entry, None)
    with database.read() as connection:
        assert sorted(connection.scalars(select(asset_state.c.key))) == ["later", "never"]


def test_a_long_series_is_thinned_and_keeps_its_last_step(database):
    batch, whose = Batch(), {"run_key": 1, "task_id": "train", "map_index": -1}
    for step in range(100):
        metrics.record(batch, whose, RecordMetrics(try_number=1, values={"loss": step}, step=step), NOW)
    metrics.record(batch, whose, RecordMetrics(try_number=1, values={"rows": 7}), NOW)
    commit(database, batch)
    with database.read() as connection:
        found = [(each.name, each.step) for each in metrics.by_step(connection, 1, "train", most=4)]
    assert found == [("loss", 24), ("loss", 49), ("loss", 74), ("loss", 99), ("rows", None)]
