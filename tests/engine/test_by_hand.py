"""Clearing, marking, deleting and backfilling, as the shard does them."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.work import RunPlan
from rayflow.states import DagRunState
from rayflow.states import TaskInstanceState as State
from rayflow_actors import commands
from rayflow_actors.commands import Selection
from rayflow_actors.gateway import Gateway
from rayflow_storage import runs
from rayflow_storage.database import Database
from tests.support.wait import until


@pytest.fixture
def database(server):
    with closing(Database(server.env.get("RAYFLOW_DATABASE_URL", f"sqlite:///{server.home}/rayflow.db"))) as opened:
        yield opened


@pytest.fixture
def send(play, database):
    with closing(Gateway(database)) as gateway:
        yield lambda kind, **fields: gateway.send(
            play.dag_id, kind(**({"dag_id": play.dag_id} if "dag_id" in kind.__struct_fields__ else {}), **fields)
        )


def tasks(*task_ids, **options):
    return Selection(tasks=tuple(one if isinstance(one, tuple) else (one, None) for one in task_ids), **options)


def backfill(send, hours, **fields):
    times = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in hours]
    plans = tuple(RunPlan(run_after=time, data_interval_start=time, data_interval_end=time) for time in times)
    return send(commands.CreateBackfill, from_date=min(times), to_date=max(times), plans=plans, **fields)


def test_clearing_one_item_of_a_mapped_group_reruns_that_item_and_what_gathers_it(play, send):
    play.run("""
        with DAG(ID):
            step = lambda name: task(lambda n: note(f"{name} {n}") or n, task_id=name)
            group = task_group(lambda n: step("b")(step("a")(n)), group_id="g")
            group.expand(n=[0, 1]) >> task(lambda: note("end"), task_id="end")()
    """)
    clear = {"run_ids": (play.run_id,), "selection": tasks(("g.a", 1), downstream=True)}

    preview = send(commands.Clear, **clear, dry_run=True)
    assert [(one.task_id, one.map_index) for one in preview] == [("g.a", 1), ("g.b", 1), ("end", -1)]
    assert play.server.run(play.dag_id, play.run_id)["state"] == "success"

    assert send(commands.Clear, **clear) == preview
    assert (play.finish(), play.notes()[5:]) == ("success", ["a 1", "b 1", "end"])


def test_marking_a_failed_task_lets_the_rest_of_its_run_go_on(play, send):
    assert (
        play.run("""
        with DAG(ID):
            task(lambda: 1 / 0, task_id="bad")() >> task(lambda: note("after"), task_id="after")()
    """)
        == "failed"
    )
    send(commands.Mark, run_ids=(play.run_id,), selection=tasks("bad"), state=State.SUCCESS)
    assert (play.finish(), play.notes()) == ("success", ["after"])

    send(commands.Mark, run_ids=(play.run_id,), selection=tasks("after"), state=State.FAILED)
    assert play.server.run(play.dag_id, play.run_id)["state"] == "failed"


def test_a_cleared_task_does_not_start_until_its_cancelled_try_has_exited(play, send):
    play.start("""
        with DAG(ID):
            @task
            def slow_to_stop(ti=None):
                note(f"begin {ti.try_number}")
                try:
                    ti.try_number > 1 or wait_for("never")
                finally:
                    wait_for()
                    note(f"end {ti.try_number}")

            slow_to_stop()
    """)
    play.notes(1)
    send(commands.CancelRun, run_id=play.run_id, reason="Enough.")
    send(commands.Clear, run_ids=(play.run_id,))
    play.wait_until("slow_to_stop", "scheduled")
    play.open()

    assert play.finish() == "success"
    assert play.notes() == ["begin 1", "end 1", "begin 2", "end 2"]


def test_a_cancelled_run_is_torn_down_and_set_up_again_when_cleared(play, send):
    play.start("""
        with DAG(ID):
            up, down = (task(functools.partial(note, name), task_id=name)() for name in ("up", "down"))
            up >> task(lambda: note("work") or wait_for(), task_id="work")() >> down.as_teardown(setups=up)
    """)
    play.notes(2)
    send(commands.MarkRun, run_id=play.run_id, state=DagRunState.FAILED)
    assert (play.finish(), play.notes()) == ("failed", ["up", "work", "down"])

    play.open()
    send(commands.Clear, run_ids=(play.run_id,), selection=tasks("work"))
    assert (play.finish(), play.notes()[3:]) == ("success", ["up", "work", "down"])


def test_a_run_is_cleared_on_its_own_version_or_moved_to_the_latest(play, send):
    source = """
        with DAG(ID, description="{0}"):
            task(lambda: note("{0}"), task_id="kept")() >> EmptyOperator(task_id="{0}")
    """
    play.run(source.format("old"))
    play.write(source.format("new"))
    until(lambda: play.server.wait_for_dag(play.dag_id)["description"] == "new")

    for on_latest in (False, True):
        send(commands.Clear, run_ids=(play.run_id,), selection=tasks("kept"), on_latest_version=on_latest)
        play.finish()

    assert play.notes() == ["old", "old", "new"]
    assert play.states() == {"kept": "success", "new": "success"}


def test_only_an_ended_run_is_deleted_and_only_then_its_dag(play, send, database):
    play.start("""
        with DAG(ID):
            task(lambda: note("began") or wait_for() or 1, task_id="one")()
    """)
    play.notes(1)
    with database.read() as connection:
        key = runs.get(connection, play.dag_id, play.run_id).key

    assert send(commands.DeleteRuns, run_keys=(key,)) == []
    with pytest.raises(Conflict, match="still has runs"):
        send(commands.DeleteDag)
    play.open()
    play.finish()
    assert send(commands.DeleteRuns, run_keys=(key,)) == [key]
    with pytest.raises(NotFound):
        send(commands.Clear, run_ids=(play.run_id,))
    send(commands.DeleteDag)


def test_a_backfill_redoes_failed_runs_fills_gaps_and_keeps_its_order(play, send):
    play.write("""
        with DAG(ID):
            @task
            def last(logical_date=None):
                note(logical_date.hour)
                assert is_open() or logical_date.hour != 1

            task(lambda: note("first"), task_id="first")() >> last()
    """)
    for hour in (1, 2):
        play.server.wait(play.dag_id, play.server.trigger(play.dag_id, logical_date=f"2024-01-01T0{hour}:00:00Z"))
    play.open()
    with pytest.raises(BadInput, match="no task 'nope'"):
        backfill(send, [0], tasks=("nope",))

    backfill(send, [3, 2, 1, 0], reprocess="failed", tasks=("last",), max_active_runs=1)

    assert play.notes(7)[4:] == ["3", "1", "0"]
    until(lambda: [run["state"] for run in play.server.runs(play.dag_id)] == ["success"] * 4)


def test_a_backfill_leaves_room_for_live_runs_and_its_cancelled_runs_can_be_cleared(play, send):
    play.write("""
        with DAG(ID, max_active_runs=1):
            @task(pool="pair")
            def work(dag_run=None):
                note(dag_run.run_type)
                dag_run.run_type == "manual" or wait_for()

            work()
    """)
    play.server.unpause(play.dag_id)
    number = backfill(send, range(50), max_active_runs=3)
    play.notes(1)
    with pytest.raises(Conflict, match="under way"):
        backfill(send, [60])

    assert play.server.wait(play.dag_id, play.server.start_run(play.dag_id))["state"] == "success"

    send(commands.SteerBackfill, backfill_id=number, action="cancel")
    play.open()
    play.run_id = "backfill__2024-01-01T01:00:00+00:00"
    send(commands.Clear, run_ids=(play.run_id,))
    assert play.finish() == "success"
    assert sorted(run["state"] for run in play.server.runs(play.dag_id)) == ["failed", "failed", "success", "success"]
    assert play.notes() == ["backfill", "manual", "backfill"]


SLOW_TO_STOP = """
        @task
        def slow_to_stop(n, ti=None):
            note(f"begin {ti.try_number}")
            try:
                ti.try_number > 1 or wait_for("never")
            finally:
                wait_for()
                note(f"end {ti.try_number}")
