import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rayflow.loading import LoadError, load_file
from rayflow.sdk.compile import to_spec

CASES = Path(__file__).parent.parent / "conformance" / "cases"
HEAD = "from airflow.sdk import DAG, dag, get_parsing_context\nfrom airflow.operators.empty import EmptyOperator as E\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text, only=None, encoding="utf-8"):
        path = tmp_path / "my dag.v2.py"
        path.write_bytes(text.encode(encoding))
        return load_file(path, tmp_path, only)

    return load


@pytest.mark.parametrize("case", sorted(CASES.glob("*.py")), ids=lambda path: path.stem)
def test_a_conformance_case_compiles_to_the_tasks_that_airflow_ran(case, monkeypatch):
    record = json.loads(case.with_suffix(".json").read_text())
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in record.get("env", {}).items():
        monkeypatch.setenv(name, value)

    spec = to_spec(load_file(case, CASES).dags[case.stem])

    assert "rejected" in record or {task.task_id for task in spec.tasks} == {t["task_id"] for t in record["tasks"]}


def test_the_digest_does_not_depend_on_the_process():
    script = (
        "import sys, pathlib; from rayflow.loading import load_file; from rayflow.sdk.compile import to_spec\n"
        "folder = pathlib.Path(sys.argv[1])\n"
        "for path in sorted(folder.glob('*.py')): print(to_spec(load_file(path, folder).dags[path.stem]).digest())"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, CASES], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    )

    assert first == second
    assert len(set(first.split())) == len(list(CASES.glob("*.py")))


def test_dags_are_found_in_blocks_factories_and_globals(load):
    text = "with DAG('a'): pass\n@dag\ndef b(): pass\nb()\nc = DAG('c')\nwith DAG('no', auto_register=False): pass"

    assert list(load(HEAD + text).dags) == ["a", "b", "c"]


def test_a_file_saved_on_windows_loads(load):
    assert list(load((HEAD + "with DAG('é'):\n  pass\n").replace("\n", "\r\n"), encoding="utf-8-sig").dags) == ["é"]


def test_each_load_executes_the_file_as_it_is_now(load):
    load("seen = [1]").module.seen.append(2)

    assert load("seen = [1]").module.seen == [1]
    assert load("seen = [3]").module.seen == [3]


def test_only_tells_the_file_which_dag_is_wanted(load):
    loaded = load(HEAD + "wanted = get_parsing_context().dag_id\na, b = DAG('a'), DAG('b')", only="b")

    assert (loaded.module.wanted, list(loaded.dags)) == ("b", ["b"])


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("x = 1\ndef broken(:", 4, "SyntaxError"),
        ("import sys\nsys.exit(0)", 4, "exits"),
        ("def f():\n  1 / 0\nf()", 4, "ZeroDivisionError"),
        ("with DAG('d'):\n  E(task_id='a')\n  E(task_id='a')", 5, "'a', from line 4"),
        ("with DAG('d'):\n  a = E(task_id='a')\n  a >> E(task_id='b') >> a", 4, "a >> b >> a"),
        ("with DAG('d'): pass\nwith DAG('d'): pass", 4, "'d' is used already, on line 3"),
        ("d = DAG('d', schedule='61 * * * *')", 3, "61 * * * *"),
        ("d = DAG('d', schedule='@daily', catchup=True)", 3, "start_date"),
        ("d = DAG('d', shedule=None)", 3, "did you mean 'schedule'"),
        ("d = DAG('d', access_control={'a': 1})", 3, "does not support access_control"),
        ("from airflow.operators.subdag import SubDagOperator", 3, "use a TaskGroup"),
    ],
)
def test_a_bad_file_gives_one_message_with_its_line(load, text, line, message):
    with pytest.raises(LoadError) as caught:
        load(HEAD + text)

    error = caught.value
    assert str(error) == f"{error.file}:{line}: {error.message}"
    assert message in error.message
    assert "rayflow/sdk" not in error.traceback


def test_a_file_that_fails_inside_a_block_leaves_nothing_open(load):
    with pytest.raises(LoadError):
        load(HEAD + "DAG('d').__enter__()\nraise OSError")

    assert not load(HEAD + "t = E(task_id='t')").module.t.has_dag()


def test_building_a_dag_imports_nothing_heavy():
    script = (
        "import sys; from rayflow import DAG, task\n"
        "with DAG('d', schedule='@daily', params={'n': 1}): task(lambda: 1, task_id='t')()\n"
        "print(*{'ray', 'sqlalchemy', 'pydantic', 'jsonschema', 'fsspec', 'jinja2'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_the_dags_folder_is_the_one_being_loaded(tmp_path):
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        (folder / "a.py").write_text(
            "from airflow.settings import DAGS_FOLDER\nfrom airflow.configuration import conf\n"
            "seen = {DAGS_FOLDER, conf.get('core', 'dags_folder')}"
        )
        assert load_file(folder / "a.py", folder).module.seen == {str(folder)}
