"""Logging in with a browser."""

import re
from collections.abc import Callable
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from rayflow_ui import access
from rayflow_ui.inputs import check_text
from rayflow_ui.operations.caller import Forbidden, NotLoggedIn, TooManyAttempts
from rayflow_ui.site import bearer_token, check_url, site_of, status_of
from rayflow_ui.web.rendering import render

COOKIE = "rayflow_session"

_OWN_PATH = re.compile(r"/\w[!-~]*", re.ASCII)  # A second slash or a backslash would name another host.


def page(path: str, show: Callable[..., Response]) -> Route:
    """`show` takes the request, the caller and the path's parameters. The operations that it calls check the rest."""

    async def endpoint(request: Request) -> Response:
        check_url(request)
        try:
            token = bearer_token(request) or request.cookies.get(COOKIE)
            caller = request.state.caller = await site_of(request).caller(token)
        except NotLoggedIn:
            here = quote(request.scope["path"]) + (f"?{request.url.query}" if request.url.query else "")
            return RedirectResponse(f"/login?{urlencode({'next': here})}", 303)
        return await run_in_threadpool(show, request, caller, **request.path_params)

    return Route(path, endpoint, name=show.__name__)


async def login_form(request: Request) -> Response:
    return render(request, "login.html", next=request.query_params.get("next", ""))


async def log_in(request: Request) -> Response:
    _check_origin(request)
    async with request.form(max_files=0, max_fields=10) as form:
        name, password, target = (str(form.get(field, "")) for field in ("username", "password", "next"))
    check_text(name + password + target, "The form")
    try:
        token = await site_of(request).log_in(request, name, password)
    except (NotLoggedIn, TooManyAttempts) as error:
        return render(request, "login.html", status_of(error), next=target, username=name, problem=str(error))
    return admit(request, token, target)


def admit(request: Request, token: str, target: str) -> Response:
    response = RedirectResponse(target if _OWN_PATH.fullmatch(target) else "/dags", 303)
    url = site_of(request).backend.settings.public_url or request.headers.get("origin", "")
    life, is_https = int(access.LOGIN_LIFE.total_seconds()), url.startswith("https:")
    response.set_cookie(COOKIE, token, life, httponly=True, samesite="lax", secure=is_https)
    return response


async def log_out(request: Request) -> Response:
    _check_origin(request)
    if token := request.cookies.get(COOKIE):
        await run_in_threadpool(access.log_out, site_of(request).backend, token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response


def _check_origin(request: Request) -> None:
    """Refuse a form that another site's page has sent. SameSite alone would let in other ports of the same host."""
    if "sec-fetch-site" in request.headers:
        is_ours = request.headers["sec-fetch-site"] in ("same-origin", "none")
    else:
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise Forbidden("This form was sent from another site.")
