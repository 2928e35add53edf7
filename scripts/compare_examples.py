"""What `scripts/compare-examples` runs."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import click
from uv import find_uv_bin

from benchmarks import peers
from benchmarks.sizes import QUICK
from benchmarks.systems.airflow import Airflow
from benchmarks.systems.by_rest import RestSystem
from benchmarks.systems.rayflow import RayflowOnSqlite
from tests.support.cli import rayflow
from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm
from tests.support.rest import Rest

RECORD = peers.PEERS / f"examples-on-airflow-{date.today()}.json"  # One example looks at the day of the week.
LOGICAL_DATE = "2026-09-15T12:34:56+00:00"  # A weekday: one example sleeps for an hour at weekends.
LIBRARIES = ["httpx2"]  # What the examples import and Rayflow's own environment lacks.
LONGEST_TASK, SETTLED_AFTER = 150, 25  # Seconds. On Airflow, two sensors in a row sleep for a minute between pokes.

NOT_RUN = {
    **dict.fromkeys(("example_dag_decorator", "example_retry_policy"), "calls a web service"),
    **dict.fromkeys(("example_analytics", "tutorial_objectstorage"), "needs cloud storage"),
    **dict.fromkeys(
        (
            "example_branch_operator",
            "example_branch_operator_decorator",
            "example_python_decorator",
            "example_python_operator",
            "tutorial_taskflow_api_virtualenv",
        ),
        "needs a package index",
    ),
    **dict.fromkeys(("example_kubernetes_executor", "example_local_kubernetes_executor"), "needs Kubernetes"),
    **dict.fromkeys(("example_asset_partition", "example_asset_sensor"), "uses partitions"),
    "example_asset_allow_teams": "uses teams",
    "example_custom_weight": "uses a weight rule of its own",
    "example_asset_with_watchers": "deletes files in /tmp",
}
STARTED_BY_ANOTHER = {"child_dag"}
RUN_LAST = {"read_asset_event", "read_asset_event_from_classic"}  # They read what others leave.
LOOPS = {"fixed_task_loop", "mapped_task_loop", "partial_override_loop", "refine_estimate"}  # Their tasks' ids differ.
# For a person, another DAG or a file. Rayflow's sensors give their worker up where Airflow's keep it.
WAITING = {"running", "deferred", "up_for_reschedule", "awaiting_input"}

Endings = dict[str, dict[str, str | None]]  # By DAG: the state of each task instance, and under "" the run's.


@click.command()
@click.option("--airflow", "python", type=click.Path(exists=True, path_type=Path), help="A Python with Airflow 3.4.1.")
@click.option("--record", is_flag=True, help="Only run them on Airflow, and keep its results for later comparisons.")
@click.option("--only", metavar="NAME", multiple=True, help="Run only this file, named without .py.")
def main(python: Path | None, record: bool, only: tuple[str, ...]) -> None:
    """Say which of Airflow's example DAG files load, then run those that need no outside service on both systems.

    Needs Linux and PostgreSQL. Airflow is installed in benchmarks/.peers, where its results are kept too, since it
    takes minutes to produce them. Exits with 1 if under 90% of the files load, or if any DAG ends differently.
    """
    unwind_on_sigterm()
    airflow = Airflow(QUICK)
    airflow.install(python)
    [package] = airflow.python.parents[1].glob("lib/*/site-packages/airflow")
    files = sorted(path for path in package.glob("**/example_dags/*.py") if path.stem != "__init__")
    runnable = [path for path in files if path.stem not in NOT_RUN and (not only or path.stem in only)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        isolate(folder / "home")
        theirs = json.loads(RECORD.read_text()) if RECORD.exists() else {}
        if record or not theirs:
            slower = {"AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "1", "AIRFLOW__CORE__PARALLELISM": "10"}
            env = slower | {"AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False", "AIRFLOW_CONN_FS_DEFAULT": "fs://?path=/"}
            env["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(package / "example_dags/plugins")
            RECORD.parent.mkdir(exist_ok=True)
            theirs |= run_all(airflow, runnable, env)
            if RECORD.exists() or not only:
                RECORD.write_text(json.dumps(theirs, indent=1))
        if record:
            return
        env = {"PYTHONPATH": str(libraries(package, folder / "libraries"))}
        dags = check(files, folder / "all", env)
        ours = run_all(RayflowOnSqlite(QUICK), [path for path in runnable if path.name in dags], env)
    theirs = {
        dag_id: {"": states[""]} if dag_id in LOOPS else states
        for dag_id, states in theirs.items()
        if dag_id not in STARTED_BY_ANOTHER and (not only or dag_id in ours)
    }
    ours |= {dag_id: {"": ours[dag_id][""]} for dag_id in LOOPS & ours.keys()}
    different = {dag_id: list(differences(ours.get(dag_id, {}), theirs[dag_id])) for dag_id in theirs}
    for dag_id, lines in different.items():
        print(*(f"DIFFERS  {dag_id}: {line}\n" for line in lines), sep="", end="")
    same = sum(not lines for lines in different.values())
    waiting = sum(ending[""] == "waiting" for ending in theirs.values())
    print(f"Files that load: {len(dags)} of {len(files)}. Files that were run: {len(runnable)}.")
    print(f"DAGs that end as on Airflow: {same} of {len(theirs)}. On Airflow, {waiting} are left waiting.")
    sys.exit(len(dags) < 0.9 * len(files) or same < len(theirs))


def libraries(package: Path, folder: Path) -> Path:
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-config", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, *LIBRARIES], check=True)
    shutil.copytree(package / "example_dags", folder / "airflow/example_dags")  # Examples import each other's parts.
    return folder


def copy_examples(files: list[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for path in files:
        shutil.copy(path, folder)
    for source in {path.parent for path in files}:
        left_out = shutil.ignore_patterns("*.py", "__pycache__")
        shutil.copytree(source, folder, ignore=left_out, dirs_exist_ok=True)  # Templates and data.


def check(files: list[Path], folder: Path, env: dict[str, str]) -> set[str]:
    """The names of the files that load."""
    copy_examples(files, folder)
    records = json.loads(rayflow("check", folder, "--json", env=env).stdout)
    for error in (error for record in records for error in record["errors"]):
        print(f"FAILS  {Path(error['file']).name}:{error['line']}: {error['message']}", flush=True)
    return {record["file"] for record in records if record["ok"]} & {path.name for path in files}


def run_all(system: RestSystem, files: list[Path], env: dict[str, str]) -> Endings:
    try:
        system.prepare()
        system.env |= env
        copy_examples(files, system.dags)
        system.launch([])
        dag_ids = set(parsed(system.rest))
        for dag_id in dag_ids:
            system.rest.unpause(dag_id)
        first = run_together(system.rest, dag_ids - RUN_LAST - STARTED_BY_ANOTHER)
        return first | run_together(system.rest, dag_ids & RUN_LAST)
    finally:
        system.stop()


def run_together(rest: Rest, dag_ids: set[str]) -> Endings:
    """One manual run of each DAG, until nothing changes any more."""
    runs: dict[str, str] = {}
    endings: Endings = {}
    for dag_id in sorted(dag_ids):
        try:
            runs[dag_id] = rest.start_run(dag_id, logical_date=LOGICAL_DATE)
        except RuntimeError as error:  # Such as for a param that has no default.
            print(error, file=sys.stderr)
            endings[dag_id] = {"": "refused"}
    give_up = time.monotonic() + LONGEST_TASK
    while runs and time.monotonic() < give_up:
        time.sleep(5)
        for dag_id, run_id in list(runs.items()):
            if (now := ending(rest, dag_id, run_id)) != endings.get(dag_id):
                endings[dag_id], give_up = now, max(give_up, time.monotonic() + SETTLED_AFTER)
            if now[""] in ("success", "failed") and "waiting" not in now.values():
                del runs[dag_id]
        print(f"Runs that have not ended: {len(runs)}", file=sys.stderr)
    return endings


def parsed(rest: Rest) -> list[str]:
    """The DAGs' ids, once no more are coming."""
    before: list[Any] = []
    for _ in range(30):
        time.sleep(6)
        if (dags := rest._pages("/api/v2/dags", "dags")) and len(dags) == len(before):
            return [dag["dag_id"] for dag in dags]
        before = dags
    raise TimeoutError("The examples were not parsed")


def ending(rest: Rest, dag_id: str, run_id: str) -> dict[str, str | None]:
    states = {"": rest.run(dag_id, run_id)["state"]}
    states |= {f"{one['task_id']}[{one['map_index']}]": one["state"] for one in rest.instances(dag_id, run_id)}
    return {name: "waiting" if state in WAITING else state for name, state in states.items()}


def differences(ours: dict[str, str | None], theirs: dict[str, str | None]) -> Iterator[str]:
    for name in sorted(ours.keys() | theirs.keys()):
        if (here := ours.get(name, "absent")) != (there := theirs.get(name, "absent")):
            yield f"{name or 'the run'} is {here}, and on Airflow {there}"


if __name__ == "__main__":
    main()
