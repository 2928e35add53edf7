"""What the API and the pages share."""

import asyncio
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request

from rayflow.errors import BadInput, Conflict, NotFound, RayflowError
from rayflow_ui import access
from rayflow_ui.backend import Backend
from rayflow_ui.operations.caller import Caller, Forbidden, NotLoggedIn, TooManyAttempts

_STATUSES = {NotLoggedIn: 401, Forbidden: 403, NotFound: 404, Conflict: 409, TooManyAttempts: 429, BadInput: 400}


@dataclass
class Site:
    backend: Backend
    has_parser: bool = True
    scheduler: str | None = None  # The one whose parser counts for this server's health. By default, any.
    _login_turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def caller(self, token: str | None) -> Caller:
        return await run_in_threadpool(access.authenticate, self.backend, token)

    async def log_in(self, request: Request, name: str, password: str) -> str:
        # Logins wait here, where they hold none of the threads that other requests need.
        async with self._login_turn:
            return await run_in_threadpool(access.log_in, self.backend, name, password, address_of(request))


def site_of(request: HTTPConnection) -> Site:
    site: Site = request.app.state.site
    return site


def status_of(error: RayflowError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def bearer_token(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def check_url(request: Request) -> None:
    # PostgreSQL has no NUL in text, not even to compare with.
    if "\0" in request.scope["path"] or b"\0" in unquote_to_bytes(request.scope["query_string"]):
        raise BadInput("The URL holds a NUL character.")
