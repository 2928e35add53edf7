"""A task that eats the node's memory is what gets killed."""

from functools import partial

import psutil

from rayflow_actors.messages import LogPlace
from rayflow_actors.worker import output
from rayflow_storage.files import Files
from tests.support.stage import Play, start_server
from tests.support.wait import until


def test_ray_kills_the_task_and_not_the_control_plane(tmp_path):
    # Ray is told that the node is full when two more GiB are in use, of which Rayflow itself takes nearly one.
    memory = psutil.virtual_memory()
    threshold = (memory.total - memory.available + 2 * 2**30) / memory.total
    with start_server(tmp_path, "shards = 1", RAY_memory_usage_threshold=f"{threshold:.4f}") as server:
        play = Play(server, "hog")
        control = [until(partial(server.processes, role)) for role in ("Shard", "Dispatcher", "Coordinator")]
        state = play.run("""
            with DAG(ID):
                @task(retries=1, retry_delay=timedelta(0), memory="100Mi", memory_growth=2)
                def eat(ti=None):
                    eaten = []
                    while ti.try_number == 1 and len(eaten) < 30:
                        eaten.append(b"x" * 100 * 2**20)
                        time.sleep(0.1)

                eat()
        """)

        first = server.api.get(f"/api/v2/dags/hog/dagRuns/{play.run_id}/taskInstances/eat/tries/1").text
        assert state == "success"
        assert "Ray killed the task" in first and "A retry asks for 200 MiB" in first
        assert control == [server.processes(role) for role in ("Shard", "Dispatcher", "Coordinator")]


def test_a_kill_by_the_kernel_is_told_by_its_count(tmp_path, monkeypatch):
    def salvaged():
        spool = output.Spool(tmp_path / "worker", Files(str(tmp_path)))
        spool.salvage()
        return spool.has_seen_oom_kill()

    before = output._oom_kills()
    header = output._Header(LogPlace(1, "task", -1, 1, 1), 0, before)
    (tmp_path / "worker").write_bytes(output.msgspec.json.encode(header))
    assert not salvaged()

    monkeypatch.setattr(output, "_oom_kills", lambda: before + 1)
    assert salvaged()
