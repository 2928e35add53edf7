"""The `rayflow` command. Each command imports what it needs when it runs, because start-up time is mostly imports."""

import atexit
import gc
import sys
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from rayflow.errors import BadInput, RayflowError, Unavailable
from rayflow_ui.cli import layout, output, serving
from rayflow_ui.cli.options import as_time, json_object

# These are imported only when they are used, so each one's module and summary stand here.
_LAZY = {
    "api-server": ("production", "Serve the API and the pages. Any number may run."),
    "approvals": ("approvals", "Answer the questions that tasks put to people."),
    "assets": ("assets", "Look at assets and their events, and post events."),
    "audit": ("people", "List who changed what."),
    "backfill": ("backfill", "Run a DAG for a range of dates."),
    "completion": ("general", "Print the script that completes commands in a shell."),
    "connections": ("connections", "Look after the connections in the database."),
    "dags": ("dags", "List, trigger, pause and roll back DAGs."),
    "db": ("db", "Look after the database and the storage."),
    "doctor": ("steering", "Check the database, the storage, the nodes and the queues."),
    "drain": ("steering", "Start no more tasks, and wait for the running ones."),
    "import-airflow": ("moving_in", "Take over history, pause states, secrets and pools from a live Airflow."),
    "pipelines": ("pipelines", "Look after DAGs that are documents, not code."),
    "pools": ("pools", "Limit how many tasks use something at once."),
    "providers": ("providers", "Install and list Airflow's provider packages."),
    "resume": ("steering", "End a drain."),
    "rotate-fernet-key": ("general", "Encrypt all secrets under a new key."),
    "scheduler": ("production", "Run the control plane on an existing Ray cluster."),
    "shards": ("steering", "Show or change the number of shards."),
    "site": ("site", "Promote a standby site, or make this one the standby."),
    "stop": ("steering", "Wait for the running tasks, then stop the scheduler."),
    "tasks": ("tasks", "Look at tasks and logs; clear, mark or test tasks."),
    "teams": ("people", "Say who owns which DAGs."),
    "tokens": ("people", "Make and revoke API tokens."),
    "users": ("people", "Look after who may log in."),
    "variables": ("variables", "Look after the variables in the database."),
    "why": ("general", "Say why a task is not running."),
}


class _Commands(click.Group):
    def main(self, args: Any = None, *more: Any, **settings: Any) -> Any:
        if args is None:  # The process is ours. To search what it imports for garbage takes a fifth of its time.
            gc.set_threshold(500_000)
            atexit.register(gc.freeze)
        return super().main(args, *more, **settings)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name in _LAZY:
            command = getattr(import_module(f"{__name__}.{_LAZY[name][0]}"), name.replace("-", "_"))
        return name, command, rest

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()  # Here, click sees to a pipe that was closed.
        except RayflowError as error:
            output.note(f"Error: {error}")
            sys.exit(2 if isinstance(error, BadInput | Unavailable) else 1)
        if ctx.meta.get(output.FAILED):
            sys.exit(1)


_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
_dag = click.option("--dag", "dag_id", metavar="ID", help="Which DAG, if the file defines several.")
_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")


@click.group(
    cls=_Commands,
    commands=[click.Group(name, help=summary) for name, (_, summary) in _LAZY.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rayflow", message="rayflow %(version)s")
def main() -> None:
    """Runs Apache Airflow DAG files on Ray.

    Commands work on this machine's installation or, with RAYFLOW_API_URL and RAYFLOW_API_TOKEN, on a server's.
    """


@main.command()
@_file
@_dag
@click.option(
    "--logical-date", metavar="TIME", callback=as_time, help="ISO 8601, in UTC if it has no zone. [default: now]"
)
@json_object("--conf", help="The run's conf, which overrides params.")
@_json
def run(file: Path, dag_id: str | None, logical_date: datetime, conf: dict[str, Any], as_json: bool) -> None:
    """Run one DAG and wait for it.

    Exits with 0 if the run succeeded, 1 if it failed or was cancelled, and 2 for bad input.
    """
    from rayflow_ui.cli.on_demand import OnDemandEngine

    layout.adopt(file)
    with OnDemandEngine() as engine:
        from rayflow_ui.cli.running import run_file  # While the engine starts.

        succeeded = run_file(engine, file.absolute(), dag_id, logical_date, conf, as_json)
    sys.exit(0 if succeeded else 1)


@main.command()
@serving.source_options
@serving.listening_options
def standalone(source: str, ref: str | None, subfolder: str | None, port: int, host: str, proxies: list[str]) -> None:
    """Schedule the DAGs in SOURCE, and serve the pages and the API.

    SOURCE is a folder, a git repository, or an fsspec URL such as s3://bucket/dags.
    """
    from rayflow_ui.cli.supervising import supervise

    serving.adopt_source(source, ref)
    serving.relieve_embedded()
    supervise(host, port, proxies, source=source, ref=ref, subfolder=subfolder)


@main.command()
@_file
@_dag
@click.option("--now", metavar="TIME", callback=as_time, help="When the DAG is taken to be new. [default: now]")
@click.option("-n", "count", type=click.IntRange(1, 100_000), default=8, show_default=True, help="How many runs.")
@_json
def schedule(file: Path, dag_id: str | None, now: datetime, count: int, as_json: bool) -> None:
    """List the next runs of a DAG."""
    from rayflow_ui.cli.previewing import show_schedule

    layout.adopt(file)
    show_schedule(file.absolute(), dag_id, now, count, as_json)


@main.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@_json
def check(folder: Path, as_json: bool) -> None:
    """Say whether each DAG file in FOLDER runs as it is, and if not, what to change.

    FOLDER may also be a single file. Exits with 1 if any file fails.
    """
    from rayflow_ui.cli.checking import check_files

    layout.adopt(folder)
    sys.exit(0 if check_files(folder.absolute(), as_json) else 1)
