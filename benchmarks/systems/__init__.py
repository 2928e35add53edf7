"""The systems under test. A new one is a `System` with a line here, and its flows in `programs/`."""

from benchmarks.systems.airflow import Airflow
from benchmarks.systems.bare_ray import BareRay
from benchmarks.systems.base import System
from benchmarks.systems.dagster import Dagster
from benchmarks.systems.dbos import Dbos, DbosSteps
from benchmarks.systems.prefect import Prefect
from benchmarks.systems.rayflow import RayflowOnPostgres, RayflowOnSqlite
from benchmarks.systems.temporal import Temporal

SYSTEMS: dict[str, type[System]] = {
    "rayflow-postgresql": RayflowOnPostgres,
    "rayflow-sqlite": RayflowOnSqlite,
    "ray": BareRay,
    "temporal": Temporal,
    "dbos": Dbos,
    "dbos-steps": DbosSteps,
    "prefect": Prefect,
    "dagster": Dagster,
    "airflow": Airflow,
}
ON_A_CLUSTER = ["rayflow-postgresql", "ray"]
