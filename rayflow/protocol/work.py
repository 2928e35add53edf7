"""Work that the engine hands out, and what comes back."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from rayflow.states import DagRunState, DagRunType

RETURN_KEY = "return_value"
BOOKKEEPING_KEYS = ("skipmixin_key", "_link_", "_airflow_")  # How the XComs begin that are not users' results.

CallbackEvent = Literal["success", "failure", "retry", "skipped"]


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Value(Message, frozen=True, kw_only=True):
    """An encoded XCom: in `data` if it is small, else in the file at `path` under the storage URL."""

    format: Literal["json", "pickle", "items"]
    data: bytes | None = None
    path: str | None = None
    size: int = 0
    preview: str = ""  # Type and shape, for those who may not unpickle it.


class Code(Message, frozen=True, kw_only=True):
    """A DAG file as it was at one time."""

    snapshot: str  # The digest of the folder's content.
    file: str  # Relative to the folder.
    origin: str  # The folder that it was taken from, which is the path that users know.


class RunPlan(Message, frozen=True, kw_only=True):
    """One run of a schedule."""

    run_after: datetime
    data_interval_start: datetime
    data_interval_end: datetime

    @property
    def logical_date(self) -> datetime:
        return self.data_interval_start


class RunInfo(Message, frozen=True, kw_only=True):
    dag_id: str
    run_id: str
    run_type: DagRunType
    state: DagRunState
    run_after: datetime
    logical_date: datetime | None = None
    # Unset beside a logical date if only the user's own timetable can infer them.
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    queued_at: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    conf: bytes = b"{}"  # JSON, so that each attempt decodes a copy of its own.
    clear_number: int = 0  # What a worker remembers about a run holds until this changes.
    triggered_by: str | None = None


class Trigger(Message, frozen=True, kw_only=True):
    classpath: str
    kwargs: bytes


class Fired(Message, frozen=True, kw_only=True):
    """How a deferral ended."""

    status: Literal["event", "timeout", "error"] = "event"
    payload: bytes | None = None  # The trigger's event. Unset when `Deferred.wake_at` came.
    answer: dict[str, Any] | None = None  # A person's answer to an `Approval`.
    error: str = ""


class Assignment(Message, frozen=True, kw_only=True, tag=True):
    """One attempt at a task instance. A try that defers or reschedules has several."""

    attempt_id: str
    code: Code
    run: RunInfo
    task_id: str
    map_index: int = -1
    # An index for each mapped group around the task, outermost first, then the task's own if it is mapped.
    map_path: tuple[int, ...] = ()
    try_number: int
    max_tries: int  # A failure is followed by a retry while `try_number <= max_tries`.
    started_at: datetime  # Of the try's first attempt.
    reschedules: int = 0  # In this try.
    resume: bytes | None = None  # As the previous attempt of this try left it.
    fired: Fired | None = None
    is_probe: bool = False  # The worker lacks the task's resources: succeed from the cache, or end with `Missed`.


class AssetEventDraft(Message, frozen=True, kw_only=True):
    """An asset that a task updated. With only a name or only a URI, it is the known asset that has it."""

    name: str | None = None
    uri: str | None = None
    group: str = "asset"
    extra: dict[str, Any] = {}
    aliases: tuple[str, ...] = ()


class Approval(Message, frozen=True, kw_only=True):
    """A question for a person. The answer has `chosen_options`, `params_input`, `responded_at`, `responded_by_user`."""

    subject: str
    body: str | None = None
    options: tuple[str, ...]
    defaults: tuple[str, ...] = ()
    multiple: bool = False
    params: dict[str, Any] = {}  # `ParamSpec`s as JSON.
    assigned_users: tuple[str, ...] = ()


class Ended(Message, frozen=True, kw_only=True, tag=True):
    """What every outcome may carry. All of it goes into one commit."""

    xcoms: dict[str, Value] = {}
    rendered: bytes | None = None  # The rendered template fields as JSON, secrets masked.
    map_label: str | None = None


class Succeeded(Ended, frozen=True, kw_only=True):
    # For each key that something expands over and that this try pushed: the value's length if it is a list or dict,
    # else -1. The keys are known from the DAG, so the engine reads no value.
    lengths: dict[str, int] = {}
    skip: tuple[str, ...] = ()  # Tasks that a branch or short circuit leaves out.
    asset_events: tuple[AssetEventDraft, ...] = ()
    cached_from: str | None = None  # The DAG, run and task whose result was reused, as text for people.


class Failed(Ended, frozen=True, kw_only=True):
    error: str  # The traceback, secrets masked.
    may_retry: bool = True
    retry_delay: float | None = None  # Seconds, if a retry policy chose them.
    is_out_of_memory: bool = False
    lost_scratch: str | None = None  # The path of an input that is gone. Its producer must run again.


class Missed(Ended, frozen=True, kw_only=True):
    """A probe found nothing in the cache. The same try goes on in a worker that has the task's resources."""


class Skipped(Ended, frozen=True, kw_only=True):
    reason: str = ""


class Deferred(Ended, frozen=True, kw_only=True):
    """Wait with no worker, for one of: a trigger's event, a moment, a person's answer."""

    resume: bytes
    trigger: Trigger | None = None
    wake_at: datetime | None = None
    approval: Approval | None = None
    timeout_at: datetime | None = None


class Rescheduled(Ended, frozen=True, kw_only=True):
    at: datetime
    # Set by a sensor in poke mode, which gave its worker up but goes on as if it had not: its XComs stay.
    resume: bytes | None = None


Outcome = Succeeded | Failed | Missed | Skipped | Deferred | Rescheduled


class TaskCallback(Message, frozen=True, kw_only=True, tag=True):
    """Run a task's callbacks for an attempt that has ended."""

    attempt: Assignment
    event: CallbackEvent
    error: str | None = None


class DagCallback(Message, frozen=True, kw_only=True, tag=True):
    code: Code
    run: RunInfo
    event: Literal["running", "success", "failure", "sla_miss", "deadline"]
    reason: str = ""
    task_ids: tuple[str, ...] = ()  # Those that missed their SLA, or the one that the context should describe.
    deadline: int = 0  # A position in the DAG's deadline alerts.
    due: datetime | None = None


class PlanRun(Message, frozen=True, kw_only=True, tag=True):
    """Ask a user's own timetable which run follows `last`, or with a `span` for its runs in that."""

    code: Code
    dag_id: str
    last: RunPlan | None
    span: tuple[datetime, datetime, int] | None = None  # The first and last logical date, and the most runs to give.


Job = TaskCallback | DagCallback | PlanRun


class JobResult(Message, frozen=True, kw_only=True, tag=True):
    error: str | None = None
    plan: RunPlan | None = None
    plans: tuple[RunPlan, ...] = ()  # For a span.
