"""The API and the pages in this process, with no engine."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

from rayflow.settings import load_settings
from rayflow_ui.access import prepare_admin
from rayflow_ui.app import create_app
from rayflow_ui.backend import Backend
from rayflow_ui.listening import listen
from rayflow_ui.site import Site
from tests.support.rest import Rest

PASSWORD = "correct horse"


class Web(Rest):
    def __init__(self, site: Site, port: int) -> None:
        super().__init__(port)
        self.site = site

    def stranger(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, trust_env=False)


@contextmanager
def serve_web(home: Path, database_url: str, **more_settings: object) -> Iterator[Web]:
    """Its `api` is logged in as the admin."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYFLOW_HOME", str(home))
        patch.setenv("RAYFLOW_DATABASE_URL", database_url)
        settings = load_settings().model_copy(update=more_settings)
    with closing(Backend(settings)) as backend, listen("127.0.0.1", 0) as listener:
        backend.gateway = backend.hasty_gateway  # No engine will come.
        site = Site(backend)
        prepare_admin(backend, PASSWORD)
        server = uvicorn.Server(
            uvicorn.Config(create_app(site), ws="none", lifespan="off", log_config=None, timeout_graceful_shutdown=1)
        )
        web = Web(site, listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with closing(web.api):
                web.log_in(PASSWORD)
                yield web
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def web(shared_database: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Web]:
    """A module that imports this fixture shares one on each database."""
    with serve_web(tmp_path_factory.mktemp("home"), shared_database) as served:
        yield served
