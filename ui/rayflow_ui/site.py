"""What the API and the pages share."""

from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from starlette.requests import HTTPConnection, Request

from rayflow.errors import BadInput, Conflict, NotFound, RayflowError
from rayflow_ui.access import Access, Forbidden, NotLoggedIn, TooManyAttempts
from rayflow_ui.backend import Backend

_STATUSES = {NotLoggedIn: 401, Forbidden: 403, NotFound: 404, Conflict: 409, TooManyAttempts: 429, BadInput: 400}


@dataclass
class Site:
    backend: Backend
    access: Access
    parser_is_up: bool = False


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
