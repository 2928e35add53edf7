"""The pages. They read the database through the same operations as the API, so they load while the engine is down."""

from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from rayflow.errors import RayflowError
from rayflow_ui.site import Site
from rayflow_ui.web import pages, session
from rayflow_ui.web.rendering import error_page

_ROUTES: list[BaseRoute] = [
    Route("/", RedirectResponse("/dags")),
    session.page("/dags", pages.dag_list),
    session.page("/dags/{dag_id}", pages.dag),
    session.page("/dags/{dag_id}/runs/{run_id}", pages.run),
    Route("/login", session.login_form),
    Route("/login", session.log_in, methods=["POST"]),
    Route("/logout", session.log_out, methods=["POST"]),
    Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
]

ERROR_PAGES: dict[Any, Any] = {RayflowError: error_page, HTTPException: error_page}


def routes(site: Site) -> list[BaseRoute]:
    if not (provider := site.backend.settings.oidc):
        return _ROUTES
    from rayflow_ui.web import oidc  # Slow to import.

    return [*_ROUTES, *oidc.routes(site.backend, provider)]
