"""Warm workers, shares of GPUs, priorities and memory. The GPUs are only Ray's count of them."""

import json

import psutil
import pytest
from sqlalchemy import select

from rayflow_storage.database import Database
from rayflow_storage.tables.runs import earlier_try, instance, run
from tests.support.wait import until

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def tries(play, task_id):
    """The stored rows, first try first."""
    database = Database(f"sqlite:///{play.server.home / 'rayflow.db'}")
    with database.read() as connection:
        key = connection.scalar(select(run.c.key).where(run.c.dag_id == play.dag_id, run.c.run_id == play.run_id))
        rows = [
            row
            for table in (earlier_try, instance)
            for row in connection.execute(select(table).where(table.c.run_key == key, table.c.task_id == task_id))
        ]
    database.close()
    return sorted(rows, key=lambda row: row.try_number)


def test_a_warm_worker_serves_its_kind_alone_and_exits_when_idle(play):
    play.start("""
        with DAG(ID):
            pid = task(lambda: os.getpid())
            warm = [pid.override(task_id=name, num_gpus=0.5, warm=ID)() for name in ("first", "again")]
            other = pid.override(task_id="other", num_gpus=0.5, warm=ID + "2")()
            pid.override(task_id="before")() >> warm[0] >> other >> pid.override(task_id="plain")() >> warm[1]
    """)
    assert play.finish() == "success"
    before, first, again, other, plain = map(play.result, ["before", "first", "again", "other", "plain"])

    assert first == again and first not in (before, other, plain)
    (row,) = tries(play, "again")
    assert row.host and json.loads(row.resources)["num_gpus"] == 0.5
    until(lambda: not psutil.pid_exists(first), what="the warm worker to exit")


def test_a_warm_worker_has_exited_before_other_work_gets_its_gpu(play):
    play.run("""
        with DAG(ID):
            @task(num_gpus=2)
            def after(pid):
                import psutil
                return psutil.pid_exists(pid) and psutil.Process(pid).memory_info().rss > 0

            after(task(lambda: os.getpid(), task_id="warm", num_gpus=1, warm=True)())
    """)

    assert play.result("after") is False


def test_shares_of_a_gpu_must_fit_one_gpu(play):
    play.start("""
        with DAG(ID):
            @task(num_gpus=0.6)
            def large(n):
                note(f"large {os.environ['CUDA_VISIBLE_DEVICES']}")
                wait_for()

            @task
            def begun():
                wait_for("small")

            large.expand(n=[0, 1, 2])
            begun() >> task(lambda: None, task_id="small", num_gpus=0.4)()
    """)
    assert sorted(play.notes(2)) == ["large 0", "large 1"]
    play.wait_for_reason("large", "not enough GPU", map_index=2)
    play.open("small")
    play.wait_until("small", "success")
    play.open()

    assert play.finish() == "success"


def test_a_team_then_a_queue_with_a_higher_priority_goes_first(play):
    source = """
        from airflow.sdk import DAG, task
        import kit

        for name, options in {}:
            with DAG("turn_" + name):
                @task(task_id="work", **options)
                def work(name):
                    kit.note({dag_id!r}, name)
                    kit.wait_for({dag_id!r})

                work(name)
    """
    server, whole = play.server, {"num_gpus": 2}
    assert server.api.post("/api/v2/teams", json={"name": "research", "folders": ["research"]}).is_success
    plain = [("holder", whole), ("plain", whole), ("urgent", {"queue": "urgent"})]
    server.add_dag("turns", source.format(plain, dag_id=play.dag_id))
    server.add_dag("research/turns", source.format([("team", whole)], dag_id=play.dag_id))
    runs = {}
    for name in ("holder", "plain", "urgent", "team"):
        runs[name] = server.trigger(f"turn_{name}")
        play.notes(1)
    waiting = f"/api/v2/dags/turn_team/dagRuns/{runs['team']}/taskInstances/work"
    until(lambda: "GPU" in (server.api.get(waiting).json().get("waiting_for") or ""))
    play.open()

    assert play.notes(4) == ["holder", "team", "urgent", "plain"]


def test_a_pool_that_is_given_to_a_team_closes_to_other_dags(play):
    api = play.server.api
    assert api.post("/api/v2/teams", json={"name": "finance", "folders": ["finance"]}).is_success
    assert api.post("/api/v2/pools", json={"name": "ledger", "slots": 1}).is_success
    play.start("""
        with DAG(ID):
            task(lambda: wait_for(), task_id="gate")() >> task(lambda: None, task_id="pooled", pool="ledger")()
    """)
    # Only an earlier version can be left using it.
    play.write("""
        with DAG(ID, description="without the pool"):
            EmptyOperator(task_id="gate")
    """)
    until(lambda: play.server.wait_for_dag(play.dag_id)["description"])
    assert api.patch("/api/v2/pools/ledger?update_mask=team_name", json={"team_name": "finance"}).is_success
    play.open()

    play.wait_for_reason("pooled", "pool 'ledger' belongs to team 'finance'")


def test_each_retry_after_running_out_of_memory_asks_for_more_as_far_as_a_node_has_it(play):
    state = play.run("""
        with DAG(ID):
            @task(memory="1Mi", memory_growth=1024, retries=3, retry_delay=timedelta(0))
            def hungry(ti=None):
                if ti.try_number < 4:
                    raise ValueError() if ti.try_number == 2 else MemoryError()

            hungry()
    """)

    rows = tries(play, "hungry")
    *asked, last = (json.loads(row.resources)["memory"] for row in rows)
    assert (state, asked) == ("success", [2**20, 2**30, 2**30])
    assert 2**30 < last <= psutil.virtual_memory().total
    assert rows[0].error.endswith("Out of memory: the task had asked for 1 MiB. A retry asks for 1 GiB.")


def test_a_cache_hit_needs_no_gpu_and_a_miss_goes_on_as_the_same_try(play):
    play.write("""
        with DAG(ID):
            @task(num_gpus=2, cache=True)
            def embed(text):
                return text * 2

            embed("{{ dag_run.conf['text'] }}")

        with DAG(ID + "_holder"):
            task(lambda: note("holding") or wait_for(), task_id="hold", num_gpus=2)()
    """)

    def start(text):
        play.run_id = play.server.trigger(play.dag_id, conf={"text": text})

    start("a")
    assert play.finish() == "success"
    play.server.trigger(play.dag_id + "_holder")
    play.notes(1)
    start("a")
    assert (play.finish(), play.result("embed")) == ("success", "aa")
    assert play.dag_id in tries(play, "embed")[0].cached_from

    start("b")
    play.wait_for_reason("embed", "not enough GPU")
    for shard in play.server.processes("Shard"):
        shard.kill()
    play.open()
    assert (play.finish(), play.result("embed")) == ("success", "bb")
    assert [(row.try_number, row.cached_from) for row in tries(play, "embed")] == [(1, None)]
    assert json.loads(tries(play, "embed")[0].resources)["num_gpus"] == 2
