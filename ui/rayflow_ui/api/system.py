"""The routes that take no login."""

from fastapi import FastAPI, Request, Response
from pydantic import Field

from rayflow_ui.api.routing import PUBLIC, V2
from rayflow_ui.operations import health
from rayflow_ui.operations.base import Input, Model
from rayflow_ui.site import site_of


class Login(Input, defer_build=False):
    username: str
    password: str


class LoginToken(Model):
    access_token: str


class Version(Model):
    version: str = Field(description="The Airflow whose API this is.")
    git_version: None = None
    rayflow_version: str


def add_routes(api: FastAPI) -> None:
    @api.post("/auth/token", tags=["System"], openapi_extra=PUBLIC, status_code=201)
    async def create_token(request: Request, login: Login) -> LoginToken:
        """Log in. Send the token in the header `Authorization: Bearer TOKEN`. It lasts 24 hours."""
        return LoginToken(access_token=await site_of(request).log_in(request, login.username, login.password))

    @api.get(f"{V2}/monitor/health", tags=["System"], openapi_extra=PUBLIC, responses={503: {"model": health.Health}})
    def get_health(request: Request, response: Response) -> health.Health:
        """503 when a part is away, or when work that is due and has room does not start."""
        site = site_of(request)
        found = health.check(site.backend, site.has_parser, site.scheduler)
        response.status_code = 200 if found.is_good else 503
        return found

    @api.get(f"{V2}/version", tags=["System"], openapi_extra=PUBLIC)
    async def get_version(request: Request) -> Version:
        return Version(version="3.4.1", rayflow_version=request.app.version)
