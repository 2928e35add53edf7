import pytest

from rayflow.runtime import warm

FLOW = """
    import threading
    SCALE = {scale}

    class Model:
        def __init__(self):
            self.stop = threading.Event()
            threading.Thread(target=self.stop.wait, args=[5], daemon=True).start()
        def __del__(self):
            self.stop.set()
            note("freed")

    @keep_warm
    def load(name):
        note(f"loaded {{name}} {{SCALE}}")
        return Model()

    with DAG("flow", params={{"name": "small"}}):
        @task(warm={warm})
        def predict(item, params):
            assert load(params["name"]) is load(name=params["name"])
        predict.expand(item=[1, 2])
"""


@pytest.fixture(autouse=True)
def cold():
    yield
    warm._shelves.clear()


def test_a_model_stays_until_its_loader_or_arguments_change_and_goes_before_the_next(worker):
    for _ in range(2):
        assert worker.run(FLOW.format(scale=1, warm=True)).state == "success"
    worker.run("\n    # A comment." + FLOW.format(scale=1, warm=True))
    assert worker.notes() == ["loaded small 1"]
    worker.run(FLOW.format(scale=2, warm=True))
    worker.run(FLOW.format(scale=2, warm=True), conf={"name": "large"})
    assert worker.notes() == ["freed", "loaded small 2", "freed", "loaded large 2"]
    assert not worker.runner.spent


def test_a_task_that_is_not_warm_leaves_nothing_behind(worker):
    assert worker.run(FLOW.format(scale=1, warm=False)).state == "success"
    assert worker.notes() == ["loaded small 1", "freed"] * 2


def test_a_cached_result_depends_on_what_its_warm_model_was_loaded_with(worker, monkeypatch):
    source = """
        @keep_warm
        def load():
            return Variable.get("model")
        with DAG("flow"):
            @task(warm=True, cache=True)
            def predict(item):
                return load()
            predict.expand(item=[1, 2])
    """
    for model in ("old", "new"):
        warm._shelves.clear()
        monkeypatch.setenv("AIRFLOW_VAR_MODEL", model)
        assert worker.run(source).result("predict") == [model, model]
