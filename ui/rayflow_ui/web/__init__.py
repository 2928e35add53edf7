"""The pages. They read the database through the same operations as the API, so they load while the engine is down."""

from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from rayflow.errors import RayflowError
from rayflow_ui.site import Site
from rayflow_ui.web import session
from rayflow_ui.web.live import Hub
from rayflow_ui.web.paths import guarded_routes
from rayflow_ui.web.rendering import error_page

ERROR_PAGES: dict[Any, Any] = {RayflowError: error_page, HTTPException: error_page}


def routes(site: Site) -> list[BaseRoute]:
    found: list[BaseRoute] = [
        *guarded_routes(Hub(site.backend.database)),
        Route("/login", session.login_form),
        Route("/login", session.log_in, methods=["POST"]),
        Route("/logout", session.log_out, methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    if provider := site.backend.settings.oidc:
        from rayflow_ui.web import oidc  # Slow to import.

        found += oidc.routes(site.backend, provider)
    return found
