"""What Rayflow learns from installed providers, and what it says when one is missing."""

import importlib
import sys
from importlib.metadata import version
from types import ModuleType

import pytest

from rayflow import DAG, Connection, EmptyOperator, ObjectStoragePath, airflow_names, task
from rayflow.airflow_names.for_providers import add_deprecated_classes
from rayflow.exceptions import AirflowConfigException, AirflowException, DefinitionError
from rayflow.sdk import providers
from rayflow.sdk.compile import to_spec
from rayflow.sdk.configuration import conf

SENT = []


def keep_mail(to, subject, html_content, **options):
    SENT.append((to, subject, html_content))


def test_a_hook_is_found_by_its_connections_type():
    hook = Connection("api", "http").get_hook(hook_params={"method": "PUT"})
    manager = providers.ProvidersManager()

    assert (type(hook).__name__, hook.http_conn_id, hook.method) == ("HttpHook", "api", "PUT")
    assert manager.providers[manager.hooks["http"].package_name].version == version("apache-airflow-providers-http")


@pytest.mark.parametrize(
    ("kind", "message"), [("mssql", "`rayflow providers install microsoft.mssql`"), (None, "'crm' has no type")]
)
def test_a_connection_with_no_hook_says_what_to_do(kind, message):
    with pytest.raises(AirflowException, match=message):
        Connection("crm", kind).get_hook()


def test_a_missing_decorator_says_what_to_install():
    with pytest.raises(AttributeError, match=r"`rayflow providers install apache\.spark`"):
        task.pyspark(lambda: None)


def test_options_have_their_providers_defaults(monkeypatch):
    monkeypatch.setenv("AIRFLOW__KUBERNETES_EXECUTOR__TCP_KEEP_CNT", "9")

    assert conf.getint("kubernetes_executor", "tcp_keep_idle") == 120
    assert conf.getint("kubernetes_executor", "tcp_keep_cnt") == 9
    with pytest.raises(AirflowConfigException, match="AIRFLOW__KUBERNETES_EXECUTOR__CONFIG_FILE"):
        conf.get("kubernetes_executor", "config_file")


def test_a_module_that_has_moved_keeps_its_old_name(monkeypatch):
    package = ModuleType("acme")
    package.__path__ = []
    monkeypatch.setitem(sys.modules, "acme", package)
    monkeypatch.setitem(sys.modules, "acme.old", ModuleType("acme.old"))

    add_deprecated_classes({"old": {"Flow": "rayflow.sdk.dag.DAG"}}, "acme")

    assert importlib.import_module("acme.old").Flow is DAG
    assert not hasattr(sys.modules["acme.old"], "Other")


def test_an_address_that_could_get_no_mail_is_an_error_in_the_file(monkeypatch):
    monkeypatch.setattr(providers, "installed", dict)
    with DAG("d") as dag:
        EmptyOperator(task_id="t", email="ops@example.com")

    with pytest.raises(DefinitionError, match="`rayflow providers install smtp`"):
        to_spec(dag)


def test_alerts_use_the_configured_backend_and_templates(monkeypatch, tmp_path):
    airflow_names.install()
    from airflow.utils.email import send_email

    (tmp_path / "subject").write_bytes(b"\xef\xbb\xbf{{ ti.task_id }}: {{ exception }}\r\n")
    monkeypatch.setenv("AIRFLOW__EMAIL__EMAIL_BACKEND", f"{__name__}.keep_mail")
    monkeypatch.setenv("AIRFLOW__EMAIL__SUBJECT_TEMPLATE", str(tmp_path / "subject"))

    @task(email="ops@example.com")
    def report():
        send_email(["a@example.com"], "Figures", "<p>7</p>")
        raise ValueError("two\nBcc: lines")

    with DAG("d") as dag:
        report()
    dag.test()

    assert [mail[:2] for mail in SENT] == [
        ("a@example.com", "Figures"),
        (["ops@example.com"], "report: two Bcc: lines"),
    ]


def test_a_storage_path_is_not_moved_into_itself_or_copied_as_a_folder_unasked(tmp_path):
    folder = ObjectStoragePath(f"memory://{tmp_path}/in")
    (folder / "a.txt").write_text("kept")

    for act, error in (
        (lambda: folder.move(folder / "below", recursive=True), ValueError),
        (lambda: (folder / "a.txt").move(folder), OSError),
        (lambda: folder.move(tmp_path), IsADirectoryError),
    ):
        with pytest.raises(error):
            act()

    assert (folder / "a.txt").read_text() == "kept"
