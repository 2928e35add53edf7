"""Renders the `template_fields` of operators and notifiers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rayflow.sdk.signatures import parameters_of
from rayflow.sdk.types import Resolvable

if TYPE_CHECKING:
    from jinja2 import Environment

    from rayflow.sdk.context import Context
    from rayflow.sdk.dag import DAG

_NEEDS_JINJA = re.compile(r"\{[{%#]|\r")  # Jinja also turns other line ends into "\n".
_SCALARS = frozenset({type(None), bool, int, float, bytes})


class LiteralValue(Resolvable):
    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Context) -> Any:
        return self.value


def literal(value: Any) -> LiteralValue:
    """Keep a value from being rendered, or from being read as the name of a template file."""
    return LiteralValue(value)


def _resolves_itself(kind: type) -> bool:
    """Whether it has a `resolve(context)`. The `resolve` of paths is another thing."""
    method = getattr(kind, "resolve", None)
    return callable(method) and "context" in parameters_of(method).positional


class Templater:
    """Wherever `jinja_env` is None, the DAG's own environment is used, and only if a string needs one."""

    template_fields: Collection[str] = ()
    template_ext: Sequence[str] = ()
    render_template_as_native_obj: bool | None = None

    def get_dag(self) -> DAG | None:
        return None

    def get_template_env(self, dag: DAG | None = None) -> Environment:
        from rayflow.sdk.jinja import new_environment

        dag = dag or self.get_dag()
        return new_environment(dag, self._renders_native(dag))

    def prepare_template(self) -> None:
        """Override this to change template fields after their files are read and before they are rendered."""

    def resolve_template_files(self) -> None:
        """Replace the names of template files with their text."""
        for name in self.template_fields if self.template_ext else ():
            content = getattr(self, name, None)
            if isinstance(content, list):
                setattr(self, name, [self._file_text(item) for item in content])
            elif isinstance(content, str):
                setattr(self, name, self._file_text(content))
        self.prepare_template()

    def render_template(
        self, content: Any, context: Context, jinja_env: Environment | None = None, seen_oids: set[int] | None = None
    ) -> Any:
        """Render strings, also inside containers and objects that have `template_fields`, and resolve XComArgs."""
        kind = type(content)
        seen = set() if seen_oids is None else seen_oids
        if kind in _SCALARS or id(content) in seen:
            return content
        if isinstance(content, str):
            return self._render_text(content, context, jinja_env)
        if isinstance(content, Resolvable):
            return content.resolve(context)
        if isinstance(content, dict):
            return {key: self.render_template(item, context, jinja_env, seen) for key, item in content.items()}
        if isinstance(content, list | tuple | set):
            items = [self.render_template(item, context, jinja_env, seen) for item in content]
            if isinstance(content, tuple):
                return kind(*items) if hasattr(content, "_fields") else tuple(items)
            return items if isinstance(content, list) else set(items)
        if hasattr(kind, "with_rendered_text"):
            return content.with_rendered_text(lambda text: self._render_text(text, context, jinja_env, files=False))
        if _resolves_itself(kind):
            return content.resolve(context)
        self._render_nested_template_fields(content, context, jinja_env, seen)
        return content

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Context,
        jinja_env: Environment | None,
        seen_oids: set[int],
    ) -> None:
        for name in template_fields:
            try:
                value = getattr(parent, name)
            except AttributeError:
                kind = type(parent).__name__
                raise AttributeError(f"{kind} lists {name!r} in template_fields but has no such attribute.") from None
            if value is None or (isinstance(value, str | list | tuple | dict) and not value):
                continue
            try:
                if callable(value):
                    rendered = value(context=context, jinja_env=jinja_env or self.get_template_env())
                else:
                    rendered = self.render_template(value, context, jinja_env, seen_oids)
            except Exception as error:
                error.add_note(f"While rendering the field {name!r} of {type(parent).__name__}.")
                raise
            if rendered is not value:
                setattr(parent, name, rendered)

    def _render_nested_template_fields(
        self, value: Any, context: Context, jinja_env: Environment | None, seen_oids: set[int]
    ) -> None:
        fields = getattr(value, "template_fields", None)
        if isinstance(fields, Collection) and id(value) not in seen_oids:
            seen_oids.add(id(value))
            self._do_render_template_fields(value, fields, context, jinja_env, seen_oids)

    def _renders_native(self, dag: DAG | None) -> bool:
        if self.render_template_as_native_obj is not None:
            return self.render_template_as_native_obj
        return dag is not None and dag.render_template_as_native_obj

    def _names_file(self, content: object) -> bool:
        return isinstance(content, str) and bool(self.template_ext) and content.endswith(tuple(self.template_ext))

    def _file_text(self, content: Any) -> Any:
        if not self._names_file(content):
            return content
        environment = self.get_template_env()
        assert environment.loader is not None
        return environment.loader.get_source(environment, content)[0]

    def _render_text(self, text: str, context: Context, environment: Environment | None, files: bool = True) -> Any:
        if environment is None and type(self).get_template_env is not Templater.get_template_env:
            environment = self.get_template_env()
        dag = self.get_dag()
        native = self._renders_native(dag)
        is_file = files and self._names_file(text)
        customised = environment is not None or (dag is not None and dag.jinja_environment_kwargs)
        if not (is_file or native or customised or _NEEDS_JINJA.search(text)):
            return text[:-1] if text.endswith("\n") else text  # All that Jinja would do to it.
        from rayflow.sdk.jinja import render, shared_environment

        environment = environment or shared_environment(dag, native)
        return render(environment.get_template(text) if is_file else environment.from_string(text), context)
