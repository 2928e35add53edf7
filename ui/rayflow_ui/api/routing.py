"""What holds for every route."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from rayflow.errors import BadInput
from rayflow_ui.access import Role, User
from rayflow_ui.backend import Backend
from rayflow_ui.inputs import parse_json
from rayflow_ui.site import bearer_token, check_url, site_of

V2 = "/api/v2"


class Rule(HTTPBearer):
    """Who may use a route. As a security scheme, it also shows in the OpenAPI document."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="Bearer", description="The `access_token` from `POST /auth/token`.")
        self.role = role

    async def __call__(self, request: HTTPConnection) -> None:
        request.state.user = await site_of(request).access.require(bearer_token(request), self.role)


async def _anyone() -> None:
    pass


PUBLIC: list[params.Depends] = [Depends(_anyone)]
VIEWER: list[params.Depends] = [Depends(Rule(Role.VIEWER))]
USER: list[params.Depends] = [Depends(Rule(Role.USER))]
OPERATOR: list[params.Depends] = [Depends(Rule(Role.OPERATOR))]


# These are async because FastAPI would go to a thread and back for each plain function.
async def _backend(request: Request) -> Backend:
    return site_of(request).backend


async def _caller(request: Request) -> User:
    user: User = request.state.user
    return user


TheBackend = Annotated[Backend, Depends(_backend)]
Caller = Annotated[User, Depends(_caller)]


class _StrictRequest(Request):
    async def json(self) -> Any:
        try:
            return parse_json(await self.body(), "The body")
        except BadInput as error:
            raise HTTPException(422, str(error)) from None


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if not self.dependencies:
            raise TypeError(f"{self.path} has no rule: pass dependencies=PUBLIC, VIEWER, USER or OPERATOR.")
        handle = super().get_route_handler()
        known = {field.alias for field in get_flat_params(self.dependant)} - set(self.param_convertors)

        async def strictly(request: Request) -> Response:
            check_url(request)
            # To ignore a filter would be to give a wrong answer.
            if unknown := request.query_params.keys() - known:
                takes = ", ".join(sorted(known)) or "none"
                raise HTTPException(422, f"Unsupported query parameter {min(unknown)!r}. This route takes: {takes}.")
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


def new_router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=_Route)
