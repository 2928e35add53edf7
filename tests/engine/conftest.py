import pytest

from tests.support.stage import Play, start_server

SETTINGS = """
    num_cpus = 2
    num_gpus = 2
    stop_grace = 2
    warm_idle = 7
    team_priorities = { research = 1 }
    resources = { licence = 1 }

    [queues.gpu]
    num_gpus = 1

    [queues.urgent]
    num_gpus = 2
    priority = 5

    [queues.licensed]
    resources = { licence = 1 }

    [queues.narrow]
    max_running = 1

    [pools]
    single = 1
    pair = 2
    other = 1
    roomy = 12
"""


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def server(request, tmp_path_factory):
    """The two ways to run: SQLite with a folder, and PostgreSQL with S3."""
    env = {}
    if request.param == "postgresql":
        s3 = request.getfixturevalue("s3")
        database_url = request.getfixturevalue("postgres").new_database()
        env = {"RAYFLOW_DATABASE_URL": database_url, "RAYFLOW_STORAGE_URL": s3.new_bucket(), **s3.env}
    with start_server(tmp_path_factory.mktemp("engine"), SETTINGS, **env) as running:
        yield running


@pytest.fixture
def play(server, request):
    play = Play(server, request.node.name)
    yield play
    play.open()  # A test that failed must not leave its tasks holding workers.
