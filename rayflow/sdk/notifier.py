"""Notifiers: callbacks with template fields."""

from __future__ import annotations

import copy
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self

from rayflow.sdk.copying import private_copy
from rayflow.sdk.logging_mixin import LoggingMixin
from rayflow.sdk.templating import Templater

if TYPE_CHECKING:
    from jinja2 import Environment

    from rayflow.sdk.context import Context
    from rayflow.sdk.dag import DAG


class BaseNotifier(LoggingMixin, Templater):
    """Subclasses implement `notify`, `async_notify` or both."""

    _dag: DAG | None = None

    def __init__(self, context: Context | None = None) -> None:
        super().__init__()
        self.context = context or {}

    def get_dag(self) -> DAG | None:
        return self._dag

    def notify(self, context: Context) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no notify method.")

    async def async_notify(self, context: Context) -> None:
        self.notify(context)

    def render_template_fields(self, context: Context, jinja_env: Environment | None = None) -> None:
        self._dag = context.get("dag")
        self._do_render_template_fields(self, self.template_fields, context, jinja_env, set())

    def __call__(self, *args: Any) -> None:
        """Takes a context, or the five arguments of an `sla_miss_callback`."""
        names = ("dag", "task_list", "blocking_task_list", "slas", "blocking_tis")
        notifier, context = self._rendered(args[0] if len(args) == 1 else dict(zip(names, args, strict=False)))
        notifier.notify(context)

    def __await__(self) -> Generator[Any, None, None]:
        notifier, context = self._rendered(self.context)
        return notifier.async_notify(context).__await__()

    def _rendered(self, context: Context) -> tuple[Self, Context]:
        """One notifier serves many tasks and runs, so a copy is rendered. Its templates can read each other."""
        notifier = copy.copy(self)
        fields = {name: private_copy(getattr(self, name), {}) for name in self.template_fields}
        vars(notifier).update(fields)
        context = context.copy()
        context.update(fields)
        notifier.render_template_fields(context)
        return notifier, context
