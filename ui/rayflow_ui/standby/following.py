"""Making a PostgreSQL data folder a replica of the active site's database."""

import os
import shutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from rayflow.errors import BadInput, Conflict, Unavailable
from rayflow_storage.sites import Role
from rayflow_ui.standby.pair import Pair

_OWN_FILES = ("postgresql.conf", "pg_hba.conf", "pg_ident.conf", "server.crt", "server.key")


def follow(pair: Pair, folder: Path) -> Path | None:
    """Return where the folder's former content is kept: it may hold the only copy of what was never replicated."""
    is_used = _is_stopped_database(folder)
    there = pair.there()
    if there.role not in (Role.ACTIVE, Role.PAUSED) or there.record is None or there.record.name == pair.name:
        raise Conflict("The database at other_database_url is not that of an active site, so it is not followed.")
    draft = folder.with_name(f"{folder.name}.rayflow-draft")
    shutil.rmtree(draft, ignore_errors=True)
    _copy(pair, draft, owner=(folder if folder.exists() else folder.parent).stat())
    kept = None
    if is_used:
        for name in _OWN_FILES:
            if (folder / name).exists():
                shutil.copy2(folder / name, draft / name)
                os.chown(draft / name, draft.stat().st_uid, -1)
        kept = folder.rename(folder.with_name(f"{folder.name}.before-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"))
    draft.rename(folder)
    return kept


def _is_stopped_database(folder: Path) -> bool:
    """False if there is nothing in it."""
    if os.path.ismount(folder):
        raise BadInput(f"{folder} is a mount point, so it cannot be set aside. Keep the data in a folder inside it.")
    if not (folder.exists() and any(folder.iterdir())):
        return False
    if not (folder / "PG_VERSION").exists():
        raise BadInput(f"{folder} is neither empty nor a data folder of PostgreSQL.")
    with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):  # A crash leaves the file behind.
        server = psutil.Process(int((folder / "postmaster.pid").read_text().partition("\n")[0]))
        if server.name() in ("postgres", "postmaster"):
            raise Conflict(f"PostgreSQL is running in {folder}. Stop it first.")
    return True


def _copy(pair: Pair, target: Path, owner: os.stat_result) -> None:
    program = shutil.which("pg_basebackup")
    if program is None:
        raise BadInput("pg_basebackup is not on PATH. It comes with PostgreSQL's client programs.")
    url = pair.other.url
    source = url._replace(drivername="postgresql", password=None).render_as_string()
    env = os.environ | ({"PGPASSWORD": url.password} if url.password else {})  # `ps` would show it in the command.
    as_owner: dict[str, Any] = {}
    if os.geteuid() == 0:
        as_owner = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        env.pop("HOME", None)  # It would look for certificates there, and be refused.
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-password"]
    command = [program, "--dbname", source, "--pgdata", str(target), *options]
    done = subprocess.run(command, env=env, cwd="/", stderr=subprocess.PIPE, text=True, errors="replace", **as_owner)
    if done.returncode:
        raise Unavailable(f"The database could not be copied, and nothing was changed. {done.stderr.strip()}")
