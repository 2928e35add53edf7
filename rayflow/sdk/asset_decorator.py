"""`@asset`: an asset, and a DAG with the one task that updates it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rayflow.sdk.assets import Asset, AssetAll, BaseAsset
from rayflow.sdk.dag import DAG
from rayflow.sdk.decorators import Task
from rayflow.standard.python import PythonOperator

_GIVEN = ("self", "context", "outlet_events")


class AssetOperator(PythonOperator):
    """The function's parameters, other than `self`, `context` and `outlet_events`, name the assets it reads."""

    custom_operator_name = "@asset"

    def determine_kwargs(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        given = {"self": self.outlets[0], "context": context, "outlet_events": context["outlet_events"]}
        kwargs = {name: given[name] for name in _GIVEN if name in inspect.signature(self.python_callable).parameters}
        return {**kwargs, **{name: self._find(name, context) for name in _inlet_names(self.python_callable)}}

    def _find(self, name: str, context: Mapping[str, Any]) -> Asset:
        for inlet in self.inlets:
            if isinstance(inlet, Asset) and inlet.name == name:
                return inlet
        if not (events := context["inlet_events"][Asset.ref(name=name)]):
            raise LookupError(f"The asset {name!r} has no event yet. Import it into this file, or update it first.")
        known = events[-1].asset
        return Asset(known.name, known.uri, group=known.group, extra=known.extra)


def _inlet_names(function: Callable[..., Any]) -> list[str]:
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty or name in _GIVEN:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"An @asset function takes only named parameters, so not {str(parameter)!r}.")
        names.append(name)
    return names


def _define(function: Callable[..., Any], outlets: Sequence[BaseAsset], dag_id: str, options: dict[str, Any]) -> None:
    with DAG(**{"catchup": False, **options, "dag_id": options.get("dag_id") or dag_id}):
        if isinstance(function, Task):
            function.override(outlets=[*function.kwargs.get("outlets", ()), *outlets])()
            return
        in_file = {value.name: value for value in function.__globals__.values() if isinstance(value, Asset)}
        inlets = [in_file.get(name) or Asset.ref(name=name) for name in _inlet_names(function)]
        AssetOperator(task_id=function.__name__, python_callable=function, inlets=inlets, outlets=list(outlets))


class asset:
    """Arguments other than the asset's own go to the DAG."""

    def __init__(self, *, schedule: Any, name: str | None = None, **options: Any) -> None:
        self.name = name
        self.own = {key: options.pop(key) for key in ("uri", "group", "extra", "watchers") if key in options}
        self.options = {"schedule": schedule, **options}

    def __call__(self, function: Callable[..., Any]) -> Asset:
        made = Asset(self.name or function.__name__, **self.own)
        _define(function, [made], made.name, self.options)
        return made

    @staticmethod
    def multi(*, schedule: Any, outlets: Sequence[BaseAsset], **options: Any) -> Callable[..., AssetAll]:
        """One task that updates several assets."""
        if not outlets:
            raise ValueError("@asset.multi needs at least one outlet.")

        def decorate(function: Callable[..., Any]) -> AssetAll:
            _define(function, outlets, function.__name__, {"schedule": schedule, **options})
            return AssetAll(*outlets)

        return decorate
