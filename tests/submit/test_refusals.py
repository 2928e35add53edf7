"""What is refused, and whose a DAG is. Deploying needs no engine, so there is none."""

import http.client
import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import rayflow
from rayflow.client import NotPicklable, bundle, session
from rayflow.errors import BadInput, Conflict, Forbidden, NotFound
from rayflow.protocol.submissions import SPEC_FILE
from rayflow_storage import submissions
from rayflow_ui.operations.submissions import MAX_BODY
from tests.support.web import PASSWORD
from tests.support.web import web as web

PLAIN = """
    with DAG(%r, schedule="@daily") as dag:
        task(lambda: 1, task_id="a", %s)() >> task(lambda: 2, task_id="b")()
"""


@pytest.fixture(scope="module")
def admin(web):
    with rayflow.connect(web.url, username="admin", password=PASSWORD) as client:
        yield client


def user(admin, name, teams, may_submit_code=True):
    admin.users.create(name, role="user", teams=teams, may_submit_code=may_submit_code)
    return rayflow.connect(admin.http.url, token=admin.tokens.create(name, "t").access_token)


def tamper(monkeypatch, change):
    """As a client with a fault might."""
    real = bundle.bundle
    monkeypatch.setattr(bundle, "bundle", lambda *given: replace(made := real(*given), files=change(made.files)))


def test_a_dag_is_its_submitter_s_team_s(admin, cell):
    for name in ("red", "blue"):
        admin.teams.create(name, is_private=True)
    admin.pools.create("blue_pool", 1, team_name="blue")
    red, blue, both = user(admin, "r", ["red"]), user(admin, "b", ["blue"]), user(admin, "rb", ["red", "blue"])
    dag = cell(PLAIN % ("ours", ""))
    red.deploy(dag)
    admin.teams.update("blue", folders=["submitted_dag.py"])  # Folders have no say in it.

    with pytest.raises(NotFound):
        blue.dags.get("ours")
    with pytest.raises(Conflict, match="another team's"):
        blue.deploy(dag)
    with pytest.raises(Conflict, match="cannot pass to team 'blue'"):
        both.deploy(dag, team="blue")
    assert both.deploy(dag) and red.dags.get("ours")
    with pytest.raises(BadInput, match="team= whose the DAG is: blue, red"):
        both.deploy(cell(PLAIN % ("new", "")))
    with pytest.raises(Forbidden, match="not in it"):
        red.deploy(cell["dag"], team="blue")
    with pytest.raises(BadInput, match="pool 'blue_pool'"):
        red.deploy(cell(PLAIN % ("new", "pool='blue_pool'")))
    with pytest.raises(Forbidden, match="may not submit code"):
        user(admin, "plain", ["red"], may_submit_code=False).deploy(dag)


def test_cleaning_keeps_what_is_deployed_and_what_it_took_can_be_sent_again(web, admin, cell, monkeypatch):
    monkeypatch.setattr("rayflow_storage.catalog._RESERVED_FOR", datetime.min - datetime.min)
    old, new = cell(PLAIN % ("cleaned", "retries=1")), cell(PLAIN % ("cleaned", "retries=2"))
    admin.deploy(old), admin.deploy(new)

    cleaned = admin.system.clean(datetime.now(UTC))
    assert (cleaned.versions, "retries=2" in admin.dags.source("cleaned")) == (1, True) and cleaned.snapshots
    admin.deploy(old)
    assert "retries=1" in admin.dags.source("cleaned")
    with web.site.backend.database.read() as connection:
        assert submissions.has_work_ahead(connection)


