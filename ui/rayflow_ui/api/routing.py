"""How an operation becomes a route."""

import inspect
import warnings
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from pydantic.warnings import UnsupportedFieldAttributeWarning

from rayflow.documents.reading import decode
from rayflow.errors import BadInput
from rayflow_ui.inputs import parse_json
from rayflow_ui.operations.base import Input, Paging, RawBody
from rayflow_ui.operations.caller import ROLES, Role
from rayflow_ui.site import bearer_token, check_url, site_of

# FastAPI hides this about its own aliases while it makes a route, but our models are built at their first use.
warnings.filterwarnings("ignore", "The 'alias' attribute", UnsupportedFieldAttributeWarning)

V2 = "/api/v2"
PUBLIC = {"x-role": "anyone"}  # As `openapi_extra`, for a route that takes no login.


def add_operation(
    api: FastAPI,
    tag: str,
    method: str,
    path: str,
    operation: Callable[..., Any],
    *,
    name: str | None = None,
    fixed: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """Of its parameters, an `Input` is the body, and what the path does not name or `fixed` give is in the query."""
    if operation not in ROLES:
        raise TypeError(f"{method} {path} has no rule: mark {operation.__name__} with @reads or @changes.")
    signature, given = inspect.signature(operation), fixed or {}
    parameters = [_placed(each, path) for each in list(signature.parameters.values())[1:] if each.name not in given]

    def endpoint(request: Request, **arguments: Any) -> Any:
        return operation(request.state.caller, **arguments, **given)

    request = inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY, annotation=Request)
    endpoint.__signature__ = signature.replace(parameters=[request, *parameters])  # type: ignore[attr-defined]
    endpoint.__doc__ = operation.__doc__
    if signature.return_annotation is None:
        options.setdefault("status_code", 204)
    extra: dict[str, Any] = {"x-role": ROLES[operation].value, "security": [{"Bearer": []}]}
    if any(each.annotation is RawBody for each in signature.parameters.values()):
        kinds = {kind: {"schema": {"type": "object"}} for kind in ("application/json", "application/yaml")}
        extra["requestBody"] = {"required": True, "content": kinds}
    api.router.add_api_route(
        path,
        endpoint,
        methods=[method],
        name=name or operation.__name__,
        tags=[tag],
        openapi_extra=extra,
        **options,
    )


def _placed(parameter: inspect.Parameter, path: str) -> inspect.Parameter:
    parameter, kind = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY), parameter.annotation
    if f"{{{parameter.name}}}" in path.replace(":path", ""):
        return parameter.replace(default=inspect.Parameter.empty)
    if kind is RawBody:
        return parameter.replace(annotation=Annotated[RawBody, Depends(_raw_body)])
    if isinstance(kind, type) and issubclass(kind, Input):
        kind.model_rebuild()  # Now, so that no first request waits for it.
        if not issubclass(kind, Paging):
            return parameter
    return parameter.replace(annotation=Annotated[kind, Query()])


async def _raw_body(request: Request) -> RawBody:
    return RawBody(text=decode(await request.body()))


class _StrictRequest(Request):
    async def json(self) -> Any:
        try:
            return parse_json(await self.body(), "The body")
        except BadInput as error:
            raise HTTPException(422, str(error)) from None


class Route(APIRoute):
    """It finds out who is asking before it reads anything else that they have sent."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        rule = (self.openapi_extra or {}).get("x-role")
        if rule is None:
            raise TypeError(f"{self.path} has no rule: use add_operation, or pass openapi_extra=PUBLIC.")
        role = None if rule == PUBLIC["x-role"] else Role(rule)
        handle = super().get_route_handler()
        known = {field.alias for field in get_flat_params(self.dependant)} - set(self.param_convertors)

        async def strictly(request: Request) -> Response:
            check_url(request)
            if role:
                caller = request.state.caller = await site_of(request).caller(bearer_token(request))
                caller.require(role)
            # To ignore a filter would be to give a wrong answer.
            if unknown := request.query_params.keys() - known:
                takes = ", ".join(sorted(known)) or "none"
                raise HTTPException(422, f"Unsupported query parameter {min(unknown)!r}. This route takes: {takes}.")
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly
