"""Queues, pools and the limits of DAGs and tasks."""

from itertools import accumulate

import pytest

from tests.support.stage import Play


def most_at_once(play):
    """For tasks that note +1 when they begin and -1 when they end."""
    return max(accumulate(map(int, play.notes())))


def test_sixteen_tasks_wait_at_once_and_the_next_burst_has_the_same_workers(play):
    play.start("""
        with DAG(ID):
            @task
            def meet(n, run_id=None):
                note(f"{run_id} {os.getpid()}")
                while (kit.STAGE / f"{ID}.notes").read_text().count(run_id) < 16:
                    time.sleep(0.05)

            meet.expand(n=list(range(16)))
    """)
    assert play.finish() == "success"
    alive = {process.pid for process in play.server.processes()}

    play.run_id = play.server.trigger(play.dag_id)
    assert play.finish() == "success"
    assert {int(line.split()[1]) for line in play.notes()} <= alive


def test_a_gpu_task_sees_its_own_gpu_in_a_new_process_and_others_see_none(play):
    state = play.run("""
        with DAG(ID):
            @task
            def look():
                return [os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()]

            look.override(task_id="queue", queue="gpu")() >> look.override(task_id="direct", num_gpus=2)() >> look()
    """)

    (one, first), (both, second), (none, third) = map(play.result, ["queue", "direct", "look"])
    assert state == "success"
    assert (one in ("0", "1"), sorted(both.split(",")), none) == (True, ["0", "1"], "")
    assert len({first, second, third}) == 3


@pytest.mark.parametrize(
    ("dag", "task", "limit"),
    [
        ("max_active_tasks=2", "", 2),
        ("", "max_active_tis_per_dag=1", 1),
        ("", "max_active_tis_per_dagrun=2", 2),
        ("", "queue='narrow'", 1),
        ("", "queue='licensed'", 1),
        ("", "num_cpus=1", 2),
        ("", "pool='pair'", 2),
        ("", "pool='pair', pool_slots=2", 1),
        ("", "pools={'pair': 1, 'single': 1}", 1),
    ],
)
def test_a_limit_is_reached_and_never_passed(server, dag, task, limit):
    play = Play(server, f"limit_{dag}_{task}")
    state = play.run(f"""
        with DAG(ID, {dag}):
            @task({task})
            def busy(n):
                note("+1")
                while (kit.STAGE / f"{{ID}}.notes").read_text().count("+") < {limit}:
                    time.sleep(0.01)
                time.sleep(0.03)
                note("-1")

            busy.expand(n=list(range(8)))
    """)

    assert (state, most_at_once(play)) == ("success", limit)


def test_a_pool_is_shared_between_shards(play):
    play.write("""
        for number in range(6):
            with DAG(f"{ID}_{number}"):
                @task(pool="single")
                def busy(n):
                    note("+1")
                    time.sleep(0.01)
                    note("-1")

                busy.expand(n=list(range(5)))
    """)
    runs = {dag_id: play.server.trigger(dag_id) for dag_id in (f"{play.dag_id}_{number}" for number in range(6))}

    assert {play.server.wait(*run)["state"] for run in runs.items()} == {"success"}
    assert most_at_once(play) == 1


def test_a_capped_dag_does_not_delay_another_in_the_same_pool(play):
    play.write("""
        for name, cap in (("a", 1), ("b", 4)):
            with DAG(f"{ID}_{name}", max_active_tasks=cap):
                @task(pool="roomy")
                def sleeper(name):
                    note(name)
                    wait_for()

                for _ in range(50):
                    sleeper(name)
    """)
    runs = {dag_id: play.server.trigger(dag_id) for dag_id in (f"{play.dag_id}_a", f"{play.dag_id}_b")}

    assert sorted(play.notes(5)) == ["a", "b", "b", "b", "b"]
    play.open()
    assert {play.server.wait(*run)["state"] for run in runs.items()} == {"success"}


def test_a_full_pool_says_so_lets_other_work_by_and_then_goes_by_priority(play):
    play.start("""
        with DAG(ID):
            @task(pool="other")
            def pooled(name):
                note(name)
                wait_for()

            @task
            def started():
                while not (kit.STAGE / f"{ID}.notes").exists():
                    time.sleep(0.01)

            pooled.override(task_id="holder")("holder")
            gate = started()
            for name, weight in (("low", 1), ("high", 9), ("middle", 5)):
                gate >> pooled.override(task_id=name, priority_weight=weight)(name)
            gate >> BashOperator(task_id="unrelated", bash_command="true")
    """)
    play.wait_until("unrelated", "success")
    play.wait_for_reason("high", "pool 'other' is full")
    play.open()

    assert play.finish() == "success"
    assert play.notes() == ["holder", "high", "middle", "low"]


def test_a_large_request_is_not_starved_by_a_stream_of_small_ones(play):
    state = play.run("""
        with DAG(ID):
            @task
            def small(n):
                note("small")
                time.sleep(0 if is_open() else 0.05)

            @task
            def begun():
                while not (kit.STAGE / f"{ID}.notes").exists():
                    time.sleep(0.01)

            @task(num_cpus=2)
            def large():
                note("large")
                (kit.STAGE / f"{ID}.go").touch()

            begun() >> large()
            small.expand(n=list(range(1500)))
    """)

    assert state == "success"
    assert play.notes().index("large") < 750


def test_what_can_never_run_says_why_and_holds_up_nothing(play):
    play.start("""
        with DAG(ID, dagrun_timeout=timedelta(seconds=8)):
            BashOperator(task_id="huge", bash_command="true", num_gpus=8)
            BashOperator(task_id="homeless", bash_command="true", pool="nowhere")
            BashOperator(task_id="fine", bash_command="true") >> EmptyOperator(task_id="after")
    """)

    play.wait_for_reason("huge", "no node has 8 GPUs")
    play.wait_for_reason("homeless", "there is no pool 'nowhere'")
    play.wait_until("after", "success")


def test_a_runtime_env_reaches_the_task_and_a_bad_one_fails_it(play):
    play.run("""
        with DAG(ID):
            BashOperator(task_id="set", bash_command="echo $COLOUR", runtime_env={"env_vars": {"COLOUR": "teal"}})
            BashOperator(task_id="bad", bash_command="true", runtime_env={"env_vars": {"COLOUR": 1}})
    """)

    assert play.states() == {"set": "success", "bad": "failed"}
    assert play.result("set") == "teal"


def test_a_task_may_use_ray_itself(play):
    state = play.run("""
        with DAG(ID):
            @task
            def parent():
                import ray
                ray.init()
                try:
                    return ray.get(ray.remote(num_cpus=1)(lambda: 42).remote())
                finally:
                    ray.shutdown()

            parent()
    """)

    assert (state, play.result("parent")) == ("success", 42)
