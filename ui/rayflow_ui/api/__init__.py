"""Airflow's REST API. A route names its path, the role that it takes and an operation, and holds no logic."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from rayflow.errors import RayflowError
from rayflow_ui.api import assets, dags, instances, pools, system
from rayflow_ui.site import Site, status_of


def create_api(site: Site) -> FastAPI:
    api = FastAPI(
        title="Rayflow",
        version=version("rayflow"),
        # FastAPI's own documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RayflowError: _refusal, RequestValidationError: _invalid},
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.site = site
    for subject in (dags, instances, assets, pools, system):
        api.include_router(subject.router)
    return api


async def _refusal(_: Request, error: RayflowError) -> JSONResponse:
    status = status_of(error)
    return JSONResponse({"detail": str(error)}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    # FastAPI would repeat the input, which may be a password or megabytes long.
    problems = [{key: problem[key] for key in ("type", "loc", "msg")} for problem in error.errors()[:20]]
    return JSONResponse({"detail": problems}, 422)
