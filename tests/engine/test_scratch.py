"""Values that are kept only in the object store."""

import pytest

from tests.engine.test_faults import kill, wait_for_recovery

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)

FLOW = """
        import numpy as np

        with DAG(ID):
            @task(scratch=True, isolated=True)
            def make(ti=None):
                note("make")
                return np.full(200_000, ti.try_number)

            @task(zero_copy=True)
            def use(array):
                return int(array[-1])

            made = make()
            early, late = (use.override(task_id=name)(made) for name in ("early", "late"))
"""


def clear(play, task_id):
    body = {"dry_run": False, "only_failed": False, "dag_run_id": play.run_id, "task_ids": [task_id]}
    assert play.server.api.post(f"/api/v2/dags/{play.dag_id}/clearTaskInstances", json=body).is_success


def test_a_scratch_value_outlives_its_process_is_not_stored_and_is_made_again_after_the_run(play):
    assert play.run(FLOW + "            early >> late") == "success"
    assert (play.notes(), play.result("late")) == (["make"], 1)
    assert not (play.server.home / "storage" / "scratch").exists()

    clear(play, "late")
    assert play.finish() == "success"
    assert (play.notes(), play.result("early"), play.result("late")) == (["make", "make"], 2, 2)


def test_a_run_never_mixes_two_versions_of_a_lost_value_and_uses_no_retry(play):
    play.start(f"""{FLOW}
            @task(retries=1)
            def gate():
                note("gate")
                wait_for()

            early >> gate() >> late
    """)
    play.notes(2)
    wait_for_recovery(play.server, "Dispatcher", kill(play.server, "Dispatcher"))
    play.open()

    assert play.finish() == "success"
    assert (play.result("early"), play.result("late"), play.notes().count("make")) == (2, 2, 2)
    assert [(one["try_number"], one["max_tries"]) for one in map(play.instance, ["make", "late"])] == [(2, 1)] * 2


def test_a_value_that_is_lost_every_time_fails_its_consumer_in_the_end(play):
    state = play.run("""
        with DAG(ID):
            @task(scratch=True)
            def make():
                note("make")
                return bytes(100_000)

            @task
            def lose(ti=None):
                import ray
                from rayflow.protocol.requests import PullXComs
                from rayflow.runtime.link import current_link
                from rayflow_actors import crews

                path = current_link().call(PullXComs(task_id="make", key="return_value"))[-1].path
                ray.get(ray.get_actor(crews.current().name("dispatcher")).hold.remote(path, None, 0, ID))

            made = make()
            made >> lose() >> task(lambda data: None, task_id="use", retries=5)(made)
    """)

    assert (state, play.notes(), play.states()["use"]) == ("failed", ["make"] * 4, "failed")


def test_a_large_value_of_an_isolated_task_comes_through_the_object_store(play):
    state = play.run("""
        with DAG(ID):
            @task(isolated=True)
            def make(ti=None):
                data = bytearray(200_000)
                ti.xcom_push("data", data)
                data[0] = 1
                return os.getpid()

            @task
            def use(pid, ti=None):
                import psutil, shutil
                while psutil.pid_exists(pid):
                    time.sleep(0.01)
                shutil.rmtree(max((kit.STAGE.parent / "home/storage/xcoms").iterdir(), key=os.path.getmtime))
                return ti.xcom_pull("make", key="data") == bytes(200_000)

            use(make())
    """)

    assert (state, play.result("use")) == ("success", True)
