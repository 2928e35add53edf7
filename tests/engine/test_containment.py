"""No one DAG can stop the others."""

import json
import sys
from contextlib import closing

from sqlalchemy import select, update

from rayflow_storage.database import Database
from rayflow_storage.tables.runs import instance, run
from tests.support.wait import until


def test_for_ever_is_a_value_like_any_other(play):
    play.start(f"""
        with DAG(ID, dagrun_timeout=timedelta.max):
            limits = dict(retries={sys.maxsize}, retry_delay=timedelta.max, priority_weight=10**20)
            task(lambda: 1 / 0, task_id="one", **limits)()
    """)

    play.wait_until("one", "up_for_retry")


def test_fail_fast_ends_tasks_that_wait_for_a_worker_which_cannot_start(play):
    assert (
        play.run("""
        with DAG(ID, fail_fast=True):
            for name in "ab":
                BashOperator(task_id=name, bash_command="true", runtime_env={"env_vars": {"N": 1}})
    """)
        == "failed"
    )
    assert play.states() == {"a": "failed", "b": "skipped"}


def test_a_run_that_cannot_be_loaded_fails_and_its_shard_goes_on(play):
    server = play.server
    play.start("""
        with DAG(ID):
            task(lambda: None, task_id="one", num_cpus=64)()
    """)
    url = server.env.get("RAYFLOW_DATABASE_URL", f"sqlite:///{server.home}/rayflow.db")
    with closing(Database(url)) as database, database.write() as connection:
        key = select(run.c.key).where(run.c.dag_id == play.dag_id).scalar_subquery()
        connection.execute(update(instance).where(instance.c.run_key == key).values(memo=b"\xc1"))
    for shard in server.processes("Shard"):
        shard.kill()

    assert play.finish() == "failed"
    assert "The scheduler cannot go on" in server.run(play.dag_id, play.run_id)["error"]
    until(lambda: server.is_healthy() and f"The scheduler failed at DAG {play.dag_id}" in server.output)


def test_callbacks_that_hang_do_not_keep_another_dags_from_running(play):
    play.write("""
        with DAG(ID, on_success_callback=lambda context: note("hangs") or wait_for()):
            EmptyOperator(task_id="one")
        with DAG(f"{ID}_other", on_success_callback=lambda context: note("other")):
            EmptyOperator(task_id="one")
    """)
    for _ in range(17):
        play.server.trigger(play.dag_id)
    play.notes(4)
    play.server.trigger(f"{play.dag_id}_other")

    assert play.notes(5) == ["hangs"] * 4 + ["other"]


def test_a_timetable_that_failed_is_asked_again(play):
    play.write("""
        import pendulum
        from airflow.timetables.base import DagRunInfo, Timetable

        class Calendar(Timetable):
            def next_dagrun_info(self, *, last_automated_data_interval, restriction):
                assert is_open(), "The calendar is away"
                return None if last_automated_data_interval else DagRunInfo.exact(pendulum.datetime(2024, 1, 1))

        with DAG(ID, schedule=Calendar(), start_date=datetime(2024, 1, 1), catchup=True):
            EmptyOperator(task_id="one")
    """)
    until(lambda: "The calendar is away" in json.dumps(play.server.wait_for_dag(play.dag_id)))
    play.open()
    play.server.unpause(play.dag_id)

    assert [one["logical_date"] for one in until(lambda: play.server.runs(play.dag_id))] == ["2024-01-01T00:00:00Z"]


def test_tasks_neither_read_a_private_teams_dag_nor_reset_another_teams_run(play):
    api, hidden, seen = play.server.api, f"{play.dag_id}_hidden", f"{play.dag_id}_seen"
    for name, is_private in ((hidden, True), (seen, False)):
        api.post(
            "/api/v2/teams", json={"name": name[-12:], "folders": [name], "is_private": is_private}
        ).raise_for_status()
        play.server.add_dag(
            f"{name}/dag", f"from rayflow import DAG, task\nwith DAG({name!r}): task(lambda: 7, task_id='one')()"
        )
        play.server.wait(name, play.server.trigger(name, dag_run_id="theirs"))

    play.run("""
        from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator

        with DAG(ID):
            for which in ("hidden", "seen"):
                pull = lambda of, ti=None: ti.xcom_pull("one", dag_id=of, run_id="theirs")
                task(pull, task_id=f"pull_{which}")(f"{ID}_{which}")
            TriggerDagRunOperator(
                task_id="reset", trigger_dag_id=f"{ID}_seen", trigger_run_id="theirs", reset_dag_run=True
            )
    """)

    assert play.states() == {"pull_hidden": "failed", "pull_seen": "success", "reset": "failed"}
    assert (play.result("pull_seen"), "There is no DAG" in play.instance("pull_hidden")["error"]) == (7, True)
