"""`rayflow pipelines`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from rayflow.documents.faults import InvalidDocument
from rayflow.errors import BadInput
from rayflow_ui.cli import names, options
from rayflow_ui.cli.output import Row, lists, note, write
from rayflow_ui.cli.session import api, need_engine

_team = click.option("--team", help="Whose it is. [default: the DAG's, or else your only one]")
_dag = click.argument("dag_id", shell_complete=names.dag_ids)
_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
_dag_option = click.option("--dag", "dag_id", help="The DAG's id. [default: the one in the file, or the file's name]")


@click.group()
def pipelines() -> None:
    """Look after DAGs that are documents, not code."""


@pipelines.command()
@_file
@_dag_option
@_team
def put(file: str, dag_id: str | None, team: str | None) -> None:
    """Create or replace the DAGs of a YAML or JSON file: all of them or, if one has a fault, none."""
    with _reading(file, dag_id) as (text, dag_ids):
        if len(dag_ids) != 1:
            done = api().pipelines.put_all(text, team=team)
            note(" ".join(f"{outcome.title()}: {len(ids):,}." for outcome, ids in done.items()))
            return
        done = api().pipelines.put(dag_ids[0], text, team=team)
    note(f"Pipeline {done.dag_id!r} is {done.outcome}, at version {done.version_number}.")
    if done.is_pinned:
        note(f"It is rolled back. New runs get this version after `rayflow dags roll-back {done.dag_id} --release`.")
    if done.is_paused:
        note(f"It is paused. Its schedule starts with `rayflow dags unpause {done.dag_id}`.")


@pipelines.command()
@_file
@_dag_option
@_team
def validate(file: str, dag_id: str | None, team: str | None) -> None:
    """Say what `put` would find wrong with a file of one DAG, and store nothing."""
    with _reading(file, dag_id) as (text, dag_ids):
        if len(dag_ids) != 1:
            raise BadInput(f"{file} has {len(dag_ids):,} DAGs, and this takes one. `rayflow check` takes any number.")
        verdict = api().pipelines.validate(dag_ids[0], text, team=team)
        if not verdict.is_valid:
            raise InvalidDocument.of(verdict.faults)
    note(f"Pipeline {dag_ids[0]!r} is valid.")


@pipelines.command("list")
@click.option("--team", "teams", multiple=True, help="Only this team's.")
@lists("dag_id", "team", "version_number", "is_paused", "updated_at")
def list_(teams: tuple[str, ...], limit: int | None) -> Iterable[Row]:
    """List pipelines."""
    return api().pipelines.list(teams=list(teams), limit=limit)


@pipelines.command()
@_dag
@click.option("--version", "version_number", type=int, help="[default: the last that was sent]")
def get(dag_id: str, version_number: int | None) -> None:
    """Print a pipeline's document as it was sent."""
    write(api().pipelines.get(dag_id, version_number=version_number).source, end="")


@pipelines.command()
@_dag
@options.yes
def delete(dag_id: str, yes: bool) -> None:
    """Delete a pipeline, with its versions and runs."""
    options.confirm(f"Delete pipeline {api().pipelines.get(dag_id).dag_id!r} and all its runs?", yes)
    need_engine()
    api().pipelines.delete(dag_id)
    note(f"Deleted pipeline {dag_id!r}.")


@pipelines.command()
def schema() -> None:
    """Print the JSON Schema of a pipeline."""
    write(json.dumps(api().pipelines.schema(), indent=2))


@pipelines.command()
@click.option("--team", help="[default: the DAGs of no team]")
@click.option("--allow", "added", multiple=True, metavar="NAME", help="Add a full name, `package.*`, `var` or `conn`.")
@click.option("--forbid", "removed", multiple=True, metavar="NAME", help="Take an entry off the list.")
@click.option("--reset", is_flag=True, help="Go back to the default.")
def operators(team: str | None, added: tuple[str, ...], removed: tuple[str, ...], reset: bool) -> None:
    """Show or change what a team's pipelines may use. The first change starts from the safe default."""
    from rayflow.documents.allowance import SAFE, usual_name

    if reset and (added or removed):
        raise BadInput("--reset goes with neither --allow nor --forbid.")
    found = api().pipelines.set_operators(None, team=team) if reset else api().pipelines.operators(team=team)
    entries = list(SAFE) if found.is_default else found.operators
    if absent := set(map(usual_name, removed)).difference(entries):
        raise BadInput(f"The list has no entry {min(absent)!r}.")
    if added or removed:
        wanted = {*entries, *added}.difference(map(usual_name, removed))
        entries = api().pipelines.set_operators(sorted(wanted), team=team).operators
    elif found.is_default:
        note("This is the default. Those who may submit code may also use any provider's operators, var and conn.")
    write("\n".join(entries))


@contextmanager
def _reading(file: str, dag_id: str | None) -> Iterator[tuple[str, list[str]]]:
    """Gives a file's text and the ids of its DAGs. Faults in the block are told as a compiler tells them."""
    from rayflow.documents import layouts, reading

    try:
        with click.open_file(file, "rb") as opened:
            text = reading.decode(opened.read())
        name = None if file == "-" else Path(file).stem
        yield text, [dag_id] if dag_id else [each.dag_id for each in layouts.entries(reading.read(text), name)]
    except InvalidDocument as error:
        lines = (f"{file}{f':{each.line}' if each.line else ''}: {each._replace(line=None)}" for each in error.faults)
        raise BadInput("\n".join(lines)) from None
