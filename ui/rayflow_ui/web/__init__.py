"""The pages. They read the database through the same operations as the API, so they load while the engine is down."""

from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from rayflow.errors import RayflowError
from rayflow_ui.access import Role
from rayflow_ui.web import pages, session
from rayflow_ui.web.rendering import error_page

ROUTES: list[BaseRoute] = [
    Route("/", RedirectResponse("/dags")),
    session.page("/dags", Role.VIEWER, pages.dag_list),
    session.page("/dags/{dag_id}", Role.VIEWER, pages.dag),
    session.page("/dags/{dag_id}/runs/{run_id}", Role.VIEWER, pages.run),
    Route("/login", session.login_form),
    Route("/login", session.log_in, methods=["POST"]),
    Route("/logout", session.log_out, methods=["POST"]),
    Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
]

ERROR_PAGES: dict[Any, Any] = {RayflowError: error_page, HTTPException: error_page}
