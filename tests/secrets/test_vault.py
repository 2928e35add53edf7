"""The vault, on both databases."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.fernet import Fernet
from msgspec.structs import replace
from sqlalchemy import select

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.lookups import (
    GetConnection,
    GetVariable,
    ListVariables,
    SetVariable,
    StoredConnection,
    StoredVariable,
)
from rayflow.secrets.records import restored, shown
from rayflow.settings import Settings
from rayflow_storage import leases
from rayflow_storage.batch import Batch
from rayflow_storage.committing import Committer
from rayflow_storage.keyring import KEY_FILE, Keyring
from rayflow_storage.listings.paging import Page
from rayflow_storage.tables import secrets
from rayflow_storage.vault import Vault

WAREHOUSE = StoredConnection(
    conn_id="db", conn_type="postgres", password="hunter22", extra='{"token": "t0ken"}', port=1
)


def variable(key, value="value", **fields):
    return StoredVariable(key=key, value=value, **fields)


@pytest.fixture
def vault_with(database, home):
    """Another process's vault, whose methods each run in a transaction."""

    class Transacting:
        def __init__(self, **settings):
            self.real = Vault(Settings(home=home, **settings))

        def __getattr__(self, name):
            def call(*args, **kwargs):
                with database.write() as connection:
                    return getattr(self.real, name)(connection, *args, **kwargs)

            return call

    return Transacting


@pytest.fixture
def vault(vault_with):
    return vault_with()


def test_secrets_are_sealed_under_a_private_key_that_is_never_replaced(vault, vault_with, database, home):
    vault.put([WAREHOUSE])
    with database.read() as connection:
        stored = str(connection.execute(select(secrets.connection)).all())

    assert vault_with().get(StoredConnection, "db") == WAREHOUSE
    assert "hunter22" not in stored and "t0ken" not in stored
    assert (home / KEY_FILE).stat().st_mode & 0o777 == 0o600

    with pytest.raises(Conflict, match="fernet_key does not hold it"):
        vault_with(fernet_key=Fernet.generate_key().decode()).put([variable("a")])
    (home / KEY_FILE).unlink()
    for keyless in (vault, vault_with()):
        with pytest.raises(Conflict, match="is missing"):
            keyless.put([variable("a")])
    assert not (home / KEY_FILE).exists()
    assert vault_with().page_of(StoredConnection, Page()) == ([replace(WAREHOUSE, password="***", extra=None)], 1)

    vault.remove(StoredConnection, "db")
    assert vault.put([variable("a")]) == ["a"]


def test_processes_that_start_together_agree_on_one_key(home):
    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(lambda _: Keyring(Settings(home=home)).sealer(None)(b"x"), range(8)))

    assert {Keyring(Settings(home=home)).open(token) for token in tokens} == {b"x"}
    assert [path.name for path in home.iterdir()] == [KEY_FILE]


def test_a_bulk_put_is_all_or_nothing_and_lists_in_pages(vault):
    vault.put([variable("b", "old"), variable("x", team="red")])
    for bad, error in [(variable("b"), Conflict), (variable("c", "\0"), BadInput), (variable("a"), BadInput)]:
        with pytest.raises(error, match=repr(bad.key)):
            vault.put([variable("a"), bad])
    with pytest.raises(NotFound):
        vault.get(StoredVariable, "a")

    assert vault.put([variable("ab"), variable("b")], "skip") == ["ab"]
    assert vault.page_of(StoredVariable, Page(1, 0, ["-key"]), "B") == ([variable("b", "old")], 2)
    vault.put([variable("b", "new")], "overwrite")
    assert vault.page_of(StoredVariable, Page(), teams=["blue"]) == ([variable("ab"), variable("b", "new")], 2)


def test_rotation_is_followed_by_running_processes_and_frees_the_old_key(vault, vault_with, home):
    vault.put([variable("a")])
    vault.put([WAREHOUSE])

    assert vault_with().rotate() == 2
    assert vault.answer(GetVariable(key="a"), None) == "value"
    vault.answer(SetVariable(key="b", value="later"), None)
    second, _ = (home / KEY_FILE).read_text().split()
    with pytest.raises(BadInput, match="NEW,OLD"):
        vault_with(fernet_key=second).rotate()
    third = Fernet.generate_key().decode()
    assert vault_with(fernet_key=f"{third}, {second}").rotate() == 3
    assert vault_with(fernet_key=third).every(StoredVariable) == [variable("a"), variable("b", "later")]


