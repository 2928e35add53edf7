"""Who may write, at each step of a promotion. The databases are real, and the watch is worked by hand."""

import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest
from cryptography.fernet import Fernet
from pydantic import SecretStr
from sqlalchemy import update

from rayflow.errors import Conflict, Stale, Unavailable
from rayflow.protocol.lookups import StoredVariable
from rayflow.settings import load_settings
from rayflow_actors.commands import GetStatus
from rayflow_actors.gateway import Gateway
from rayflow_storage import leases, orders, replication, schema, sites
from rayflow_storage.batch import Batch
from rayflow_storage.committing import Committer
from rayflow_storage.sites import NotActive, Role
from rayflow_storage.tables.sites import site
from rayflow_storage.vault import Vault
from rayflow_ui.backend import Backend
from rayflow_ui.operations import cleaning
from rayflow_ui.standby import promotion, supervised
from rayflow_ui.standby.pair import Pair
from rayflow_ui.standby.watch import Watch
from tests.support.cli import REPOSITORY, invoke, rayflow
from tests.support.postgres import Postgres
from tests.support.sites import two_places

pytestmark = pytest.mark.slow


class Side:
    def __init__(self, place):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in place.env.items():
                patch.setenv(name, value)
            self.settings = load_settings()
        self.place, self.pair = place, Pair(self.settings)
        self.watch = Watch(self.pair)

    @property
    def role(self):
        return self.pair.here().role

    def command(self, *words, code=0, **env):
        return invoke("site", *words, env=self.place.env | env, code=code).output

    def take_lease(self):
        with self.pair.own.write() as connection:
            return leases.take(connection, shard=0, shards=1, address="127.0.0.1:0", secret="")

    def leases(self):
        with self.pair.own.read() as connection:
            return leases.current(connection)

    def let_permit_run_out(self):
        with self.pair.own.write() as connection:
            connection.execute(update(site).values(vouched_at=sites.read(connection).now - 2 * sites.PERMIT))

    def stop_replicating(self):
        self.place.postgres.stop_replicating()
        self.pair.own.close()


@pytest.fixture(scope="module")
def primary(postgres):
    with Postgres() as server:
        yield server


@pytest.fixture
def sleeps(monkeypatch):
    """The permit outlasts any test, and a promotion only notes that it would wait it out."""
    noted, sleep = [], promotion.time.sleep
    monkeypatch.setattr(sites, "PERMIT", timedelta(hours=1))
    monkeypatch.setattr("time.sleep", lambda seconds: noted.append(seconds) if seconds > 3600 else sleep(seconds))
    return noted


@pytest.fixture
def both(tmp_path, primary, sleeps):
    with ExitStack() as stack:
        east, west = map(Side, stack.enter_context(two_places(tmp_path, primary)))
        stack.callback(primary.drop_database, east.place.env["RAYFLOW_DATABASE_URL"])
        stack.callback(east.watch.close)
        stack.callback(west.watch.close)
        schema.prepare(east.pair.own)
        with east.pair.own.write() as connection:
            sites.enrol(connection, "east")
            orders.begin(connection, 1)
            Vault(east.settings).put(connection, [StoredVariable(key="colour", value="teal")])
        east.lease = east.take_lease()
        west.place.postgres.catch_up()
        east.watch.ask_storage()
        east.watch.ask_database()
        west.place.postgres.catch_up()
        yield east, west


def test_a_promotion_fences_a_site_that_it_can_reach_and_need_not_wait(both, sleeps):
    east, west = both
    with east.pair.own.read() as connection, closing(Backend(east.settings)) as backend:
        shard = Committer(east.pair.own, connection, east.lease)
        with pytest.raises(NotActive, match="site 'west' has taken over"), backend.database.write():
            west.command("promote")  # While a write is under way.
        with pytest.raises(Stale):
            shard.commit(Batch())
    with pytest.raises(NotActive):
        east.take_lease()

    assert (east.role, west.role, sleeps) == (Role.FENCED, Role.ACTIVE, [])
    assert "is fenced" in east.command("promote", code=2)
    assert "is fenced" in east.command("go-alone", "--yes", code=2)


