"""An attempt finds the DAG file and the process as a new import would leave them."""

import json
import logging
import os
import signal
import sys
import textwrap
import threading

import psutil
import pytest

from rayflow.protocol.work import Succeeded
from rayflow.runtime import values
from tests.support.running import assignment_for


@pytest.fixture
def attempt(runner):
    def attempt(path, task_id="work", **fields):
        outcome = runner.run(assignment_for(path, task_id, **fields), None, None)
        assert isinstance(outcome, Succeeded), outcome.error
        return values.decode(outcome.xcoms["return_value"], None) if outcome.xcoms else None

    return attempt


def one_task(top, body, parameters=""):
    lines = textwrap.indent(textwrap.dedent(body), " " * 8)
    return f"{textwrap.dedent(top)}\nwith DAG('flow'):\n    @task\n    def work({parameters}):\n{lines}\n    work()\n"


# Each body returns 1 from a fresh import, and more if its change has stayed.
CHANGES = {
    "rebound global": ("N = 0", "global N; N += 1; return N"),
    "new global": ("", "return 2 if 'M' in globals() else globals().setdefault('M', 1)"),
    "nested list": ("A = {'k': ([],)}", "A['k'][0].append(0); return len(A['k'][0])"),
    "renamed key": ("A = {1: None}", "n = next(iter(A)); A[n + 1] = A.pop(n); return n"),
    "equal value": ("A = [1]", "n = 2 if A[0] is True else 1; A[0] = True; return n"),
    "set": ("A = set()", "A.add(len(A)); return len(A)"),
    "through a function": ("A = []\ndef f(): A.append(0); return len(A)", "return f()"),
    "default": ("def f(seen=[]): seen.append(0); return len(seen)", "return f()"),
    "keyword default": ("def f(*, seen=[]): seen.append(0); return len(seen)", "return f()"),
    "closure": ("def g():\n n = 0\n def f():\n  nonlocal n; n += 1; return n\n return f\nf = g()", "return f()"),
    "function attribute": ("def f(): pass", "f.n = getattr(f, 'n', 0) + 1; return f.n"),
    "class attribute": ("class C: n = 0", "C.n += 1; return C.n"),
    "base class": ("class B: seen = []\nclass C(B): pass", "C().seen.append(0); return len(C.seen)"),
    "instance": ("class C: n = 0\nc = C()", "c.n += 1; return c.n"),
    "slots": ("class C: __slots__ = ('n',)\nc = C(); c.n = 0", "c.n += 1; return c.n"),
    "dict subclass": ("import collections\nA = collections.Counter()", "A['k'] += 1; return A['k']"),
    "iterator": ("import itertools\nA = itertools.count(1)", "return next(A)"),
    "generator": ("A = (n for n in (1, 2, 3))", "return next(A)"),
    "cache": ("import functools\nf = functools.cache(lambda: [])", "f().append(0); return len(f())"),
    "partial": ("import functools\nf = functools.partial(lambda a: a.append(0) or len(a), [])", "return f()"),
    "bound method": ("A = [3, 2, 1].pop", "return A()"),
    "wrapped": (
        "import contextlib\nA = []\n@contextlib.contextmanager\ndef f(): A.append(0); yield len(A)",
        "with f() as n: return n",
    ),
    "array": ("import numpy\nA = numpy.zeros(3, int)", "A[1] += 1; return int(A[1])"),
    "lock": ("import threading\nA = threading.Lock()", "return 1 if A.acquire(False) else 2"),
    "helper": ("import helper", "helper.A.append(0); return len(helper.A)"),
    "helper's function": ("from helper import bump", "return bump()"),
    "helper imported again": ("import helper as _", "from helper import bump; return bump()"),
    "helper imported late": ("", "import helper; return helper.bump()"),
    "helper through a late one": ("import helper as _", "import late; return late.bump()"),
    "installed module": ("import json", "json.n = getattr(json, 'n', 0) + 1; return json.n"),
    "installed, by text": ("import json", "setattr(json, 'n', getattr(json, 'n', 0) + 1); return json.n"),
    "installed submodule": ("", "os.path.n = getattr(os.path, 'n', 0) + 1; return os.path.n"),
    "installed class": ("from json import JSONEncoder as E", "E.n = getattr(E, 'n', 0) + 1; return E.n"),
    "installed, imported late": ("", "import colorsys as m; m.n = getattr(m, 'n', 0) + 1; return m.n"),
    "the DAG": ("", "d = get_current_context()['dag']; d.n = getattr(d, 'n', 0) + 1; return d.n"),
    "the DAG's task": ("", "t = get_current_context()['dag'].get_task('work'); t.retries += 1; return t.retries"),
    "the operator": ("", "t = get_current_context()['task']; t.retries += 1; return t.retries"),
    "decimal": ("from decimal import *\ngetcontext().prec = 5", "c = getcontext(); c.prec += 1; return c.prec - 5"),
}
HELPERS = {"helper": "A = []\ndef bump(): A.append(0); return len(A)", "late": "from helper import bump"}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_never_reaches_the_next_attempt(name, write, attempt, runner):
    path = write(one_task(*CHANGES[name]), **HELPERS)

    assert [attempt(path) for _ in range(3)] == [1, 1, 1]
    assert "helper" not in sys.modules and not runner.spent