def test_a_team_reads_and_writes_only_its_own_and_the_common(vault, database):
    vault.put([variable("common", description="kept"), variable("reds", team="red")])
    vault.put([StoredConnection(conn_id="reds", conn_type="http", team="red")])

    assert [vault.answer(GetVariable(key="reds"), team) for team in ("red", "blue", None)] == ["value", None, None]
    assert vault.answer(GetConnection(conn_id="reds"), "blue") is None
    assert vault.answer(ListVariables(), None) == ["common"]
    for value in ("mine", None):
        with pytest.raises(Conflict, match="another team"):
            vault.answer(SetVariable(key="reds", value=value), "blue")

    batch = Batch()
    for key, value in [("common", "1"), ("new", "2"), ("raced", "3"), ("gone", "4"), ("gone", None)]:
        vault.answer(SetVariable(key=key, value=value), "blue", batch)
    vault.put([variable("raced", team="red")])
    with database.write() as writer:
        lease = leases.take(writer, shard=0, shards=1, address="", secret="")
    with database.read() as connection:
        Committer(database, connection, lease).commit(batch)
    vault.answer(SetVariable(key="reds", value=None), "red")

    assert vault.every(StoredVariable) == [
        variable("common", "1", description="kept"),
        variable("new", "2", team="blue"),
        variable("raced", team="red"),
    ]


def test_what_is_shown_hides_secrets_and_can_be_sent_back():
    users = [{"name": "ada", "password": 1234}, {"name": "bob", "password": "second"}]
    stored = variable("settings", json.dumps({"users": users, "inner": '{"api_key": "k"}'}))

    seen = json.loads(shown(stored).value)
    assert seen == {"users": [user | {"password": "***"} for user in users], "inner": '{"api_key": "***"}'}
    assert restored(shown(stored), stored) == stored
    edited = variable("settings", json.dumps({"users": seen["users"][1:]}))
    assert json.loads(restored(edited, stored).value) == {"users": users[1:]}
    assert [shown(variable(*each)).value for each in [("db_password", "x"), ("a", '{"token": "x",}')]] == ["***"] * 2
    assert (shown(WAREHOUSE).password, shown(WAREHOUSE).extra) == ("***", '{"token": "***"}')
    assert restored(shown(WAREHOUSE), WAREHOUSE) == WAREHOUSE


@pytest.mark.parametrize(
    ("host", "seen"),
    [
        ("https://bot:hun@ter22@example.test/a@b", "https://bot:***@example.test/a@b"),
        ("bot:hunter22@example.test", "bot:***@example.test"),
        ("https://hunter22@example.test", "https://***@example.test"),
        ("jdbc:x://example.test:1;user=a;password=hunter22", "jdbc:x://example.test:1;user=a;password=***"),
    ],
)
def test_credentials_in_a_host_are_sealed_and_hidden(vault, database, host, seen):
    vault.put([record := replace(WAREHOUSE, host=host)])
    with database.read() as connection:
        assert connection.scalar(select(secrets.connection.c.host)) == shown(record).host == seen
    assert vault.get(StoredConnection, "db") == restored(shown(record), record) == record
    with pytest.raises(BadInput, match="Write the secret out"):
        restored(replace(record, host=seen.replace("example", "other")), record)


@pytest.mark.parametrize("edit", ['{"db": {"password": "***"}}', '{"token": "***"}', '["***"]', '{"password": "***",}'])
def test_a_mask_that_was_moved_is_refused(edit):
    with pytest.raises(BadInput, match="secret"):
        restored(variable("a", edit), variable("a", '{"password": "hunter22"}'))


def test_half_a_surrogate_pair_stays_an_escape():
    stored = variable("a", r'{"token": "hunter22", "name": "é \ud83d"}')
    edit = variable("a", shown(stored).value.replace("é", "e"))

    assert edit.value == r'{"token": "***", "name": "e \ud83d"}'
    assert restored(edit, stored).value == stored.value.replace("é", "e")
