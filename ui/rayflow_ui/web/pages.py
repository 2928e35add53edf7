"""DAGs, a DAG and a run."""

from typing import TypeVar

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from rayflow.errors import BadInput
from rayflow_actors.commands import Why
from rayflow_ui.operations import dags, instances, runs
from rayflow_ui.operations.base import Paging
from rayflow_ui.site import site_of
from rayflow_ui.web.rendering import render

Filter = TypeVar("Filter", bound=Paging)


def dag_list(request: Request) -> Response:
    backend = site_of(request).backend
    wanted = _filter(request, dags.DagFilter, dag_id_pattern=request.query_params.get("q"), exclude_stale=False)
    found = dags.list_dags(backend, wanted)
    return render(
        request,
        "dags.html",
        wanted=wanted,
        found=found,
        latest=runs.latest_runs(backend, [each.dag_id for each in found.dags]),
        broken=dags.list_import_errors(backend, Paging(limit=20)),
    )


def dag(request: Request, dag_id: str) -> Response:
    backend = site_of(request).backend
    wanted = _filter(request, runs.RunFilter, order_by=["-run_after"])
    return render(
        request,
        "dag.html",
        dag=dags.get_dag(backend, dag_id),
        wanted=wanted,
        found=runs.list_runs(backend, dag_id, wanted),
        broken=dags.import_errors_of(backend, dag_id),
    )


def run(request: Request, dag_id: str, run_id: str) -> Response:
    backend = site_of(request).backend
    found_run = runs.get_run(backend, dag_id, run_id)
    state = request.query_params.get("state")
    wanted = _filter(request, instances.MappedFilter, state=[state] if state else [], order_by=["start_date"])
    return render(
        request,
        "run.html",
        run=found_run,
        wanted=wanted,
        found=instances.list_instances(backend, dag_id, run_id, wanted, None),
        counts=instances.count_instances(backend, dag_id, run_id),
        reasons={} if found_run.end_date else instances.reasons(backend, Why(dag_id=dag_id, run_id=run_id)),
    )


def _filter(request: Request, kind: type[Filter], **fields: object) -> Filter:
    try:
        return kind.model_validate({"offset": request.query_params.get("offset", 0), **fields})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"Bad {problem['loc'][0]} in the URL: {problem['msg']}") from None
