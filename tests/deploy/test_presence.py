"""What processes on different hosts learn of each other through the database."""

from contextlib import ExitStack, closing

import pytest
from cryptography.fernet import Fernet
from pydantic import SecretStr
from sqlalchemy import update

from rayflow.errors import BadInput, Conflict
from rayflow.protocol.lookups import StoredVariable
from rayflow.settings import Settings
from rayflow_actors.parser import pulse
from rayflow_storage import processes
from rayflow_storage.processes import Process
from rayflow_storage.tables.secrets import process
from rayflow_storage.vault import Vault
from rayflow_ui.backend import Backend
from rayflow_ui.operations import health
from rayflow_ui.presence import Presence
from tests.support.cli import invoke

KEY, OTHER_KEY = (Fernet.generate_key().decode() for _ in range(2))


class Hosts(ExitStack):
    def __init__(self, folder, database_url):
        super().__init__()
        self._folder, self._url = folder, SecretStr(database_url)
        self.backend = self.enter_context(closing(Backend(self.settings("reader"))))

    def settings(self, name, key=KEY, storage="shared"):
        own = {"fernet_key": key and SecretStr(key), "storage_url": str(self._folder / storage)}
        return Settings.model_construct(home=self._folder / name, database_url=self._url, **own)

    def join(self, name, problem=lambda: None, **settings):
        presence = Presence(self.settings(name, **settings), Process(name, "scheduler"), problem)
        self.enter_context(closing(presence)).join()
        return presence

    def parser(self, of=None):
        return health.check(self.backend, True, of).dag_processor.detail


@pytest.fixture
def hosts(tmp_path, database_url):
    with Hosts(tmp_path, database_url) as made:
        yield made


def test_no_host_makes_up_a_key(hosts, tmp_path):
    with pytest.raises(BadInput, match="RAYFLOW_FERNET_KEY"):
        hosts.join("a", key=None)

    assert not list(tmp_path.rglob("fernet.key"))


def test_another_key_is_refused_while_a_process_or_a_secret_has_the_first(hosts):
    first = hosts.join("a")
    with pytest.raises(BadInput, match="another fernet_key"):
        hosts.join("b", key=OTHER_KEY)
    with hosts.backend.database.write() as connection:
        Vault(hosts.settings("a")).put(connection, [StoredVariable(key="k", value="v")])
    first.close()

    with pytest.raises(Conflict, match="does not hold it"):
        hosts.join("b", key=OTHER_KEY)


def test_a_key_is_rotated_one_process_at_a_time(hosts):
    running = [hosts.join("a"), hosts.join("b")]
    for step, keys in enumerate((f"{KEY},{OTHER_KEY}", f"{OTHER_KEY},{KEY}", OTHER_KEY)):
        for name in "ab":
            running.pop(0).close()
            running.append(hosts.join(f"{name}{step}", key=keys))

    with hosts.backend.database.read() as connection:
        assert [each.id for each in processes.running(connection)] == ["a2", "b2"]


def test_another_storage_is_refused_even_if_it_was_once_in_use(hosts):
    hosts.join("earlier", storage="old").close()
    hosts.join("a")
    hosts.join("b")

    for storage in ("old", "new"):
        with pytest.raises(BadInput, match="another storage"):
            hosts.join("c", storage=storage)


def test_health_follows_the_parser_of_any_host(hosts):
    problems = [pulse.STALLED]
    assert hosts.parser() == pulse.ABSENT
    old = hosts.join("old", lambda: problems[-1])
    assert hosts.parser() == pulse.STALLED

    new = hosts.join("new")
    assert (hosts.parser(), hosts.parser(of="old")) == (None, pulse.STALLED)
    new.close()
    problems.append(None)
    old.renew()
    assert hosts.parser() is None


def test_a_scheduler_that_falls_silent_counts_as_gone(hosts):
    with hosts.backend.database.write() as connection:
        processes.note(connection, Process("killed", "scheduler"))
        connection.execute(update(process).values(seen_at=process.c.seen_at - processes.LAPSE - 1))

    assert hosts.parser() == pulse.ABSENT


def test_bad_arguments_are_refused(home, tmp_path):
    assert "RAYFLOW_RAY_ADDRESS" in invoke("scheduler", tmp_path, code=2).output
    assert "not a folder" in invoke("scheduler", tmp_path / "no", env={"RAYFLOW_RAY_ADDRESS": "auto"}, code=2).output
    assert "'nginx'" in invoke("api-server", "--proxy", "nginx", code=2).output
