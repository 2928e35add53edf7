"""Rayflow joined to a Ray of several nodes."""

from contextlib import closing

import pytest

from tests.support.nodes import Nodes
from tests.support.stage import Play, start_server
from tests.support.wait import until


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nodes")


@pytest.fixture(scope="module")
def nodes(folder):
    with closing(Nodes(folder, {"TEST_STAGE": str(folder / "stage")})) as nodes:
        nodes.add("a100", num_cpus=2, num_gpus=2, resources={"accelerator_type:A100": 1})
        nodes.add("t4", num_cpus=2, num_gpus=2, resources={"accelerator_type:T4": 1})
        yield nodes


@pytest.fixture(scope="module")
def server(folder, nodes):
    with start_server(folder, "shards = 1", **nodes.joining) as running:
        yield running


@pytest.fixture
def play(server, request):
    play = Play(server, request.node.name)
    yield play
    play.open()


def test_tasks_go_where_their_resources_are_and_what_fits_nowhere_says_so(play):
    play.start("""
        with DAG(ID):
            @task(scratch=True, num_gpus=2, accelerator_type="A100")
            def make():
                return [os.environ["TEST_NODE"], bytes(1_000_000)]

            @task(num_gpus=0.5, accelerator_type="T4")
            def use(made):
                return [made[0], os.environ["TEST_NODE"], os.environ["CUDA_VISIBLE_DEVICES"]]

            use(make()) >> task(lambda: os.environ["CUDA_VISIBLE_DEVICES"], task_id="plain")()
            BashOperator(task_id="split", bash_command="true", num_gpus=4)
            BashOperator(task_id="rare", bash_command="true", num_gpus=1, accelerator_type="H100")
            BashOperator(task_id="vast", bash_command="true", memory="2000Gi")
    """)
    play.wait_for_reason("split", "no node has 4 GPUs")
    play.wait_for_reason("rare", "no node has an accelerator of type H100")
    play.wait_for_reason("vast", "no node has 2000 GiB of memory")
    until(lambda: play.states()["use"] in ("success", "failed"))
    assert play.states()["use"] == "success", play.log("use")
    play.wait_until("plain", "success")

    assert play.result("use") in (["a100", "t4", "0"], ["a100", "t4", "1"])
    assert play.result("plain") == ""


def test_a_warm_worker_gives_way_when_the_free_gpus_are_on_different_nodes(play):
    state = play.run("""
        with DAG(ID):
            small = task(lambda: None, num_gpus=1, warm=True)
            large = task(lambda: None, task_id="large", num_gpus=2)()
            [small.override(task_id=kind, accelerator_type=kind)() for kind in ("A100", "T4")] >> large
    """)

    assert state == "success"


def test_training_resumes_from_its_checkpoint_when_its_node_is_killed(play, nodes):
    play.start("""
        with DAG(ID):
            @task(num_gpus=1, retries=1, retry_delay=timedelta(hours=1))
            def train(checkpoint_dir):
                saved = checkpoint_dir / "epoch"
                for epoch in range(int(saved.read_text()) if saved.exists() else 0, 4):
                    note(f"{epoch} {os.environ['TEST_NODE']}")
                    if epoch == 2:
                        wait_for()
                    saved.write_text(str(epoch + 1))

            train()
    """)
    first = play.notes(3)[0].split()[1]
    nodes.kill(first)
    play.open()

    (second,) = {"a100", "t4"} - {first}
    assert play.finish() == "success"
    assert play.notes() == [f"0 {first}", f"1 {first}", f"2 {first}", f"2 {second}", f"3 {second}"]
