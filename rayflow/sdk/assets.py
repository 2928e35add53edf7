"""Assets, and the conditions on them that schedule DAGs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from rayflow.exceptions import UnsupportedArgument

MAX_NAME_LENGTH = 1500


class BaseAsset:
    def __or__(self, other: BaseAsset) -> BaseAsset:
        return AssetAny(self, other) if isinstance(other, BaseAsset) else NotImplemented

    def __and__(self, other: BaseAsset) -> BaseAsset:
        return AssetAll(self, other) if isinstance(other, BaseAsset) else NotImplemented


@dataclass
class AssetWatcher:
    """Each event of the trigger is an event of the asset."""

    name: str
    trigger: Any

    def __post_init__(self) -> None:
        from rayflow.sdk.triggers import BaseEventTrigger

        if not isinstance(self.trigger, BaseEventTrigger):
            raise ValueError(f"The trigger of watcher {self.name!r} must derive from BaseEventTrigger.")


class Asset(BaseAsset):
    """Data that tasks update and DAGs wait for. Its name and its URI each default to the other."""

    asset_type: ClassVar[str] = "asset"

    def __init__(
        self,
        name: str | None = None,
        uri: Any = None,
        *,
        group: str | None = None,
        extra: Mapping[str, Any] | None = None,
        watchers: Iterable[AssetWatcher] | None = None,
        access_control: Any = None,
    ) -> None:
        if name is None and uri is None:
            raise TypeError("An Asset needs a name or a uri.")
        if access_control is not None:
            raise UnsupportedArgument("access_control", "leave it out; every DAG may update and wait for any asset")
        self.uri = _normal_uri(_checked("uri", name if uri is None else str(uri)))
        self.name = _without_password(_checked("name", str(uri) if name is None else name))
        self.group = self.asset_type if group is None else group
        self.extra = dict(extra or {})
        self.watchers = list(watchers or ())

    @staticmethod
    def ref(*, name: str = "", uri: str = "") -> AssetRef:
        """Refer to an asset that is defined elsewhere."""
        if bool(name) == bool(uri):
            raise TypeError("Asset.ref() takes either name= or uri=.")
        return AssetNameRef(name) if name else AssetUriRef(_normal_uri(uri))

    def __fspath__(self) -> str:
        return self.uri

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Asset) and (self.name, self.uri) == (other.name, other.uri)

    def __hash__(self) -> int:
        return hash((self.name, self.uri))

    def __repr__(self) -> str:
        return f"Asset(name={self.name!r}, uri={self.uri!r}, group={self.group!r}, extra={self.extra!r})"


class Dataset(Asset):
    """Airflow 2's name for an asset. It also took `extra` in second place."""

    asset_type = "dataset"

    def __init__(self, name: str | None = None, uri: Any = None, **kwargs: Any) -> None:
        if isinstance(uri, Mapping):
            uri, kwargs["extra"] = None, uri
        super().__init__(name, uri, **kwargs)


class Model(Asset):
    asset_type = "model"


class AssetRef(BaseAsset):
    pass


@dataclass(frozen=True)
class AssetNameRef(AssetRef):
    name: str


@dataclass(frozen=True)
class AssetUriRef(AssetRef):
    uri: str


@dataclass(frozen=True)
class AssetAlias(BaseAsset):
    """A name for whichever assets a task turns out to update."""

    name: str
    _: KW_ONLY
    group: str = "asset"

    def __post_init__(self) -> None:
        _checked("name", self.name)


class AssetBooleanCondition(BaseAsset):
    objects: tuple[BaseAsset, ...]

    def __init__(self, *objects: BaseAsset) -> None:
        parts: list[BaseAsset] = []
        for part in objects:
            if not isinstance(part, BaseAsset):
                raise TypeError(f"A condition is made of assets, aliases and references, not {part!r}.")
            # Flat, so that `a & b & c & ...` does not nest as deep as it is long.
            parts += part.objects if isinstance(part, AssetBooleanCondition) and type(part) is type(self) else [part]
        self.objects = tuple(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.objects == other.objects

    def __hash__(self) -> int:
        return hash(self.objects)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.objects))})"


class AssetAny(AssetBooleanCondition):
    pass


class AssetAll(AssetBooleanCondition):
    pass


@dataclass
class Metadata:
    """A task yields this to attach `extra` to an asset's event."""

    asset: Asset
    extra: dict[str, Any] = field(default_factory=dict)
    alias: AssetAlias | None = None

    def record(self, outlet_events: Any) -> None:
        outlet_events[self.asset].extra.update(self.extra)
        if self.alias is not None:
            outlet_events[self.alias].add(self.asset, extra=self.extra)


def assets_in(condition: BaseAsset) -> Iterator[Asset]:
    if isinstance(condition, AssetBooleanCondition):
        for part in condition.objects:
            yield from assets_in(part)
    elif isinstance(condition, Asset):
        yield condition


def _checked(what: str, text: object) -> str:
    if isinstance(text, os.PathLike):
        text = os.fspath(text)
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"An asset's {what} must be text of 1 to {MAX_NAME_LENGTH} characters, not {text!r:.80}.")
    return text


def _without_password(uri: str) -> str:
    """Names and URIs are stored and shown."""
    parts = urlsplit(uri)
    return uri.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1) if parts.password else uri


def _normal_uri(uri: str) -> str:
    """One spelling for URIs that name the same thing."""
    parts = urlsplit(_without_password(uri))
    if not parts.scheme or parts.scheme.startswith("x-"):
        return _without_password(uri)
    if parts.scheme == "airflow":
        raise ValueError("The scheme 'airflow' is reserved and cannot be used for an asset.")
    query = urlencode(sorted(parse_qsl(parts.query)))
    return urlunsplit(parts._replace(path=parts.path.rstrip("/") or "/", query=query, fragment=""))
