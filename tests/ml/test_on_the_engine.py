"""The cache, checkpoints and metrics with a real engine, on PostgreSQL with S3."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from rayflow.settings import load_settings
from rayflow_storage import cleaning
from rayflow_ui.backend import Backend
from rayflow_ui.operations.cleaning import clean, delete_runs
from tests.support.stage import Play, start_server


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres, s3):
    env = {"RAYFLOW_DATABASE_URL": postgres.new_database(), "RAYFLOW_STORAGE_URL": s3.new_bucket(), **s3.env}
    with start_server(tmp_path_factory.mktemp("ml"), "num_cpus = 1", **env) as running:
        yield running


@pytest.fixture
def backend(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    with closing(Backend(load_settings())) as made:
        yield made


@pytest.fixture
def play(server, request):
    return Play(server, request.node.name)


def again(play, **conf):
    play.run_id = play.server.trigger(play.dag_id, conf)
    return play.finish()


def clear(play, *task_ids):
    body = {"dag_run_id": play.run_id, "task_ids": task_ids, "only_failed": False, "dry_run": False}
    play.server.api.post(f"/api/v2/dags/{play.dag_id}/clearTaskInstances", json=body).raise_for_status()
    return play.finish()


def metrics(play, place="", **query):
    return play.server.api.get(f"/api/v2/dags/{play.dag_id}{place}/metrics", params=query).json()["metrics"]


def stored(backend, folder):
    return [path for path, *_ in backend.files.walk(folder)]


def test_a_cached_value_outlives_its_run_until_nothing_uses_it(play, backend, monkeypatch):
    source = """
        with DAG(ID):
            @task(cache=True)
            def make():
                note("made")
                return "abc" * 100_000
            @task
            def use(text):
                return len(text)
            use(make())
    """
    assert play.run(source) == "success"
    first = play.run_id
    monkeypatch.setattr(cleaning, "_IN_FLIGHT", timedelta(seconds=-5))
    delete_runs(backend, play.dag_id, [first])
    clean(backend, datetime(2020, 1, 1, tzinfo=UTC))

    assert (again(play), play.result("use"), play.notes()) == ("success", 300_000, ["made"])
    assert f"made by {play.dag_id}/{first}/make" in play.log("make")
    assert clear(play, "make") == again(play, rayflow_cache=False) == again(play) == "success"
    assert play.notes() == ["made"] * 3 and len(stored(backend, "cache")) == 3

    now = datetime.now(UTC)
    foreseen = clean(backend, now, dry_run=True)
    assert clean(backend, now) == foreseen and foreseen.expired == 1
    assert len(stored(backend, "cache")) == 1 and play.result("make") == "abc" * 100_000
    assert again(play) == "success" and play.notes() == ["made"] * 4


def test_dags_share_results_only_within_their_team(server):
    server.api.post("/api/v2/teams", json={"name": "red", "folders": ["red"]}).raise_for_status()
    results = []
    for file in ("red/one", "red/two", "three"):
        dag_id = file.removeprefix("red/")
        source = f"""
            import time
            from rayflow import DAG, task
            with DAG({dag_id!r}):
                task(task_id="now", cache=True)(lambda: time.time_ns())()
        """
        server.add_dag(file, source)
        server.wait(dag_id, run_id := server.trigger(dag_id))
        results.append(server.xcom(dag_id, run_id, "now"))
    assert results[0] == results[1] != results[2]


def test_training_goes_on_after_a_crash_but_not_once_it_or_its_input_is_done_again(play, backend):
    play.start("""
        from rayflow import log_metrics
        with DAG(ID):
            @task
            def data():
                return 4
            @task(retries=1, retry_delay=0)
            def train(epochs, checkpoint_dir, ti):
                done = int(latest.read_text()) if (latest := checkpoint_dir.latest()) else 0
                note(done)
                for epoch in range(done + 1, epochs + 1):
                    with checkpoint_dir.save() as file:
                        file.write(b"%d" % epoch)
                        if (ti.try_number, epoch) == (1, 3):
                            os._exit(1)
                    log_metrics({"loss": 1 / epoch, "spread": float("nan")}, step=epoch)
                    assert ti.try_number not in (3, 4, 5, 6)
            train(data())
    """)
    assert play.finish() == "success" and play.notes() == ["0", "2"]
    found = metrics(play, f"/dagRuns/{play.run_id}/taskInstances/train")
    steps = [(each["name"], each["try_number"], each["step"], each["value"]) for each in found]
    assert steps[:5] == [*(("loss", 1 + (step > 2), step, 1 / step) for step in (1, 2, 3, 4)), ("spread", 1, 1, None)]

    assert [clear(play, "train"), clear(play, "train"), clear(play, "data", "train")] == ["failed", "failed", "success"]
    assert play.notes()[2:] == ["0", "1", "2", "3", "0"]
    assert len(stored(backend, "checkpoints")) == 6
    delete_runs(backend, play.dag_id, [play.run_id])
    assert stored(backend, "checkpoints") == []


@pytest.mark.parametrize("shape", ["early", "nested"])
def test_checkpoints_last_until_a_task_before_is_cleared(play, shape):
    play.dag_id += shape
    play.start(f"""
        with DAG(ID):
            @task
            def data(_):
                wait_for()
            @task(trigger_rule={"always" if shape == "early" else "all_success"!r})
            def train(checkpoint_dir):
                note(bool(checkpoint_dir.latest()))
                with checkpoint_dir.save():
                    pass
                raise RuntimeError
            @task_group
            def group(item):
                data.expand(_=[1, 2]) >> train()
            {"data(1) >> train()" if shape == "early" else "group.expand(item=[1])"}
    """)
    if shape == "early":
        play.wait_until("train", "failed")
    play.open()
    play.finish()
    data, train = ("data", "train") if shape == "early" else (["group.data", 0], "group.train")

    clear(play, train)
    clear(play, data, train)
    assert play.notes() == ["False", "True", "False"]


@pytest.mark.slow
def test_what_a_task_sets_for_aws_does_not_reach_the_storage(play):
    state = play.run("""
        def store(checkpoint_dir):
            with checkpoint_dir.save():
                note(os.environ["AWS_PROFILE"])
            return "x" * 100_000

        with DAG(ID):
            @task
            def fetches_the_code():
                pass
            @task(isolated=True)
            def sets(checkpoint_dir):
                note("s3fs" in sys.modules)
                os.environ["AWS_PROFILE"] = "set"
                return store(checkpoint_dir)
            given = task(store, runtime_env={"env_vars": {"AWS_PROFILE": "given"}})
            fetches_the_code() >> sets() >> given()
    """)

    assert (state, play.notes()) == ("success", ["False", "set", "given"])


def test_a_check_compares_with_recent_successes(play):
    play.write("""
        from rayflow import check_metric
        with DAG(ID):
            @task(retries=3)
            def count(params):
                check_metric("soft", params["rows"], tolerance=0.05, alert=lambda context: note(context["reason"]))
                check_metric("rows", params["rows"], tolerance=0.2)
            count()
    """)
    counts = [100, 500, 102, 10, 10, 110]
    assert [again(play, rows=rows) for rows in counts] == ["success"] * 3 + ["failed"] * 2 + ["success"]
    assert play.notes()[-1] == "The metric 'soft' is 110, but its median over the last 3 runs is 102."
    assert [each["value"] for each in metrics(play, name="rows", runs=5)] == counts[1:]


def test_a_secret_in_an_xcom_reaches_tasks_and_no_person(play):
    play.run("""
        from rayflow import mask_secret
        with DAG(ID):
            @task(isolated=True)
            def fetch():
                mask_secret(secret := "hunter2"[::-1] + '"é')
                return {"url": f"db://me:{secret}@host", "padding": ["x" * 40_000, secret]}
            @task(isolated=True)
            def use(found):
                print("Got", found["url"])
                note(found["url"])
                return found["url"]
            use(fetch())
    """)
    assert play.notes() == ['db://me:2retnuh"é@host']
    assert play.result("use") == play.result("fetch")["url"] == "db://me:***@host"
    assert "2retnuh" not in f"{play.result('fetch')} {play.instance('use')} {play.log('use')}"
