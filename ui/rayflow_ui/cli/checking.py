"""`rayflow check`."""

import json
import textwrap
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import click

from rayflow.client.terminal import harmless
from rayflow.errors import BadInput
from rayflow.settings import Settings, load_settings
from rayflow_actors.parser.files import ParsedFile, dag_files, inspect


def check_files(path: Path, as_json: bool) -> bool:
    settings = load_settings()
    folder, files = (path, dag_files(path, settings)) if path.is_dir() else (path.parent, [path])
    if not files:
        raise BadInput(f"{path} holds no DAG files.")
    records: list[dict[str, Any]] = []
    pools = cache(lambda: _pools(settings))
    for parsed in inspect(files, folder, settings):
        warnings = _warnings(parsed, pools)
        records.append(_record(parsed) | {"warnings": warnings})
        if not as_json:
            _show(parsed, warnings)
    good = sum(record["ok"] for record in records)
    click.echo(json.dumps(records) if as_json else f"Files that run as they are: {good:,} of {len(records):,}")
    return good == len(records)


def _warnings(parsed: ParsedFile, pools: Callable[[], set[str]]) -> list[str]:
    """These are no errors, since a file is often checked away from the installation that it is meant for."""
    used = {name for spec in parsed.specs for task in spec.tasks for name in task.pools}
    return [
        f"There is no pool {name!r} here. Its tasks wait until it is made with `rayflow pools set`."
        for name in sorted(used and used - pools())
    ]


def _pools(settings: Settings) -> set[str]:
    from sqlalchemy import inspect as schema_of
    from sqlalchemy import make_url, select

    from rayflow_storage.database import Database
    from rayflow_storage.tables.engine import pool

    url = make_url(given := settings.database_url.get_secret_value())
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").expanduser().exists():
        return set(settings.pools)  # To check a file is no reason to make a home.
    with closing(Database(given)) as database, database.read() as connection:
        stored = connection.scalars(select(pool.c.name)) if schema_of(connection).has_table(pool.name) else ()
        return {*stored, *settings.pools}


def _record(parsed: ParsedFile) -> dict[str, Any]:
    return {
        "file": parsed.file,
        "ok": not parsed.errors,
        "seconds": parsed.seconds,
        "dags": [spec.dag_id for spec in parsed.specs],
        "errors": [
            {"file": error.file, "line": error.line, "message": error.message, "traceback": error.traceback}
            for error in parsed.errors
        ],
    }


def _show(parsed: ParsedFile, warnings: list[str]) -> None:
    verdict = click.style("FAIL", "red", bold=True) if parsed.errors else click.style("ok  ", "green")
    dags = "" if parsed.errors else f"{len(parsed.specs):,} DAG{'' if len(parsed.specs) == 1 else 's'}, "
    click.echo(f"{verdict}  {harmless(parsed.file)}  ({dags}{parsed.seconds:.2f} s)")
    for problem in (*parsed.errors, *warnings):
        click.echo(textwrap.indent(harmless(str(problem)), " " * 6))
