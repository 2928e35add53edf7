import asyncio
import threading

import psutil
import pytest

from rayflow.errors import Unavailable
from rayflow_actors import wire
from rayflow_actors.commands import DagsChanged
from rayflow_actors.parser.once import register_file
from rayflow_actors.parser.timer import CPU_SHARE, Timer
from rayflow_storage import leases, schema
from tests.support.processes import is_alive
from tests.support.wait import until


class Imports:
    """Counts how often files are imported, if they start with `line`."""

    def __init__(self, path):
        path.touch()
        self.path = path
        self.line = f"print(__file__.rpartition('/')[2], file=open({str(path)!r}, 'a'), flush=True)"

    def __call__(self):
        return sorted(self.path.read_text().split())


@pytest.fixture
def imports(tmp_path):
    return Imports(tmp_path / "imports")


def task_ids(project, dag_id):
    return [task.task_id for task in project.current(dag_id)[0].tasks]


def test_a_dag_follows_its_file_from_creation_to_removal(each_project):
    project = each_project
    project.write_dag("manual.py", arguments="tags=['x', 'y']", task="task_id='t', outlets=[Asset('out')]")
    project.write_dag("listens.py", arguments="schedule=[Asset('out')]")
    project.write_dag("eager.py", arguments="schedule='@daily', is_paused_upon_creation=False")
    project.start()
    assert sorted(row.dag_id for row in project.rows("dag", is_paused=False)) == ["eager", "manual"]
    assert sorted(row.name for row in project.rows("dag_tag")) == ["x", "y"]
    assert sorted(map(tuple, project.rows("asset_link"))) == [
        ("listens", "schedule", "", "asset:out\nout"),
        ("manual", "outlet", "t", "asset:out\nout"),
    ]
    assert [row.name for row in project.rows("asset")] == ["out"]

    path = project.write_dag("team/a.py", arguments="schedule='@daily'")
    assert until(lambda: project.row("a")).is_paused
    good = project.write_dag("team/a.py", task="task_id='second'").read_text()
    until(lambda: task_ids(project, "a") == ["second"])

    project.write_dag("team/a.py", before="1 / 0")
    error = until(lambda: project.errors().get("team/a.py"))
    assert (error.line, error.message) == (2, "ZeroDivisionError: division by zero")
    assert project.row("a").has_import_errors and not project.row("a").is_stale
    assert (project.current("a")[1] / "team/a.py").read_text() == good

    project.write("team/a.py", good)
    until(lambda: not project.errors())
    assert project.versions("a") == 2 and not project.row("a").has_import_errors

    project.write_dag("team/a.py", "b")
    until(lambda: project.row("b"))
    assert project.row("a").is_stale and (project.current("a")[1] / "team/a.py").read_text() == good
    path.unlink()
    until(lambda: project.row("b").is_stale)


def test_a_change_costs_an_import_only_of_the_files_that_read_it(project, imports):
    project.write("lib/helper.py", "NAME = 'one'")
    project.write("name.txt", "one")
    (project.folder / "tables").mkdir()
    here = f"{imports.line}; import os; here = os.path.dirname(__file__)"
    project.write_dag("code.py", before=f"{imports.line}; from lib import helper", task="task_id=helper.NAME")
    project.write_dag("data.py", before=here, task="task_id=open(here + '/name.txt').read()")
    project.write_dag("lists.py", before=here, task="task_id='n' + ''.join(os.listdir(here + '/tables'))")
    project.write_dag("other.py", before=imports.line)
    project.start()
    untouched = project.row("other")

    project.write("lib/helper.py", "NAME = 'two'")
    project.write("name.txt", "two")
    project.write("tables/ew", "")
    project.write("query.sql", "select 2")
    until(lambda: [task_ids(project, each) for each in ("code", "data", "lists")] == [["two"], ["two"], ["new"]])
    until(lambda: (project.current("other")[1] / "query.sql").exists())

    assert imports() == ["code.py"] * 2 + ["data.py"] * 2 + ["lists.py"] * 2 + ["other.py"]
    assert project.row("other") == untouched


def test_while_an_edit_hangs_runs_get_the_old_code_and_other_files_go_on(project, imports):
    good = project.write_dag("a.py").read_text()
    project.start()

    project.write_dag("a.py", before=f"{imports.line}; import time; time.sleep(99)")
    until(imports)
    project.write_dag("b.py")
    until(lambda: project.row("b"))
    assert not project.errors()
    assert (project.current("a")[1] / "a.py").read_text() == good

    processes = psutil.Process(project.parser.pid).children(recursive=True)
    psutil.Process(project.parser.pid).kill()
    until(lambda: not any(map(is_alive, processes)), 20, "the parser's processes to end with it")

    project.write("a.py", good)
    project.start()
    assert project.row("a").snapshot is None and project.versions("a") == 1


