import pytest

from rayflow import Connection, Variable
from rayflow.errors import Unavailable
from rayflow.exceptions import AirflowException
from rayflow.sdk.masking import mask_secret, redact
from rayflow.secrets.sources import mask_environment


@pytest.mark.parametrize(
    "uri",
    [
        "postgres://ada:a%2Fb%40c@db.invalid:5432/sales?sslmode=require",
        "http://https://ada@api.invalid:8443/v2",
        "postgres://%2Fvar%2FRun/sales",
        "aws://@:4566",
        "generic:///?__extra__=%7B%22n%22%3A+1%7D",
    ],
)
def test_a_connection_survives_both_of_its_forms(uri):
    connection = Connection.from_uri(uri, "one")

    assert connection.get_uri() == uri
    assert Connection.from_json(connection.as_json(), "one").get_uri() == uri


def test_a_url_in_a_query_is_not_taken_for_the_host():
    connection = Connection.from_uri("aws://?endpoint_url=http://127.0.0.1:9000")

    assert (connection.host, connection.extra_dejson) == ("", {"endpoint_url": "http://127.0.0.1:9000"})


@pytest.mark.parametrize("text", ["postgres://ada:hidden/word@db.invalid", '{"password": "hidden", "prot": 1}'])
def test_a_bad_connection_is_named_without_its_password(text, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", text)

    with pytest.raises(AirflowException, match="AIRFLOW_CONN_DB") as raised:
        Connection.get("db")
    assert "hidden" not in str(raised.value)


def test_a_missing_variable_is_a_key_error_and_setting_one_needs_the_engine():
    with pytest.raises(KeyError, match="AIRFLOW_VAR_ABSENT"):
        Variable.get("absent")
    with pytest.raises(Unavailable, match="needs the engine"):
        Variable.set("absent", "1")


def test_secrets_are_hidden_by_value_and_by_name():
    mask_secret({"region": "south-west", "auth": {"api_key": "first-line-1\nsecond-line-2"}, "token": "abc"})

    assert redact("south-west abc second-line-2") == "south-west abc ***"
    assert redact(str(["first-line-1\nsecond-line-2"])) == "['***']"
    assert redact({"Password": ["x"], "user": "ada"}) == {"Password": ["***"], "user": "ada"}


def test_secrets_in_the_environment_and_in_hosts_are_masked_without_a_look_up(monkeypatch):
    env = {
        "AIRFLOW_CONN_A": "postgres://ada:first%2fhidden@host?token=second-hidden",
        "AIRFLOW_CONN_B": '{"password": "third-hidden", "host": "https://bot:fourth-hidden@host"}',
        "AIRFLOW_VAR_API_KEY": "fifth-hidden",
        "RAY_AUTH_TOKEN": "sixth-hidden",
        "AIRFLOW_VAR_REGION": "plain-text",
        "TOKENIZERS_PARALLELISM": "plain-text",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    mask_environment.__wrapped__()
    Connection(host="https://bot:seventh-hidden@host")

    printed = redact(f"{env} seventh-hidden")
    assert "hidden" not in printed and printed.count("plain-text") == 2
