"""The Rayflow of this machine's home folder: found if it runs, and otherwise started in the background."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rayflow.client import notices
from rayflow.client.http import Http
from rayflow.errors import BadInput, Unavailable
from rayflow.settings import load_settings

LOG = "embedded.log"

_PATIENCE = 60


class Embedded(Http):
    """It looks for the server before each request, because an idle one stops while a notebook stays open."""

    def __init__(self, home: Path, idle_timeout: float) -> None:
        self._home, self._idle_timeout = home, idle_timeout
        super().__init__(**self._find())

    @contextmanager
    def open(self, method: str, path: str, **options: Any) -> Iterator[Any]:
        found = self._find()
        self.url, self._token = found["url"], found["token"]
        with super().open(method, path, **options) as response:
            yield response

    def _find(self) -> dict[str, Any]:
        home, deadline = self._home, time.monotonic() + _PATIENCE
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"Cannot use {home} as Rayflow's home folder: {error.strerror}") from None
        while True:
            with notices.alone(home / notices.TURN):
                if found := notices.read(home / notices.API):
                    with suppress(FileNotFoundError):
                        os.utime(home / notices.EMBEDDED)
                    return found
                is_coming = notices.read(home / notices.EMBEDDED) or notices.read(home / notices.SUCCESSOR)
                if not (is_coming or self._is_taken()):
                    continue
            if time.monotonic() > deadline:
                raise Unavailable(f"A Rayflow that serves no API, such as `rayflow run`, is running in {home}.")
            time.sleep(0.5)

    def _is_taken(self) -> bool:
        """Start it, unless another kind of Rayflow has the home folder."""
        # What the caller has set up for a Ray of its own is not for ours.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        with open(self._home / LOG, "a") as log:
            answer = subprocess.run(
                [sys.executable, "-P", "-m", "rayflow_ui.embedded", str(self._idle_timeout)],
                env=environment | {"RAYFLOW_HOME": str(self._home)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            ).stdout
        if answer not in ("ready", "taken"):
            raise Unavailable(f"Rayflow did not start. {answer or f'See {log.name}.'}")
        return answer == "taken" or not notices.read(self._home / notices.API)


def stop_embedded() -> bool:
    """Stop the Rayflow that `connect()` started, running tasks included. Returns whether there was one."""
    home = load_settings().home
    if not home.is_dir():
        return False
    with notices.alone(home / notices.TURN):
        found = notices.read(home / notices.EMBEDDED)
        if found:
            os.kill(found["pid"], signal.SIGTERM)
            with notices.alone(home / notices.EMBEDDED):  # It is free once that process has ended.
                return True
    return False
