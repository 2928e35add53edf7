"""Plugins, listeners and policies, from the plugins folder and from an installed package."""

import sys
import textwrap

import pytest

from rayflow import DAG, EmptyOperator, extensions
from rayflow.client.bundle import bundle
from rayflow.extensions import discovery
from rayflow.loading import LoadError, load_file
from rayflow.protocol.submissions import DAG_FILE
from tests.support.running import run_file

PLUGIN = "from airflow.plugins_manager import AirflowPlugin\nfrom airflow.listeners import hookimpl\n"
FLOW = "from airflow.sdk import DAG, BaseOperator, Variable, task\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files under a folder that has `home`, `dags`, and `site` for packages. Nothing is loaded yet."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(extensions, "_ready", None)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    discovery.entry_points.cache_clear()

    def write(name, text, prelude=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(prelude + textwrap.dedent(text))
        return path

    yield write
    discovery.entry_points.cache_clear()
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_package_and_the_plugins_folder_extend_a_dag(write):
    write("site/acme-1.dist-info/entry_points.txt", "[airflow.plugins]\nacme = acme:Acme\n[airflow.policy]\na = acme")
    acme = """
        from airflow import policies
        from airflow.sdk import BaseOperatorLink
        from airflow.secrets import BaseSecretsBackend
        def shout(text): return text.upper()
        class Vault(BaseSecretsBackend):
            def get_variable(self, key): return {"place": "north"}.get(key)
        class Manual(BaseOperatorLink):
            name = "Manual"
            def get_link(self, operator, *, ti_key): return f"https://docs.invalid/{ti_key.task_id}"
        class Acme(AirflowPlugin):
            name, macros, secrets_backends, global_operator_extra_links = "acme", [shout], [Vault], [Manual()]
        @policies.hookimpl
        def task_policy(task): task.owner = "platform"
    """
    write("site/acme.py", acme, PLUGIN)
    write("home/config/airflow_local_settings.py", "def get_airflow_context_vars(c): return {'site': 'main'}")
    write("home/plugins/unused.py", "raise SystemExit")
    operator = """
        import os
        class Echo(BaseOperator):
            template_fields = ["text"]
            def __init__(self, text, **kwargs):
                super().__init__(**kwargs)
                self.text = text
            def execute(self, context): return [self.text, self.owner, os.environ["AIRFLOW_CTX_SITE"]]
    """
    write("home/plugins/ours/echo.py", operator, FLOW)
    flow = """
        from ours.echo import Echo
        with DAG("flow"):
            Echo.partial(task_id="a").expand(text=["{{ macros.acme.shout(var.value.place) }}"])
    """

    finished = run_file(write("dags/flow.py", flow, FLOW))

    assert finished.result("a") == [["NORTH", "platform", "main"]]
    assert finished.result("a", "_link_Manual") == ["https://docs.invalid/a"]


def test_listeners_hear_of_tasks_and_runs_and_cannot_fail_them(write, capsys):
    listener = """
        import sys
        @hookimpl
        def on_task_instance_running(previous_state, task_instance): print("heard running", task_instance.try_number)
        @hookimpl
        def on_task_instance_failed(task_instance, error): print("heard", repr(error), task_instance.state)
        @hookimpl
        def on_task_instance_success(task_instance): print("heard success"), 1 / 0
        @hookimpl
        def on_dag_run_running(dag_run): print("heard", dag_run.state)
        @hookimpl
        def on_dag_run_success(dag_run, msg): print("heard", dag_run.dag_id, msg)
        class Ears(AirflowPlugin):
            name, listeners = "ears", [sys.modules[__name__]]
    """
    write("home/plugins/email.py", listener, PLUGIN)
    flow = """
        with DAG("flow"):
            @task(retries=1, on_success_callback=lambda context: print("heard by its own"))
            def a(n, ti):
                assert ti.try_number > n
            a.expand(n=[1])
    """

    assert run_file(write("dags/flow.py", flow, FLOW)).state == "success"
    assert [line[6:] for line in capsys.readouterr().out.splitlines() if line.startswith("heard")] == [
        "running",
        *("running 1", "AssertionError() up_for_retry", "running 2", "by its own", "success", "flow success"),
    ]


def test_a_policy_refuses_or_leaves_out_a_dag(write):
    settings = """
        from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation
        def dag_policy(d):
            if "draft" in d.tags: raise AirflowClusterPolicySkipDag
        def task_policy(t):
            if t.owner == "airflow": raise AirflowClusterPolicyViolation("name an owner")
    """
    write("site/airflow_local_settings.py", settings)
    good = write("dags/good.py", "a, b = DAG('a'), DAG('b', tags=['draft'])", FLOW)
    bad = write("dags/bad.py", "with DAG('a'):\n    BaseOperator(task_id='t')", FLOW)

    assert list(load_file(good, good.parent).dags) == ["a"]
    with pytest.raises(LoadError, match=r"bad.py:3: .*task 't' of DAG 'a': name an owner"):
        load_file(bad, bad.parent)


def test_a_submitted_dag_must_have_what_a_policy_asks_of_the_engine(write, tmp_path):
    write("site/airflow_local_settings.py", "def task_policy(t): t.pool, t.owner = 'db', 'platform'")

    def submitted(name, **arguments):
        with DAG("sent") as dag:
            EmptyOperator(task_id="t", **arguments)
        vars(dag)["_is_extended"] = True  # As a `dag.test()` under the submitter's own listeners leaves it.
        folder = tmp_path / name
        for path, content in bundle(dag).files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return load_file(folder / DAG_FILE, folder).dags["sent"]

    assert submitted("heeds", pool="db").get_task("t").owner == "platform"
    with pytest.raises(LoadError, match=r"A cluster policy sets pools of task 't' to \{'db': 1\}"):
        submitted("ignores")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("plugins/p.py", "class P(AirflowPlugin): name, react_apps = 'p', [1]", r"p\.py.*P\.react_apps"),
        ("plugins/p.py", "class P(AirflowPlugin): macros = [len]", "has a name"),
        ("plugins/p.py", "\n1 / 0", r"ZeroDivisionError.*p\.py, line 4"),
        ("config/airflow_local_settings.py", "def task_instance_mutation_hook(ti): pass", "never calls task_inst"),
        (
            "plugins/p.py",
            "class L:\n @hookimpl\n def on_asset_created(self): pass\n"
            "class P(AirflowPlugin): name, listeners = 'p', [L()]",
            "never calls on_asset_created",
        ),
    ],
)
def test_what_would_not_be_honoured_is_named(write, name, text, complaint):
    write(f"home/{name}", text, PLUGIN)
    flow = write("dags/flow.py", "dag = DAG('flow')", FLOW)

    with pytest.raises(LoadError, match=complaint):
        load_file(flow, flow.parent)
