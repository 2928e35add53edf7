"""Routes for pages and actions. Their functions take a `Visit` and the path's parameters, and run in a thread.

They check no rights of their own: the operations that they call do.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from urllib.parse import quote, unquote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.convertors import IntegerConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from rayflow.errors import NotFound, RayflowError
from rayflow_storage.views.changes import Subject
from rayflow_ui.operations.caller import NotLoggedIn
from rayflow_ui.site import status_of
from rayflow_ui.web import session
from rayflow_ui.web.forms import Dialog, Values
from rayflow_ui.web.live import Hub
from rayflow_ui.web.rendering import draw, respond
from rayflow_ui.web.visit import Page, Visit, zone_named


class _Id(IntegerConvertor):
    regex = "[0-9]{1,19}"

    def convert(self, value: str) -> int:
        if int(value) >= 2**63:
            raise NotFound(f"There is nothing with the number {value}.")
        return int(value)


register_url_convertor("id", _Id())


def page(path: str, show: Callable[..., Page | Response]) -> Route:
    async def serve(request: Request, visit: Visit) -> Response:
        return await run_in_threadpool(_shown, request, visit, show)

    return _route(path, serve, "page", ["GET"])


def live_page(hub: Hub, path: str, show: Callable[..., Page], every: float = 10) -> Route:
    """The same address gives the page's content as events: when its runs or tasks change, and `every` few seconds."""

    async def serve(request: Request, visit: Visit) -> Response:
        if not _wants_events(request):
            return await run_in_threadpool(_shown, request, visit, show, is_live=True)
        params = request.path_params

        def content() -> str:
            fresh = replace(visit, caller=replace(visit.caller))  # A caller remembers what is hidden from it.
            return draw(show(fresh, **params), fresh)

        async def is_still_allowed() -> bool:
            return replace(visit, caller=await session.caller_of(request)).likeness == visit.likeness

        subject = Subject(**params) if "dag_id" in params else Subject()
        return await hub.stream(visit.likeness, subject, every, content, is_still_allowed)

    return _route(path, serve, "live page", ["GET"])


def action(path: str, make: Callable[..., Dialog]) -> Route:
    """GET gives the form. POST previews or acts, and gives the form again with the problem if there is one."""

    async def serve(request: Request, visit: Visit) -> Response:
        if request.method != "POST":
            return await run_in_threadpool(_opened, request, visit, make)
        session.check_origin(request)
        async with request.form(max_files=0) as form:
            posted = {name: list(map(str, form.getlist(name))) for name in form}
        return await run_in_threadpool(_submitted, request, visit, make, posted)

    return _route(path, serve, "action", ["GET", "POST"])


def scripted_page(path: str, show: Callable[..., Page], answer: Callable[..., object]) -> Route:
    """GET gives the page. Its script posts to the same address, and `answer` turns that body into JSON."""

    async def serve(request: Request, visit: Visit) -> Response:
        if request.method != "POST":
            return await run_in_threadpool(_shown, request, visit, show)
        session.check_origin(request)
        return JSONResponse(await run_in_threadpool(answer, visit, await request.body(), **request.path_params))

    return _route(path, serve, "scripted page", ["GET", "POST"])


def _route(path: str, serve: Callable[[Request, Visit], Awaitable[Response]], kind: str, methods: list[str]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            visit = await session.visit_of(request)
        except NotLoggedIn:
            if _wants_events(request):
                raise
            here = quote(request.scope["path"]) + (f"?{request.url.query}" if request.url.query else "")
            return RedirectResponse(f"/login?{urlencode({'next': here})}", 303)
        return await serve(request, visit)

    return Route(path, endpoint, name=kind, methods=methods)


def _wants_events(request: Request) -> bool:
    return request.headers.get("accept") == "text/event-stream"


def _shown(request: Request, visit: Visit, show: Callable[..., Page | Response], is_live: bool = False) -> Response:
    shown = show(visit, **request.path_params)
    return shown if isinstance(shown, Response) else respond(request, shown, is_live=is_live)


def _opened(request: Request, visit: Visit, make: Callable[..., Dialog]) -> Response:
    dialog = make(visit, **request.path_params)
    back = session.own_path(_referrer(request), dialog.home)
    return respond(request, dialog.page(Values(dialog.fields, None, visit.zone), back))


def _submitted(request: Request, visit: Visit, make: Callable[..., Dialog], posted: dict[str, list[str]]) -> Response:
    # The zone that the form was shown in, since another tab may have changed the browser's.
    visit = request.state.visit = replace(visit, zone=zone_named(posted.get("_zone", [""])[0], visit.zone))
    dialog = make(visit, **request.path_params)
    values = Values(dialog.fields, posted, visit.zone)
    back = session.own_path(posted.get("_back", [_referrer(request)])[0], dialog.home)
    if "_preview" in posted:
        return respond(request, dialog.page(values, back))
    try:
        result = dialog.act(values)
    except RayflowError as error:
        return respond(request, dialog.page(values, back, str(error)), status_of(error))
    return respond(request, result) if isinstance(result, Page) else RedirectResponse(result or back, 303)


def _referrer(request: Request) -> str:
    """The page that led here. Only our own say so, and a form's own address is no place to go back to."""
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        return ""
    target = re.sub("^https?://[^/]*", "", request.headers.get("referer", ""))
    return "" if unquote(target.partition("?")[0]) in ("/login", request.scope["path"]) else target
