"""`AirflowPlugin`, and what becomes of each of its parts."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from rayflow.extensions import Extensions

log = logging.getLogger(__name__)

# Those that Rayflow has no place for. Operators, hooks, sensors and timetables need no registering.
_UNSUPPORTED = """admin_views appbuilder_menu_items appbuilder_views deadline_references executors external_views
    fastapi_apps fastapi_root_middlewares flask_blueprints hook_lineage_readers menu_links partition_mappers
    priority_weight_strategies react_apps team_name ti_deps ui_actions ui_translations windows""".split()  # noqa: SIM905


class Unsupported(Exception):
    """A part of an extension that Rayflow would not honour."""


class AirflowPlugin:
    name: str | None = None
    macros: Sequence[Any] = []
    listeners: Sequence[Any] = []
    timetables: Sequence[Any] = []
    operator_extra_links: Sequence[Any] = []
    global_operator_extra_links: Sequence[Any] = []
    secrets_backends: Sequence[Any] = []  # Rayflow's own. Instances, or classes that take no arguments.

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        """Called once in each process that loads the plugin."""


def is_plugin(value: object) -> bool:
    """One without a name is a base for others, unless it has something to give."""
    if not (isinstance(value, type) and issubclass(value, AirflowPlugin)) or value is AirflowPlugin:
        return False
    return bool(value.name) or not value.__subclasses__()


class Hooks:
    """Implementations of pluggy hooks, of which only the `supported` may be given."""

    def __init__(self, project: str, supported: Collection[str]) -> None:
        self._project, self._supported = project, supported
        self._manager: Any = None

    def register(self, plugin: object, *, strict: bool = True) -> Any:
        """Returns the relay through which all that are registered are called."""
        import pluggy

        manager = self._manager = self._manager or pluggy.PluginManager(self._project)
        if not manager.is_registered(plugin):
            manager.register(plugin, str(id(plugin)))
            given = {hook.name for hook in manager.get_hookcallers(plugin) or ()}
            _refuse(given.difference(self._supported), "Rayflow never calls", strict)
        return manager.hook


class Registry:
    def __init__(self, into: Extensions) -> None:
        from rayflow.extensions.listeners import HOOKS

        self._into = into
        self._plugins: dict[str, type] = {}
        self._listeners = Hooks("airflow", HOOKS)

    def add(self, plugin: Any, *, strict: bool = True) -> None:
        if not (is_plugin(plugin) and plugin.name):
            raise Unsupported(f"{plugin!r} must be a subclass of AirflowPlugin that has a name.")
        if plugin.name in self._plugins:
            if self._plugins[plugin.name] is not plugin:
                raise Unsupported(f"there is another plugin named {plugin.name!r}.")
            return
        self._plugins[plugin.name] = plugin
        parts = [f"{plugin.__name__}.{part}" for part in _UNSUPPORTED if getattr(plugin, part, None)]
        _refuse(parts, "Rayflow has no place for", strict)
        into, instance = self._into, plugin()
        instance.on_load()
        if instance.macros:
            into.macros[plugin.name] = SimpleNamespace(**{macro.__name__: macro for macro in instance.macros})
        into.secrets_backends += [each() if isinstance(each, type) else each for each in instance.secrets_backends]
        into.links += [(link, False) for link in instance.operator_extra_links]
        into.links += [(link, True) for link in instance.global_operator_extra_links]
        for listener in instance.listeners:
            into.listeners = self._listeners.register(listener, strict=strict)

    def add_providers(self, entry: Any) -> None:
        """Nobody chose this plugin, and nobody can edit it, so it must not cost them the provider or their DAGs."""
        try:
            self.add(entry.load(), strict=False)
        except Exception as error:
            log.warning("The provider's plugin %s is not loaded: %s", entry.value, error)


def add_links(links: list[tuple[Any, bool]], task: Any) -> None:
    """Of links with one name, a plugin's for this operator wins over the operator's own, and that over a global one."""
    everywhere = [link for link, is_global in links if is_global]
    aimed = [link for link, is_global in links if not is_global and type(task) in getattr(link, "operators", ())]
    by_name = {link.name: link for link in (*everywhere, *task.operator_extra_links, *aimed)}
    vars(task)["operator_extra_links"] = tuple(by_name.values())


def _refuse(names: Collection[str], why: str, strict: bool) -> None:
    if names and strict:
        raise Unsupported(f"{why} {', '.join(sorted(names))}. Take that out; docs/extending.md lists what works.")
    if names:
        log.warning("%s %s.", why, ", ".join(sorted(names)))
