"""The API and the pages as one ASGI application."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rayflow_ui import web
from rayflow_ui.api import create_api
from rayflow_ui.site import Site

LIVENESS = "/livez"
MAX_BODY = 2**20
SUBMISSIONS = "/api/v2/submissions"  # These routes take code, and enforce limits of their own.

_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


def create_app(site: Site) -> Starlette:
    api = create_api(site)
    # Not mounts, which would take their prefix off the paths in the OpenAPI document.
    paths = ("/api/{rest:path}", "/auth/{rest:path}", "/openapi.json", "/docs", "/metrics")
    app = Starlette(
        routes=[*(Route(path, api) for path in paths), Route(LIVENESS, _alive), *web.routes(site)],
        middleware=[Middleware(_with_body_limit), Middleware(_with_safe_headers)],
        exception_handlers=web.ERROR_PAGES,
    )
    app.state.site = site
    return app


async def _alive(_: object) -> PlainTextResponse:
    """It asks neither the database nor the scheduler: restarting this server would not bring them back."""
    return PlainTextResponse("ok")


def _with_body_limit(app: ASGIApp) -> ASGIApp:
    limited = RequestBodyLimitMiddleware(app, MAX_BODY)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_submission = f"{scope.get('path')}/".startswith(f"{SUBMISSIONS}/")
        await (app if is_submission else limited)(scope, receive, send)

    return serve


def _with_safe_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        caching = b"no-cache" if scope.get("path", "").startswith("/static/") else b"no-store"

        async def add_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS, (b"cache-control", caching)]
            await send(message)

        await app(scope, receive, add_headers)

    return serve
