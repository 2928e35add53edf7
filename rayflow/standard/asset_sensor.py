"""Waiting, inside a run, for events of an asset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from rayflow.exceptions import UnsupportedArgument
from rayflow.sdk.sensor import BaseSensorOperator, PokeReturnValue
from rayflow.standard.dates import as_moment

if TYPE_CHECKING:
    from rayflow.sdk.context import Context


@dataclass(frozen=True, kw_only=True)
class _RunTime:
    """One of the run's own times, plus an offset, as a bound on events."""

    field: ClassVar[str]
    offset: timedelta = timedelta()

    def resolve(self, context: Context) -> datetime:
        moment: datetime | None = getattr(context["dag_run"], self.field)
        if moment is None:
            raise ValueError(f"{type(self).__name__} needs a run that has a {self.field}")
        return moment + self.offset


class RunStart(_RunTime):
    field = "start_date"


class RunAfter(_RunTime):
    field = "run_after"


class LogicalDate(_RunTime):
    field = "logical_date"


class DataIntervalStart(_RunTime):
    field = "data_interval_start"


class DataIntervalEnd(_RunTime):
    field = "data_interval_end"


class AssetEventSensor(BaseSensorOperator):
    """Wait until at least, or exactly, `expected_count` events pass the filters, and return them."""

    template_fields: Sequence[str] = ("extra", "after", "before")

    def __init__(
        self,
        *,
        asset: Any,
        after: datetime | str | _RunTime | None = None,
        before: datetime | str | _RunTime | None = None,
        ascending: bool = True,
        limit: int | None = None,
        partition_key: str | None = None,
        partition_key_regexp_pattern: str | None = None,
        extra: Mapping[str, Any] | None = None,
        expected_count: int = 1,
        count_policy: str = "minimum",
        process_result: Callable[[list[Any]], list[Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if partition_key is not None or partition_key_regexp_pattern is not None:
            raise UnsupportedArgument("partition_key", "assets have no partitions; filter on the event's extra")
        if after is None and before is None and not extra:
            raise ValueError("Give after, before or extra, or any event of the past would do")
        if count_policy not in ("minimum", "exact"):
            raise ValueError(f"count_policy must be 'minimum' or 'exact', not {count_policy!r}")
        if limit is not None and process_result is None and limit < expected_count + (count_policy == "exact"):
            raise ValueError(f"limit={limit} is too low to tell whether there are {expected_count} events")
        if asset not in self.inlets:
            self.inlets = [*self.inlets, asset]
        self.asset = asset
        self.after = after
        self.before = before
        self.ascending = ascending
        self.limit = limit
        self.extra = extra
        self.expected_count = expected_count
        self.count_policy = count_policy
        self.process_result = process_result

    def poke(self, context: Context) -> PokeReturnValue:
        query = context["inlet_events"][self.asset].ascending(self.ascending)
        for name in ("after", "before"):
            if (bound := getattr(self, name)) is not None:
                moment = as_moment(name, bound.resolve(context) if hasattr(bound, "resolve") else bound)
                query = getattr(query, name)(moment.isoformat())
        wanted = (self.extra or {}).items()
        events = [e for e in query if all(k in e.extra and str(e.extra[k]) == str(v) for k, v in wanted)][: self.limit]
        results = self.process_result(events) if self.process_result else events
        done = (
            len(results) == self.expected_count if self.count_policy == "exact" else len(results) >= self.expected_count
        )
        return PokeReturnValue(done, [_as_json(result) for result in results])


def _as_json(result: Any) -> Any:
    if not hasattr(result, "source_run_id"):
        return result  # Something that `process_result` made of an event.
    sources = ("source_dag_id", "source_run_id", "source_task_id", "source_map_index")
    return {
        "timestamp": result.timestamp.isoformat(),
        "extra": result.extra,
        "asset": {"name": result.asset.name, "uri": result.asset.uri},
        **{name: getattr(result, name) for name in sources},
    }
