"""Secrets, state and a plugin on the real engine, with both databases."""

import subprocess
from contextlib import closing

import msgspec
import pytest
from cryptography.fernet import Fernet
from sqlalchemy import select, update

from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.settings import Settings
from rayflow_storage import deferrals
from rayflow_storage.database import Database
from rayflow_storage.keyring import KEY_FILE
from rayflow_storage.tables import metadata
from rayflow_storage.tables.runs import instance
from rayflow_storage.vault import Vault
from tests.support.stage import Play, start_server

SECRET = "s3cr3t-" + "in-the-vault"
PLUGIN = """
import os
from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

def hear(dag_id, text):
    with open(f"{os.environ['TEST_STAGE']}/{dag_id}.notes", "a") as file:
        print(text, file=file)

class Listener:
    @hookimpl
    def on_task_instance_failed(self, task_instance):
        hear(task_instance.dag_id, f"{task_instance.task_id} failed")

    @hookimpl
    def on_dag_run_failed(self, dag_run, msg):
        hear(dag_run.dag_id, msg)

class Plugin(AirflowPlugin):
    name = "ears"
    listeners = [Listener()]
"""
DEFERS = """
    import asyncio
    from airflow.sdk import BaseTrigger, TriggerEvent, Variable

    class Holds(BaseTrigger):
        def __init__(self, given):
            self.given = given
        def serialize(self):
            return f"{__name__}.Holds", {"given": self.given}
        async def run(self):
            while not is_open():
                await asyncio.sleep(0.02)
            yield TriggerEvent(len(self.given))

    class Defers(BaseOperator):
        def execute(self, context):
            self.defer(trigger=Holds(Variable.get("api_token")), method_name="finish")
        def finish(self, context, event):
            return event

    with DAG(ID):
        Defers(task_id="defers")
"""


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "plugins").mkdir()
    (folder / "plugins" / "ears.py").write_text(PLUGIN)
    url = f"sqlite:///{folder / 'home' / 'rayflow.db'}"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    env = {"RAYFLOW_DATABASE_URL": url, "AIRFLOW_HOME": str(folder)}
    with start_server(folder, "shards = 1", **env) as server, closing(Database(url)) as database:
        vault = Vault(Settings().model_copy(update={"home": folder / "home"}))
        with database.write() as connection:
            vault.put(connection, [StoredConnection(conn_id="db", conn_type="postgres", password=SECRET + "-2")])
            variables = [StoredVariable(key="api_token", value=SECRET), StoredVariable(key="r", value="1", team="red")]
            vault.put(connection, variables)
        yield server, database, vault, folder


@pytest.fixture
def play(site, request):
    return Play(site[0], request.node.name)


def test_tasks_read_and_write_variables_and_state_across_a_rotation(site, play):
    _, database, vault, _ = site
    play.start("""
        from airflow.sdk import Variable
        with DAG(ID):
            @task(retries=1, retry_delay=timedelta(0), outlets=[Asset("orders")])
            def work(task_state_store, asset_state_store):
                if task_state_store.get("job") is None:
                    task_state_store.set("job", 7)
                    task_state_store.set("dropped", 1)
                    task_state_store.delete("dropped")
                    asset_state_store.set("mark", [3])
                    Variable.set("made", "before")
                    note("set")
                    wait_for()
                    raise RuntimeError
                refused = 0
                for key in ("r", "nul\\0", "x" * 9000):
                    try:
                        Variable.set(key, "2")
                    except Exception:
                        refused += 1
                Variable.set("made", Variable.get("made") + " and after")
                state = task_state_store.get("job"), task_state_store.get("dropped"), asset_state_store.get("mark")
                return [*state, Variable.get("r", "unseen"), refused, Variable.keys("m")]
            work()
    """)
    play.notes(1)
    with database.write() as connection:
        vault.rotate(connection)
    play.open()

    assert play.finish() == "success"
    assert play.result("work") == [7, None, [3], "unseen", 3, ["made"]]
    with database.read() as connection:
        assert vault.get(connection, StoredVariable, "made").value == "before and after"


def test_a_triggers_arguments_are_stored_sealed_and_rotated(site, play):
    _, database, vault, folder = site
    play.start(DEFERS)
    play.wait_until("defers", "deferred")
    with database.write() as connection:
        vault.rotate(connection)
        memos = connection.scalars(select(instance.c.memo).where(instance.c.memo.is_not(None)))
        assert SECRET.encode() not in b"".join(memos)
        sealed = deferrals.sample(connection)
    play.open()

    assert SECRET.encode() in Fernet((folder / "home" / KEY_FILE).read_text().split()[0]).decrypt(sealed)
    assert (play.finish(), play.result("defers")) == ("success", len(SECRET))


