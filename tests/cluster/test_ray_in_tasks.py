"""Ray Data and Ray Train inside tasks, where every packet that leaves loopback is seen."""

import pytest

from tests.support import offline
from tests.support.stage import Play, start_server
from tests.support.wait import until

pytestmark = pytest.mark.skipif(bool(reason := offline.why_unavailable()), reason=f"No network namespace: {reason}")

# Four tasks hold all slots.
SETTINGS = """
    num_cpus = 2
    shards = 1
    queues.default.num_cpus = 0.5
"""

JOBS = """
    import ray

    def double(batch):
        return {"id": 2 * batch["id"]}

    def loop():
        import ray.train
        note(f"rank {ray.train.get_context().get_world_rank()}")
        if is_open("hang"):
            wait_for("never")

    with DAG(ID):
        @task
        def data():
            import ray.data
            wait_for("full")
            return sum(row["id"] for row in ray.data.range(100, override_num_blocks=2).map_batches(double).take_all())

        @task
        def train():
            from ray.train import RunConfig, ScalingConfig
            from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

            def fit():
                storage = RunConfig(storage_path=str(kit.STAGE / "train"))
                DataParallelTrainer(loop, scaling_config=ScalingConfig(num_workers=2), run_config=storage).fit()

            wait_for("full")
            fit()
            (kit.STAGE / f"{ID}.hang").touch()
            wait_for("again")
            fit()

        data(), train(), task(lambda n: wait_for(), task_id="hold").expand(n=[0, 1])

    with DAG(ID + "_after"):
        @task
        def group():
            from ray.util.placement_group import placement_group
            ray.get(placement_group([{"CPU": 2}]).ready())

        group() >> task(lambda: None, task_id="whole", num_cpus=2)()
"""


def run_jobs(folder):
    with start_server(folder, SETTINGS) as server:
        play = Play(server, "jobs")
        play.start(JOBS)
        until(lambda: server.count_instances(play.dag_id, play.run_id, "running") == 4)
        play.open("full")
        until(lambda: play.states()["data"] != "running" or play.states()["train"] != "running")
        assert play.states()["train"] == "running", play.log("train")
        assert play.states()["data"] == "success", play.log("data")
        assert (play.result("data"), sorted(play.notes(2))) == (9900, ["rank 0", "rank 1"])

        play.open("again")
        play.notes(4)
        assert server.processes("RayTrainWorker")
        server.api.patch(f"/api/v2/dags/jobs/dagRuns/{play.run_id}", json={"state": "failed"}).raise_for_status()
        for actor in ("RayTrainWorker", "TrainController", "PlacementGroupCleaner"):
            until(lambda actor=actor: not server.processes(actor), 60, f"{actor} to end")
        # Each of these needs both cores, which a placement group that was left behind would hold.
        assert server.wait("jobs_after", server.trigger("jobs_after"), 30)["state"] == "success"


def test_ray_jobs_run_while_tasks_hold_every_slot_end_with_their_task_and_send_nothing(tmp_path):
    assert offline.observe(run_jobs, tmp_path) == offline.Traffic(sent=[], listened_on=["127.0.0.1"])
