import pytest

from rayflow import DAG, task
from rayflow.runtime.checkpoints import CheckpointDir


def test_a_retry_goes_on_from_the_last_whole_checkpoint():
    with DAG("flow") as dag:

        @task(retries=1)
        def train(rate, checkpoint_dir, ti):
            start = int(latest.read_bytes()) if (latest := checkpoint_dir.latest()) else 0
            for epoch in range(start + 1, 13):
                with checkpoint_dir.save() as file:
                    file.write(b"%d" % epoch)
                    if (epoch, ti.try_number) == (10 + rate, 1):
                        raise OSError
            return start, sorted(path.name for path in checkpoint_dir.iterdir())

        train.expand(rate=[1, 2])
    names = ["checkpoint-00000011", "checkpoint-00000012"]
    assert dag.test().result("train") == [(10, names), (11, names)]


def test_a_parameter_of_that_name_keeps_the_value_that_it_is_given():
    with DAG("flow") as dag:

        @task
        def given(checkpoint_dir):
            return checkpoint_dir

        @task
        def default(checkpoint_dir="mine", **context):
            return checkpoint_dir

        given("first"), given(checkpoint_dir="second"), default()
    run = dag.test()
    assert [run.result(name) for name in ("given", "given__1", "default")] == ["first", "second", "mine"]


def test_on_an_object_store_it_is_no_local_path():
    with pytest.raises(TypeError, match="not a local folder"):
        open(CheckpointDir(lambda: "memory://bucket/x"))  # noqa: SIM115