@pytest.mark.slow
def test_a_trigger_whose_arguments_are_stored_unsealed_goes_on(site, play):
    server, database, vault, folder = site
    play.start(DEFERS)
    play.wait_until("defers", "deferred")
    key = Fernet((folder / "home" / KEY_FILE).read_text().split()[0])
    with database.write() as connection:
        for row in connection.execute(select(instance).where(instance.c.state == "deferred")).all():
            memo = msgspec.msgpack.decode(row.memo)
            memo["deferred"]["trigger"]["kwargs"] = key.decrypt(memo["deferred"]["trigger"]["kwargs"])
            connection.execute(
                update(instance).filter_by(run_key=row.run_key).values(memo=msgspec.msgpack.encode(memo))
            )
        vault.rotate(connection)
    for shard in server.processes("Shard"):
        shard.kill()
    play.open()

    assert (play.finish(), play.result("defers")) == ("success", len(SECRET))


@pytest.mark.slow
def test_a_task_whose_triggers_key_is_lost_fails_and_says_so(site, play):
    server, _, _, folder = site
    play.start(DEFERS)
    play.wait_until("defers", "deferred")
    keys = (path := folder / "home" / KEY_FILE).read_text()
    path.write_bytes(Fernet.generate_key())
    try:
        for shard in server.processes("Shard"):
            shard.kill()
        assert play.finish() == "failed"
    finally:
        path.write_text(keys)
    assert "no longer has the key" in play.instance("defers")["error"]


def test_no_secret_is_shown_or_kept_whatever_a_task_does_with_it(site, play):
    _, database, _, folder = site
    play.start("""
        import ctypes, multiprocessing
        from airflow.providers.standard.operators.hitl import HITLOperator
        from airflow.sdk import BaseTrigger, Connection, TriggerEvent, Variable

        class Blurts(BaseTrigger):
            def __init__(self, given):
                self.given = given
            def serialize(self):
                return f"{__name__}.Blurts", {"given": self.given}
            async def run(self):
                print(self.given, flush=True)
                self.log.error("Have %s", (await Connection.async_get("db")).password)
                raise RuntimeError(self.given)
                yield

        class Defers(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Blurts(Variable.get("api_token")), method_name="execute")

        with DAG(ID):
            @task
            def gate():
                wait_for()
            command = "echo a {{ var.value.api_token }} {{ conn.db.password }}"
            gate() >> BashOperator(task_id="bash", bash_command=command, do_xcom_push=False)

            @task(map_index_template="{{ var.value.api_token }}", on_failure_callback=lambda c: print(c["exception"]))
            def loud(_):
                secret = Variable.get("api_token")
                ctypes.CDLL(None).puts(f"from C {secret}".encode())
                print(f"{secret} " * 5000)
                raise RuntimeError(secret)
            loud.expand(_=[1])

            @task
            def crashes():
                print("last words", Variable.get("api_token"), end="", flush=True)
                os._exit(3)
            crashes()

            @task(isolated=True)
            def forks():
                if not (child := os.fork()):
                    print("child", Variable.get("api_token"), flush=True)
                    os._exit(0)
                os.waitpid(child, 0)
            forks()

            Defers(task_id="defers")
            HITLOperator(
                task_id="asks", subject="{{ var.value.api_token }}", options=["a"], defaults="a",
                response_timeout=timedelta(seconds=0.1),
            )
    """)
    play.wait_until("gate", "running")
    assert SECRET not in str(play.instance("bash"))
    play.open()

    assert play.finish() == "failed"
    assert play.instance("bash")["rendered_fields"]["bash_command"] == "echo a *** ***"
    assert "a *** ***" in play.log("bash")
    assert "last words ***" in play.log("crashes")
    assert "child ***" in play.log("forks")
    assert "RuntimeError: ***" in play.log("defers")
    assert sorted(play.notes(4)) == ["crashes failed", "defers failed", "loud failed", "task_failure"]

    def places():
        with database.read() as connection:
            tables = [
                name
                for name, each in metadata.tables.items()
                if SECRET in str(list(map(tuple, connection.execute(select(each)))))
            ]
        search = ["grep", "-RlsF", "-D", "skip", "--exclude=rayflow.db*", SECRET, folder]
        return tables + subprocess.run(search, capture_output=True, text=True).stdout.split()

    assert places() == []
