"""DAGs from a git repository and from an fsspec URL."""

import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rayflow.errors import BadInput, Unavailable
from rayflow_actors.parser.sources import locate
from tests.support.wait import until


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setenv("RAYFLOW_SOURCE_POLL_INTERVAL", "0.1")


def commit(folder, branch="live"):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgSign=false"]
    for command in (["init", "-b", branch], ["add", "-A"], [*author, "commit", "--allow-empty", "-m", "Change"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)


def task_id(project, dag_id):
    return project.current(dag_id)[0].tasks[0].task_id


def test_dags_follow_a_branch_and_outlast_the_repository(project):
    project.write("dags/helper.py", "N = 'one'")
    project.write_dag("dags/a.py", before="from helper import N", task="task_id=N")
    project.write_dag("dags/b.py")
    project.write_dag("elsewhere.py")
    commit(project.folder)
    source = {"source": f"git+file://{project.folder}", "ref": "live", "subfolder": "./dags/"}
    project.start(**source)
    assert sorted(row.dag_id for row in project.rows("dag")) == ["a", "b"]

    project.write("dags/helper.py", "N = 'two'")
    commit(project.folder)
    until(lambda: task_id(project, "a") == "two")

    away = project.folder.rename(project.folder.with_name("away"))
    assert f"Cannot read file://{project.folder}/dags" in until(lambda: project.errors().get("")).message
    project.start(**source)
    assert project.errors() and not project.rows("dag", is_stale=True) and task_id(project, "a") == "two"

    (away / "dags/b.py").unlink()
    commit(away)
    away.rename(project.folder)
    until(lambda: project.row("b").is_stale)
    assert not project.errors() and (project.versions("a"), project.versions("b")) == (2, 1)


def test_dags_follow_a_prefix_in_s3(project, s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    bucket = s3.new_bucket().removeprefix("s3://")

    def upload(key, path):
        s3.client.put_object(Bucket=bucket, Key=f"dags/{key}", Body=path.read_bytes())

    upload("team [1]/a.py", project.write_dag("a.py", task="task_id='one'"))
    upload("team [1]/", project.write("empty", ""))
    upload("b.py", project.write_dag("b.py"))
    project.start(source=f"s3://{bucket}/dags/")
    assert project.rows("dag_version", dag_id="a")[0].origin == f"s3://{bucket}/dags"

    upload("b.py", project.write_dag("b.py"))
    upload("team [1]/a.py", project.write_dag("a.py", task="task_id='two'"))
    until(lambda: task_id(project, "a") == "two")
    s3.client.delete_object(Bucket=bucket, Key="dags/team [1]/a.py")
    until(lambda: project.row("a").is_stale)
    assert project.versions("b") == 1


def test_a_folder_that_vanishes_keeps_its_dags(project):
    project.write_dag("a.py")
    project.start()

    away = project.folder.rename(project.folder.with_name("away"))
    until(lambda: project.errors().get(""))
    assert not project.row("a").is_stale

    away.rename(project.folder)
    project.write_dag("b.py")
    until(lambda: project.row("b") and not project.errors())


class Refusal(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("user", ["ada:hunter2", "hunter2-token"])
def test_a_refused_login_neither_prompts_nor_shows_credentials(project, user):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusal) as server, closing(project):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/dags.git"
        with pytest.raises(Unavailable, match=f"Cannot read http://{address}: ") as refusal:
            project.start(source=f"http://{user}@{address}")
        server.shutdown()

    assert "hunter2" not in str(refusal.value)
    assert not [path for path in project.settings.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    ("ref", "subfolder"), [("--upload-pack=true", None), ("main:other", None), ("", None), (None, "../out")]
)
def test_a_ref_or_a_subfolder_is_never_more_than_that(project, ref, subfolder):
    with pytest.raises(BadInput, match=r"is not the name of a branch|must lie inside"):
        locate(f"git+file://{project.folder}", ref, subfolder, project.settings)
