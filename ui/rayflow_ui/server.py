"""The web server's process, a child of `rayflow standalone` or of the embedded Rayflow."""

import gc
import secrets
import signal
import socket
import sys
import threading
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn

from rayflow.client import notices
from rayflow.settings import load_settings
from rayflow_actors.children import Parent, serve
from rayflow_ui.access import ADMIN, new_token, prepare_admin
from rayflow_ui.app import create_app
from rayflow_ui.backend import Backend
from rayflow_ui.listening import PARSER_DOWN, PARSER_UP, listen
from rayflow_ui.operations.caller import Caller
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


def main(parent: Parent, host: str, port: int, is_embedded: bool = False) -> None:
    with listen(host, port) as listener, closing(Backend(load_settings())) as backend:
        site, home = _HomeSite(backend, parser_is_up=is_embedded), backend.settings.home
        given = backend.settings.admin_password
        if not is_embedded and notices.read(home / notices.EMBEDDED):
            print(_EMBEDDED_IS_UP, file=sys.stderr)
        # A password is made up only where someone is there to read it.
        elif (given or not is_embedded) and (
            password := prepare_admin(backend, given.get_secret_value() if given else None)
        ):
            print(f"The password of user {ADMIN} is {password}", file=sys.stderr)
            print("It is not shown again. To choose another, set RAYFLOW_ADMIN_PASSWORD.", file=sys.stderr)

        def hear(news: int, _: object) -> None:
            site.parser_is_up = news == PARSER_UP

        signal.signal(PARSER_UP, hear)
        signal.signal(PARSER_DOWN, hear)
        config = uvicorn.Config(
            create_app(site),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # Or a caller could name any address, and so escape the limit on logins.
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)

        def stop_when_asked() -> None:
            parent.wants_stop.wait()
            server.should_exit = True

        threading.Thread(target=stop_when_asked, daemon=True).start()
        gc.freeze()  # What was imported stays, so no request need wait for it to be searched for garbage.
        _announce(home, listener, site.token)
        parent.ready()
        server.run([listener])


def _announce(home: Path, listener: socket.socket, token: str) -> None:
    """For `connect()`. The server of a second Rayflow, which is about to be refused, leaves the first one's notice."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    with notices.alone(home / "api.lock"):
        if not notices.read(home / notices.API):
            notices.post(home / notices.API, url=f"http://{f'[{host}]' if ':' in host else host}:{port}", token=token)


if __name__ == "__main__":
    serve(main)
