"""Rayflow with its defaults, in a folder that outlasts its stops."""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, Executable, Table, Text, any_, func, literal, select, update

from benchmarks import usage
from benchmarks.postgres import KeptPostgres
from benchmarks.scale import fleet
from benchmarks.sizes import FULL
from benchmarks.systems.rayflow import RayflowOnPostgres
from rayflow_storage.database import Database
from rayflow_storage.tables.dags import dag
from rayflow_storage.tables.runs import run
from tests.support.wait import until

PATIENCE = 4 * 3600
_BUSY = 0.25  # Of a core.


class Small(RayflowOnPostgres):
    """It has only the chain."""

    flows = frozenset({"chain"})
    full_sizes = replace(FULL, repeats=15)


class Installation(Small):
    def __init__(self, folder: Path, postgres: KeptPostgres) -> None:
        super().__init__(self.full_sizes)
        self._kept, self._postgres = folder, postgres
        self.database = Database(self.new_postgres_database())
        self.started_at = self.start_seconds = 0.0
        self.versions["PostgreSQL"] = postgres.version()

    def close(self) -> None:
        with closing(self.database):
            self.stop()

    def new_folder(self) -> Path:
        (self._kept / "marks").unlink(missing_ok=True)
        return self._kept

    def new_postgres_database(self) -> str:
        return self._postgres.url("postgres")

    def launch(self, flows: Collection[str]) -> None:
        self.env["RAYFLOW_ADMIN_PASSWORD"] = self._postgres.password  # The same at every start.
        self.started_at = time.time()
        super().launch(flows)
        self.start_seconds = time.time() - self.started_at

    def parts(self) -> usage.Parts:
        return usage.by_part(self.processes(), self._postgres.processes())

    def come_to_rest(self) -> None:
        """Wait for the work that follows a start, such as looking at every file. If it never ends, the figures show."""
        for _ in range(60):
            before = usage.cpu_seconds(self.processes())
            time.sleep(2)
            if usage.cpu_seconds(self.processes()) - before < 2 * _BUSY:
                return

    def ask(self, query: Executable) -> Any:
        with self.database.read() as connection:
            return connection.execute(query).scalar_one()

    def count(self, table: Table, *conditions: ColumnElement[bool]) -> int:
        return int(self.ask(select(func.count()).select_from(table).where(*conditions)))

    def make_due(self, numbers: Collection[int], when: datetime, *, paused: bool = False) -> None:
        """Move these DAGs' next run, as if time had passed. To edit their files would mean parsing them all again."""
        assert not self.is_running, "The shards would not see it."
        times = dict.fromkeys(("next_run_after", "next_interval_start", "next_interval_end"), when)
        chosen = dag.c.dag_id == any_(literal([fleet.dag_id(number) for number in numbers], ARRAY(Text)))
        with self.database.write() as connection:
            connection.execute(update(dag).where(chosen).values(**times, is_paused=paused))

    def wait_for_runs(self) -> None:
        until(lambda: not self.count(run, run.c.ended_at.is_(None)), PATIENCE, "all runs to end", every=0.5)

    def finish_leftovers(self) -> None:
        """A phase that was interrupted may have left runs, and DAGs that are due."""
        soon = datetime.now(UTC) + timedelta(days=1)
        with self.database.write() as connection:
            replan = {"planned_version_id": None, "is_paused": False}
            due = connection.execute(update(dag).where(dag.c.next_run_after < soon).values(replan)).rowcount
        if due or self.count(run, run.c.ended_at.is_(None)):
            self.start()
            self.wait_for_runs()
            self.wait_for_plans()
            self.stop()

    def wait_for_plans(self) -> None:
        unplanned = dag.c.planned_version_id.is_distinct_from(dag.c.version_id)
        until(lambda: not self.count(dag, unplanned), PATIENCE, "every DAG to have its next run planned", every=1)