def test_a_shard_that_nobody_watches_commits_only_while_the_permit_lasts(both):
    east, _ = both
    with east.pair.own.write() as connection:
        sites.vouch(connection, 1, sites.read(connection).now + timedelta(hours=1))
    with east.pair.own.read() as connection:
        shard = Committer(east.pair.own, connection, east.lease)
        shard.commit(Batch())
        east.let_permit_run_out()
        with pytest.raises(Stale):
            shard.commit(Batch())
        east.command("go-alone", "--yes")
        shard.commit(Batch())


def test_an_interrupted_promotion_never_leads_to_the_old_shards_and_can_be_repeated(both, sleeps, monkeypatch):
    east, west = both
    west.place.cut(storage=False)
    assert (east.leases(), west.leases()) == ([east.lease], [])
    with pytest.raises(NotActive, match="is the standby"):
        Gateway(west.pair.own).send("any", GetStatus())

    with monkeypatch.context() as patch:
        patch.setattr(sites, "claim", Mock(side_effect=KeyboardInterrupt))
        west.command("promote", code=1)
    west.watch.act()
    assert (west.role, west.leases()) == (Role.PROMOTING, [])
    with pytest.raises(NotActive, match="not finished"):
        west.take_lease()

    west.command("promote")
    assert (west.role, west.leases(), len(sleeps)) == (Role.ACTIVE, [], 2)
    taken = west.take_lease()
    west.command("promote")
    west.watch.ask_storage()
    assert (west.role, west.leases(), west.pair.here().record.term) == (Role.ACTIVE, [taken], 2)


@pytest.mark.parametrize("how", ["it asks the database", "it asks the storage", "the new site finds it"])
def test_an_old_site_that_restarts_does_nothing_until_it_learns_that_it_is_fenced(both, how):
    east, west = both
    west.place.cut(storage=False)
    west.command("promote")
    east.let_permit_run_out()
    with pytest.raises(NotActive, match="is paused"):
        east.take_lease()

    west.place.mend()
    {"it asks the database": east.watch.ask_database, "it asks the storage": east.watch.ask_storage}.get(
        how, west.watch.ask_database
    )()
    assert (east.role, east.leases(), west.role) == (Role.FENCED, [], Role.ACTIVE)


def test_the_active_site_goes_on_while_it_has_either_witness_or_is_told_to(both, tmp_path):
    east, west = both
    east.let_permit_run_out()
    east.watch.ask_storage()  # The standby has left no note, so this storage may not be shared.
    east.watch.act()
    assert (east.role, east.leases()) == (Role.PAUSED, [])
    east.watch.ask_database()
    assert east.role is Role.ACTIVE

    east.place.cut(storage=False)
    west.pair.notes.leave(west.pair.here().record, "followed", "west")
    east.let_permit_run_out()
    east.watch.ask_storage()
    assert east.role is Role.ACTIVE

    (tmp_path / "unmounted").mkdir()
    east.place.lead_storage_to(tmp_path / "unmounted")  # It would not show a note of a promotion.
    east.let_permit_run_out()
    east.watch.ask_storage()
    assert east.role is Role.PAUSED

    east.place.cut(storage=True)
    for ask in (east.watch.ask_database, east.watch.ask_storage):
        with pytest.raises(Unavailable):
            ask()
    assert east.role is Role.PAUSED
    east.command("go-alone", "--yes")
    assert east.role is Role.ACTIVE
    east.command("go-alone", "--yes", RAYFLOW_SITE="", RAYFLOW_OTHER_DATABASE_URL="")
    assert east.role is Role.SINGLE


