import os
import py_compile
from datetime import UTC, datetime

import psutil
import pytest

from rayflow.errors import BadInput
from rayflow.protocol.lookups import StoredVariable
from rayflow_actors.parser.files import inspect, preview
from rayflow_actors.parser.once import register_file
from rayflow_storage import schema
from rayflow_storage.vault import Vault
from tests.support.wait import until


def results(project, *paths, **changes):
    return {each.file: each for each in inspect(paths, project.folder, project.settings.model_copy(update=changes))}


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_bad_file_gets_one_error_with_its_line_and_the_others_go_on(project, tmp_path):
    sleeper = f"import subprocess, time; p = subprocess.Popen(['sleep', '99']); open(r'{tmp_path}/pid', 'w').write(str(p.pid))"  # noqa: E501
    cases = {
        "first.py": ({}, None, None),
        "hangs.py": ({"before": f"{sleeper}; time.sleep(99)"}, 2, "after 2 s"),
        "exits.py": ({"before": "import sys; sys.exit(0)"}, 2, "sys.exit(0)"),
        "leaves.py": ({"before": "import os; os._exit(3)"}, 2, "exit code 3"),
        "crashes.py": ({"before": "import ctypes; ctypes.string_at(0)"}, 2, "Segmentation fault"),
        "syntax.py": ({"before": "def ("}, 2, "SyntaxError"),
        "asks.py": ({"before": "input()"}, 2, "EOFError"),
        "odd.py": ({"before": r"raise ValueError('\0\udce9')"}, 2, r"ValueError: \0\udce9"),
        "queue.py": ({"task": "task_id='t', queue='gpu'"}, 4, "unknown queue 'gpu'. The queues are: default"),
        "cycle.py": ({"task": "task_id='a') >> (b := EmptyOperator(task_id='b')) >> b.dag.get_task('a'"}, 4, "cycle"),
        "long.py": ({"arguments": "schedule=Asset('a' * 1400)"}, None, "at most 2,000 bytes"),
        "repeat.py": ({"dag_id": "first"}, 3, f"used already, in {project.folder / 'first.py'}"),
        "last.py": ({}, None, None),
    }
    paths = [project.write_dag(name, **how) for name, (how, _, _) in cases.items()]

    found = results(project, *paths, parse_timeout=2)

    for name, (_, line, words) in cases.items():
        if words:
            (error,) = found[name].errors
            assert (error.file, error.line) == (str(project.folder / name), line), error
            assert words in error.message and not found[name].specs
        else:
            assert [f"{spec.dag_id}.py" for spec in found[name].specs] == [name] and not found[name].errors
    until(lambda: has_ended(int((tmp_path / "pid").read_text())), what="the hanging file's child to end")


def test_files_of_a_backlog_share_a_process_only_while_it_stays_as_new(project):
    project.write("helper.py", "seen = []")
    spoilers = [
        "os.environ['SPOILT'] = '1'",
        "os.SPOILT = True",
        "sys.path.append('SPOILT')",
        "sys.meta_path.append(importlib.machinery.PathFinder)",
        "sys.modules['SPOILT'] = os",
        "import yaml",
        "threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
        "os._exit(3)",
    ]
    head = "import helper, importlib.machinery, os, sys, threading, time; helper.seen.append(1)"
    state = "helper.seen, 'SPOILT' in [*os.environ, *dir(os), *sys.path, *sys.modules], len(sys.meta_path)"
    look = f"{head}; state = repr([{state}, 'yaml' in sys.modules, threading.active_count()])"
    spoiling = {5 * (1 + at): text for at, text in enumerate(spoilers)}
    arguments = "description=state, doc_md=str(os.getpid())"
    paths = [
        project.write_dag(f"dag_{n}.py", before=f"{look}; {spoiling.get(n, '')}", arguments=arguments)
        for n in range(150)
    ]

    found = results(project, *paths)

    assert "exit code 3" in found.pop("dag_40.py").errors[0].message
    assert len({each.specs[0].description for each in found.values()}) == 1
    assert all(each.inputs.keys() == {file, "helper.py"} for file, each in found.items())
    assert len({each.specs[0].doc_md for each in found.values()}) < len(found)


def test_files_that_wait_do_not_hold_up_the_next(project, tmp_path):
    wait = f"import os, time\nwhile not os.path.exists(r'{tmp_path}/go'): time.sleep(0.05)"
    paths = [project.write_dag(f"waits{number}.py", before=wait) for number in range(18)]

    found = results(project, *paths, project.write_dag("go.py", before=f"open(r'{tmp_path}/go', 'w')"))

    assert [len(each.specs) for each in found.values()] == [1] * 19


