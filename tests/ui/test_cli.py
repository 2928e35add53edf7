"""The commands, as a user runs them."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress
from importlib.metadata import version

import httpx
import pytest

from tests.support.cli import RAYFLOW, rayflow
from tests.support.processes import Program, free_port
from tests.support.wait import until

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def write(tmp_path):
    def write(source, name="my dag.py"):
        path = tmp_path / "dags" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("from airflow.sdk import DAG, Param, task\n" + textwrap.dedent(source).lstrip("\n"))
        return path

    return write


def assert_refused(result, *causes):
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(cause in result.stderr for cause in causes), result.stderr


def test_the_command_starts_without_the_heavy_imports():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rayflow_ui", "--version"], capture_output=True, text=True
    )

    assert result.stdout == f"rayflow {version('rayflow')}\n"
    assert not re.search(r"\| +(sqlalchemy|pydantic|ray|rich|starlette)$", result.stderr, re.MULTILINE)


def test_json_prints_only_the_record_once_the_callbacks_have_run(write, database_url):
    file = write("""
        import datetime, time
        print("noise while importing")

        def late(context):
            time.sleep(0.5)
            context["ti"].xcom_push("late", True)

        with DAG("d", params={"n": 1}):
            @task(on_success_callback=late)
            def each(x, params):
                print("noise while running")
                return (x * params["n"], datetime.date(2026, 1, x))
            each.expand(x=[1, 2])
    """)
    options = ["--json", "--conf", '{"n": 10}', "--logical-date", "2026-03-01T01:00+01:00"]

    result = rayflow("run", file, *options, env={"RAYFLOW_DATABASE_URL": database_url})

    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "logical_date": "2026-03-01T00:00:00+00:00",
        "conf": {"n": 10},
        "env": {},
        "state": "success",
        "tasks": [
            {"task_id": "each", "map_index": index, "state": "success", "try_number": 1}
            | {"xcom": {"return_value": [10 * (index + 1), f"2026-01-0{index + 1}"], "late": True}}
            for index in (0, 1)
        ],
    }


def test_the_summary_shows_results_and_a_failure_with_its_log_and_traceback(write, home):
    home.mkdir(mode=0o755)
    file = write("""
        with DAG("d"):
            @task
            def good():
                return {"accuracy": 0.9}
            @task
            def bad(_):
                print("\\n".join(f"step {step}." for step in range(100)))
                raise KeyError("no such column")
            bad(good())
    """)

    result = rayflow("run", file)

    assert result.returncode == 1
    assert re.search(r'good +success +{"accuracy": 0.9}', result.stdout)
    assert "step 99." in result.stdout and "step 1." not in result.stdout
    assert result.stdout.count('raise KeyError("no such column")') == 1
    assert home.stat().st_mode & 0o777 == 0o700


def test_a_terminal_shows_why_a_task_waits_and_a_stuck_one_ends_the_command(write, tmp_path):
    file = write('with DAG("d"):\n    task(print, task_id="train", num_gpus=64)()')
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "200"}
    program = Program([RAYFLOW, "run", file], tmp_path / "out", env, cwd=tmp_path, stderr=theirs)
    os.close(theirs)
    screen = b""
    try:
        with suppress(OSError):  # The terminal's last user has gone.
            while data := os.read(ours, 65536):
                screen += data
        assert program.process.wait(60) == 1
    finally:
        program.kill()
        os.close(ours)

    assert re.search(rb"train.*scheduled.*64 GPUs", screen)
    assert re.search("Task train cannot start: .*64 GPUs", program.output)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_calls_on_kill_and_leaves_no_process(write, tmp_path, how):
    file = write(f"""
        import pathlib, subprocess
        from airflow.sdk import BaseOperator

        class Long(BaseOperator):
            def execute(self, context):
                subprocess.run("touch {tmp_path}/started; sleep 600", shell=True)
            def on_kill(self):
                pathlib.Path("{tmp_path}/killed").touch()

        with DAG("d"):
            Long(task_id="long")
    """)
    program = Program([RAYFLOW, "run", file], tmp_path / "out", cwd=tmp_path)
    program.wait_until((tmp_path / "started").exists, "the task to start")

    assert program.stop(how) == 1
    assert (tmp_path / "killed").exists()
    assert "interrupted" in program.output


def test_a_rejected_conf_is_bad_input_with_a_record(write):
    file = write('dag = DAG("d", params={"n": Param(1, type="integer", maximum=8)})')

    result = rayflow("run", file, "--json", "--conf", '{"n": 64}')

    assert_refused(result, "'n'", "maximum of 8")
    assert json.loads(result.stdout).items() >= {"state": "failed", "rejected": "ParamValidationError"}.items()


def test_run_names_the_dags_to_choose_from(write):
    assert_refused(rayflow("run", write('a, b = DAG("a"), DAG("b")')), "--dag", "a, b")


def test_run_names_the_line_of_a_broken_file(write):
    assert_refused(rayflow("run", write("DAG(")), "my dag.py:2")


@pytest.mark.parametrize("option", [("--conf", "{"), ("--conf", "[]"), ("--logical-date", "tomorrow")])
def test_a_bad_option_is_named(write, option):
    assert_refused(rayflow("run", write('dag = DAG("d")'), *option), option[0])


@pytest.mark.parametrize("command", ["run", "standalone"])
def test_an_unreachable_database_is_one_line_without_the_password(write, command):
    file = write('dag = DAG("d")')
    arguments = [file] if command == "run" else [file.parent, "--port", "0"]

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/rayflow"
        result = rayflow(command, *arguments, env={"RAYFLOW_DATABASE_URL": url})

    assert_refused(result, "Cannot use the database")
    assert "hunter2" not in result.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert_refused(rayflow("standalone", tmp_path, "--port", port), port, "in use")


def test_standalone_shows_a_password_that_works_and_listens_on_loopback(write, tmp_path):
    port = free_port()
    command = [RAYFLOW, "standalone", write('dag = DAG("d")').parent, "--port", str(port)]
    program = Program(command, tmp_path / "out", cwd=tmp_path)
    try:
        url = until(lambda: re.search(r"Log in as admin at (\S+)", program.output))[1]
        (password,) = re.findall(r"The password of user admin is (\S+)", program.output)
        (web,) = program.processes("rayflow_ui.server")
        login = httpx.post(f"{url}auth/token", json={"username": "admin", "password": password}, trust_env=False)

        assert login.status_code == 201
        assert [each.laddr for each in web.net_connections() if each.status == "LISTEN"] == [("127.0.0.1", port)]
    finally:
        code = program.stop()
    assert code == 0


def test_schedule_lists_the_next_runs(write):
    file = write("""
        import pendulum
        dag = DAG("d", schedule="0 6 * * *", start_date=pendulum.datetime(2026, 3, 28, tz="Europe/Paris"))
    """)
    arguments = ["schedule", file, "--now", "2026-01-01", "-n", "2"]
    fields = ["run_after", "logical_date", "data_interval_start", "data_interval_end"]

    assert json.loads(rayflow(*arguments, "--json").stdout) == [
        dict.fromkeys(fields, time) for time in ("2026-03-28T05:00:00+00:00", "2026-03-29T04:00:00+00:00")
    ]
    assert "2026-03-29 04:00:00" in rayflow(*arguments).stdout


def test_check_gives_each_file_a_verdict(write):
    good = write('with DAG("good"):\n    task(print, task_id="t", pool="lake")()', "good.py")
    write('\n\n# A typing error.\ndag = DAG("bad", shedule="@daily")', "bad.py")

    report, text = rayflow("check", good.parent, "--json"), rayflow("check", good.parent)
    bad, fine = json.loads(report.stdout)

    assert (report.returncode, text.returncode, rayflow("check", good).returncode) == (1, 1, 0)
    assert (fine["file"], fine["ok"], fine["dags"], fine["seconds"] > 0) == ("good.py", True, ["good"], True)
    assert (bad["ok"], bad["errors"][0]["line"]) == (False, 3)
    assert re.search("bad.py:3: .*shedule", text.stdout)
    assert "no pool 'lake'" in fine["warnings"][0] and fine["warnings"][0] in text.stdout


def test_check_finds_a_dag_id_that_two_files_use(write):
    write('dag = DAG("twin")', "a.py")

    result = rayflow("check", write('dag = DAG("twin")', "b.py").parent)

    assert result.returncode == 1
    assert re.search("b.py:2: .*'twin'.*a.py", result.stdout)