def test_the_file_is_executed_once_per_run_if_tasks_only_read(write, attempt, capsys):
    top = """
        import dataclasses, enum, json, logging, pathlib, re, copy, warnings, numpy, pandas, pydantic, pendulum, helper
        from os import environ
        from urllib.parse import urlsplit
        print("executed")
        log = logging.getLogger(__name__)
        class Colour(enum.Enum): RED = 1
        class Model(pydantic.BaseModel): n: int = 0
        @dataclasses.dataclass
        class Point: x: int
        CONFIG = {"a": [Point(1)], "r": re.compile("a"), "p": pathlib.Path("/"), "w": numpy.ones(3)}
        CONFIG["t"] = pendulum.now()
        UNUSED = (n for n in range(3))
    """
    body = """
        log.debug("%s", (Colour(1), Model(n=1), copy.deepcopy(CONFIG), environ.get("X"), urlsplit(os.urandom(4).hex())))
        frame = pandas.DataFrame({"n": helper.A}); frame.columns = ["m"]
        return Point(CONFIG["a"][0].x)
    """
    path = write(one_task(top, body), **HELPERS)

    for run_id, clear_number in [("a", 0), ("b", 0), ("a", 0), ("b", 0), ("a", 1), ("a", 1)]:
        attempt(path, run_id=run_id, run={"clear_number": clear_number})

    assert capsys.readouterr().out.count("executed") == 3


def test_only_a_few_runs_are_kept(write, attempt, capsys):
    path = write(one_task("print('executed')", "pass"))
    for number in [*range(20), 19, 0]:
        attempt(path, run_id=str(number))

    assert capsys.readouterr().out.count("executed") == 21


def test_each_snapshot_has_its_own_helpers(write, attempt):
    source = one_task("import early", "import early as again, late; return [early.V, again.V, late.V]")
    paths = [write(source, early=f"V = {n}", late=f"V = {n}") for n in (1, 2)]

    assert [attempt(path) for path in paths * 2] == [[1, 1, 1], [2, 2, 2]] * 2


def settings():
    mask = os.umask(0)
    os.umask(mask)
    loggers = [(each.level, each.handlers[:], each.propagate) for each in (logging.root, logging.getLogger("mine"))]
    signals = signal.getsignal(signal.SIGUSR1), signal.pthread_sigmask(signal.SIG_BLOCK, ())
    return os.getcwd(), mask, dict(os.environ), sys.path[:], sys.argv[:], sys.stdout, loggers, signals, json.dumps


MESS = """
    import io, json, logging, signal, tempfile
    os.umask(0o777)
    os.environ["MESS"] = "1"
    del os.environ["PATH"]
    sys.path.insert(0, "/nowhere"); sys.argv = ["tool"]; sys.stdout = io.StringIO()
    logging.basicConfig(level=logging.DEBUG, force=True)
    mine = logging.getLogger("mine"); mine.addHandler(logging.NullHandler()); mine.propagate = False
    signal.signal(signal.SIGUSR1, print); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    json.dumps = lambda *args, original=json.dumps, **kwargs: original(*args, **kwargs)
    with tempfile.TemporaryDirectory() as gone: os.umask(0o77); os.chmod(gone, 0o700); os.chdir(gone)
"""


@pytest.mark.parametrize("where", ["task", "file"])
def test_the_process_is_put_back(where, write, attempt):
    before = settings()
    attempt(write(one_task("", MESS) if where == "task" else one_task(MESS, "pass")))

    assert settings() == before


def test_a_timer_does_not_outlive_its_attempt(write, attempt):
    outer = signal.setitimer(signal.ITIMER_REAL, 0)  # pytest's own time limit.
    try:
        attempt(write(one_task("import signal", "signal.alarm(100)")))
        assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, *outer)


def test_what_a_file_sets_up_holds_for_its_own_tasks_only(write, attempt):
    look = "import json; return [os.environ.get('MODE'), '/extra' in sys.path, getattr(json, 'mode', None)]"
    setting = write(one_task("import json; json.mode = os.environ['MODE'] = 'a'; sys.path.append('/extra')", look))
    plain = write(one_task("", look))

    assert [attempt(path) for path in (setting, plain) * 2] == [["a", True, "a"], [None, False, None]] * 2


def test_a_seed_and_a_closed_event_loop_do_not_reach_the_next_task(write, attempt):
    first = write(one_task("import asyncio, random", "random.seed(1); asyncio.run(asyncio.sleep(0))"))
    body = "return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, random.random()))"
    second = write(one_task("import asyncio, random", body))

    assert len({attempt(first) or attempt(second) for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("body", "spent"),
    [
        ("threading.Thread(target=release.wait, daemon=True).start()", True),
        ("ThreadPoolExecutor(1).submit(release.wait)", True),
        ("return subprocess.Popen(['sleep', '60']).pid", True),
        ("t = threading.Thread(target=int); t.start(); t.join(); subprocess.run('true')", False),
        ("release.pool = ThreadPoolExecutor(1); release.pool.submit(int).result()", False),
        ("import fsspec.asyn; fsspec.asyn.get_loop()", False),
    ],
)
def test_threads_and_children_that_could_still_act_retire_the_worker(body, spent, write, attempt, runner, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(threading, "release", release, raising=False)
    earlier = threading.Thread(target=release.wait)
    earlier.start()
    top = "import subprocess, threading; from concurrent.futures import *; from threading import release"
    try:
        child = attempt(write(one_task(top, body)))
    finally:
        release.set()
    if child:
        psutil.Process(child).kill()
        psutil.Process(child).wait()

    assert runner.spent is spent
