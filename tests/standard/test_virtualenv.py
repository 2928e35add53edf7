import shutil
import sys
import zipfile

import pytest

from rayflow import DAG, task
from rayflow.standard import EmptyOperator, ExternalPythonOperator, PackageIndexHook
from tests.support.operators import SUNDAY, states


@pytest.fixture
def wheels(tmp_path):
    """A folder with one package in it, so that no index is needed."""
    with zipfile.ZipFile(tmp_path / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    return tmp_path


@pytest.mark.parametrize("installer", ["pip", "uv"] if shutil.which("uv") else ["pip"])
def test_an_environment_has_only_its_requirements_and_is_built_once(wheels, installer, monkeypatch):
    monkeypatch.setenv("AIRFLOW__STANDARD__VENV_INSTALL_METHOD", installer)

    @task.virtualenv(
        requirements="tiny==1.0",
        system_site_packages=False,
        index_urls=[],
        pip_install_options=["--find-links", str(wheels)],
        venv_cache_path=wheels / "my cache",
    )
    def inside(number, logical_date=None):
        import importlib.util
        import os
        import sys

        import tiny

        seen_before = os.path.exists(f"{sys.prefix}/mark")
        open(f"{sys.prefix}/mark", "w").close()
        return [tiny.ANSWER + number, seen_before, bool(importlib.util.find_spec("pendulum")), logical_date.day]

    with DAG("venv") as dag:
        inside.expand(number=[0, 1])

    assert dag.test(logical_date=SUNDAY).result("inside") == [[42, False, False, 10], [43, True, False, 10]]


def test_by_default_the_workers_packages_are_there_too(tmp_path):
    @task.branch_virtualenv(venv_cache_path=tmp_path)
    def choose(logical_date=None):
        return logical_date.format("dddd").lower()

    with DAG("venv") as dag:
        choose() >> [EmptyOperator(task_id="sunday"), EmptyOperator(task_id="monday")]

    assert states(dag.test(logical_date=SUNDAY)) == {"choose": "success", "sunday": "success", "monday": "skipped"}


def test_an_external_python_gets_arguments_and_context_and_reports_how_it_ended():
    @task.external_python(sys.executable, env_vars={"WORD": "hello"}, string_args=["a"], multiple_outputs=True)
    def echo(text: "NotThere", **context):  # noqa: F821
        import os

        indented = """one
        two"""
        strings = virtualenv_string_args  # noqa: F821
        return {"all": [text, os.environ["WORD"], strings, context["params"], context["dag_run"].conf, len(indented)]}

    def leave(code):
        raise SystemExit(code) if code else KeyError("lost")

    with DAG("external", params={"size": 1}, default_args={"python": sys.executable}) as dag:
        echo("{{ ds }}")
        ExternalPythonOperator(task_id="skips", python_callable=leave, op_args=[7], skip_on_exit_code=7)
        ExternalPythonOperator(task_id="raises", python_callable=leave, op_kwargs={"code": 0})
        ExternalPythonOperator(task_id="nowhere", python_callable=leave, python="python")

    run = dag.test(logical_date=SUNDAY, run_conf={"size": 2})

    assert run.result("echo", "all") == ["2024-03-10", "hello", ["a"], {"size": 2}, {"size": 2}, 15]
    assert states(run)["skips"] == "skipped"
    assert "KeyError: 'lost'" in run.get_task_instance("raises").error
    assert "absolute path" in run.get_task_instance("nowhere").error


def test_an_index_connection_gives_a_url_with_quoted_credentials(monkeypatch):
    connection = '{"conn_type": "package_index", "host": "http://127.0.0.1/simple", "login": "me", "password": "a/b@c"}'
    monkeypatch.setenv("AIRFLOW_CONN_INDEX", connection)

    assert PackageIndexHook("index").get_connection_url() == "http://me:a%2Fb%40c@127.0.0.1/simple"