def test_a_spec_that_no_dag_could_give_is_refused(admin, cell, monkeypatch):
    dag, edit = cell(PLAIN % ("malformed", "")), None

    def edited(files):
        edit(spec := json.loads(files[SPEC_FILE]))
        return files | {SPEC_FILE: json.dumps(spec).encode()}

    def first(**fields):
        return lambda spec: spec["tasks"][0].update(fields)

    tamper(monkeypatch, edited)
    for edit, message in [  # noqa: B007
        (first(upstream=["b"]), "waits for 'b'"),
        (first(upstream=["nobody"]), "waits for 'nobody'"),
        (first(task_id="b"), "twice"),
        (first(task_id="a/b"), "only letters"),
        (first(group="g"), "unknown group"),
        (first(expand={"kind": "xcom", "task_id": "b"}), "not before it"),
        (first(expand={"kind": "xcom", "task_id": "z"}), "unknown task 'z'"),
        (first(expand={"kind": "min", "parts": []}), "no parts"),
        (first(expand={"kind": "fixed", "items": -1}), "items cannot be -1"),
        (first(resources={"num_cpus": -1}), "num_cpus cannot be"),
        (first(resources={"num_cpus": "NaN"}), "num_cpus cannot be"),
        (first(start_date="2026-01-01T00:00:00"), "start_date cannot be"),
        (first(queue="absent"), "unknown queue"),
        (first(owner="\0"), "NUL"),
        (first(surprise=1), "surprise"),
        (lambda spec: spec["schedule"].update(args={}), "schedule cannot be used"),
        (lambda spec: spec.update(deadlines=[{"reference": "fixed", "interval": 1}]), "needs its time"),
        (lambda spec: spec.update(dag_id="other"), "not that of"),
        (lambda spec: spec.update(tags=["x" * 3000]), "at most 2,000 bytes"),
    ]:
        with pytest.raises(BadInput, match=message):
            admin.deploy(dag)
    with pytest.raises(NotFound):
        admin.dags.get("malformed")


@pytest.mark.parametrize("path", ["../up.py", "/root.py", "a//b", "submitted_dag.py/inner", "x" * 300])
def test_a_file_must_have_a_place_within_the_snapshot(admin, cell, monkeypatch, path):
    tamper(monkeypatch, lambda files: files | {path: b""})

    with pytest.raises(BadInput, match=r"cannot have the path|both a file and a folder"):
        admin.deploy(cell(PLAIN % ("paths", "")))


def test_another_python_and_a_bad_conf_are_refused_before_anything_is_stored(admin, cell, monkeypatch):
    dag = cell("with DAG('checked', params={'n': rayflow.Param(1, type='integer')}) as dag: pass")

    with pytest.raises(BadInput, match="Invalid param 'n'"):
        admin.submit(dag, {"n": "one"})
    monkeypatch.setattr(session, "PYTHON", "cpython 3.99")
    with pytest.raises(BadInput, match=r"Your Python is cpython 3\.99, and the server's is cpython 3"):
        admin.submit(dag)
    with pytest.raises(NotFound):
        admin.dags.get("checked")


def test_a_body_over_the_limit_is_refused_unread(web):
    connection = http.client.HTTPConnection("127.0.0.1", web.port, timeout=10)
    headers = {"Authorization": web.api.headers["Authorization"], "Content-Length": str(MAX_BODY + 1)}
    connection.request("POST", "/api/v2/submissions", headers=headers)

    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(): return lock", r"_thread\.lock.*variable 'lock' in f\(\)"),
        ("def g(): return held\ndef f(): return g()", r"'g' in f\(\) -> variable 'held' in g\(\) -> \['a'\] -> \[0\]"),
        ("class C:\n  guard = lock\nc = C()\ndef f(): return c", "'c' in f.. -> class C -> guard"),
        (
            "class W:\n  __call__, __reduce__ = print, lambda _: 'w'\nw = W(); w.__module__ = __name__\nf = lambda: w",
            "goes by its name.*variable 'w'",
        ),
        ("def f(): return client", "holds your login.*variable 'client'"),
    ],
)
def test_what_cannot_be_pickled_is_named(cell, source, message):
    cell("import threading; lock = threading.Lock(); held = {'a': [lock]}")
    cell("client = rayflow.connect('http://127.0.0.1:1', token='t')")
    cell(source)
    dag = cell("with DAG('d') as dag: task(lambda x: 1, task_id='fine')(task(f, task_id='f')())")

    with pytest.raises(NotPicklable, match=f"Task 'f' of DAG 'd'.*{message}"):
        bundle.bundle(dag)


def test_too_much_data_and_files_elsewhere_are_refused_by_the_client(cell):
    dag = cell("import numpy; big = numpy.empty(2**24)\nwith DAG('d') as dag: task(lambda: big, task_id='t')()")

    with pytest.raises(BadInput, match="128 MiB, and the limit is 64 MiB"):
        bundle.bundle(dag)
    with pytest.raises(BadInput, match="Cannot include"):
        bundle.bundle(rayflow.DAG("d"), ["../conftest.py"])
