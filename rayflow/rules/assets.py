"""Which asset events a DAG listens to, and when they are enough to start it."""

from collections.abc import Collection, Iterable, Iterator

from rayflow.spec import AssetCombination, AssetCondition, AssetMatch, AssetSpec, ScheduleSpec

# An event answers to several keys, and each leaf of a condition listens to one.


def event_keys(name: str, uri: str, aliases: Iterable[str]) -> list[str]:
    return [f"asset:{name}\n{uri}", f"name:{name}", f"uri:{uri}", *(f"alias:{alias}" for alias in aliases)]


def key_of(leaf: AssetSpec | AssetMatch) -> str:
    return f"asset:{leaf.name}\n{leaf.uri}" if isinstance(leaf, AssetSpec) else f"{leaf.kind}:{leaf.value}"


def leaves(condition: AssetCondition) -> Iterator[AssetSpec | AssetMatch]:
    if isinstance(condition, AssetCombination):
        for part in condition.parts:
            yield from leaves(part)
    else:
        yield condition


def takes_events_singly(schedule: ScheduleSpec) -> bool:
    """Whether each event gets a run of its own, instead of one run taking all that are waiting."""

    def needs_several(condition: AssetCondition | None) -> bool:
        return isinstance(condition, AssetCombination) and (
            (condition.kind == "all" and len(condition.parts) > 1) or any(map(needs_several, condition.parts))
        )

    return not (schedule.args.get("batch_asset_events") or schedule.assets_gate_time or needs_several(schedule.assets))


def is_met(condition: AssetCondition, keys: Collection[str]) -> bool:
    """Whether the events that answer to `keys` satisfy the condition."""
    if isinstance(condition, AssetCombination):
        return (all if condition.kind == "all" else any)(is_met(part, keys) for part in condition.parts)
    return key_of(condition) in keys
