import queue
import sys
import threading
from datetime import UTC, datetime
from types import ModuleType

import pytest

from rayflow.loading import module_name
from rayflow.protocol.work import Assignment, Code, RunInfo, Trigger
from rayflow.runtime import usercode, values
from rayflow.runtime.triggers import TriggerHost, run_inline
from tests.support.wait import until

SOURCE = """
from __future__ import annotations
import asyncio, dataclasses, enum, sys
from airflow.triggers.base import BaseTrigger, TriggerEvent
from rayflow.runtime.link import current_link
import trigger_probe as probe

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Note:
    text: str

class Scripted(BaseTrigger):
    def __init__(self, how, name=""):
        self.how, self.name = how, name

    def serialize(self):
        raise NotImplementedError

    async def run(self):
        probe.seen.append(("run", self.name))
        if self.how == "version":
            while not probe.go.is_set():
                await asyncio.sleep(0.01)
            import kit.version
            yield TriggerEvent(kit.version.NUMBER)
        elif self.how is Colour.RED:
            yield TriggerEvent(Colour.RED)
        elif self.how == "who":
            yield TriggerEvent((self.task_instance.task_id, await asyncio.to_thread(current_link)))
        elif self.how == "twice":
            yield TriggerEvent({"n": 1})
            yield TriggerEvent({"n": 2})
        elif self.how == "sleep":
            await asyncio.sleep(3600)
        elif self.how in ("block", "block in a child"):
            async def block():
                probe.release.wait(60)
            await (block() if self.how == "block" else asyncio.create_task(block()))
            yield TriggerEvent("unblocked")
        elif self.how == "raise":
            raise KeyError("no such job")
        elif self.how == "exit":
            sys.exit(3)
        elif self.how == "exit in a child":
            async def leave():
                sys.exit(4)
            await asyncio.create_task(leave())
        elif self.how == "cancelled":
            raise asyncio.CancelledError
        elif self.how == "bare":
            yield 5

    async def on_kill(self):
        probe.seen.append(("on_kill", self.name))

    async def cleanup(self):
        probe.seen.append(("cleanup", self.name))
"""


class Bench:
    def __init__(self, root):
        self.root = root
        self.host = TriggerHost(lambda code: root / code.snapshot, patience=0.4)
        self.events = {}

    def snapshot(self, version):
        kit = self.root / version / "kit"
        if not kit.exists():
            kit.mkdir(parents=True)
            (kit / "waits.py").write_text(SOURCE)
            (kit / "broken.py").write_text("import not_installed")
            (kit / "version.py").write_text(f"NUMBER = {version!r}")
            (kit.parent / "my dag.py").write_text(SOURCE)
        return Code(snapshot=version, file="my dag.py", origin="/dags")

    def start(self, key, how, version="v1", classpath="kit.waits.Scripted", repeat=False):
        code, now = self.snapshot(version), datetime.now(UTC)
        run = RunInfo(dag_id="d", run_id="r", run_type="manual", state="running", run_after=now)
        attempt = Assignment(attempt_id=key, code=code, run=run, task_id=key, try_number=1, max_tries=0, started_at=now)
        trigger = Trigger(classpath=classpath, kwargs=values.dumps({"how": how, "name": key}))
        self.events[key] = queue.SimpleQueue()
        self.host.start(key, trigger, code, f"link of {key}", attempt, self.events[key].put, repeat)

    def fired(self, key):
        return self.events[key].get(timeout=30)

    def payload(self, key):
        fired = self.fired(key)
        assert fired.status == "event", fired.error
        return values.loads(fired.payload).payload


@pytest.fixture
def probe(monkeypatch):
    module = ModuleType("trigger_probe")
    module.seen, module.go, module.release = [], threading.Event(), threading.Event()
    monkeypatch.setitem(sys.modules, "trigger_probe", module)
    return module


@pytest.fixture
def bench(tmp_path, probe):
    bench = Bench(tmp_path)
    yield bench
    probe.release.set()
    bench.host.close()


def test_two_versions_of_a_module_run_side_by_side_even_with_late_imports(bench, probe):
    bench.start("old", "version", "v1")
    bench.start("new", "version", "v2")
    until(lambda: len(probe.seen) == 2)
    probe.go.set()

    assert (bench.payload("old"), bench.payload("new")) == ("v1", "v2")
    assert "kit" not in sys.modules


def test_a_trigger_may_be_defined_in_the_dag_file(bench):
    bench.start("a", "twice", classpath=f"{module_name('my dag.py')}.Scripted")

    assert bench.payload("a") == {"n": 1}


