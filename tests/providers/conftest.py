"""One installation, whose connections all lead to servers on loopback."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.services import Web, serve_mail, serve_ssh
from tests.support.stage import Play, start_server
from tests.support.stored import store_connections

SSH_PASSWORD, HTTP_PASSWORD = "ssh-pass-phrase", "http-pass-phrase"


@pytest.fixture(scope="package")
def services(tmp_path_factory, postgres, s3):
    with ExitStack() as stack:
        files = tmp_path_factory.mktemp("sftp")
        yield SimpleNamespace(
            web=stack.enter_context(Web()),
            mail=stack.enter_context(serve_mail()),
            ssh=stack.enter_context(serve_ssh(files, SSH_PASSWORD)),
            files=files,
            database_url=postgres.new_database(),
            s3=s3,
        )


@pytest.fixture(scope="package")
def server(services, tmp_path_factory):
    web, (ssh_port, host_key) = services.web, services.ssh
    http = {"conn_type": "http", "host": "127.0.0.1", "port": web.port, "login": "ada", "password": HTTP_PASSWORD}
    ssh = {"host": "127.0.0.1", "port": ssh_port, "login": "ada", "password": SSH_PASSWORD}
    ssh["extra"] = {"host_key": host_key, "look_for_keys": False}
    aws = {"conn_type": "aws", "login": "test-access-key", "password": "test-secret-key"}
    aws["extra"] = {"endpoint_url": services.s3.endpoint, "region_name": "us-east-1"}
    smtp = {"conn_type": "smtp", "host": "127.0.0.1", "port": services.mail.port}
    smtp["extra"] = {"disable_tls": True, "disable_ssl": True, "from_email": "flows@example.com"}
    slack = {"conn_type": "slackwebhook", "password": f"http://127.0.0.1:{web.port}/services/T1/B2/hook-secret"}
    connections = {
        **dict.fromkeys(("web", "questions_api"), http),
        **dict.fromkeys(("lake", "digest_store"), aws),
        "shell": {"conn_type": "ssh", **ssh},
        "files": {"conn_type": "sftp", **ssh},
        "smtp_default": smtp,
        "slack": slack,
    }
    env = dict.fromkeys(("AIRFLOW_CONN_DB", "AIRFLOW_CONN_DIGEST_DB"), services.database_url)
    env |= {"AIRFLOW_VAR_DIGEST_BUCKET": "digests", "AIRFLOW_VAR_DIGEST_RECIPIENT": "readers@example.com"}
    # Whatever does not use a connection's own endpoint and keys comes to the web server, and never to AWS.
    env |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{web.port}/ambient",
        "AWS_ACCESS_KEY_ID": "ambient-key",
        "AWS_SECRET_ACCESS_KEY": "ambient-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "SSH_AUTH_SOCK": "",
    }
    with start_server(tmp_path_factory.mktemp("providers"), **env) as running:
        store_connections(running, connections)
        yield running


@pytest.fixture
def play(server, request):
    return Play(server, request.node.name)


@pytest.fixture
def succeed(play):
    """Run a DAG file, and show the logs of its failed tasks if it does not succeed."""

    def run(source=None, **fields):
        if source is None:
            play.run_id = play.server.trigger(play.dag_id, **fields)
        else:
            play.start(source, **fields)
        state = play.finish()
        assert state == "success", "\n".join(play.log(name) for name, now in play.states().items() if now == "failed")

    return run
