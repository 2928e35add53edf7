"""The client's way to the operations of the installation on this machine, which takes no server and no login."""

import inspect
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from rayflow.client.transport import describe_problems, given
from rayflow.errors import BadInput
from rayflow_ui.backend import Backend
from rayflow_ui.inputs import check_json
from rayflow_ui.operations.base import Input, Paging
from rayflow_ui.operations.caller import Caller


class Local:
    """It checks what it is given as the API does, and gives the API's answers."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def call(self, operation: str, body: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
        return to_jsonable_python(self._run(operation, body, arguments), by_alias=True)

    def stream(self, operation: str, /, **arguments: Any) -> Iterator[Any]:
        yield from self._run(operation, None, arguments)

    def close(self) -> None:
        self.backend.close()

    def _run(self, operation: str, body: Mapping[str, Any] | None, arguments: dict[str, Any]) -> Any:
        module, _, name = operation.partition(".")
        function = getattr(import_module(f"rayflow_ui.operations.{module}"), name)
        check_json([body, arguments], "The input")
        kinds = {name: each.annotation for name, each in list(inspect.signature(function).parameters.items())[1:]}
        query, checked = given(**arguments), {}
        try:
            for name in query.keys() & kinds.keys():
                value = query.pop(name)
                is_right = type(value) is kinds[name]  # The first adapter takes long to make.
                checked[name] = value if is_right else TypeAdapter(kinds[name]).validate_python(value)
            for name, kind in kinds.items():
                if isinstance(kind, type) and issubclass(kind, Paging):
                    checked[name], query = kind.model_validate(query), {}
                elif isinstance(kind, type) and issubclass(kind, Input):
                    checked[name] = kind.model_validate(body)
        except ValidationError as error:
            raise BadInput(describe_problems(error.errors()[:20])) from None
        if query:
            raise BadInput(f"Unsupported parameter {min(query)!r}.")
        return function(Caller.local(self.backend), **checked)
