"""Runs that the clock, assets and other runs start."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate

from rayflow.rules.partitions import shard_of
from tests.support.rest import checked
from tests.support.wait import until


def ended_runs(server, dag_id, count):
    def ended():
        runs = [run for run in server.runs(dag_id) if run["end_date"]]
        return len(runs) >= count and sorted(runs, key=lambda run: run["run_after"])

    return until(ended, what=f"{count} runs of {dag_id}")


def pause(server, dag_id):
    checked(server.api.patch(f"/api/v2/dags/{dag_id}", json={"is_paused": True}))


def test_a_scheduled_dag_starts_paused_and_then_catches_up_within_max_active_runs(play):
    play.write("""
        dates = {"start_date": datetime(2024, 1, 1), "end_date": datetime(2024, 1, 12)}
        with DAG(ID, schedule="0 0 * * *", catchup=True, max_active_runs=2, **dates):
            @task
            def work(ds=None):
                note(f"+1 {ds}")
                time.sleep(0.03)
                note(f"-1 {ds}")

            work()
    """)
    assert play.server.wait_for_dag(play.dag_id)["is_paused"]
    assert play.server.runs(play.dag_id) == []
    play.server.unpause(play.dag_id)

    runs = ended_runs(play.server, play.dag_id, 12)
    assert [run["logical_date"][:10] for run in runs] == [f"2024-01-{day:02}" for day in range(1, 13)]
    assert len(play.notes()) == 24 and max(accumulate(int(line.split()[0]) for line in play.notes())) <= 2


def test_without_catchup_only_the_latest_time_runs(play):
    play.write("""
        with DAG(ID, schedule="@yearly", start_date=datetime(2001, 1, 1), catchup=False):
            EmptyOperator(task_id="only")
    """)
    play.server.unpause(play.dag_id)

    (run,) = ended_runs(play.server, play.dag_id, 1)
    year = datetime.now(UTC).year
    assert run["logical_date"].startswith(f"{year}-01-01")
    assert play.server.wait_for_dag(play.dag_id)["next_dagrun_run_after"].startswith(f"{year + 1}-01-01")


def test_a_new_schedule_is_taken_up_while_a_task_keeps_asking_the_shard(play):
    text = """
        from airflow.sdk import Variable

        with DAG(ID, schedule={schedule!r}, start_date=datetime(2001, 1, 1), is_paused_upon_creation=False):
            @task
            def ask():
                note("asking")
                while not is_open():
                    Variable.get("absent", None)

            ask()
    """
    play.start(text.format(schedule=None))
    until(play.notes)
    play.write(text.format(schedule="@yearly"))

    until(lambda: len(play.server.runs(play.dag_id)) == 2, what="a scheduled run")
    play.open()
    assert {run["run_type"] for run in ended_runs(play.server, play.dag_id, 2)} == {"manual", "scheduled"}


def test_a_timedelta_schedule_fires_on_time_until_it_is_paused(play):
    start = datetime.now(UTC).replace(microsecond=0)
    play.write(f"""
        with DAG(ID, schedule=timedelta(seconds=1), start_date=datetime.fromisoformat("{start}"), catchup=True):
            EmptyOperator(task_id="only")
    """)
    play.server.unpause(play.dag_id)
    runs = ended_runs(play.server, play.dag_id, 4)
    pause(play.server, play.dag_id)

    due = [datetime.fromisoformat(run["run_after"]) for run in runs[:4]]
    assert due == [start + timedelta(seconds=seconds) for seconds in range(4)]
    assert all(datetime.fromisoformat(run["start_date"]) >= datetime.fromisoformat(run["run_after"]) for run in runs)


def test_pausing_holds_back_the_tasks_of_a_running_run(play):
    play.start("""
        with DAG(ID):
            task(lambda: wait_for(), task_id="first")() >> BashOperator(task_id="second", bash_command="true")
    """)
    play.wait_until("first", "running")
    pause(play.server, play.dag_id)
    play.open()
    play.wait_until("first", "success")
    play.wait_for_reason("second", "paused")

    play.server.unpause(play.dag_id)
    assert play.finish() == "success"


def test_a_users_own_timetable_schedules_runs(play):
    play.write("""
        from airflow.timetables.base import DagRunInfo, DataInterval, Timetable

        class Primes(Timetable):
            def next_dagrun_info(self, *, last_automated_data_interval, restriction):
                last = last_automated_data_interval.end.day if last_automated_data_interval else 0
                day = next((day for day in (2, 3, 5, 7) if day > last), None)
                return day and DagRunInfo.exact(restriction.earliest.replace(day=day))

            def infer_manual_data_interval(self, *, run_after):
                return DataInterval.exact(run_after)

        with DAG(ID, schedule=Primes(), start_date=datetime(2024, 1, 1), catchup=True):
            EmptyOperator(task_id="only")
    """)
    play.server.unpause(play.dag_id)

    assert [run["logical_date"][8:10] for run in ended_runs(play.server, play.dag_id, 4)] == ["02", "03", "05", "07"]


def test_a_continuous_dag_runs_again_when_it_has_ended(play):
    play.write("""
        with DAG(ID, schedule="@continuous", start_date=datetime(2024, 1, 1), max_active_runs=1):
            BashOperator(task_id="only", bash_command="true")
    """)
    play.server.unpause(play.dag_id)
    runs = ended_runs(play.server, play.dag_id, 3)
    pause(play.server, play.dag_id)

    assert runs[0]["end_date"] <= runs[1]["start_date"] <= runs[1]["end_date"] <= runs[2]["start_date"]


def test_depends_on_past_keeps_order_and_stops_behind_a_failure(play):
    play.write("""
        dates = {"start_date": datetime(2024, 1, 1), "end_date": datetime(2024, 1, 6)}
        with DAG(ID, schedule="@daily", catchup=True, **dates):
            @task(wait_for_downstream=True)
            def load(ds=None):
                note(f"load {ds[-1]}")

            @task
            def check(ds=None):
                note(f"check {ds[-1]}")
                assert ds[-1] != "3"

            load() >> check()
    """)
    play.server.unpause(play.dag_id)
    runs = ended_runs(play.server, play.dag_id, 3)
    play.wait_for_reason("load", "depends_on_past", run_id="scheduled__2024-01-04T00:00:00+00:00")

    assert [run["state"] for run in runs] == ["success", "success", "failed"]
    assert play.notes() == ["load 1", "check 1", "load 2", "check 2", "load 3", "check 3"]


def test_runs_that_wait_are_kept_when_the_dag_is_deployed_again(play):
    source = """
        with DAG(ID, description="{0}", max_active_runs=1):
            task(lambda: wait_for() or note("{0}"), task_id="{0}")()
    """
    play.write(source.format("old"))
    run_ids = [play.server.trigger(play.dag_id) for _ in range(3)]
    play.wait_for_reason("old", "max_active_runs", run_id=run_ids[2])
    play.write(source.format("new"))
    until(lambda: play.server.wait_for_dag(play.dag_id)["description"] == "new")
    play.open()

    assert [play.server.wait(play.dag_id, run_id)["state"] for run_id in run_ids] == ["success"] * 3
    assert play.notes() == ["old"] * 3


def test_each_asset_event_yields_one_run_of_each_consumer_on_any_shard(play):
    play.write("""
        table = Asset(ID)
        with DAG(ID):
            @task(outlets=[table])
            def produce(outlet_events=None, dag_run=None):
                outlet_events[table].extra = dag_run.conf

            produce()

        for number in (1, 4):
            with DAG(f"{ID}_{number}", schedule=table, is_paused_upon_creation=False):
                @task
                def consume(dag=None, triggering_asset_events=None):
                    note(f"{dag.dag_id[-1]} {[event.extra['n'] for event in triggering_asset_events[table]]}")

                consume()
    """)
    consumers = [f"{play.dag_id}_{number}" for number in (1, 4)]
    assert {shard_of(dag_id, 2) for dag_id in consumers} == {0, 1}
    play.server.wait_for_dag(consumers[-1])
    for n in range(100):
        play.server.trigger(play.dag_id, {"n": n})
        play.notes(2 * n + 2)

    assert sorted(play.notes()) == sorted(f"{number} [{n}]" for number in (1, 4) for n in range(100))
    assert [len(play.server.runs(dag_id)) for dag_id in consumers] == [100, 100]


def test_a_condition_waits_for_all_its_assets_and_an_alias_counts(play):
    play.write("""
        from airflow.sdk import AssetAlias

        left, right, alias = Asset(f"{ID}_left"), Asset(f"{ID}_right"), AssetAlias(f"{ID}_alias")
        with DAG(f"{ID}_left"):
            EmptyOperator(task_id="produce", outlets=[left])

        with DAG(f"{ID}_right"):
            @task(outlets=[alias])
            def produce(outlet_events=None):
                outlet_events[alias].add(right)

            produce()

        with DAG(ID, schedule=left & (alias | Asset(f"{ID}_never")), is_paused_upon_creation=False):
            @task
            def consume(triggering_asset_events=None):
                note(sorted((key.name[-5:], len(events)) for key, events in triggering_asset_events.items()))

            consume()
    """)
    server = play.server
    for side in ("left", "left", "right"):
        assert server.wait_for_dag(play.dag_id) and server.runs(play.dag_id) == []
        server.wait(f"{play.dag_id}_{side}", server.trigger(f"{play.dag_id}_{side}"))

    assert len(ended_runs(server, play.dag_id, 1)) == 1
    assert "('_left', 2)" in play.notes(1)[0] and "('right', 1)" in play.notes(1)[0]


def test_a_watcher_that_two_dags_share_starts_each_once_for_an_event(play):
    play.write("""
        from airflow.providers.standard.triggers.file import FileDeleteTrigger
        from airflow.sdk import AssetWatcher

        trigger = FileDeleteTrigger(filepath=str(kit.STAGE / f"{ID}.arrived"), poke_interval=0.05)
        inbox = Asset(ID, watchers=[AssetWatcher(name="inbox", trigger=trigger)])
        for number in (1, 4):
            with DAG(f"{ID}_{number}", schedule=inbox, is_paused_upon_creation=False):
                task(lambda dag=None: note(dag.dag_id[-1]), task_id="consume")()
    """)
    play.server.wait_for_dag(f"{play.dag_id}_4")
    for count in (2, 4):
        play.open("arrived")
        play.notes(count)

    assert sorted(play.notes()) == ["1", "1", "4", "4"]


def test_a_task_triggers_and_waits_for_runs_on_any_shard(play):
    state = play.run("""
        from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator

        DAY = datetime(2024, 5, 1, tzinfo=UTC)
        for number in (1, 4):
            with DAG(f"{ID}_{number}"):
                task(lambda params=None: note(params["from"]), task_id="child")()

        with DAG(ID):
            for number in (1, 4):
                start = functools.partial(
                    TriggerDagRunOperator,
                    trigger_dag_id=f"{ID}_{number}",
                    trigger_run_id="named",
                    logical_date=DAY,
                    wait_for_completion=True,
                    poke_interval=0.1,
                )
                (
                    start(task_id=f"first_{number}", conf={"from": "first"})
                    >> start(task_id=f"repeated_{number}", skip_when_already_exists=True)
                    >> start(
                        task_id=f"reset_{number}", conf={"from": "reset"}, reset_dag_run=True, trigger_rule="all_done"
                    )
                )
            nobody = start(task_id="nobody", trigger_dag_id="no_such_dag")
            nobody >> EmptyOperator(task_id="end", trigger_rule="all_done")
    """)

    states = play.states()
    assert state == "success"
    assert (states["repeated_1"], states["repeated_4"], states["nobody"]) == ("skipped", "skipped", "failed")
    assert sorted(play.notes()) == ["first", "first", "reset", "reset"]


def test_an_external_task_sensor_waits_for_another_dags_run(play):
    day = "2024-05-01T00:00:00Z"
    play.start(
        """
        from airflow.providers.standard.sensors.external_task import ExternalTaskSensor

        with DAG(f"{ID}_other"):
            EmptyOperator(task_id="done")
        with DAG(ID):
            ExternalTaskSensor(
                task_id="wait", external_dag_id=f"{ID}_other", external_task_id="done", poke_interval=0.1
            )
        """,
        logical_date=day,
    )
    play.wait_until("wait", "deferred")
    play.server.trigger(f"{play.dag_id}_other", logical_date=day)

    assert play.finish() == "success"


def test_consecutive_failures_pause_a_dag(play):
    play.start("""
        with DAG(ID, max_consecutive_failed_dag_runs=2):
            BashOperator(task_id="fail", bash_command="false")
    """)
    assert play.finish() == "failed" and not play.server.wait_for_dag(play.dag_id)["is_paused"]

    play.run_id = play.server.trigger(play.dag_id)
    assert play.finish() == "failed" and play.server.wait_for_dag(play.dag_id)["is_paused"]
