"""Logging in through an OpenID Connect provider."""

import hashlib
import hmac
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rayflow.errors import Unavailable
from rayflow.settings import Oidc
from rayflow_ui import access
from rayflow_ui.backend import Backend
from rayflow_ui.operations.caller import NotLoggedIn
from rayflow_ui.site import address_of
from rayflow_ui.web.session import admit

START = "/login/oidc"
CALLBACK = f"{START}/callback"


def routes(backend: Backend, oidc: Oidc) -> list[Route]:
    public_url = (backend.settings.public_url or "").rstrip("/")
    provider = OAuth().register(
        "provider",
        client_id=oidc.client_id,
        client_secret=oidc.client_secret.get_secret_value(),
        server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": oidc.scopes, "code_challenge_method": "S256"},
    )

    async def start(request: Request) -> Response:
        request.session.clear()
        request.session["next"] = request.query_params.get("next", "")[:1000]
        with _explained():
            own_url = public_url or str(request.base_url).rstrip("/")
            response: Response = await provider.authorize_redirect(request, own_url + CALLBACK)
        return response

    async def finish(request: Request) -> Response:
        with _explained():
            issuer = (await provider.load_server_metadata())["issuer"]
            checks = {"iss": {"essential": True, "values": [issuer]}}
            checks["aud"] = {"essential": True, "values": [oidc.client_id]}
            claims = (await provider.authorize_access_token(request, claims_options=checks)).get("userinfo")
        if not claims:
            raise NotLoggedIn("The provider sent no ID token. The setting oidc.scopes must have openid.")
        token = await run_in_threadpool(access.log_in_by_claims, backend, oidc, claims, address_of(request))
        return admit(request, token, request.session.pop("next", ""))

    # The state of a login under way is in a signed cookie. Every server derives the same key for it.
    key = hmac.new(oidc.client_secret.get_secret_value().encode(), b"rayflow login", hashlib.sha256).hexdigest()
    cookie = Middleware(
        SessionMiddleware, key, "rayflow_login", max_age=600, path=START, https_only=public_url.startswith("https:")
    )
    return [Route(START, start, middleware=[cookie]), Route(CALLBACK, finish, middleware=[cookie])]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        raise NotLoggedIn(f"The login through the provider failed: {error}") from None
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise Unavailable(f"The OpenID Connect provider gave no usable answer: {type(error).__name__}") from None
