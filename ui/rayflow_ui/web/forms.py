"""Forms. Each is a page of its own, which the script shows as a dialog."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, tzinfo
from typing import Any, Literal

from rayflow.errors import BadInput, RayflowError
from rayflow_ui.inputs import check_text, parse_json
from rayflow_ui.web.visit import Page

Kind = Literal["text", "password", "number", "date", "time", "lines", "json", "flag", "select", "choice", "choices"]


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    kind: Kind = "text"
    value: object = None  # What it holds at first. For "choices" a list.
    _: KW_ONLY
    hint: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # Labels by value.
    attributes: Mapping[str, object] = field(default_factory=dict)
    is_required: bool = False
    is_half: bool = False
    is_advanced: bool = False

    @property
    def initial(self) -> list[str]:
        if self.kind == "flag":
            return ["on"] * bool(self.value)
        return [] if self.value is None else self.value if isinstance(self.value, list) else [str(self.value)]


class Values:
    """What was posted, or what the fields hold at first."""

    def __init__(self, fields: Sequence[Field], posted: Mapping[str, list[str]] | None, zone: tzinfo) -> None:
        self._fields, self._zone = {each.name: each for each in fields}, zone
        self._given = {each.name: each.initial if posted is None else posted.get(each.name, []) for each in fields}
        check_text("".join(text for texts in self._given.values() for text in texts), "The form")

    def some(self, name: str) -> list[str]:
        return self._given.get(name, [])

    def flag(self, name: str) -> bool:
        return bool(self.some(name))

    def exact(self, name: str) -> str:
        """Browsers send every line break as CRLF, so a text that is otherwise unchanged keeps its own."""
        text = "".join(self.some(name)[:1])
        initial = "".join(self._fields[name].initial[:1]) if name in self._fields else ""
        return initial if _with_lf(text) == _with_lf(initial) else _with_lf(text)

    def text(self, name: str) -> str | None:
        return self.exact(name).strip() or None

    def json(self, name: str) -> Any:
        return parse_json(text, self._fields[name].label) if (text := self.text(name)) else None

    def mapping(self, name: str) -> dict[str, Any]:
        if not isinstance(value := self.json(name), dict | None):
            raise BadInput(f'{self._fields[name].label} must be a JSON object, such as {{"name": 1}}.')
        return value or {}

    def time(self, name: str) -> datetime | None:
        """In the zone that the pages are shown in."""
        if (text := self.text(name)) is None:
            return None
        try:
            given = datetime.fromisoformat(text)
        except ValueError:
            raise BadInput(f"{self._fields[name].label} is not a date and time.") from None
        return given if given.tzinfo else given.replace(tzinfo=self._zone)


@dataclass(frozen=True)
class Dialog:
    title: str
    subject: str
    button: str
    act: Callable[[Values], str | Page | None]  # Where to go next. By default, back.
    home: str  # Where "back" is for someone who came by a link from elsewhere.
    fields: Sequence[Field] = ()
    _: KW_ONLY
    words: str = ""
    markdown: str | None = None
    is_dangerous: bool = False
    preview: Callable[[Values], Page] | None = None

    def page(self, values: Values, back: str, problem: str | None = None) -> Page:
        shown = None
        if self.preview and not problem:
            try:
                shown = self.preview(values)
            except RayflowError as error:
                problem = str(error)
        context = {"dialog": self, "values": values, "back": back, "problem": problem, "preview": shown}
        return Page("form.html", self.title, **context)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
