"""Logging in with a browser."""

import re

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from rayflow_ui import access
from rayflow_ui.inputs import check_text
from rayflow_ui.operations.caller import Caller, Forbidden, NotLoggedIn, TooManyAttempts
from rayflow_ui.site import bearer_token, check_url, site_of, status_of
from rayflow_ui.web.rendering import respond
from rayflow_ui.web.visit import Page, Visit

COOKIE = "rayflow_session"

_OWN_PATH = re.compile(r"/(\w[!-~]*)?", re.ASCII)  # A second slash or a backslash would name another host.


async def visit_of(request: Request) -> Visit:
    check_url(request)
    visit = request.state.visit = Visit.of(request, await caller_of(request))
    return visit


async def caller_of(request: Request) -> Caller:
    return await site_of(request).caller(bearer_token(request) or request.cookies.get(COOKIE))


def own_path(target: str, otherwise: str) -> str:
    return target if _OWN_PATH.fullmatch(target) else otherwise


async def login_form(request: Request) -> Response:
    return _login_page(request, request.query_params.get("next", ""))


async def log_in(request: Request) -> Response:
    check_origin(request)
    async with request.form(max_files=0, max_fields=10) as form:
        name, password, target = (str(form.get(field, "")) for field in ("username", "password", "next"))
    check_text(name + password + target, "The form")
    try:
        token = await site_of(request).log_in(request, name, password)
    except (NotLoggedIn, TooManyAttempts) as error:
        return _login_page(request, target, name, str(error), status_of(error))
    return admit(request, token, target)


def _login_page(request: Request, target: str, name: str = "", problem: str = "", status: int = 200) -> Response:
    has_provider = site_of(request).backend.settings.oidc is not None
    page = Page("login.html", "Log in", next=target, username=name, problem=problem, has_provider=has_provider)
    return respond(request, page, status)


def admit(request: Request, token: str, target: str) -> Response:
    response = RedirectResponse(own_path(target, "/"), 303)
    url = site_of(request).backend.settings.public_url or request.headers.get("origin", "")
    life, is_https = int(access.LOGIN_LIFE.total_seconds()), url.startswith("https:")
    response.set_cookie(COOKIE, token, life, httponly=True, samesite="lax", secure=is_https)
    return response


async def log_out(request: Request) -> Response:
    check_origin(request)
    if token := request.cookies.get(COOKIE):
        await run_in_threadpool(access.log_out, site_of(request).backend, token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response


def check_origin(request: Request) -> None:
    """Refuse a form that another site's page has sent. SameSite alone would let in other ports of the same host."""
    if "sec-fetch-site" in request.headers:
        is_ours = request.headers["sec-fetch-site"] in ("same-origin", "none")
    else:
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise Forbidden("This form was sent from another site.")
