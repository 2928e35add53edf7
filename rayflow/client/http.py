"""The way to a server's REST API."""

import ipaddress
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from rayflow.client.routes import ROUTES, V2
from rayflow.client.transport import describe_problems, given
from rayflow.documents.faults import InvalidDocument
from rayflow.errors import (
    BadInput,
    Conflict,
    Forbidden,
    NotFound,
    NotLoggedIn,
    RayflowError,
    TooManyAttempts,
    Unavailable,
)

if TYPE_CHECKING:
    import httpx

_REFUSALS = {401: NotLoggedIn, 403: Forbidden, 404: NotFound, 409: Conflict, 429: TooManyAttempts}
_CONNECT_SECONDS = 10


class Http:
    """Any thread may use it. With a user and password, it logs in when it must. It repeats no other request."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        username: str | None = None,
        password: str | None = None,
        timeout: float | None = 300,
    ) -> None:
        import httpx

        self.url = url.strip().rstrip("/").removesuffix(V2)
        self._token = (token or "").strip() or None
        self._login = None if username is None else {"username": username, "password": password or ""}
        if self._token and not re.fullmatch("[!-~]+", self._token):
            raise BadInput("The API token holds characters that no token has.")
        host = _host_of(self.url)
        self._client = httpx.Client(
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            # A transport of our own is one that takes no proxy from the environment.
            transport=httpx.HTTPTransport(verify=self.url[4] in "sS") if _is_loopback(host) else None,
        )

    def call(self, operation: str, body: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
        method, path, query = _address(operation, arguments)
        if body and ROUTES[operation].is_text:
            content = body["text"].encode(errors="surrogatepass")  # The server says what is wrong with that.
            return self.request(
                method, path, query=query, content=content, headers={"Content-Type": "application/yaml"}
            )
        return self.request(method, path, query=query, body=body)

    def stream(self, operation: str, /, **arguments: Any) -> Iterator[Any]:
        """For an answer with one JSON value on each line."""
        method, path, query = _address(operation, arguments)
        with self.open(method, path, query=query) as response:
            yield from map(json.loads, response.iter_lines())

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The answer's JSON or text, or None if it has neither. The options are those of `open`."""
        with self.open(method, path, **options) as response:
            response.read()
        if not response.content:
            return None
        kind = response.headers.get("content-type", "")
        if not kind.startswith(("application/json", "text/plain")):
            raise Unavailable(f"{self.url} does not answer as Rayflow's API does. Is that its address?")
        return response.json() if kind.startswith("application/json") else response.text

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        accept: tuple[int, ...] = (),
    ) -> Iterator["httpx.Response"]:
        """An answer that is still to be read. `body` goes as JSON. A status that is not 2xx or in `accept` raises."""
        import httpx

        if body is not None:
            content, headers = _as_json(body), {"Content-Type": "application/json", **(headers or {})}
        params = json.loads(_as_json(given(**query or {})))
        try:
            request = self._client.build_request(
                method, self.url + path, params=params, content=content, headers=headers
            )
            with closing(self._send(request)) as response:
                if not (response.is_success or response.status_code in accept):
                    raise self._refusal(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unavailable(f"Cannot reach {self.url}: {error}") from None
        except httpx.RequestError as error:
            doubt = "" if method == "GET" else " The change may have been made, so look before you repeat it."
            raise Unavailable(f"{self.url} did not finish its answer ({error!r}).{doubt}") from None
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise BadInput(f"The request cannot be sent: {error}") from None

    def close(self) -> None:
        self._client.close()

    def _send(self, request: "httpx.Request") -> "httpx.Response":
        if self._token or not self._login:
            response = self._send_with(self._token, request)
            if response.status_code != 401 or not self._login:
                return response
            response.close()
        answer = self._client.post(self.url + "/auth/token", json=self._login)
        if not answer.is_success:
            raise self._refusal(answer)
        self._token = answer.json()["access_token"]
        return self._send_with(self._token, request)

    def _send_with(self, token: str | None, request: "httpx.Request") -> "httpx.Response":
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        return self._client.send(request, stream=True)

    def _refusal(self, response: "httpx.Response") -> RayflowError:
        status = response.status_code
        try:
            detail = json.loads(response.read())["detail"]
        except (ValueError, KeyError, TypeError):
            detail = f"{self.url} answered {status} {response.reason_phrase}."
            if status != 413:  # Not Rayflow's refusal, but perhaps a proxy's.
                return Unavailable(detail)
        if isinstance(detail, list) and detail and detail[0].get("type") == "document":
            return InvalidDocument.of(detail)
        kind = _REFUSALS.get(status, BadInput if 400 <= status < 500 else Unavailable)
        return kind(describe_problems(detail) if isinstance(detail, list) else detail)


def segment(value: object, *, may_have_slashes: bool = False) -> str:
    """A name as part of a path, where it can lead nowhere but to what has that name."""
    text = str(value)
    # The server decodes a path before it picks the route.
    if not text or ("/" in text and not may_have_slashes):
        raise NotFound(f"Nothing has the name {text!r}.")
    return quote(text, safe="", errors="surrogateescape").replace(".", "%2E")


def _address(operation: str, arguments: Mapping[str, Any]) -> tuple[str, str, dict[str, Any]]:
    (method, path, preview, _), rest = ROUTES[operation], dict(arguments)
    if preview and rest.pop("dry_run", False):
        path = preview
    path = re.sub(r"{(\w+)(:path)?}", lambda name: segment(rest.pop(name[1]), may_have_slashes=bool(name[2])), path)
    return method, path, rest


def _as_json(value: Any) -> bytes:
    def plain(other: Any) -> Any:
        if isinstance(other, date):
            return other.isoformat()
        if isinstance(other, set | frozenset):
            return list(other)
        raise TypeError(f"a {type(other).__name__} is not JSON")

    try:
        return json.dumps(value, default=plain, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise BadInput(f"The request cannot be sent: {error}.") from None


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return parts.hostname
    except ValueError:
        pass
    # The URL is not repeated, since it may hold a password.
    raise BadInput("The server's URL must be like https://rayflow.example.com, with no user or password in it.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
