"""Jinja environments. Imported only once a string holds a template."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jinja2
import jinja2.nativetypes
import jinja2.sandbox

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.dag import DAG


def _filter(write: Callable[[datetime], str]) -> Callable[[datetime | None], str | None]:
    return lambda moment: None if moment is None else write(moment)


FILTERS = {
    "ds": _filter(lambda moment: moment.strftime("%Y-%m-%d")),
    "ds_nodash": _filter(lambda moment: moment.strftime("%Y%m%d")),
    "ts": _filter(lambda moment: moment.isoformat()),
    "ts_nodash": _filter(lambda moment: moment.strftime("%Y%m%dT%H%M%S")),
    "ts_nodash_with_tz": _filter(lambda moment: moment.isoformat().replace("-", "").replace(":", "")),
}


class SandboxedEnvironment(jinja2.sandbox.SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Templates may read `_private` attributes, but not Python's own."""
        return not jinja2.sandbox.is_internal_attribute(obj, attr)


def new_environment(dag: DAG | None, native: bool) -> jinja2.Environment:
    if dag is None:
        return _environment(native, (), None, None)
    environment = _environment(native, *_setting(dag), **dag.jinja_environment_kwargs or {})
    environment.globals.update(dag.user_defined_macros or {})
    environment.filters.update(dag.user_defined_filters or {})
    return environment


def shared_environment(dag: DAG | None, native: bool) -> jinja2.Environment:
    """An environment that is never handed to users' code, so its compiled templates stay good."""
    if dag is None:
        return _common_environment(native, (), None, None)
    if not (dag.user_defined_macros or dag.user_defined_filters or dag.jinja_environment_kwargs):
        return _common_environment(native, *_setting(dag))
    if native not in dag._environments:
        dag._environments[native] = _remembering(new_environment(dag, native))
    return dag._environments[native]


def render(template: jinja2.Template, context: Context) -> Any:
    """`template.render`, without the copy of the context that would compute all its lazy values."""
    variables: Any = ChainMap(context, template.globals)
    try:
        return template.environment.concat(template.root_render_func(template.new_context(variables, shared=True)))
    except Exception:
        return template.environment.handle_exception()


def _setting(dag: DAG) -> tuple[tuple[str, ...], Any, frozenset[str] | None]:
    """Only a DAG that is a document has `template_secrets`, and it gets a narrower sandbox."""
    folders = (dag.folder, *(dag.template_searchpath or ()))
    return folders, dag.template_undefined, getattr(dag, "template_secrets", None)


def _environment(
    native: bool, folders: tuple[str, ...], undefined: Any, secrets: frozenset[str] | None, /, **options: Any
) -> jinja2.Environment:
    kind: Any = jinja2.nativetypes.NativeEnvironment if native else SandboxedEnvironment
    if secrets is not None:
        from rayflow.documents.sandbox import NativeSandbox, Sandbox

        kind = NativeSandbox if native else Sandbox
    defaults = {
        "loader": jinja2.FileSystemLoader(folders, encoding="utf-8-sig"),
        "undefined": undefined or jinja2.StrictUndefined,
        "extensions": ["jinja2.ext.do"],
    }
    environment: jinja2.Environment = kind(**{**defaults, **options})
    vars(environment)["secrets"] = secrets
    environment.filters.update(FILTERS)
    return environment


@lru_cache(maxsize=32)
def _common_environment(
    native: bool, folders: tuple[str, ...], undefined: Any, secrets: frozenset[str] | None
) -> jinja2.Environment:
    """Outlives each reading of a DAG file, so a worker compiles a template once for all runs."""
    return _remembering(_environment(native, folders, undefined, secrets))


def _remembering(environment: jinja2.Environment) -> jinja2.Environment:
    environment.from_string = lru_cache(maxsize=2048)(environment.from_string)  # type: ignore[method-assign, assignment]
    return environment
