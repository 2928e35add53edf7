"""What commands print: tables for people, and JSON, YAML or tab-separated lines for scripts."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import chain, islice
from typing import Any

import click

from rayflow.client.terminal import COLOURS, harmless
from rayflow.errors import BadInput

Row = Mapping[str, Any]
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FAILED = "rayflow.failed"

_SCREENFUL = 100
_WIDEST = 100
_MEASURED = 1000  # Rows that set the widths, so that a long table need not be held.
_UTC_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(\.\d+)?(Z|\+00:00)")
_COLOURS = COLOURS | {"completed": COLOURS["success"]}

_output = click.option(
    "-o", "--output", type=click.Choice(["table", "json", "yaml", "plain"]), default="table", show_default=True
)


def shown_log(text: str) -> str:
    """Programs colour and redraw their output, which written out would be hard to read."""
    return harmless(re.sub("\r\n?", "\n", click.unstyle(text)))


def write(text: str, end: str = "\n") -> None:
    """A value or a log: to the letter for a pipe, and harmless on a terminal."""
    shown = shown_log(text) if sys.stdout.isatty() else text
    click.echo(shown + end, nl=False, color=True)  # Or click would take escapes out.


def note(text: str) -> None:
    click.echo(harmless(text), err=True)


def end_as(is_good: bool) -> None:
    """If not, the exit code is 1 once all is printed."""
    click.get_current_context().meta[FAILED] = not is_good


def shows(*fields: str) -> Decorator:
    """For a command that returns a record, of which people get these fields or else all. A preview may be a list."""

    def decorate(function: Callable[..., Row | list[Row]]) -> Callable[..., None]:
        @wraps(function)
        def command(output: str, **arguments: Any) -> None:
            found = function(**arguments)
            show_rows(found, (), output) if isinstance(found, list) else show_record(found, fields, output)

        return _output(command)

    return decorate


def lists(*default_columns: str, whole: bool = False) -> Decorator:
    """For a command that returns records. It gets `limit`, so as to fetch no more than is shown.

    People get these columns, or else all. Long texts are cut short, unless they are wanted `whole`.
    """

    def decorate(function: Callable[..., Iterable[Row]]) -> Callable[..., None]:
        @wraps(function)
        def command(output: str, columns: str | None, limit: int | None, **arguments: Any) -> None:
            is_cut = limit is None and output == "table" and sys.stdout.isatty()
            rows = iter(function(limit=_SCREENFUL + 1 if is_cut else limit or None, **arguments))
            chosen = [name.strip() for name in columns.split(",")] if columns else None
            shown = _narrowed(islice(rows, _SCREENFUL if is_cut else limit or None), chosen)
            show_rows(shown, chosen or default_columns, output, whole=whole or bool(chosen))
            if is_cut and next(rows, None):
                note(f"These are the first {_SCREENFUL}. Pass --limit 0 for all.")

        limit = click.option(
            "--limit", type=click.IntRange(0), help=f"0 is all. [default: all, or {_SCREENFUL} on a terminal]"
        )
        columns = click.option("--columns", metavar="A,B", help="Which fields. `-o json` shows all that there are.")
        return _output(columns(limit(command)))

    return decorate


def show_record(record: Row, fields: Sequence[str], output: str) -> None:
    if output in ("json", "yaml"):
        click.echo(json.dumps(record) if output == "json" else _yaml(dict(record)), nl=output == "json")
        return
    names = fields or list(record)
    width = max(map(len, names))
    for name in names:
        text = _cell(record[name], output)
        click.echo(f"{name}\t{text}" if output == "plain" else f"{click.style(name.ljust(width), bold=True)}  {text}")


def show_rows(
    rows: Iterable[Row], columns: Sequence[str], output: str = "table", *, whole: bool = False, err: bool = False
) -> None:
    rest = iter(rows)
    first = list(islice(rest, _MEASURED))  # Before any output, so that a refusal leaves none.
    every, columns = chain(first, rest), columns or list(first[0] if first else ())
    if output == "json":
        lines = chain(["["], ("," * bool(at) + "\n" + json.dumps(row) for at, row in enumerate(every)), ["\n]\n"])
        sys.stdout.writelines(lines if first else ["[]\n"])
    elif output == "yaml":
        sys.stdout.writelines((_yaml([dict(row)]) for row in every) if first else ["[]\n"])
    elif output == "plain":
        cells = ([_cell(row[name], output) for name in columns] for row in every)
        sys.stdout.writelines("\t".join(line) + "\n" for line in chain([columns], cells))
    elif not first:
        note("Nothing found.")
    else:
        text_of = partial(_cell, output=output) if whole else _short
        widths = [max(len(name), *(_width(text_of(row[name])) for row in first)) for name in columns]
        click.secho("  ".join(map(str.ljust, columns, widths)).rstrip(), bold=True, err=err)
        for row in every:
            line = (_padded(text_of(row[name]), name, width) for name, width in zip(columns, widths, strict=True))
            click.echo("  ".join(line).rstrip(), err=err)


def _narrowed(rows: Iterable[Row], columns: list[str] | None) -> Iterator[Row]:
    for row in rows:
        if unknown := [name for name in columns or () if name not in row]:
            raise BadInput(f"There is no column {unknown[0]!r}. Use: {', '.join(row)}.")
        yield {name: row[name] for name in columns} if columns else row


def _cell(value: Any, output: str) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    if isinstance(value, float) and output == "table":
        return f"{value:.3f}"
    if isinstance(value, str):
        time = _UTC_TIME.fullmatch(value) if output == "table" else None
        return f"{time[1]}T{time[2]}Z" if time else harmless(value, keep="")
    return "" if value is None else harmless(json.dumps(value, ensure_ascii=False))


def _short(value: Any) -> str:
    text = _cell(value, "table")
    return text if len(text) <= _WIDEST or " " not in text else text[: _WIDEST - 3] + "..."  # An id stays whole.


def _padded(text: str, name: str, width: int) -> str:
    colour = _COLOURS.get(text) if name == "state" else None
    return (click.style(text, colour) if colour else text) + " " * (width - _width(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _yaml(value: Any) -> str:
    import yaml

    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False)
