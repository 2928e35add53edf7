"""Tasks with packages and variables of their own."""

import zipfile

import pytest

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def test_a_package_is_installed_for_its_task_alone_and_a_failed_install_says_why(play, tmp_path):
    with zipfile.ZipFile(tmp_path / "teal-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("teal.py", "ANSWER = 42")
        wheel.writestr("teal-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: teal\nVersion: 1\n")
        wheel.writestr("teal-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("teal-1.dist-info/RECORD", "")
    play.start(f"""
        import importlib.util

        def needing(package):
            return {{"pip": {{"packages": [package], "pip_install_options": ["--no-index", "-f", "{tmp_path}"]}}}}

        with DAG(ID, runtime_env={{"env_vars": {{"COLOUR": "teal"}}}}):
            look = task(lambda: [importlib.util.find_spec("teal") is not None, os.environ["COLOUR"]])
            look.override(task_id="with", runtime_env=needing("teal"))() >> look.override(task_id="without")()
            look.override(task_id="missing", runtime_env=needing("teal==2"))()
    """)
    play.server.wait(play.dag_id, play.run_id, 170)

    assert play.states() == {"with": "success", "without": "success", "missing": "failed"}
    assert (play.result("with"), play.result("without")) == ([True, "teal"], [False, "teal"])
    assert "No matching distribution found for teal==2" in play.log("missing")
