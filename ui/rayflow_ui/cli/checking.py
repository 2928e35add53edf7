"""`rayflow check`."""

import json
import textwrap
from pathlib import Path
from typing import Any

import click

from rayflow.errors import BadInput
from rayflow.settings import load_settings
from rayflow_actors.parser.files import ParsedFile, dag_files, inspect
from rayflow_ui.cli.output import harmless


def check_files(path: Path, as_json: bool) -> bool:
    settings = load_settings()
    folder, files = (path, dag_files(path, settings)) if path.is_dir() else (path.parent, [path])
    if not files:
        raise BadInput(f"{path} holds no DAG files.")
    records = []
    for parsed in inspect(files, folder, settings):
        records.append(_record(parsed))
        if not as_json:
            _show(parsed)
    good = sum(record["ok"] for record in records)
    click.echo(json.dumps(records) if as_json else f"Files that run as they are: {good:,} of {len(records):,}")
    return good == len(records)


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


def _show(parsed: ParsedFile) -> None:
    verdict = click.style("FAIL", "red", bold=True) if parsed.errors else click.style("ok  ", "green")
    dags = "" if parsed.errors else f"{len(parsed.specs):,} DAG{'' if len(parsed.specs) == 1 else 's'}, "
    click.echo(f"{verdict}  {harmless(parsed.file)}  ({dags}{parsed.seconds:.2f} s)")
    for error in parsed.errors:
        click.echo(textwrap.indent(harmless(str(error)), " " * 6))