"""


def test_a_cleared_mapped_item_waits_for_its_old_try_too(play, send):
    play.start(f"""{SLOW_TO_STOP}
        with DAG(ID):
            slow_to_stop.expand(n=task(lambda: [0], task_id="items")())
    """)
    play.notes(1)
    send(commands.Clear, run_ids=(play.run_id,))
    play.wait_until("slow_to_stop", "scheduled")
    play.open()

    assert (play.finish(), play.notes()) == ("success", ["begin 1", "end 1", "begin 2", "end 2"])


def test_a_shard_loads_a_task_that_is_being_restarted(play, send):
    play.start(f"{SLOW_TO_STOP}\n        with DAG(ID):\n            slow_to_stop(0)")
    play.notes(1)
    send(commands.Clear, run_ids=(play.run_id,))
    for shard in play.server.processes("Shard"):
        shard.kill()
    play.open()

    assert (play.finish(), play.notes()[-2:]) == ("success", ["begin 2", "end 2"])


def test_a_mapped_task_that_is_cleared_whole_takes_the_length_that_its_input_has_now(play, send):
    play.run("""
        with DAG(ID):
            task(note, task_id="each").expand(text=task(lambda: ["a", "b"][: 1 + is_open()], task_id="items")())
    """)
    play.open()
    for task_id in ("items", "each"):
        send(commands.Clear, run_ids=(play.run_id,), selection=tasks(task_id))
        play.finish()

    assert sorted(play.notes()) == ["a", "a", "b"]


def test_a_backfill_of_some_tasks_stays_so_when_redone_and_a_whole_one_completes_it(play, send):
    play.write("""
        with DAG(ID):
            task(lambda: note("a"), task_id="a")() >> task(lambda: note("b"), task_id="b")()
    """)
    play.server.unpause(play.dag_id)
    for fields in ({"tasks": ("b",)}, {"tasks": ("b",), "reprocess": "completed"}, {}):
        url = f"/api/v2/backfills/{backfill(send, [0], **fields)}"
        until(lambda url=url: play.server.api.get(url).json()["completed_at"])

    assert play.notes() == ["b", "b", "a", "b"]


def test_an_old_run_that_fails_does_not_pause_a_dag_whose_latest_succeeded(play, send):
    play.run("""
        with DAG(ID, max_consecutive_failed_dag_runs=1):
            task(lambda dag_run=None: 1 / (dag_run.run_type == "manual"), task_id="one")()
    """)
    url = f"/api/v2/backfills/{backfill(send, [0])}"
    until(lambda: play.server.api.get(url).json()["completed_at"])

    assert not play.server.wait_for_dag(play.dag_id)["is_paused"]