def test_the_users_own_types_keep_their_identity_there_and_back(bench, monkeypatch):
    in_worker = ModuleType("kit.waits")
    monkeypatch.setitem(sys.modules, "kit.waits", in_worker)
    exec(SOURCE, vars(in_worker))
    monkeypatch.setattr(usercode, "active", usercode.UserCode())
    usercode.active.modules["kit.waits"] = in_worker

    bench.start("a", in_worker.Colour.RED)

    assert bench.payload("a") is in_worker.Colour.RED


def test_each_trigger_has_its_own_task_and_link(bench):
    for key in "ab":
        bench.start(key, "who")

    assert [bench.payload(key) for key in "ab"] == [("a", "link of a"), ("b", "link of b")]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", 'File "/dags/kit/waits.py"'),
        ("exit", "SystemExit: 3"),
        ("exit in a child", "SystemExit: 4"),
        ("cancelled", "CancelledError"),
        ("nothing", "kit.waits.Scripted ended without an event"),
        ("bare", "must yield TriggerEvent objects, not int"),
    ],
)
def test_a_trigger_that_goes_wrong_is_an_error_and_harms_no_other(bench, probe, how, message):
    bench.start("bad", how)
    fired = bench.fired("bad")
    bench.start("good", "twice")

    assert (fired.status, message in fired.error) == ("error", True), fired.error
    assert bench.payload("good") == {"n": 1}
    until(lambda: ("cleanup", "bad") in probe.seen)


@pytest.mark.parametrize(("classpath", "cause"), [("kit.waits.Missing", "Missing"), ("kit.broken.A", "not_installed")])
def test_a_class_that_cannot_be_imported_is_an_error_with_the_cause(bench, classpath, cause):
    bench.start("a", "", classpath=classpath)

    assert cause in bench.fired("a").error


@pytest.mark.parametrize(("killed", "calls"), [(True, ["run", "on_kill", "cleanup"]), (False, ["run", "cleanup"])])
def test_on_kill_is_only_for_a_task_that_was_stopped(bench, probe, killed, calls):
    bench.start("a", "sleep")
    until(lambda: probe.seen)

    bench.host.cancel("a", killed=killed)

    until(lambda: ("cleanup", "a") in probe.seen)
    assert [call for call, _ in probe.seen] == calls
    assert bench.events["a"].empty()
    assert len(bench.host) == 0


def test_a_watcher_gives_every_event_and_starts_again(bench):
    bench.start("a", "twice", repeat=True)

    assert [bench.fired("a").answer["payload"]["n"] for _ in range(4)] == [1, 2, 1, 2]


@pytest.mark.parametrize("how", ["block", "block in a child"])
def test_a_trigger_that_blocks_is_left_alone_while_the_others_go_on(bench, probe, how):
    bench.start("before", "version")
    until(lambda: probe.seen)
    bench.start("culprit", how)
    until(lambda: ("run", "culprit") in probe.seen)
    bench.start("after", "version")
    probe.go.set()

    assert (bench.payload("before"), bench.payload("after")) == ("v1", "v1")
    assert bench.events["culprit"].empty()

    probe.release.set()
    assert bench.payload("culprit") == "unblocked"
    until(lambda: probe.seen.count(("cleanup", "before")) == 2)
    assert probe.seen.count(("run", "culprit")) == 1
    assert bench.events["before"].empty()
    assert not any(call == "on_kill" for call, _ in probe.seen)


def test_many_sleeping_triggers_share_one_thread_and_each_starts_once(bench, probe):
    earlier = set(threading.enumerate())
    for number in range(1000):
        bench.start(str(number), "sleep")
    until(lambda: len(probe.seen) >= 1000)

    loops = [thread for thread in threading.enumerate() if thread.name == "trigger-loop" and thread not in earlier]
    assert (len(loops), len(bench.host), len(probe.seen)) == (1, 1000, 1000)


def test_inline_a_trigger_fires_or_times_out(tmp_path):
    def wait_for(path, timeout):
        kwargs = values.dumps({"filepath": str(path)})
        return run_inline(Trigger(classpath="rayflow.standard.files.FileTrigger", kwargs=kwargs), None, None, timeout)

    (tmp_path / "here").touch()

    assert values.loads(wait_for(tmp_path / "here", None).payload).payload is True
    assert wait_for(tmp_path / "absent", 0.05).status == "timeout"
