"""Where variables, connections and state come from when there is no engine."""

import json
import logging
from datetime import timedelta

import pytest

from rayflow import DAG, NEVER_EXPIRE, Asset, BaseSecretsBackend, Connection, Variable, task
from rayflow.errors import BadInput
from rayflow.exceptions import AirflowConfigException
from rayflow.standard.hitl import HITLOperator


@pytest.fixture
def backend(monkeypatch):
    def configure(path, **arguments):
        monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", path)
        monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND_KWARGS", json.dumps(arguments))

    return configure


def test_a_back_end_comes_before_the_environment_and_follows_its_file(backend, tmp_path, monkeypatch, caplog):
    (file := tmp_path / "v.yaml").write_text("a: file")
    backend("airflow.secrets.local_filesystem.LocalFilesystemBackend", variables_file_path=str(file))
    monkeypatch.setenv("AIRFLOW_VAR_A", "environment")

    assert Variable.get("a") == "file"
    file.write_text("b: 2")
    assert (Variable.get("a"), Variable.get("b", deserialize_json=True)) == ("environment", 2)
    file.unlink()
    assert Variable.get("a") == "environment"
    assert "LocalFilesystemBackend cannot look up 'a'" in caplog.text

    backend("no.such.Backend")
    with pytest.raises(AirflowConfigException, match=r"no\.such\.Backend"):
        Variable.get("a")


def test_a_providers_back_end_works(backend, s3):
    import boto3

    access = {"endpoint_url": s3.env["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    access |= {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
    manager = boto3.client("secretsmanager", **access)
    manager.create_secret(Name="airflow/connections/db", SecretString="postgres://ada:from-the-manager@db.invalid")
    manager.create_secret(Name="airflow/variables/region", SecretString="north")
    backend("airflow.providers.amazon.aws.secrets.secrets_manager.SecretsManagerBackend", **access)

    assert (Connection.get("db").password, Variable.get("region")) == ("from-the-manager", "north")
    assert Variable.get("absent", None) is None
    assert BaseSecretsBackend.build_path("a", "b") == "a/b"


def test_dag_test_keeps_variables_and_state_reads_files_and_masks(tmp_path, capsys, caplog):
    (file := tmp_path / "c.env").write_text("db=postgres://ada:from-a-file@db.invalid")
    with DAG("flow") as dag:

        @task(retries=1, outlets=[Asset("orders")])
        def remember(task_state_store, asset_state_store):
            if task_state_store.get("job") is None:
                task_state_store.set("job", {"id": 7}, retention=NEVER_EXPIRE)
                task_state_store.set("brief", 1, retention=timedelta(0))
                asset_state_store.set("mark", 3)
                Variable.set("seen", [1], serialize_json=True)
                print(password := Connection.get("db").password)
                logging.warning("It is %s", password)
                raise RuntimeError(password)
            state = [task_state_store.get("job"), task_state_store.get("brief", "gone")]
            return [*state, asset_state_store[Asset("orders")].get("mark"), Variable.get("seen", deserialize_json=True)]

        remember()

    assert dag.test(conn_file_path=str(file)).result("remember") == [{"id": 7}, "gone", 3, [1]]
    output = "".join(capsys.readouterr()) + caplog.text
    assert "It is ***" in output and "from-a-file" not in output
    with pytest.raises(BadInput, match="Cannot read"):
        dag.test(variable_file_path=str(tmp_path / "absent.json"))


def test_dag_test_takes_the_defaults_of_an_approval_that_would_time_out():
    with DAG("flow") as dag:
        HITLOperator(task_id="ask", subject="?", options=["a", "b"], defaults="b", response_timeout=timedelta(1))

    assert dag.test().result("ask")["chosen_options"] == ["b"]
