"""DAGs, their runs, and import errors."""

from typing import Annotated, Literal

from fastapi import Query

from rayflow_ui.api.routing import USER, V2, VIEWER, Caller, TheBackend, new_router
from rayflow_ui.operations import dags, runs
from rayflow_ui.operations.base import Id, Paging

router = new_router(V2, "DAGs and runs")


@router.post("/dags/{dag_id}/dagRuns", dependencies=USER)
def trigger_dag_run(backend: TheBackend, user: Caller, dag_id: str, new: runs.NewRun) -> runs.Run:
    return runs.trigger(backend, dag_id, new, user.name)


@router.get("/dags/{dag_id}/dagRuns", dependencies=VIEWER)
def get_dag_runs(backend: TheBackend, dag_id: str, wanted: Annotated[runs.RunFilter, Query()]) -> runs.Runs:
    """With `~` as the DAG's id, the runs of all DAGs."""
    return runs.list_runs(backend, dag_id, wanted)


@router.get("/dags/{dag_id}/dagRuns/{dag_run_id}", dependencies=VIEWER)
def get_dag_run(backend: TheBackend, dag_id: str, dag_run_id: str) -> runs.Run:
    return runs.get_run(backend, dag_id, dag_run_id)


@router.get("/dags", dependencies=VIEWER)
def get_dags(backend: TheBackend, wanted: Annotated[dags.DagFilter, Query()]) -> dags.Dags:
    return dags.list_dags(backend, wanted)


@router.get("/dags/{dag_id}", dependencies=VIEWER)
def get_dag(backend: TheBackend, dag_id: str) -> dags.Dag:
    return dags.get_dag(backend, dag_id)


@router.patch("/dags/{dag_id}", dependencies=USER)
def patch_dag(
    backend: TheBackend, dag_id: str, change: dags.DagChange, update_mask: Literal["is_paused"] = "is_paused"
) -> dags.Dag:
    return dags.change_dag(backend, dag_id, change)


@router.get("/importErrors", dependencies=VIEWER)
def get_import_errors(backend: TheBackend, wanted: Annotated[Paging, Query()]) -> dags.ImportFailures:
    return dags.list_import_errors(backend, wanted)


@router.get("/importErrors/{import_error_id}", dependencies=VIEWER)
def get_import_error(backend: TheBackend, import_error_id: Id) -> dags.ImportFailure:
    return dags.get_import_error(backend, import_error_id)
