"""DAGs, a DAG and a run."""

from typing import TypeVar

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from rayflow.errors import BadInput
from rayflow_ui.operations import dags, files, instances, runs
from rayflow_ui.operations.base import Paging
from rayflow_ui.operations.caller import Caller
from rayflow_ui.web.rendering import render

Filter = TypeVar("Filter", bound=Paging)


def dag_list(request: Request, caller: Caller) -> Response:
    wanted = _filter(request, dags.DagFilter, dag_id_pattern=request.query_params.get("q"), exclude_stale=False)
    found = dags.get_dags(caller, wanted)
    return render(
        request,
        "dags.html",
        wanted=wanted,
        found=found,
        latest=runs.latest_runs(caller, [each.dag_id for each in found.dags]),
        broken=files.get_import_errors(caller, files.FailureFilter(limit=20)),
    )


def dag(request: Request, caller: Caller, dag_id: str) -> Response:
    wanted = _filter(request, runs.RunFilter, order_by=["-run_after"])
    found = dags.get_dag(caller, dag_id)
    broken = files.FailureFilter(filename=found.relative_fileloc, limit=20 if found.has_import_errors else 0)
    return render(
        request,
        "dag.html",
        dag=found,
        wanted=wanted,
        found=runs.get_dag_runs(caller, dag_id, wanted),
        broken=files.get_import_errors(caller, broken).import_errors,
    )


def run(request: Request, caller: Caller, dag_id: str, run_id: str) -> Response:
    found_run = runs.get_dag_run(caller, dag_id, run_id)
    state = request.query_params.get("state")
    wanted = _filter(request, instances.InstanceFilter, state=[state] if state else [], order_by=["start_date"])
    return render(
        request,
        "run.html",
        run=found_run,
        wanted=wanted,
        found=instances.get_task_instances(caller, dag_id, run_id, wanted),
        counts=instances.count_instances(caller, dag_id, run_id),
        reasons={} if found_run.end_date else instances.waiting_reasons(caller, dag_id, run_id),
    )


def _filter(request: Request, kind: type[Filter], **fields: object) -> Filter:
    try:
        return kind.model_validate({"offset": request.query_params.get("offset", 0), **fields})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"Bad {problem['loc'][0]} in the URL: {problem['msg']}") from None
