"""Fills a database with DAGs and finished runs, far faster than running them would."""

from collections.abc import Mapping
from datetime import UTC, datetime

from sqlalchemy import Connection, Table, insert, text

from rayflow.spec import DagSpec, TaskSpec
from rayflow_storage.database import Database
from rayflow_storage.tables import assets, audit, dags, runs, users

TASKS = 5
BUSY_DAG = "dag_0"  # It has a tenth of all runs. The others share the rest.
PRIVATE_TEAM = "private"  # It has every tenth DAG.

_START = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp()) * 10**6
_WHEN = f"{_START} + n * 60000000"
_DAG = "'dag_' || n"


def seed(database: Database, dag_count: int, instance_count: int) -> None:
    """The DAGs share one spec, and cannot be run. One run in a thousand has failed."""
    spec = DagSpec(
        dag_id="seeded", tasks=tuple(TaskSpec(task_id=f"task_{n}", operator="@task") for n in range(TASKS)), tags=("a",)
    )
    run_count = instance_count // TASKS
    owner = f"CASE WHEN n % 10 = 0 THEN 0 ELSE n % {dag_count} END"
    nothing, none = "'{}'", "'[]'"
    with database.write() as connection:
        connection.execute(insert(dags.spec).values(digest="seeded", json=spec.model_dump_json()))
        connection.execute(insert(users.team).values(name=PRIVATE_TEAM, folders=[PRIVATE_TEAM], is_private=True))
        # The parser numbers its own versions from 1.
        version = {"id": "n + 1000000", "dag_id": _DAG, "number": "1", "file": f"{_DAG} || '.py'", "created_at": _WHEN}
        same = dict.fromkeys(("spec_digest", "code_digest", "origin", "snapshot"), "'seeded'")
        _fill(connection, dags.version, dag_count, version | same)
        dag = {"dag_id": _DAG, "display_name": _DAG, "partition": "0", "parsed_at": _WHEN, "owners": none}
        dag |= dict.fromkeys(("version_id", "file_version_id", "planned_version_id"), "n + 1000000")
        dag |= dict.fromkeys(("is_stale", "has_import_errors", "is_pinned"), "FALSE") | {"is_paused": "n % 2 = 1"}
        _fill(connection, dags.dag, dag_count, dag | {"team": f"CASE WHEN n % 10 = 1 THEN '{PRIVATE_TEAM}' END"})
        _fill(connection, dags.tag, dag_count, {"dag_id": _DAG, "name": "'tag_' || (n % 100)"})
        run = {"key": "n + 1", "dag_id": f"'dag_' || {owner}", "version_id": f"1000000 + {owner}", "partition": "0"}
        run |= {"run_id": "'run_' || n", "snapshot": "'seeded'", "run_type": "'scheduled'", "state": _state("n")}
        run |= dict.fromkeys(("run_after", "logical_date", "queued_at", "started_at", "ended_at"), _WHEN)
        run |= {"conf": nothing, "alerts": nothing, "clear_number": "0", "ignores_pause": "FALSE"}
        run |= {"is_partial": "FALSE"}
        _fill(connection, runs.run, run_count, run)
        instance = {"run_key": f"n / {TASKS} + 1", "task_id": f"'task_' || (n % {TASKS})", "map_index": "-1"}
        instance |= {"state": _state(f"n / {TASKS}"), "try_number": "1", "max_tries": "0"}
        instance |= dict.fromkeys(("scheduled_at", "started_at", "ended_at"), f"{_START} + n / {TASKS} * 60000000")
        _fill(connection, runs.instance, instance_count, instance | {"attempt_id": f"'{'0' * 26}' || n"})
        entry = {"id": "-n", "at": _WHEN, "user_name": "'admin'", "event": "'trigger_dag_run'", "details": nothing}
        _fill(connection, audit.entry, run_count, entry | {"dag_id": run["dag_id"]})
        named = dict.fromkeys(("name", "uri"), "'asset_' || (n % 1000)") | {"group": "'asset'", "extra": nothing}
        _fill(connection, assets.asset, 1000, named | {"created_at": _WHEN})
        event = {"id": "n + 1", "timestamp": _WHEN, "aliases": none, "source_map_index": "-1"}
        _fill(connection, assets.event, run_count, named | event | {"source_dag_id": run["dag_id"]})
    if not database.is_sqlite:
        with database.read() as connection:
            connection.execute(text("VACUUM ANALYZE"))  # As PostgreSQL would have done by itself over time.


def _state(run: str) -> str:
    return f"CASE WHEN {run} % 1000 = 999 THEN 'failed' ELSE 'success' END"


def _fill(connection: Connection, table: Table, count: int, columns: Mapping[str, str]) -> None:
    """Each column is an SQL expression in `n`, the row's number."""
    numbers = f"SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}"
    names = ", ".join(f'"{name}"' for name in columns)
    rows = f"WITH RECURSIVE numbers(n) AS ({numbers}) SELECT {', '.join(columns.values())} FROM numbers"
    connection.execute(text(f"INSERT INTO {table.name} ({names}) {rows}"))
