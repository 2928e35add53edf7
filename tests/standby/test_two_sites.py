"""Two Rayflows on two PostgreSQL servers, from a disaster to the way back."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import psutil
import pytest

from tests.support.cli import invoke, rayflow
from tests.support.postgres import Postgres, find_programs
from tests.support.processes import is_alive
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.sites import Standby, two_places, wait_until_serving
from tests.support.wait import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400), pytest.mark.usefixtures("postgres")]

STEPPED_DOWN = "INFO rayflow_ui.standby.supervised: This site is fenced"

DAGS = """
import os, time
from datetime import datetime, timedelta
from pathlib import Path
from airflow.sdk import DAG, Variable, task

ROOT = Path(os.environ["PLACE"]).parent

def mark(what):
    with open(ROOT / "marks", "a") as file:
        print(what, Path(os.environ["PLACE"]).name, os.getpid(), file=file)

def hold(ti):
    mark(ti.task_id)
    while not (ROOT / f"{ti.dag_id}-{Path(os.environ['PLACE']).name}-may-end").exists():
        time.sleep(0.05)

with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 3), catchup=True):
    task(lambda ds: mark(ds), task_id="day")()

with DAG("cut_short"):
    large = task(lambda: "x" * 100_000, task_id="large")()
    again = task(hold, task_id="again", retries=1, retry_delay=timedelta(0))()
    large >> [again, task(hold, task_id="once")()]
    again >> task(lambda text: [len(text), Variable.get("colour")], task_id="use")(large)

with DAG("planned"):
    task(hold, task_id="first")() >> task(lambda: mark("second"), task_id="second")()

for name, tags in (("plain", []), ("vital", ["critical"])):
    with DAG(name, tags=tags):
        task(lambda dag: mark(dag.dag_id), task_id="only", pool="narrow", priority_weight=1 if tags else 99)()
"""


def status(place):
    return json.loads(rayflow("site", "status", "-o", "json", env=place.env).stdout)


def test_the_standby_takes_over_from_a_site_that_is_cut_off_and_later_hands_back(tmp_path):
    def marks():
        path = tmp_path / "marks"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def sites_of(what):
        return [site for name, site, _ in marks() if name == what]

    def set_variable(server, key):
        return server.api.post("/api/v2/variables", json={"key": key, "value": "teal"})

    with ExitStack() as stack:
        east, west = stack.enter_context(two_places(tmp_path, stack.enter_context(Postgres())))
        (tmp_path / "dags").mkdir()
        (tmp_path / "dags" / "all.py").write_text(DAGS)
        old = stack.enter_context(Server(east.home, tmp_path / "dags", east.env | {"RAYFLOW_SHARDS": "1"}))
        new = stack.enter_context(Standby(west.home, tmp_path / "dags", west.env | {"RAYFLOW_SHARDS": "1"}))
        checked(set_variable(old, "colour"))
        checked(old.api.post("/api/v2/pools", json={"name": "narrow", "slots": 0}))
        old.unpause("daily")
        old.trigger("plain"), old.trigger("vital")
        cut_short = old.trigger("cut_short")
        until(lambda: [run["state"] for run in old.runs("daily")] == ["success"] * 3)
        until(lambda: sites_of("again") and sites_of("once"))
        left_behind = [psutil.Process(int(pid)) for name, _, pid in marks() if name in ("again", "once")]
        west.postgres.catch_up()
        assert status(west) | {"lag_seconds": 0} == {
            "site": "west",
            "role": "standby",
            "other_role": "active",
            "term": 1,
            "lag_seconds": 0,
            "problems": [],
        }
        assert not new.is_healthy()

        # East sees neither west nor the storage, and runs on.
        east.cut(storage=True)
        west.cut(storage=False)
        west.postgres.stop_replicating()
        (tmp_path / "cut_short-west-may-end").touch()
        promoted = rayflow("site", "promote", env=west.env)
        assert promoted.returncode == 0, promoted.stderr
        refused = set_variable(old, "lost")
        assert (refused.status_code, "This site is paused" in refused.text) == (503, True)
        trigger = partial(old.api.post, "/api/v2/dags/plain/dagRuns", json={"logical_date": None})
        until(lambda: "This site is paused" in trigger().text, what="east's shards to stop")

        wait_until_serving(new)
        new.wait("cut_short", cut_short)
        ended = {each["task_id"]: each["state"] for each in new.instances("cut_short", cut_short)}
        assert ended == {"large": "success", "again": "success", "once": "failed", "use": "success"}
        assert (sites_of("again"), sites_of("once")) == (["east", "west"], ["east"])
        assert new.xcom("cut_short", cut_short, "use") == [100_000, "teal"]
        checked(new.api.patch("/api/v2/pools/narrow", json={"pool": "narrow", "slots": 1, "include_deferred": False}))
        until(lambda: sites_of("plain"))
        assert [name for name, *_ in marks() if name in ("plain", "vital")] == ["vital", "plain"]

        # It returns, is fenced, ends its tasks and stands by.
        old.processes()
        east.mend()
        west.mend()
        until(lambda: STEPPED_DOWN in old.output, what="east to step down and start again")
        until(lambda: not any(map(is_alive, left_behind)))
        assert not old.is_healthy()

        # The way back.
        east.postgres.stop()
        path = {"PATH": f"{find_programs()}{os.pathsep}{os.environ['PATH']}"}
        invoke("site", "follow", east.postgres.data, env=east.env | path)
        assert len(list(east.postgres.data.parent.glob("data.before-*/PG_VERSION"))) == 1
        east.postgres.start()
        planned = new.trigger("planned")
        until(lambda: sites_of("first"))
        until(lambda: not status(east)["problems"], what="east's replica to follow", every=0.5)
        with ThreadPoolExecutor(1) as beside:
            switching = beside.submit(rayflow, "site", "switch-over", env=east.env)
            until(lambda: switching.done() or west.is_draining())
            checked(set_variable(new, "last"))
            (tmp_path / "planned-west-may-end").touch()
        assert switching.result().returncode == 0, switching.result().stderr

        wait_until_serving(old)
        assert old.wait("planned", planned)["state"] == "success"
        assert (sites_of("first"), sites_of("second")) == (["west"], ["east"])
        assert [each["key"] for each in checked(old.api.get("/api/v2/variables"))["variables"]] == ["colour", "last"]
        assert [sites_of(f"2024-01-0{day}") for day in (1, 2, 3)] == [["east"]] * 3
        until(lambda: STEPPED_DOWN in new.output, what="west to step down and start again")
