"""The web server's process, a child of `rayflow standalone`."""

import gc
import signal
import sys
import threading
from contextlib import closing

import uvicorn

from rayflow.settings import load_settings
from rayflow_actors.children import Parent, serve
from rayflow_ui.access import ADMIN, prepare_admin
from rayflow_ui.app import create_app
from rayflow_ui.backend import Backend
from rayflow_ui.listening import PARSER_DOWN, PARSER_UP, listen
from rayflow_ui.site import Site


def main(parent: Parent, host: str, port: int) -> None:
    with listen(host, port) as listener, closing(Backend(load_settings())) as backend:
        site = Site(backend)
        given = backend.settings.admin_password
        if password := prepare_admin(backend, given.get_secret_value() if given else None):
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
        parent.ready()
        server.run([listener])


if __name__ == "__main__":
    serve(main)
