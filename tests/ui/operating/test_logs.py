"""The logs of many tries, over HTTP and on the database itself."""

from contextlib import closing

import pytest
from sqlalchemy import event

from rayflow.client import tailing
from rayflow.client.api import Api
from rayflow.client.http import Http
from rayflow.errors import BadInput, NotFound
from rayflow.settings import Settings
from rayflow_storage import logs
from rayflow_ui.backend import Backend
from rayflow_ui.cli.local import Local
from tests.support.wait import until
from tests.ui.operating.conftest import HEAD

SOURCE = """
@task(retries=1, retry_delay=0)
def say(number, ti):
    print(f"said {number} in try {ti.try_number}", end="")
    if number == 3 and ti.try_number == 1:
        print()
        raise ValueError("as asked")

@task
def long(dag_run):
    print("said " + "é" * 50_000, flush=True)
    wait_for(dag_run.conf)
    print("said the rest")

with DAG("talking"):
    say.expand(number=list(range(30))) >> long()
"""


@pytest.fixture(scope="module")
def run(server):
    server.add_dag("talking", HEAD + SOURCE)
    run_id = server.trigger("talking")
    server.wait("talking", run_id)
    return "talking", run_id


@pytest.fixture
def backend(server):
    url = server.env.get("RAYFLOW_DATABASE_URL", f"sqlite:///{server.home}/rayflow.db")
    settings = Settings(home=server.home, database_url=url, storage_url=str(server.home / "storage"))
    with closing(Backend(settings)) as backend:
        yield backend


@pytest.fixture(params=["http", "local"])
def api(request, server, backend):
    token = server.api.headers["Authorization"].removeprefix("Bearer ")
    with Api(Http(server.url, token) if request.param == "http" else Local(backend)) as api:
        yield api


@pytest.fixture
def streams(api, monkeypatch):
    made, stream = [], api.transport.stream
    monkeypatch.setattr(api.transport, "stream", lambda name, **given: made.append(given) or stream(name, **given))
    return made


def said(lines):
    return [line for line in lines if ": said " in line]


def test_one_request_gives_what_each_try_s_own_log_has(api, run, streams, monkeypatch):
    tail = tailing.Tail(api, *run, None)
    lines = list(tail.news())

    assert list(tail.news()) == []
    assert len(streams) == 1
    assert len(said(lines)) == 33
    assert lines == [
        f"{each.task_id}{f'[{each.map_index}]' * (each.map_index >= 0)}: {line}"
        for each in sorted(api.tasks.list(*run), key=lambda each: each.start_date)
        for number in range(1, each.try_number + 1)
        for line in "".join(api.tasks.log(*run, each.task_id, each.map_index, number)).splitlines()
    ]

    streams.clear()
    monkeypatch.setattr(tailing, "_QUERY_LENGTH", 300)
    assert list(tailing.Tail(api, *run, None).news()) == lines
    assert len(streams) == 3


def test_short_logs_cost_no_query_of_their_own(backend, run):
    statements = []

    def cost(tries):
        statements.clear()
        places = [f"say/{index}/1/0.0" for index in range(tries)]
        list(Local(backend).stream("outputs.stream_logs", dag_id=run[0], run_id=run[1], place=places))
        return len(statements)

    cost(1)
    event.listen(backend.database.engine, "before_cursor_execute", lambda *_: statements.append(1))
    assert cost(30) == cost(1) == 3


def test_a_long_log_is_followed_in_pieces_and_no_line_comes_twice(server, api, run, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_PIECES_AT_ONCE", 1)
    run_id = server.trigger("talking", conf={"gate": str(tmp_path / "gate")})
    tail, lines = tailing.Tail(api, "talking", run_id, None), []
    until(lambda: lines.extend(tail.news()) or len(said(lines)) == 32)
    (tmp_path / "gate").touch()
    server.wait("talking", run_id)
    lines += tail.news()

    assert said(lines)[-1] == "long: said the rest"
    assert sorted(said(lines)) == sorted(said(tailing.Tail(api, "talking", run_id, None).news()))


def test_a_bad_place_is_refused_before_any_text(api, run):
    for place, kind, cause in [
        ("say/1", BadInput, "task_id/map_index"),
        ("say/1/1/x", BadInput, "token"),
        ("other/-1/1/0.0", NotFound, "no task 'other'"),
        ("say/30/1/0.0", NotFound, "no instance"),
        ("say/1/2/0.0", NotFound, "no log of try 2"),
    ]:
        with pytest.raises(kind, match=cause):
            next(
                api.transport.stream("outputs.stream_logs", dag_id=run[0], run_id=run[1], place=["say/0/1/0.0", place])
            )
