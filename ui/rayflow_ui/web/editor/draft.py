"""A pipeline's text while it is edited: its faults, its forms, and what an edit makes of it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic import Field

from rayflow.documents import reading
from rayflow.documents.faults import InvalidDocument, Path
from rayflow.errors import BadInput
from rayflow_ui.operations import palette, pipelines
from rayflow_ui.operations.base import Input, RawBody
from rayflow_ui.operations.caller import Caller
from rayflow_ui.web.editor import edits, fields
from rayflow_ui.web.editor.canvas import Canvas, canvas_of
from rayflow_ui.web.editor.outline import Outline, Step
from rayflow_ui.web.visit import checked

# A comment, an anchor or a shared `default`. One inside a command makes the warning needless, and no worse.
_FORMATTING = re.compile(r"(^|\s)(#|&\w)|^\ufeff?(#|default:|x-|\.\w)", re.MULTILINE)


class Edit(Input):
    do: Literal["add", "connect", "disconnect", "remove", "rename", "set"]
    target: str | None = Field(None, description="By default the task or group that is chosen.")
    value: str = Field("", description="The operator, the other end of the edge, the new id, or the field's text.")
    path: list[str] = Field([], max_length=2)


class Fault(NamedTuple):
    message: str
    line: int | None
    step: str | None
    path: Path  # From that step, or else from the document.


@dataclass
class Draft:
    caller: Caller
    dag_id: str
    team: str | None
    text: str
    chosen: str | None = None

    @cached_property
    def outline(self) -> Outline | None:
        with suppress(InvalidDocument):
            return Outline(self.text, self.dag_id)
        return None

    @property
    def step(self) -> Step | None:
        return self.outline.steps.get(self.chosen) if self.outline and self.chosen is not None else None

    @property
    def body(self) -> RawBody:
        return checked(RawBody, text=self.text)

    @property
    def has_formatting(self) -> bool:
        """Which an edit on the canvas would lose."""
        if self.outline is None or not _FORMATTING.search(self.text):
            return False
        return self.text != reading.to_yaml(self.outline.document)

    @cached_property
    def canvas(self) -> Canvas | None:
        return canvas_of(self.outline) if self.outline else None

    @cached_property
    def faults(self) -> list[Fault]:
        root = self.outline.root if self.outline else ()
        names = {step.path: step.name for step in self.outline.steps.values()} if self.outline else {}
        found = []
        for each in pipelines.validate_pipeline(self.caller, self.dag_id, self.body, self.team).faults:
            path = tuple(each.loc[len(root) :])
            name = names.get(path[:2])
            found.append(Fault(each.msg, each.line, name, path if name is None else path[2:]))
        return found

    def offered(self, operator: str | None = None) -> palette.Palette:
        # Given no team, the operation would take the caller's, which a pipeline of no team is not held to.
        return palette.get_palette(self.caller if self.team else replace(self.caller, teams=()), self.team, operator)

    @cached_property
    def _own_palette(self) -> palette.Palette | None:
        """Of the chosen task's operator alone, unless that is unknown or not allowed."""
        if self.outline and self.step and (name := self.outline.operator_of(self.step)):
            with suppress(BadInput):
                return self.offered(name)
        return None

    @property
    def operator(self) -> palette.Operator | None:
        return self._own_palette.operators[0] if self._own_palette else None

    @cached_property
    def sections(self) -> fields.Sections:
        if self.outline is None:
            return {}
        if (step := self.step) and step.is_group:
            return fields.of_group(step, palette.get_pipeline_schema(self.caller))
        common, own = (self._own_palette or self.offered()).common_arguments, self.operator
        if step is None:
            return fields.of_dag(self.outline, palette.get_pipeline_schema(self.caller), common)
        return fields.of_task(step, own.arguments if own else {}, own.template_fields if own else [], common)

    def faults_at(self, path: Path = ()) -> list[Fault]:
        """In the form that is shown."""
        name = self.step.name if self.step else None
        return [each for each in self.faults if each.step == name and each.path[: len(path)] == path]

    def edited(self, edit: Edit) -> tuple["Draft", str | None]:
        """With something to tell, perhaps."""
        if self.outline is None:
            raise BadInput("The YAML cannot be read. Mend it first.")
        outline, chosen, warning = Outline(self.text, self.dag_id), self.chosen, None
        target = chosen if edit.target is None else edit.target
        match edit.do:
            case "add":
                for operator in self.offered(edit.value.strip() or "?").operators:
                    chosen = edits.add(outline, operator.name, outline.steps.get(edit.target or ""))
            case "connect":
                edits.connect(outline, edits.find(outline, edit.value), edits.find(outline, target))
            case "disconnect":
                edits.disconnect(outline, edit.value, edits.find(outline, target))
            case "remove":
                edits.remove(outline, edits.find(outline, target))
                chosen = None if chosen == target else chosen
            case "rename":
                step, chosen = edits.find(outline, target), edit.value.strip()
                edits.rename(outline, step, chosen)
                if chosen != step.name and edits.is_quoted_in(outline.document, step.name):
                    warning = f"A template or other text still says {step.name!r}. Change it if it means this task."
            case "set" if edit.path:
                config = outline.document if chosen is None else edits.find(outline, chosen).config
                edits.put(config, edit.path, self._value(tuple(edit.path), edit.value))
        is_same = repr(outline.document) == repr(self.outline.document)  # For ==, 1 is True.
        return replace(self, text=self.text if is_same else reading.to_yaml(outline.document), chosen=chosen), warning

    def _value(self, path: tuple[str, ...], text: str) -> Any:
        if self.step and path == (self.step.keys.parent,):
            return text or None
        known = (field for section in self.sections.values() for field in section if field.path == path)
        return next(known, fields.Field(path, {})).read(text)
