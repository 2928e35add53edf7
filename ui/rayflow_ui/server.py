"""The web server's process: `rayflow api-server`, or a child of `rayflow standalone` or of the embedded Rayflow."""

import gc
import secrets
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn

from rayflow.client import notices
from rayflow.settings import load_settings
from rayflow_actors.children import Parent, configure_logging, serve
from rayflow_storage.processes import Process
from rayflow_ui.access import ADMIN, new_token, prepare_admin
from rayflow_ui.app import create_app
from rayflow_ui.backend import Backend
from rayflow_ui.interrupts import Interrupts
from rayflow_ui.listening import listen, url_of
from rayflow_ui.operations.caller import Caller
from rayflow_ui.presence import Presence
from rayflow_ui.site import Site

_EMBEDDED_IS_UP = (
    "rayflow.connect() has started a Rayflow in this home folder. It stops by itself once it is idle. "
    "To stop it now, with its running tasks: python -c 'from rayflow.client import stop_embedded; stop_embedded()'"
)


@dataclass
class _HomeSite(Site):
    """Whoever can read the home folder can open the database too, so the token that lies there may do anything."""

    token: str = field(default_factory=lambda: new_token()[0], repr=False)

    async def caller(self, token: str | None) -> Caller:
        if token and secrets.compare_digest(token.encode(), self.token.encode()):
            return Caller.local(self.backend)
        return await super().caller(token)


def main(
    parent: Parent,
    host: str,
    port: int,
    proxies: Sequence[str] = (),
    scheduler: str | None = None,
    is_embedded: bool = False,
) -> None:
    with listen(host, port) as listener, closing(Backend(load_settings())) as backend:
        site, home = _HomeSite(backend, has_parser=not is_embedded, scheduler=scheduler), backend.settings.home
        if not is_embedded and notices.read(home / notices.EMBEDDED):
            print(_EMBEDDED_IS_UP, file=sys.stderr)
        elif backend.settings.admin_password or not is_embedded:  # One is made up only if someone is there to read it.
            _set_up_admin(backend)
        server = _server(site, proxies)

        def stop_when_asked() -> None:
            parent.wants_stop.wait()
            server.should_exit = True

        threading.Thread(target=stop_when_asked, daemon=True).start()
        _announce(home, listener, site.token)
        parent.ready()
        server.run([listener])


def serve_alone(host: str, port: int, proxies: list[str]) -> None:
    """`rayflow api-server`. It keeps nothing in its home folder that the others would need."""
    configure_logging()
    Interrupts()
    settings = load_settings()
    with (
        suppress(KeyboardInterrupt),
        listen(host, port) as listener,
        closing(Presence(settings, Process(secrets.token_hex(8), "api-server"))) as presence,
    ):
        presence.join()
        with closing(Backend(settings)) as backend:
            _set_up_admin(backend)
            server = _server(Site(backend), proxies)
            print(f"The API server is ready at {url_of(host, listener.getsockname()[1])}/", flush=True)
            server.run([listener])


def _set_up_admin(backend: Backend) -> None:
    given = backend.settings.admin_password
    if password := prepare_admin(backend, given.get_secret_value() if given else None):
        print(f"The password of user {ADMIN} is {password}", file=sys.stderr)
        print("It is not shown again. To choose another, set RAYFLOW_ADMIN_PASSWORD.", file=sys.stderr)


def _server(site: Site, proxies: Sequence[str]) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(site),
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        # Any other caller could name any address, and so escape the limit on logins.
        proxy_headers=bool(proxies),
        forwarded_allow_ips=list(proxies),
        timeout_graceful_shutdown=2,
    )
    gc.freeze()  # What was imported stays, so no request need wait for it to be searched for garbage.
    return uvicorn.Server(config)


def _announce(home: Path, listener: socket.socket, token: str) -> None:
    """For `connect()`. The server of a second Rayflow, which is about to be refused, leaves the first one's notice."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    with notices.alone(home / "api.lock"):
        if not notices.read(home / notices.API):
            notices.post(home / notices.API, url=url_of(host, port), token=token)


if __name__ == "__main__":
    serve(main)