def test_the_first_file_keeps_a_repeated_id_until_it_lets_go(project):
    first = project.write_dag("m.py", "same")
    project.start()
    project.write_dag("a.py", "same", task="task_id='copy'", before="also = DAG('own')")
    assert str(first) in until(lambda: project.errors().get("a.py")).message
    assert project.row("own")

    project.start()
    assert list(project.errors()) == ["a.py"] and task_ids(project, "same") == ["only"]

    first.unlink()
    until(lambda: not project.errors())
    assert task_ids(project, "same") == ["copy"] and not project.row("same").is_stale


def test_a_missing_helper_and_an_ignore_file_take_effect_at_once(project):
    project.write_dag("a.py", before="import helper")
    project.start(interval=999)
    assert "helper" in project.errors()["a.py"].message

    project.write("helper.py", "")
    until(lambda: project.row("a"))
    ignore = project.write(".airflowignore", "a.py")
    until(lambda: project.row("a").is_stale)
    ignore.unlink()
    until(lambda: not project.row("a").is_stale)


def test_a_restart_imports_only_what_changed_and_another_folder_retires_this_one(each_project, imports, tmp_path):
    project = each_project
    for name in ("same.py", "edited.py", "gone.py"):
        project.write_dag(name, before=imports.line)
    project.write_dag("broken.py", before="1 / 0")
    project.start()
    project.close()

    project.write_dag("edited.py", before=imports.line, task="task_id='new'")
    (project.folder / "gone.py").unlink()
    project.start()
    assert imports() == ["edited.py", "edited.py", "gone.py", "same.py"]
    assert {row.dag_id for row in project.rows("dag", is_stale=True)} == {"gone"}

    project.folder = tmp_path / "elsewhere"
    project.write_dag("same.py")
    project.start()
    assert [row.dag_id for row in project.rows("dag", is_stale=False)] == ["same"]
    assert task_ids(project, "edited") == ["new"] and not project.errors()


def test_a_run_by_hand_leaves_a_watched_dag_as_it_is(project, tmp_path):
    path = project.write_dag("a.py")
    project.start()
    before = project.row("a")
    (copy := tmp_path / "a.py").write_text(path.read_text().replace("only", "changed"))

    assert register_file(path, project.settings, project.database)["a"][1].id == before.version_id
    assert register_file(copy, project.settings, project.database)["a"][1].id != before.version_id
    assert project.row("a") == before


def test_the_timer_finds_outside_changes_but_adds_no_version_for_the_time_of_day(project, imports, tmp_path):
    (outside := tmp_path / "name").write_text("one")
    project.write_dag(
        "a.py",
        before=f"{imports.line}; from datetime import datetime",
        arguments="schedule='@daily', start_date=datetime.now()",
        task=f"task_id=open({str(outside)!r}).read()",
    )
    project.start(interval=0.1)

    until(lambda: len(imports()) >= 4)
    assert project.versions("a") == 1
    outside.write_text("two")
    until(lambda: task_ids(project, "a") == ["two"])


def test_the_timer_stays_within_its_share_of_a_core_and_forgets_no_file():
    timer, now, seen = Timer(interval=30), 0.0, []
    for number in range(100):
        timer.add(str(number), now)
    while len(seen) < 200:
        now = timer.next_at()
        seen.append(timer.take(now))
        timer.imported(seen[-1], now, 0.5, timed_out=False)

    assert 199 * 0.5 / now <= CPU_SHARE
    assert len(set(seen[:100])) == len(set(seen[100:])) == 100


def test_a_file_saved_while_the_database_is_down_is_stored_when_it_is_back(postgres_project, postgres, capfd):
    project = postgres_project
    project.start()

    postgres.stop()
    project.write_dag("a.py")
    until(lambda: "must wait" in capfd.readouterr().err)
    postgres.start()
    project.database.close()

    until(lambda: project.row("a"))


def test_shards_are_told_after_the_commit(project):
    told, loop = [], asyncio.new_event_loop()

    class Shard:
        def handle(self, request, call):
            told.append((request, bool(project.row("a"))))
            call.answer(None)

        def hung_up(self, peer):
            pass

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server, address = asyncio.run_coroutine_threadsafe(wire.listen("127.0.0.1", "secret", Shard()), loop).result()
    schema.prepare(project.database)
    with project.database.write() as connection:
        leases.take(connection, shard=0, shards=1, address=address, secret="secret")
    project.write_dag("a.py")

    project.start()
    project.close()
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()

    assert told == [(DagsChanged(), False), (DagsChanged(dag_ids=("a",)), True)]


def test_a_missing_folder_is_refused(project):
    project.folder.rmdir()

    with pytest.raises(Unavailable, match="no such folder"):
        project.start()
