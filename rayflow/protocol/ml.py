"""What running code asks about checkpoints, metrics and the cache."""

from rayflow.protocol.requests import Request
from rayflow.protocol.work import Message, Value


class Upstream(Message, frozen=True, kw_only=True):
    """The instances of a task that lie in the same items of the mapped groups that it shares with the caller."""

    task_id: str
    items: tuple[int, ...] = ()  # Outermost first.
    is_nested: bool = False  # It is mapped at several levels, so its map index does not tell its item.


class FindFreshStart(Request[int], frozen=True, kw_only=True):
    """A number that changes whenever the instance, or one of `upstream`, has succeeded once more."""

    task_id: str
    map_index: int
    upstream: tuple[Upstream, ...] = ()
    # Its trigger rule does not wait for them all. Then it is no news that one ends, but only that one is cleared.
    starts_early: bool = False


class RecordMetrics(Request[None], frozen=True, kw_only=True):
    is_write = True

    try_number: int
    values: dict[str, float | None]  # None stands for NaN and the infinities.
    step: int | None = None


class RecentMetric(Request[list[float]], frozen=True, kw_only=True):
    """The values with which the instance succeeded in the runs before the caller's, latest first."""

    task_id: str
    map_index: int
    name: str
    limit: int


class Cached(Message, frozen=True, kw_only=True):
    """A task's result. With `reads` it only says what else the key of the result covers."""

    reads: tuple[tuple[str, str], ...] = ()  # The kind and name of each thing that the task looked up as it ran.
    xcoms: dict[str, Value] = {}
    lengths: dict[str, int] = {}
    source: str = ""


class GetCached(Request[Cached | None], frozen=True, kw_only=True):
    """Only what the caller's team stored, under the `runtime_env` that the queue has now."""

    key: str
    queue: str
    lifetime: float | None = None  # In seconds.


class PutCached(Request[None], frozen=True, kw_only=True):
    is_write = True

    entries: dict[str, Cached]
    queue: str
    lifetime: float | None = None
