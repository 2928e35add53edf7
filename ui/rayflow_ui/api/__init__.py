"""Airflow's REST API. A route is a path for an operation, and holds no logic."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from rayflow.documents.faults import InvalidDocument
from rayflow.errors import RayflowError
from rayflow_ui.api import manual, routes, routing, system, transfers
from rayflow_ui.operations.pipelines import problem_of
from rayflow_ui.site import Site, status_of


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"Bearer": {"type": "http", "scheme": "bearer"}}
        return document


def create_api(site: Site) -> FastAPI:
    api = _Api(
        title="Rayflow",
        version=version("rayflow"),
        # FastAPI's own documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RayflowError: _refusal, InvalidDocument: _faulty, RequestValidationError: _invalid},
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.site = site
    api.router.route_class = routing.Route
    routes.add_routes(api)
    transfers.add_routes(api)
    system.add_routes(api)
    api.add_route("/docs", lambda _: HTMLResponse(manual.page(api)), include_in_schema=False)
    return api


async def _refusal(_: Request, error: RayflowError) -> JSONResponse:
    status = status_of(error)
    return JSONResponse({"detail": str(error)}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


async def _faulty(_: Request, error: InvalidDocument) -> JSONResponse:
    return JSONResponse({"detail": [{"type": "document", **vars(problem_of(each))} for each in error.faults]}, 422)


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    # FastAPI would repeat the input, which may be a password or megabytes long.
    problems = [{key: problem[key] for key in ("type", "loc", "msg")} for problem in error.errors()[:20]]
    return JSONResponse({"detail": problems}, 422)
