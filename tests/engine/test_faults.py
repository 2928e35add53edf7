"""Parts of the engine die while work is under way."""

import signal
from contextlib import suppress

import psutil
import pytest

from tests.engine.test_waiting_and_stopping import GATE_TRIGGER
from tests.support.wait import until

LONG_TASK = """
        with DAG(ID, default_args={"retry_delay": timedelta(hours=1)}):
            @task
            def long(ti=None):
                note(f"{ti.task_id} began")
                wait_for()
                ti.xcom_push("pushed", True)
                return "done"

            @task
            def after(value):
                note(f"after {value}")
"""


def kill(server, role):
    victims = until(lambda: server.processes(role), what=f"a {role}")
    for victim in victims:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    return victims


def wait_for_recovery(server, role, victims):
    until(lambda: len(set(server.processes(role)) - set(victims)) >= len(victims) and server.is_healthy())


@pytest.mark.parametrize("role", ["Shard", "Coordinator", "Triggerer", "parser", "server"])
def test_a_running_task_survives_the_death_of(play, role):
    play.dag_id += role
    waiter = "Waiter(task_id='wait')" if role == "Triggerer" else ""  # The triggerer starts when it is first needed.
    play.start(f"{GATE_TRIGGER}{LONG_TASK}\n            after(long())\n            {waiter}")
    until(lambda: "long began" in play.notes())
    victims = kill(play.server, role)
    play.open()
    until(lambda: "after done" in play.notes())
    wait_for_recovery(play.server, role, victims)

    assert play.finish() == "success"
    assert [note for note in play.notes() if note not in ("deferring", "resumed")] == ["long began", "after done"]


def test_a_frozen_shard_is_replaced_and_cannot_write_when_it_thaws(play):
    play.start(f"{LONG_TASK}\n            after(long())")
    play.notes(1)
    frozen = play.server.processes("Shard")
    for shard in frozen:
        shard.suspend()
    play.open()
    try:
        wait_for_recovery(play.server, "Shard", frozen)
    finally:
        for shard in frozen:
            with suppress(psutil.NoSuchProcess):
                shard.resume()

    assert play.finish() == "success"
    assert play.notes() == ["long began", "after done"]


@pytest.mark.parametrize("fault", ["Dispatcher", "raylet", "everything"])
def test_an_attempt_lost_to_infrastructure_runs_again_only_if_it_has_retries(play, fault):
    play.dag_id += fault
    play.start(f"""{LONG_TASK}
            after(long.override(task_id="retried", retries=1, pool="single")())
            long.override(task_id="once")()
            task(lambda: note("waited"), task_id="waiting", pool="single", weight_rule="absolute", priority_weight=0)()
    """)
    play.notes(2)
    if fault == "everything":
        play.server.kill()
        play.server.start()
    else:
        wait_for_recovery(play.server, fault, kill(play.server, fault))
    play.wait_until("once", "failed")
    play.open()

    assert play.finish() == "failed"
    assert play.states() == {"retried": "success", "after": "success", "once": "failed", "waiting": "success"}
    assert sorted(play.notes()) == ["after done", "once began", "retried began", "retried began", "waited"]
    assert play.instance("retried")["max_tries"] == 2  # Its own retry is still unused.


def test_killing_one_mapped_item_runs_that_item_again_and_no_other(play):
    play.start("""
        with DAG(ID):
            @task(retries=1, retry_delay=timedelta(0))
            def item(n, ti=None):
                note(f"{n} {os.getpid()}")
                if n == 1 and ti.try_number == 1:
                    wait_for()
                return n

            task(lambda values: list(values), task_id="gather")(item.expand(n=[0, 1, 2]))
    """)
    until(lambda: play.server.count_instances(play.dag_id, play.run_id, "success") == 2)
    psutil.Process(int(sorted(play.notes(3))[1].split()[1])).send_signal(signal.SIGKILL)

    assert (play.finish(), play.result("gather")) == ("success", [0, 1, 2])
    assert sorted(line[0] for line in play.notes()) == ["0", "1", "1", "2"]


@pytest.mark.parametrize("role", ["Shard", "Triggerer"])
def test_a_deferred_task_resumes_after_the_death_of(play, role):
    play.dag_id += role
    play.start(f"{GATE_TRIGGER}\n        with DAG(ID):\n            Waiter(task_id='wait')")
    play.wait_until("wait", "deferred")
    wait_for_recovery(play.server, role, kill(play.server, role))
    play.open()

    assert play.finish() == "success"
    assert play.notes() == ["deferring", "resumed"]


def test_no_task_or_asset_event_is_lost_or_doubled_while_shards_keep_dying(play):
    play.start("""
        table = Asset(ID)
        with DAG(ID):
            @task(outlets=[table], max_active_tis_per_dag=4)
            def produce(n):
                note(f"made {n}")
                time.sleep(0.02)

            produce.expand(n=list(range(300)))

        for number in (1, 4):
            with DAG(f"{ID}_{number}", schedule=table, is_paused_upon_creation=False):
                @task
                def consume(dag=None, triggering_asset_events=None):
                    for event in triggering_asset_events[table]:
                        note(f"{dag.dag_id[-1]} {event.source_map_index}")

                consume()
    """)
    for progress in (50, 350, 650):
        play.notes(progress)
        wait_for_recovery(play.server, "Shard", kill(play.server, "Shard"))

    assert play.finish() == "success"
    assert sorted(play.notes(900)) == sorted(f"{who} {n}" for who in ("made", 1, 4) for n in range(300))


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_a_running_task_survives_a_restart_of_the_database(play, postgres):
    play.start(f"{LONG_TASK}\n            after(long())")
    play.notes(1)
    postgres.stop()
    try:
        play.open()
        until(lambda: not play.server.is_healthy())
    finally:
        postgres.start()
    play.notes(2)
    until(play.server.is_healthy)

    assert play.finish() == "success"
    assert play.notes() == ["long began", "after done"]
