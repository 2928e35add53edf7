"""What the client's subjects share: the way to the operations, and the form of their answers."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, Protocol

PAGE = 1000
ANY = "~"  # In the place of an id.


class Transport(Protocol):
    """An operation is named as in `routes.py`. Arguments that are None are left out, and answers are plain JSON."""

    def call(self, operation: str, body: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any: ...

    def stream(self, operation: str, /, **arguments: Any) -> Iterator[Any]: ...

    def close(self) -> None: ...


class Record(dict[str, Any]):
    """An object as the REST API has it. `run.state` is `run["state"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"There is no field {name!r}. It has: {', '.join(self)}.") from None


Records = list[Record]  # Inside a subject, `list` is its method.


class Subject:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def _call(self, operation: str, body: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
        return self._transport.call(operation, body, **arguments)

    def _one(self, operation: str, body: Mapping[str, Any] | None = None, /, **arguments: Any) -> Record:
        return Record(self._call(operation, body, **arguments))

    def _pages(self, operation: str, field: str, /, **arguments: Any) -> Iterator[Record]:
        return map(Record, self._entries(operation, field, **arguments))

    def _entries(self, operation: str, field: str, /, **arguments: Any) -> Iterator[Any]:
        """`limit` is that of the whole list.

        All pages come before the first entry: they go by offset, so a loop that changes what matches would skip some.
        """
        limit, first = arguments.pop("limit", None), arguments.pop("offset", 0)
        earlier = []  # Packed, since a million entries as objects take gigabytes.
        for taken in count(0, PAGE):
            size = PAGE if limit is None else min(PAGE, limit - taken)
            entries = self._call(operation, **arguments, limit=size, offset=first + taken)[field]
            if len(entries) < PAGE or taken + PAGE == limit:
                break
            earlier.append(zlib.compress(json.dumps(entries).encode(), 1))
        for page in earlier:
            yield from json.loads(zlib.decompress(page))
        yield from entries


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Those that pydantic found with a request."""
    lines = []
    for problem in problems:
        where = ".".join(str(part) for part in problem["loc"] if part not in ("body", "query", "path"))
        lines.append(f"{where}: " * bool(where) + problem["msg"].removeprefix("Value error, "))
    return "; ".join(lines)
