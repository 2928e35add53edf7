"""What is wrong with a document, and where."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from rayflow.errors import BadInput

Path = tuple[str | int, ...]  # Keys and list positions, from the top of the document.

MAX_FAULTS = 100
_MAX_MESSAGE = 1000


class Fault(NamedTuple):
    path: Path
    message: str
    line: int | None = None  # Both count from 1.
    column: int | None = None

    def __str__(self) -> str:
        place = [f"line {self.line}"] * bool(self.line) + [".".join(map(str, self.path))] * bool(self.path)
        return f"{', '.join(place)}: {self.message}" if place else self.message


class InvalidDocument(BadInput):
    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = list(dict.fromkeys(faults))[:MAX_FAULTS]
        super().__init__(self.faults)

    @classmethod
    def of(cls, problems: Iterable[Mapping[str, Any]]) -> Self:
        """From faults as the REST API gives them."""
        return cls(Fault(tuple(each["loc"]), each["msg"], each["line"], each["column"]) for each in problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def fault(path: Path, message: str, line: int | None = None, column: int | None = None) -> InvalidDocument:
    return InvalidDocument([Fault(path, message[:_MAX_MESSAGE], line, column)])


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(str(name)[:100], list(known)[:500], 1, 0.75)
    return f"{what} {name!r:.260}." + "".join(f" Did you mean {each!r}?" for each in close)


def describe(error: Exception) -> str:
    is_plain = isinstance(error, ValueError | TypeError | ImportError | BadInput)
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


class Faults(list[Fault]):
    """Collects them, so that one answer tells of all."""

    @contextmanager
    def at(self, path: Path) -> Iterator[None]:
        """An error ends the block. One that names no place is put down to this one."""
        try:
            yield
        except InvalidDocument as error:
            self.extend(error.faults)
        except Exception as error:  # Operators, timetables and users' modules raise what they like.
            self.extend(fault(path, describe(error)).faults)
        if len(self) >= MAX_FAULTS:
            self.check()

    def add(self, path: Path, message: str) -> None:
        with self.at(path):
            raise fault(path, message)

    def check(self) -> None:
        if self:
            raise InvalidDocument(self)
