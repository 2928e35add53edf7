"""Tasks that wait without a worker, tasks that are stopped, and callbacks."""

import psutil

from tests.support.processes import is_alive
from tests.support.rest import checked
from tests.support.wait import until

GATE_TRIGGER = """
        import asyncio
        from airflow.triggers.base import BaseTrigger, TriggerEvent

        class Gate(BaseTrigger):
            def serialize(self):
                return f"{__name__}.Gate", {}

            async def run(self):
                while not is_open():
                    await asyncio.sleep(0.05)
                yield TriggerEvent("opened")

        class Waiter(BaseOperator):
            def execute(self, context):
                note("deferring")
                self.defer(trigger=Gate(), method_name="resume")

            def resume(self, context, event):
                note("resumed")
                return event
"""


def test_a_deferred_task_counts_against_its_limit_and_can_still_resume(play):
    play.start(f"""{GATE_TRIGGER}
        with DAG(ID):
            Waiter(task_id="wait", max_active_tis_per_dag=1)
    """)
    play.wait_until("wait", "deferred")
    later = [play.server.trigger(play.dag_id) for _ in range(2)]
    for run_id in later:
        play.wait_for_reason("wait", "max_active_tis_per_dag is 1", run_id=run_id)
    play.open()

    assert [play.server.wait(play.dag_id, run_id)["state"] for run_id in (play.run_id, *later)] == ["success"] * 3
    assert play.notes() == ["deferring", "resumed"] * 3
    assert (play.result("wait"), play.instance("wait")["try_number"]) == ("opened", 1)


def test_no_number_of_waiting_sensors_keeps_other_tasks_from_running(play):
    play.start("""
        from airflow.providers.standard.sensors.filesystem import FileSensor
        from airflow.providers.standard.sensors.python import PythonSensor

        with DAG(ID):
            @task
            def open_when_all_have_looked():
                while len(set((kit.STAGE / f"{ID}.notes").read_text().split())) < 80:
                    time.sleep(0.05)
                (kit.STAGE / f"{ID}.go").touch()

            def look(ti):
                note(f"{ti.task_id}{ti.map_index}")
                return is_open()

            for mode in ("poke", "reschedule"):
                PythonSensor.partial(task_id=mode, python_callable=look, mode=mode, poke_interval=2).expand(
                    op_args=[[]] * 40
                )
            FileSensor.partial(task_id="file", poke_interval=0.5).expand(filepath=[str(kit.STAGE / f"{ID}.go")] * 40)
            task(lambda: note(""), task_id="begin")() >> open_when_all_have_looked()
    """)

    assert play.finish() == "success"


def test_a_rescheduling_item_of_a_mapped_group_shifts_no_other(play):
    play.start("""
        from airflow.sdk import PokeReturnValue

        with DAG(ID):
            @task.sensor(mode="reschedule", poke_interval=0.1)
            def find(n):
                return PokeReturnValue(is_done=n != 1 or is_open(), xcom_value=n * 10)

            @task
            def use(value, ti=None):
                note(f"{ti.map_index}:{value}")

            @task_group
            def each(n):
                use(find(n))

            each.expand(n=list(range(6)))
    """)
    assert sorted(play.notes(5)) == ["0:0", "2:20", "3:30", "4:40", "5:50"]
    play.open()

    assert (play.finish(), play.notes()[5:]) == ("success", ["1:10"])


def test_time_sensors_and_deferral_timeouts_need_no_trigger_to_fire(play):
    play.run(f"""{GATE_TRIGGER}
        from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor

        class Impatient(Waiter):
            def execute(self, context):
                self.defer(trigger=Gate(), method_name="resume", timeout=timedelta(seconds=0.3))

        with DAG(ID):
            TimeDeltaSensor(task_id="delta", delta=timedelta(seconds=1))
            Impatient(task_id="impatient")
    """)

    assert play.states() == {"delta": "success", "impatient": "failed"}


def test_a_person_approves_and_the_run_goes_on(play):
    play.start("""
        from airflow.providers.standard.operators.hitl import ApprovalOperator

        with DAG(ID):
            ApprovalOperator(task_id="ask", subject="Ship it?") >> BashOperator(task_id="ship", bash_command="true")
    """)
    play.wait_for_reason("ask", "Ship it?")
    path = f"/api/v2/dags/{play.dag_id}/dagRuns/{play.run_id}/taskInstances/ask/-1/hitlDetails"

    assert play.server.api.patch(path, json={"chosen_options": ["Maybe"]}).is_client_error
    checked(play.server.api.patch(path, json={"chosen_options": ["Approve"]}))
    assert play.finish() == "success" and play.states()["ship"] == "success"
    assert play.server.api.patch(path, json={"chosen_options": ["Reject"]}).status_code == 409


def test_stopping_runs_on_kill_and_then_forces_a_task_that_ignores_it(play):
    play.start("""
        import signal, subprocess

        class Polite(BaseOperator):
            def execute(self, context):
                note("polite")
                time.sleep(600)

            def on_kill(self):
                note("on_kill")

        with DAG(ID, fail_fast=True):
            @task
            def stubborn():
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                note(f"{os.getpid()} {subprocess.Popen(['sleep', '600'], start_new_session=True).pid}")
                time.sleep(600)

            @task
            def fail():
                wait_for()
                raise ValueError

            Polite(task_id="polite") >> EmptyOperator(task_id="later")
            stubborn(), fail()
    """)
    processes = [psutil.Process(int(pid)) for pid in min(play.notes(2)).split()]
    play.open()

    assert play.finish() == "failed"
    assert play.states() == {"fail": "failed", "polite": "failed", "stubborn": "failed", "later": "skipped"}
    assert play.notes(3)[2] == "on_kill"
    until(lambda: not any(map(is_alive, processes)), what="the stubborn task and its child to be killed")


def test_a_run_that_times_out_fails_and_calls_back(play):
    state = play.run("""
        def tell(context):
            note(f"{context['dag_run'].state} {context['reason']}")

        with DAG(ID, dagrun_timeout=timedelta(seconds=1), on_failure_callback=tell, on_success_callback=tell):
            BashOperator(task_id="slow", bash_command="sleep 600")
    """)

    assert (state, play.states()) == ("failed", {"slow": "skipped"})
    assert play.notes(1)[0].startswith("failed") and "dagrun_timeout" in play.notes()[0]


def test_deadlines_and_slas_alert_while_the_run_goes_on(play):
    play.server.add_dag("alerts", "import kit\n\ndef late(dag_id, text, **_):\n    kit.note(dag_id, text)\n")
    play.start("""
        from airflow.sdk import DeadlineAlert, DeadlineReference, SyncCallback
        from alerts import late

        def deadline(seconds):
            callback = SyncCallback(late, kwargs={"dag_id": ID, "text": f"deadline {seconds}"})
            return DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(seconds=seconds), callback)

        def sla_missed(dag, task_list, blocking_task_list, slas, blocking_tis):
            note(f"sla {slas[0].task_id}")

        with DAG(ID, deadline=[deadline(0.5), deadline(600)], sla_miss_callback=sla_missed):
            task(lambda: wait_for(), task_id="slow", sla=timedelta(seconds=0.5))()
            EmptyOperator(task_id="quick", sla=timedelta(seconds=0.5))
    """)
    assert sorted(play.notes(2)) == ["deadline 0.5", "sla slow"]
    play.open()

    assert play.finish() == "success"
