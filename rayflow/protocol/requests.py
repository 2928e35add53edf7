"""What running code may ask of the engine. A shard answers, or `dag.test()` in its place."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from rayflow.protocol.work import Message, RunInfo, Value
from rayflow.states import DagRunState, DagRunType, TaskInstanceState

Reply = TypeVar("Reply")


class Request(Message, Generic[Reply], frozen=True, kw_only=True):
    """A question, typed by its answer. A refusal is raised as one of `rayflow.errors`."""

    is_write: ClassVar[bool] = False  # Its answer waits for the commit.


class Link(Protocol):
    """An attempt's line to the engine. Any thread may call it, and it rides out a restart of whoever answers."""

    def call(self, request: Request[Reply], /) -> Reply: ...


# As long as the run is kept (under xcoms/), as long as a cache entry or a run uses it (under cache/), or only in the
# object store while the run lasts (under scratch/).
Keep = Literal["run", "cache", "scratch"]


class ScratchLost(BaseException):
    """Its argument is the path. It is no `Exception`, so that a task's own handlers do not swallow it."""


class Spill(Protocol):
    """Where an attempt's large values go."""

    @property
    def checkpoint_url(self) -> str:
        """A durable folder, for fsspec, that all tries of the instance share. It may not exist yet."""

    def write(self, frames: Sequence[bytes | memoryview], /, keep: Keep = "run") -> str:
        """Store the frames, joined, under a new path, and return that once they are as durable as `keep` asks.

        Scratch frames are not copied until the next `PushXCom` or the attempt's end, and must not change before.
        """

    def read(self, path: str, start: int = 0, end: int | None = None, /) -> memoryview:
        """Return a range of what was stored. It may be read-only memory that other processes share.

        Raises `ScratchLost` for a scratch value that is gone.
        """


class PushXCom(Request[None], frozen=True, kw_only=True):
    """Set one of the caller's own XComs at once, or with no value delete it."""

    is_write = True

    key: str
    value: Value | None


class ListXComs(Request[list[int]], frozen=True, kw_only=True):
    """The map indexes of a task's instances that have `key`, in map order. An unset DAG or run is the caller's."""

    task_id: str
    key: str
    within: tuple[int, ...] = ()  # Only instances whose map path starts so.
    dag_id: str | None = None
    run_id: str | None = None


class PullXComs(Request[dict[int, Value]], frozen=True, kw_only=True):
    """Values by map index. An instance without the key is left out."""

    task_id: str
    key: str
    map_indexes: tuple[int, ...] = (-1,)
    dag_id: str | None = None
    run_id: str | None = None
    include_prior_dates: bool = False  # Take them from the latest run, up to this one, in which the task has the key.


class TriggerRun(Request[RunInfo], frozen=True, kw_only=True):
    """Create a run. `NotFound`: no such DAG. `Conflict`: its id or date is taken. `BadInput`: a param is refused."""

    dag_id: str
    run_id: str | None = None
    logical_date: datetime | None = None
    run_after: datetime | None = None
    data_interval: tuple[datetime, datetime] | None = None
    conf: bytes = b"{}"
    run_type: DagRunType = DagRunType.MANUAL
    reset: bool = False  # Clear a run that is in the way, instead of refusing.
    fail_if_paused: bool = False
    note: str | None = None
    triggered_by: str | None = None


class FindRuns(Request[list[RunInfo]], frozen=True, kw_only=True):
    """A DAG's runs that pass every filter given, latest logical date first. `NotFound`: no such DAG."""

    dag_id: str
    run_ids: tuple[str, ...] | None = None
    logical_dates: tuple[datetime, ...] | None = None
    before: datetime | None = None  # By logical date.
    state: DagRunState | None = None
    limit: int | None = None


class InstanceInfo(Message, frozen=True, kw_only=True):
    task_id: str
    map_index: int
    state: TaskInstanceState | None
    try_number: int
    start_date: datetime | None = None
    end_date: datetime | None = None


class FindInstances(Request[list[InstanceInfo]], frozen=True, kw_only=True):
    dag_id: str
    run_id: str
    task_ids: tuple[str, ...] | None = None


class FindTasks(Request[list[str]], frozen=True, kw_only=True):
    """The task ids of a DAG, or of one of its groups. `NotFound`: no such DAG or group."""

    dag_id: str
    group_id: str | None = None


class AssetEventInfo(Message, frozen=True, kw_only=True):
    id: int
    name: str
    uri: str
    group: str
    timestamp: datetime
    extra: dict[str, Any] = {}
    aliases: tuple[str, ...] = ()
    source_dag_id: str | None = None
    source_run_id: str | None = None
    source_task_id: str | None = None
    source_map_index: int = -1


class FindAssetEvents(Request[list[AssetEventInfo]], frozen=True, kw_only=True):
    """Events that pass every filter given, oldest first unless `descending`."""

    name: str | None = None
    uri: str | None = None
    alias: str | None = None
    triggering: bool = False  # Only those that started the caller's run.
    after: datetime | None = None
    before: datetime | None = None
    descending: bool = False
    limit: int | None = None
