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


@pytest.mark.parametrize("is_same_process", [True, False])
@pytest.mark.parametrize(
    "read", ['Variable.get("model")', 'os.getenv("AIRFLOW_VAR_MODEL")', 'get_current_context()["params"]["model"]']
)
def test_a_warm_model_and_cached_results_depend_on_what_it_was_loaded_with(worker, monkeypatch, read, is_same_process):
    source = f"""
        @keep_warm
        def load():
            note("loaded")
            return {read}
        with DAG("flow"):
            @task(warm=True, cache=True)
            def predict(item):
                return load()
            predict.expand(item=[1, 2])
    """
    for model in ("old", "new"):
        if not is_same_process:
            warm._shelves.clear()
        monkeypatch.setenv("AIRFLOW_VAR_MODEL", model)
        assert worker.run(source, conf={"model": model}).result("predict") == [model, model]
        assert worker.notes() == ["loaded"]


@pytest.mark.parametrize("option, top", [("warm", ""), ("warm", "import nets"), ("cache", "import nets")])
def test_the_class_of_an_unpickled_model_counts(worker, tmp_path, option, top):
    (path := tmp_path / "model").write_bytes(b"cnets\nNet\n)R.")
    source = f"""
        import pathlib, pickle
        {top}
        @keep_warm
        def load(path):
            note("loaded")
            return pickle.loads(pathlib.Path(path).read_bytes())
        with DAG("flow"):
            task(lambda: load({str(path)!r})(), task_id="predict", {option}=True)()
    """
    nets = "class Net:\n    def __call__(self): return {}"
    assert [worker.run(source, nets=nets.format(each)).result("predict") for each in (1, 1, 2)] == [1, 1, 2]
    assert worker.notes() == ["loaded"] * 2
