"""Logging in, health and version."""

from fastapi import Request, Response
from pydantic import BaseModel, Field

from rayflow_ui.api.routing import PUBLIC, V2, new_router
from rayflow_ui.operations import health
from rayflow_ui.operations.base import Input
from rayflow_ui.site import address_of, site_of

router = new_router("", "System")


class Login(Input):
    username: str
    password: str


class Token(BaseModel):
    access_token: str


class Version(BaseModel):
    version: str = Field(description="The Airflow whose API this is.")
    git_version: None = None
    rayflow_version: str


@router.post("/auth/token", dependencies=PUBLIC, status_code=201)
async def create_token(request: Request, login: Login) -> Token:
    return Token(access_token=await site_of(request).access.log_in(login.username, login.password, address_of(request)))


@router.get(f"{V2}/monitor/health", dependencies=PUBLIC, responses={503: {"model": health.Health}})
def get_health(request: Request, response: Response) -> health.Health:
    site = site_of(request)
    found = health.check(site.backend, site.parser_is_up)
    response.status_code = 200 if found.is_good else 503
    return found


@router.get(f"{V2}/version", dependencies=PUBLIC)
async def get_version(request: Request) -> Version:
    return Version(version="3.4.1", rayflow_version=request.app.version)