def test_a_standby_without_the_key_or_the_storage_says_so_and_is_not_promoted(both, tmp_path):
    east, west = both
    for env, complaint in (
        ({"RAYFLOW_FERNET_KEY": Fernet.generate_key().decode()}, "without the key"),
        ({"RAYFLOW_STORAGE_URL": str(tmp_path / "elsewhere")}, "is not that of site 'east'"),
        ({"RAYFLOW_SITE": "east"}, "Both sites are called"),
    ):
        assert complaint in west.command("status", code=1, **env)
        assert complaint in west.command("promote", code=2, **env)
    refusal = west.command("promote", code=2, RAYFLOW_STORAGE_URL="/dev/null/storage")
    assert "Cannot use the storage" in refusal and "--force" not in refusal
    east.watch.ask_storage()
    assert (east.role, west.role) == (Role.ACTIVE, Role.STANDBY)
    assert "PostgreSQL is running" in west.command("follow", west.place.postgres.data, code=2)
    assert "neither empty nor" in west.command("follow", tmp_path, code=2)
    assert "not that of an active site" in east.command("follow", tmp_path / "new", code=2)

    west.command("promote", "--force", RAYFLOW_FERNET_KEY="")
    assert (east.role, west.role) == (Role.FENCED, Role.ACTIVE)


def test_a_standby_that_the_active_site_has_not_seen_cannot_count_on_its_stopping(both):
    east, west = both
    east.command("go-alone", "--yes")
    west.place.postgres.catch_up()
    west.place.cut(storage=False)

    assert "has not seen this standby" in west.command("status", code=1)
    assert "has not seen this standby" in west.command("promote", code=2)
    assert "Stop it yourself" in west.command("promote", "--force")


def test_an_inactive_site_runs_nothing_and_leaves_the_shared_storage_alone(both, tmp_path):
    east, west = both
    (log := tmp_path / "storage/logs/123/of-a-run-that-it-has-not-heard-of").parent.mkdir(parents=True)
    log.touch()

    def clean(side):
        with closing(Backend(side.settings)) as backend:
            cleaning.clean(backend, datetime.now(UTC))

    refused = rayflow("run", REPOSITORY / "examples/languages/languages.py", env=west.place.env)
    assert refused.returncode and "is the standby" in refused.stderr and "Traceback" not in refused.stderr
    with pytest.raises(NotActive, match="is the standby"):
        clean(west)
    west.command("promote")
    with pytest.raises(NotActive, match="is fenced"):
        clean(east)
    assert log.exists()
    clean(west)
    assert not log.exists()


def test_a_switch_over_that_would_lose_something_leaves_the_other_site_active(both, monkeypatch):
    east, west = both
    with monkeypatch.context() as patch:
        patch.setattr(replication, "busy_workers", lambda _: 3)
        assert "3 of its tasks" in west.command("switch-over", "--wait", 0, code=2)
    assert (east.role, east.place.is_draining()) == (Role.ACTIVE, False)

    west.place.postgres.catch_up()
    west.stop_replicating()
    monkeypatch.setattr(promotion, "_STALLED_AFTER", 0.1)
    assert "would lose data" in west.command("switch-over", code=2)
    assert (east.role, east.place.is_draining(), west.role) == (Role.ACTIVE, False, Role.STANDBY)
    with east.pair.own.write() as connection:
        sites.vouch(connection, 1, west.pair.here().record.vouched_at + timedelta(hours=2))
    assert json.loads(west.command("status", "-o", "json", code=1))["lag_seconds"] == 7200

    with east.pair.own.write() as connection:
        sites.drain(connection, timedelta(seconds=-1))  # As a killed command leaves it.
    assert east.place.is_draining()
    east.watch.act()
    assert not east.place.is_draining()


def test_a_site_with_a_database_of_its_own_is_refused(both, primary):
    _, west = both
    unrelated = west.settings.model_copy(update={"database_url": SecretStr(primary.new_database())})
    with pytest.raises(Conflict, match="no replica of"):
        supervised.wait_for_turn(unrelated)