def test_an_import_sees_no_secret_prints_nothing_and_leaves_nothing(project, monkeypatch, capfd):
    monkeypatch.setenv("RAYFLOW_ADMIN_PASSWORD", "hunter2")
    monkeypatch.setenv("MINE", "kept")
    noisy = "import os, helper; print('noise' * 99999, flush=True); os.system('echo noise >&2')"
    project.write("helper.py", "")
    path = project.write_dag("a.py", before=noisy, arguments="doc_md=str(os.environ)")

    (spec,) = results(project, path)["a.py"].specs

    assert "kept" in spec.doc_md and "hunter2" not in spec.doc_md
    assert capfd.readouterr() == ("", "")
    assert sorted(os.listdir(project.folder)) == ["a.py", "helper.py"]


def test_stale_bytecode_of_a_helper_is_not_believed(project):
    helper = project.write("helper.py", "NAME = 'old'")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    project.write("helper.py", "NAME = 'new'")

    found = results(project, project.write_dag("a.py", before="import helper", task="task_id=helper.NAME"))["a.py"]

    assert found.specs[0].tasks[0].task_id == "new"
    assert sorted(found.inputs) == ["a.py", "helper.py"]


def test_imports_go_on_when_the_fork_server_is_killed(project, tmp_path):
    once = (
        f"import os, time\nif not os.path.exists(r'{tmp_path}/x'): open(r'{tmp_path}/x', 'w'); os.kill(os.getppid(), 9)"
    )

    assert results(project, project.write_dag("a.py", before=f"{once}; time.sleep(99)"))["a.py"].specs


def test_a_preview_lists_runs_and_asks_which_dag(project):
    schedule = "schedule='@daily', start_date=pendulum.datetime(2030, 1, 5)"
    path = project.write_dag("a.py", before="import pendulum; other = DAG('other')", arguments=schedule)
    now = datetime(2030, 1, 1, 12, tzinfo=UTC)

    assert [run.run_after.day for run in preview(path, project.settings, "a", now, 2)] == [5, 6]
    with pytest.raises(BadInput, match="Choose one with --dag"):
        preview(path, project.settings, None, now, 2)


def test_a_check_and_a_preview_read_variables_and_write_nothing(project):
    before = "from rayflow import Variable as V; V.set('a', V.get('a', '') + '1'); V.delete('b')"
    seen = "task_id='-'.join([V.get('a'), *V.keys()])"
    path = project.write_dag("sets.py", before=before, arguments="schedule='@daily'", task=seen)
    project.settings.home.mkdir(exist_ok=True)
    assert not schema.exists(project.database)

    assert results(project, path)["sets.py"].specs[0].tasks[0].task_id == "1-a"
    assert not schema.exists(project.database)

    schema.prepare(project.database)
    vault, stored = Vault(project.settings), [StoredVariable(key=key, value="0") for key in "abc"]
    with project.database.write() as connection:
        vault.put(connection, stored)

    assert results(project, path)["sets.py"].specs[0].tasks[0].task_id == "01-a-c"
    assert preview(path, project.settings, None, datetime.now(UTC), 1)
    with project.database.read() as connection:
        assert vault.every(connection, StoredVariable) == stored


def test_a_run_by_hand_adds_a_version_only_for_new_code_and_schedules_nothing(each_project):
    project = each_project
    project.write("helper.py", "X = 1")
    project.write("query.sql", "one")
    path = project.write_dag("a.py", before="import helper", arguments="schedule='@daily'")

    def register():
        return register_file(path, project.settings, project.database)["a"][1]

    first = register()
    project.write("query.sql", "two")
    second = register()
    assert second.id == first.id and (project.checkout(second.code) / "query.sql").read_text() == "two"

    project.write("helper.py", "X = 2")
    third = register()
    assert project.versions("a") == 2
    assert (project.row("a").version_id, project.row("a").is_stale) == (third.id, True)

    project.write("a.py", "\n\n1 / 0")
    with pytest.raises(BadInput, match=r"a\.py:3: ZeroDivisionError"):
        register()


def test_a_file_saved_during_its_import_is_stored_as_it_was_parsed(project):
    edit = "import subprocess, sys; subprocess.run([sys.executable, '-S', __file__ + '.edit', __file__])"
    project.write(
        "a.py.edit", "import sys; s = open(sys.argv[1]).read(); open(sys.argv[1], 'w').write(s.replace('only', 'new'))"
    )
    path = project.write_dag("a.py", before=f"{edit} if 'on' 'ly' in open(__file__).read() else 0")

    spec, version = register_file(path, project.settings, project.database)["a"]

    assert spec.tasks[0].task_id == "new"
    assert 'task_id="new"' in (project.checkout(version.code) / "a.py").read_text()
