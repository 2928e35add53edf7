"""`inlet_events`, `outlet_events` and `triggering_asset_events`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Self

from msgspec.structs import asdict, replace

from rayflow.protocol.requests import AssetEventInfo, FindAssetEvents
from rayflow.protocol.work import AssetEventDraft
from rayflow.runtime import tagged_json
from rayflow.runtime.link import current_link
from rayflow.sdk.assets import Asset, AssetAlias, AssetRef
from rayflow.timetables.base import plain_time


class AssetEvent(SimpleNamespace):
    def __init__(self, info: AssetEventInfo) -> None:
        run = SimpleNamespace(dag_id=info.source_dag_id, run_id=info.source_run_id)
        instance = SimpleNamespace(**vars(run), task_id=info.source_task_id, map_index=info.source_map_index)
        asset = Asset(info.name, info.uri, group=info.group)
        super().__init__(
            **asdict(info),
            asset=asset,
            dataset=asset,
            source_aliases=[AssetAlias(name) for name in info.aliases],
            source_dag_run=run if info.source_run_id else None,
            source_task_instance=instance if info.source_task_id else None,
        )


def _filters(key: object) -> dict[str, Any]:
    """What picks the events of an asset, a reference or an alias. Airflow 2 also took a URI as text."""
    if isinstance(key, AssetAlias):
        return {"alias": key.name}
    if isinstance(key, str):
        return {"uri": Asset(key).uri}
    if isinstance(key, Asset | AssetRef):
        return {name: getattr(key, name) for name in ("name", "uri") if hasattr(key, name)}
    raise TypeError(f"Events are looked up by an asset, an alias or a reference, not by {key!r}.")


class PastEvents(Sequence[AssetEvent]):
    """An inlet's events, oldest first. They are fetched when first read, so narrowing them comes before that."""

    def __init__(self, query: FindAssetEvents) -> None:
        self._query = query

    def after(self, after: str | datetime) -> Self:
        return self._narrow(after=_moment(after))

    def before(self, before: str | datetime) -> Self:
        return self._narrow(before=_moment(before))

    def ascending(self, ascending: bool = True) -> Self:
        return self._narrow(descending=not ascending)

    def limit(self, limit: int) -> Self:
        return self._narrow(limit=limit)

    def __len__(self) -> int:
        return len(self._events)

    def __getitem__(self, index: Any) -> Any:
        if index == -1 and "_events" not in vars(self) and not self._query.descending and self._query.limit is None:
            # The usual question, and an asset may have years of events.
            return PastEvents(replace(self._query, descending=True, limit=1))[0]
        return self._events[index]

    @cached_property
    def _events(self) -> list[AssetEvent]:
        return [AssetEvent(info) for info in current_link().call(self._query)]

    def _narrow(self, **filters: Any) -> Self:
        self._query = replace(self._query, **filters)
        vars(self).pop("_events", None)
        return self


def _moment(when: str | datetime) -> datetime:
    return plain_time(datetime.fromisoformat(when) if isinstance(when, str) else when)


class InletEvents(Mapping[Any, PastEvents]):
    def __init__(self, ti: Any) -> None:
        self._ti = ti

    def __iter__(self) -> Iterator[Any]:
        yield from self._ti.task.inlets

    def __len__(self) -> int:
        return len(self._ti.task.inlets)

    def __getitem__(self, key: Any) -> PastEvents:
        wanted = _filters(self._ti.task.inlets[key] if isinstance(key, int) else key)
        declared = [_filters(inlet) for inlet in self if isinstance(inlet, Asset | AssetRef | AssetAlias)]
        if not any(inlet.items() & wanted.items() for inlet in declared):
            raise KeyError(f"{key!r} is not among the inlets of this task.")
        return PastEvents(FindAssetEvents(**wanted))


class TriggeringEvents(Mapping[Any, list[AssetEvent]]):
    """The events that started this run, by asset. Any other asset has an empty list."""

    def __iter__(self) -> Iterator[Asset]:
        return iter(dict.fromkeys(event.asset for event in self._events))

    def __len__(self) -> int:
        return len({event.asset for event in self._events})

    def __contains__(self, key: object) -> bool:
        return bool(self[key])

    def __getitem__(self, key: Any) -> list[AssetEvent]:
        wanted = _filters(key)
        if "alias" in wanted:
            return [event for event in self._events if wanted["alias"] in event.aliases]
        return [event for event in self._events if all(getattr(event, name) == wanted[name] for name in wanted)]

    def __repr__(self) -> str:
        return repr(dict(self))

    @cached_property
    def _events(self) -> list[AssetEvent]:
        return [AssetEvent(info) for info in current_link().call(FindAssetEvents(triggering=True))]


@dataclass
class OutletEvent:
    key: Any
    extra: dict[str, Any] = field(default_factory=dict)
    through_alias: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)

    def add(self, asset: Asset | AssetRef, extra: dict[str, Any] | None = None) -> None:
        """Say that the alias stands for this asset, which gets an event."""
        if not isinstance(self.key, AssetAlias):
            raise TypeError(f"add() is for an alias, and {self.key!r} is not one.")
        self.through_alias.append((asset, extra or {}))


class OutletEvents(dict[Any, OutletEvent]):
    def __missing__(self, key: Any) -> OutletEvent:
        if isinstance(key, str):
            return self[Asset(key)]
        _filters(key)
        return self.setdefault(key, OutletEvent(key))

    def for_asset(self, *, name: str | None = None, uri: str | None = None) -> OutletEvent:
        return self[Asset(name, uri) if name and uri else Asset.ref(name=name or "", uri=uri or "")]

    def for_asset_alias(self, *, name: str) -> OutletEvent:
        return self[AssetAlias(name)]

    def drafts(self, outlets: Sequence[Any]) -> tuple[AssetEventDraft, ...]:
        """An event for each outlet, and for each different asset and extra that came through an outlet's alias."""
        declared = dict.fromkeys(outlet for outlet in outlets if isinstance(outlet, Asset | AssetRef | AssetAlias))
        direct = [_draft(each, self._extra(each)) for each in declared if not isinstance(each, AssetAlias)]
        aliased: dict[str, AssetEventDraft] = {}
        for alias in declared:
            for asset, extra in self[alias].through_alias:
                draft = _draft(asset, extra)
                known = aliased.get(identity := repr(draft), draft)
                aliased[identity] = replace(draft, aliases=tuple({*known.aliases, _filters(alias)["alias"]}))
        return (*direct, *aliased.values())

    def _extra(self, outlet: Any) -> dict[str, Any]:
        """An asset may have been named by itself or by a reference."""
        mine = _filters(outlet).items()
        same = [key for key in self if _filters(key).items() <= mine or mine <= _filters(key).items()]
        return {name: value for key in same for name, value in self[key].extra.items()}


def _draft(asset: Asset | AssetRef, extra: dict[str, Any]) -> AssetEventDraft:
    try:
        extra = tagged_json.plain(tagged_json.dumps(extra))
    except tagged_json.NotJson:
        raise TypeError(f"The extra of the event for {asset!r} must be JSON.") from None
    return AssetEventDraft(**_filters(asset), group=getattr(asset, "group", "asset"), extra=extra)
