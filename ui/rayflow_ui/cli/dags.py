"""`rayflow dags`. The commands for a DAG's runs are in `dag_runs`."""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from rayflow.errors import BadInput, NotFound
from rayflow_ui.cli import dag_runs, names, options
from rayflow_ui.cli.output import Row, end_as, lists, note, shows, write
from rayflow_ui.cli.session import api, need_engine

_AT_ONCE = 100  # Ids that fit into a URL.
_NEXT = {
    "logical_date": "next_dagrun_logical_date",
    "run_after": "next_dagrun_run_after",
    "data_interval.start": "next_dagrun_data_interval_start",
    "data_interval.end": "next_dagrun_data_interval_end",
}


@click.group(commands=dag_runs.group.commands)
def dags() -> None:
    """List, trigger, pause and roll back DAGs, and look after their runs.

    RUN is a run's id, its logical date, or `latest`.
    """


@dags.command("list")
@click.option("--pattern", "dag_id_pattern", help="Only ids that hold this text.")
@click.option("--tag", "tags", multiple=True)
@click.option("--owner", "owners", multiple=True)
@click.option("--team", "teams", multiple=True)
@click.option("--paused/--unpaused", default=None)
@click.option("--failing", is_flag=True, help="Only those whose latest run failed.")
@click.option("--stale", is_flag=True, help="Also those that no file defines any more.")
@lists("dag_id", "relative_fileloc", "owners", "is_paused", "timetable_summary", "next_dagrun_run_after")
def list_(failing: bool, stale: bool, **filters: Any) -> Iterable[Row]:
    """List DAGs."""
    return api().dags.list(**filters, last_dag_run_state="failed" if failing else None, exclude_stale=not stale)


@dags.command()
@names.dag
@shows()
def details(dag_id: str) -> Row:
    """Show all that is known of a DAG."""
    return api().dags.details(dag_id)


@dags.command()
@lists("filename", "line", "message", whole=True)
def list_import_errors(limit: int | None) -> Iterable[Row]:
    """List the files that cannot be imported. Exits with 1 if there are any."""
    found = list(api().dags.import_errors(limit=limit))
    end_as(not found)
    return found


@dags.command()
@lists("file", "duration", "dag_num", "task_num", "dags")
def report(limit: int | None) -> Iterable[Row]:
    """List how long each file's latest import took, the slowest first."""
    return api().dags.files(order_by=["-duration"], limit=limit)


@dags.command()
@click.argument("dag_ids", nargs=-1, shell_complete=names.dag_ids)
def reserialize(dag_ids: tuple[str, ...]) -> None:
    """Have the parser import the files of these DAGs again, or all files."""
    known = api().dags
    found = map(known.get, dag_ids) if dag_ids else [*known.list(), *known.import_errors()]
    for token in (tokens := {each.file_token for each in found}):
        known.reparse(token)
    note(f"Files to be imported again: {len(tokens):,}")


@dags.command()
@names.dag
@click.option("--field", type=click.Choice(list(_NEXT)), default="logical_date", show_default=True)
def next_execution(dag_id: str, field: str) -> None:
    """Print the time of the next scheduled run. `rayflow schedule` lists more."""
    dag = api().dags.get(dag_id)
    if dag.is_paused:
        note(f"DAG {dag_id!r} is paused.")
    write(str(dag[_NEXT[field]]))


