"""A private PostgreSQL whose data outlasts it, and whose processes can be measured."""

import os
import pwd
from pathlib import Path
from typing import Self

import psutil

from tests.support.postgres import Postgres


class KeptPostgres(Postgres):
    """As root it runs as nobody, who must be able to reach the folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def __enter__(self) -> Self:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if (self._folder / "data").exists():
            self.password = (self._folder / "password").read_text()
        else:
            self._initialize()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def processes(self) -> list[psutil.Process]:
        return self._server.processes() if self._server else []
