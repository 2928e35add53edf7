"""A worker builds only the DAG that it was asked for, and the file cannot tell."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from rayflow.loading import load_file
from rayflow.sdk.building import building
from rayflow.sdk.compile import to_spec
from rayflow.sdk.dag import DAG

CASES = Path(__file__).parent.parent / "conformance" / "cases"
HEAD = """\
import copy
from airflow.sdk import DAG, BaseOperator, TaskGroup, chain, task
from airflow.operators.empty import EmptyOperator as E
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text):
        (tmp_path / "two.py").write_text(HEAD + textwrap.dedent(text) + '\nwith DAG("mine"):\n    E(task_id="own")\n')
        return load_file(tmp_path / "two.py", tmp_path, "mine").module

    return load


def test_only_the_tasks_of_the_dag_that_was_asked_for_are_made(load, monkeypatch):
    made, adopt = [], DAG._adopt
    monkeypatch.setattr(DAG, "_adopt", lambda dag, task, group: made.append(task.task_id) or adopt(dag, task, group))

    load("""
        @task
        def step(rows=None):
            "Its docs."

        with DAG("other"):
            chain(E(task_id="a"), [E(task_id="b"), E(task_id="c")], step(step()))
            [E(task_id="d")] >> E(task_id="e") << E(task_id="f")
            with TaskGroup("later"):
                step()
        """)

    assert made == ["own"]


@pytest.mark.parametrize(
    ("look", "seen"),
    [
        ("b.task_id", "group.b"),
        ("a.downstream_task_ids", {"group.b"}),
        ("a.retries", 3),
        ("isinstance(a, E)", True),
        ("other.task_ids", ["group.a", "group.b"]),
        ("list(group.children)", ["group.a", "group.b"]),
        ("[each.task_id for each in other.task_group]", ["group.a", "group.b"]),
        ("copy.copy(b).upstream_task_ids", {"group.a"}),
        ("copy.copy(other).task_ids", ["group.a", "group.b"]),
        ("setattr(a, 'retries', 5) or (a.retries, b.retries)", (5, 3)),
    ],
)
def test_a_look_at_another_dag_finds_it_whole(load, look, seen):
    module = load("""
        with DAG("other", default_args={"retries": 3}) as other, TaskGroup("group") as group:
            a, b = E(task_id="a"), E(task_id="b")
            a >> b
        other.default_args["retries"] = 4
        """)

    assert eval(look, vars(module)) == seen


@pytest.mark.parametrize(
    ("look", "seen"),
    [
        ("list(other.task_group.children)", ["a", "outer", "d"]),
        ("list(outer.children)", ["outer.b", "outer.inner"]),
        ("list(other.task_group_dict)", ["outer", "outer.inner"]),
        ("other['outer.inner'] is inner", True),
    ],
)
def test_groups_that_follow_other_tasks_keep_their_place(load, look, seen):
    module = load("""
        with DAG("other") as other:
            E(task_id="a")
            with TaskGroup("outer") as outer:
                E(task_id="b")
                with TaskGroup("inner") as inner:
                    E(task_id="c")
            E(task_id="d")
        """)

    assert eval(look, vars(module)) == seen


def test_the_users_own_operators_are_made_at_once(load):
    module = load("""
        made = []

        class Counting(E):
            def __init__(self, **kwargs):
                super().__init__(**kwargs)
                made.append(self.task_id)

        with DAG("other"):
            Counting(task_id="a")
        """)

    assert module.made == ["a"]


@pytest.mark.parametrize("case", sorted(CASES.glob("*.py")), ids=lambda path: path.stem)
def test_a_dag_that_was_put_off_comes_out_the_same(case, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in json.loads(case.with_suffix(".json").read_text()).get("env", {}).items():
        monkeypatch.setenv(name, value)
    whole = load_file(case, CASES)
    names = {"__name__": whole.module.__name__, "__file__": str(case)}

    with building.reading(str(case), "another") as registered:
        exec(case.read_bytes(), names)

    (late,) = {dag for dag in (*registered, *names.values()) if type(dag) is DAG and dag.dag_id == case.stem}
    assert to_spec(late).digest() == to_spec(whole.dags[case.stem]).digest()


def test_shared_bytecode_is_of_the_source_that_is_there(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)

    values = [load(f"value = {value}\n# {'long' * 1000}").value for value in (1, 2, 1)]

    assert values == [1, 2, 1]
    assert len(list(tmp_path.glob("__pycache__/*"))) == 1