def _add_pausing(name: str, is_paused: bool) -> None:
    @dags.command(name, help=f"{name.capitalize()} a DAG, or all whose ids match.")
    @names.dag
    @click.option("--treat-dag-id-as-regex", "is_regex", is_flag=True)
    @options.yes
    @lists("dag_id", "is_paused")
    def command(dag_id: str, is_regex: bool, yes: bool, limit: int | None) -> Iterable[Row]:
        if is_regex:
            pattern = options.regex(dag_id)
            chosen = [each.dag_id for each in api().dags.list() if pattern.search(each.dag_id)]
            if not chosen:
                raise NotFound(f"No DAG's id matches {dag_id!r}.")
            sample = ", ".join(chosen[:20]) + ", ..." * (len(chosen) > 20)
            options.confirm(f"{sample}\n{name.capitalize()} these DAGs ({len(chosen):,})?", yes)
        else:
            chosen = [api().dags.get(dag_id).dag_id]
        need_engine()
        if not is_regex:
            done = [(api().dags.pause if is_paused else api().dags.unpause)(dag_id)]
        else:
            done = []
            for start in range(0, len(chosen), _AT_ONCE):
                api().dags.set_paused(is_paused, dag_ids=chosen[start : start + _AT_ONCE])
                done += api().dags.list(dag_ids=chosen[start : start + _AT_ONCE])
            if refused := sum(each.is_paused != is_paused for each in done):
                note(f"DAGs that belong to other teams, and were left alone: {refused:,}")
                end_as(False)
        return [{"dag_id": each.dag_id, "is_paused": each.is_paused} for each in done]


_add_pausing("pause", True)
_add_pausing("unpause", False)


@dags.command()
@names.dag
@options.yes
def delete(dag_id: str, yes: bool) -> None:
    """Delete a DAG with all its runs. It comes back if a file still defines it."""
    api().dags.get(dag_id)
    options.confirm(f"Delete DAG {dag_id!r} with all its runs and logs?", yes)
    need_engine()
    api().dags.delete(dag_id)
    note(f"Deleted DAG {dag_id!r}.")


@dags.command()
@names.dag
def show(dag_id: str) -> None:
    """Print a DAG's graph in Graphviz's DOT language."""
    lines = []
    for task in api().dags.tasks(dag_id, order_by="topological"):
        lines += [[task.task_id], *([each, task.task_id] for each in task.upstream_task_ids)]
    body = "".join(f"  {' -> '.join(json.dumps(name, ensure_ascii=False) for name in line)}\n" for line in lines)
    write(f"digraph {json.dumps(dag_id, ensure_ascii=False)} {{\n  rankdir=LR\n{body}}}")


@dags.command()
@names.dag
@lists("version_number", "created_at", "is_current")
def versions(dag_id: str, limit: int | None) -> Iterable[Row]:
    """List a DAG's versions, the newest first."""
    return api().dags.versions(dag_id, order_by=["-version_number"], limit=limit)


@dags.command()
@names.dag
@click.argument("version", type=int, required=False)
def source(dag_id: str, version: int | None) -> None:
    """Print the file of a version: by default, of the one that new runs get."""
    write(api().dags.source(dag_id, version), end="")


@dags.command()
@names.dag
@click.argument("version", type=int, required=False)
@click.option("--release", is_flag=True, help="Let the DAG follow its file again.")
@options.yes
@shows("dag_id", "version_number", "created_at")
def roll_back(dag_id: str, version: int | None, release: bool, yes: bool) -> Row:
    """Pin a DAG to one of its versions, whatever its file says."""
    if release == (version is not None):
        raise BadInput("Give either a version or --release.")
    target = (
        "what its file says" if version is None else f"version {api().dags.version(dag_id, version).version_number}"
    )
    options.confirm(f"Give the new runs of DAG {dag_id!r} {target}?", yes)
    return api().dags.roll_back(dag_id, version)


@dags.command()
@names.dag
@click.argument("logical_date", required=False, callback=options.as_time)
@click.option("-f", "--dagfile-path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.json_object("-c", "--conf", help="The run's conf.")
@click.option("--mark-success-pattern", metavar="REGEX", help="Tasks that succeed without running.")
def test(
    dag_id: str,
    logical_date: datetime,
    dagfile_path: Path | None,
    conf: dict[str, Any],
    mark_success_pattern: str | None,
) -> None:
    """Run a DAG in this process, one task at a time, and store nothing. Exits with 1 if it fails."""
    from rayflow_ui.cli.trying import try_dag

    passed_over = None if mark_success_pattern is None else options.regex(mark_success_pattern)
    end_as(try_dag(dag_id, dagfile_path, logical_date, conf, passed_over))
