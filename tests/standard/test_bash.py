from datetime import timedelta

import psutil

from rayflow import DAG, task
from rayflow.standard import BashOperator, BashSensor
from tests.support.operators import SUNDAY, states
from tests.support.wait import until


def test_the_exit_code_decides_and_the_last_line_is_returned():
    with DAG("bash") as dag:
        BashOperator(task_id="last", bash_command="echo a; echo {{ ds }} >&2")
        BashOperator(task_id="bytes", bash_command=r"printf 'caf\xe9'")
        BashOperator(task_id="long", bash_command=f": {'x' * 200_000}; echo 7", output_processor=int)
        BashOperator(task_id="skips", bash_command="exit 99")
        BashOperator(task_id="fails", bash_command="exit 99", skip_on_exit_code=None)

    run = dag.test(logical_date=SUNDAY)

    assert [run.result(name) for name in ("last", "bytes", "long")] == ["2024-03-10", r"caf\xe9", 7]
    assert (states(run)["skips"], states(run)["fails"]) == ("skipped", "failed")


def test_a_command_with_its_own_env_can_still_be_traced_to_its_worker(monkeypatch):
    monkeypatch.setenv("RAYFLOW_WORKER", "node/7")
    with DAG("bash") as dag:
        BashOperator(task_id="a", bash_command="echo $RAYFLOW_WORKER", env={"INNER": "inner"})

    assert dag.test().result("a") == "node/7"


def test_env_replaces_the_environment_unless_it_is_appended(monkeypatch):
    monkeypatch.setenv("OUTER", "outer")
    show = {"bash_command": "echo $OUTER/$INNER/$AIRFLOW_CTX_TASK_ID", "env": {"INNER": "inner"}}
    with DAG("bash") as dag:
        BashOperator(task_id="alone", **show)
        BashOperator(task_id="added", append_env=True, **show)

    run = dag.test()

    assert (run.result("alone"), run.result("added")) == ("/inner/alone", "outer/inner/added")


def test_a_decorated_function_gives_the_command():
    @task.bash
    def greet(name, ds=None):
        return f"echo {name} {ds} {{{{ task.task_id }}}}"

    with DAG("bash") as dag:
        greet.expand(name=["a", "b"])
        greet.override(task_id="plain")("c")
        task.bash(lambda: None, task_id="nothing")()

    run = dag.test(logical_date=SUNDAY)

    assert run.result("greet") == ["a 2024-03-10 greet", "b 2024-03-10 greet"]
    assert run.result("plain") == "c 2024-03-10 plain"
    assert "must return the command" in run.get_task_instance("nothing").error


def test_a_stopped_command_takes_its_children_with_it_even_if_they_ignore_the_signal(tmp_path):
    with DAG("bash") as dag:
        BashOperator(
            task_id="slow",
            bash_command="(trap '' TERM; exec sleep 600) >/dev/null 2>&1 & echo $! > pid; wait",
            cwd=str(tmp_path),
            execution_timeout=timedelta(seconds=1),
        )

    assert dag.test().state == "failed"

    def is_gone():
        try:
            return psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(is_gone, timeout=10)


def test_a_bash_sensor_tries_again_only_on_its_retry_code(tmp_path):
    third_time = f"echo >> '{tmp_path}/pokes'; [ $(wc -l < '{tmp_path}/pokes') = 3 ]"
    with DAG("bash", default_args={"poke_interval": 0.01, "retries": 1}) as dag:
        BashSensor(task_id="found", bash_command=third_time, retry_exit_code=1)
        BashSensor(task_id="broken", bash_command="exit 2", retry_exit_code=1)

    run = dag.test()

    assert states(run) == {"found": "success", "broken": "failed"}
    assert run.get_task_instance("broken").try_number == 1
