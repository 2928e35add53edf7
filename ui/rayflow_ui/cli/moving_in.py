"""`rayflow import-airflow`."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from rayflow.client.terminal import harmless
from rayflow.errors import BadInput
from rayflow_ui.cli import options, output, session

if TYPE_CHECKING:
    from rayflow_ui.moving_in.move import DagReport, Report

_FATES = ("added", "updated", "unchanged", "kept")
_NAMED = 20


@click.command()
@click.argument("url")
@click.option("--user", help="An Airflow user. The password is in AIRFLOW_PASSWORD, or is asked for.")
@click.option("--dag", "patterns", metavar="PATTERN", multiple=True, help="Only these DAGs, such as 'sales_*'.")
@options.time("--since", help="Leave out older runs, except those that the next ones follow.")
@click.option("--cut-over", is_flag=True, help="At the end, unpause the DAGs that are active in Airflow.")
@click.option("--fail-unfinished", is_flag=True, help="At the cut-over, bring unfinished runs in as failed.")
@click.option(
    "--existing",
    type=click.Choice(["keep", "overwrite"]),
    help="For variables, connections and pools that differ. [default: keep, and do not cut over]",
)
@click.option(
    "--despite",
    type=click.Choice(["scheduler", "secrets"]),
    multiple=True,
    help="Cut over though Airflow's scheduler is alive, or secrets are missing.",
)
@click.option("--jobs", type=click.IntRange(1, 32), default=4, show_default=True, help="Requests to Airflow at once.")
@options.dry_run
@click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")
def import_airflow(url: str, user: str | None, as_json: bool, **given: Any) -> None:
    """Take over history, pause states, secrets and pools from the live Airflow 3 at URL.

    It logs in with the token in AIRFLOW_API_TOKEN, or as --user, and changes nothing in Airflow. Run it as often as
    you like: it brings what is new. DAGs stay paused until --cut-over.
    """
    from rayflow_ui.moving_in.move import Move, Options
    from rayflow_ui.moving_in.source import Airflow
    from rayflow_ui.operations.caller import Caller

    wanted = Options(**given)
    if (wanted.fail_unfinished or wanted.despite) and not wanted.cut_over:
        raise BadInput("--fail-unfinished and --despite go with --cut-over.")
    caller = Caller.local(session.backend("An import works on the database itself"))
    with closing(Airflow(url, *_credentials(user))) as airflow:
        move = Move(caller, airflow, wanted)
        if not wanted.dry_run:
            session.need_engine()
        report = move.carry_out(_show_progress)
    if as_json:
        click.echo(json.dumps(_as_json(report)))
    else:
        if report.dags:
            output.show_rows(map(_row, report.dags), ())
        for line in _remarks(report, wanted.existing == "overwrite", wanted.cut_over):
            click.echo(harmless(line))
    if wanted.dry_run:
        output.note("This is what would happen. Nothing was changed.")
    output.end_as(report.is_good)


def _credentials(user: str | None) -> tuple[str | None, str | None, str | None]:
    """A token, or a user and a password. Neither secret is taken from the command line, which others can see."""
    if user is None:
        if token := os.environ.get("AIRFLOW_API_TOKEN"):
            return token, None, None
        raise BadInput("To log in to Airflow, pass --user or set AIRFLOW_API_TOKEN.")
    if (password := os.environ.get("AIRFLOW_PASSWORD")) is None:
        if not sys.stdin.isatty():
            raise BadInput("Set AIRFLOW_PASSWORD, since there is no terminal to ask for it on.")
        password = click.prompt(f"Airflow password of {user}", hide_input=True, err=True)
    return None, user, password


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{done:,} of {total:,} DAGs" if done < total else "\r\x1b[K", nl=False, err=True)


def _row(dag: "DagReport") -> dict[str, Any]:
    return {
        "dag_id": dag.dag_id,
        "in_airflow": "active" if dag.active_in_airflow else "paused",
        "here": "active" if dag.active_here else "paused",
        **{fate: dag.runs[fate] for fate in _FATES},  # type: ignore[index]
        "unfinished": len(dag.unfinished),
    }


def _as_json(report: "Report") -> dict[str, Any]:
    dags = [
        _row(dag) | {"unfinished": dag.unfinished, "tasks_lacking": dag.tasks_lacking, "error": dag.error}
        for dag in report.dags
    ]
    return {
        "dags": dags,
        "dags_lacking": report.dags_lacking,
        **{kind: vars(found) for kind, found in report.belongings.items()},
        "obstacles": report.obstacles,
        "left_behind": report.left_behind,
    }


def _remarks(report: "Report", overwrote: bool, is_cut_over: bool) -> Iterator[str]:
    for dag in report.dags:
        yield from (f"{dag.dag_id}: {remark}" for remark in _about(dag, is_cut_over and not report.obstacles))
    if report.dags_lacking:
        yield f"Rayflow lacks these DAGs, so add their files and import again: {_some(report.dags_lacking)}"
    for kind, found in report.belongings.items():
        yield f"\n{kind.capitalize()}: {len(found.added):,} added, {len(found.unchanged):,} unchanged."
        yield from (f"  {note}" for note in found.notes)
        if found.different:
            fate = "Overwritten" if overwrote else "Different here, and kept (--existing overwrite takes Airflow's)"
            yield f"  {fate}: {', '.join(found.different)}"
        if found.unchecked:
            yield f"  Here already, but Airflow's API does not show whether they differ: {', '.join(found.unchecked)}"
        if found.missing:
            yield f"  Not imported, because Airflow's API hides or alters their values: {', '.join(found.missing)}"
            yield f"  Run `airflow {kind} export {kind}.json` there, and `rayflow {kind} import {kind}.json` here."
    if report.obstacles:
        yield "\nNo DAG was unpaused:"
        yield from (f"  {obstacle}" for obstacle in report.obstacles)
    elif report.left_behind:
        yield f"\nActive in Airflow, but not running here: {_some(report.left_behind)}"
    elif not is_cut_over and any(dag.active_in_airflow and not dag.active_here for dag in report.dags):
        yield "\nTo take the DAGs over, stop Airflow's scheduler and run this again with --cut-over."


def _about(dag: "DagReport", is_cut_over: bool) -> Iterator[str]:
    if dag.error:
        yield f"its history is not in. {dag.error}"
    if dag.tasks_lacking:
        yield f"Rayflow's DAG lacks these tasks, so their history is left out: {_some(dag.tasks_lacking)}"
    if dag.unfinished:
        advice = " Let them end in Airflow, or pass --fail-unfinished." if is_cut_over else ""
        yield f"unfinished runs are left out: {_some(dag.unfinished)}.{advice}"
    if dag.active_in_airflow and dag.active_here and not is_cut_over:
        yield "it is active on both sides, so it runs twice while Airflow's scheduler is up."
    if dag.active_in_airflow and not dag.active_here and dag.is_decided:
        yield "someone has paused it here, so only `rayflow dags unpause` starts it."


def _some(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMED:,} more (--json lists all)" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + rest
