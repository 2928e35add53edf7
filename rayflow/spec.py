"""`DagSpec`: all that the engine knows about a DAG.

It is plain JSON, so the control plane never imports what users wrote. It is stored under its digest, so equal DAG
files must give equal specs in every process: no memory addresses, no set order, no "now".
"""

from __future__ import annotations

import hashlib
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from rayflow.errors import NotFound
from rayflow.states import TriggerRule

# People write `timedelta.max` and `sys.maxsize` for "no limit", and neither fits in a date or a column.
LONGEST = timedelta(days=36_500)
Span = Annotated[timedelta, AfterValidator(lambda span: max(-LONGEST, min(span, LONGEST)))]
Whole = Annotated[int, AfterValidator(lambda number: max(-(2**30), min(number, 2**30)))]

CRITICAL = "critical"  # A tag, so that the file stays valid for Airflow.


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class FixedLength(Spec):
    kind: Literal["fixed"] = "fixed"
    items: int


class XComLength(Spec):
    """The length of a value that a task pushed.

    If that task has several instances as seen from here, it is the number of them that pushed the key.
    """

    kind: Literal["xcom"] = "xcom"
    task_id: str
    key: str = "return_value"


class CombinedLength(Spec):
    """`product` for several arguments of `expand`, `min` for `zip`, `max` for a padded `zip`, `sum` for `concat`."""

    kind: Literal["product", "min", "max", "sum"]
    parts: tuple[Length, ...]


Length = Annotated[FixedLength | XComLength | CombinedLength, Field(discriminator="kind")]


class Resources(Spec):
    """What a task asks for directly. What it leaves unset comes from its queue."""

    num_cpus: float | None = None
    num_gpus: float | None = None
    memory: int | None = None
    accelerator_type: str | None = None
    custom: dict[str, float] = {}
    runtime_env: dict[str, JsonValue] | None = None
    isolated: bool | None = None
    warm: str | None = None  # Tasks of this kind may follow each other in a process that is kept for them.
    memory_growth: float | None = None  # Each retry after running out of memory asks for this many times as much.


class RetrySpec(Spec):
    retries: Whole = 0
    delay: Span = timedelta(minutes=5)
    backoff: float = 0  # The factor between one delay and the next; 0 keeps the delay fixed.
    max_delay: Span | None = None


class ParamSpec(Spec):
    has_default: bool = True
    default: JsonValue = None
    json_schema: dict[str, JsonValue] = {}
    description: str | None = None


class AssetSpec(Spec):
    kind: Literal["asset"] = "asset"
    name: str
    uri: str
    group: str = "asset"
    extra: dict[str, JsonValue] = {}


class AssetMatch(Spec):
    """Stands for any asset with this name or URI, or any whose event came through this alias."""

    kind: Literal["name", "uri", "alias"]
    value: str


class AssetCombination(Spec):
    kind: Literal["all", "any"]
    parts: tuple[AssetCondition, ...]


AssetCondition = Annotated[AssetSpec | AssetMatch | AssetCombination, Field(discriminator="kind")]
AssetLink = Annotated[AssetSpec | AssetMatch, Field(discriminator="kind")]


class WatcherSpec(Spec):
    """A trigger whose every event is an event of `asset`."""

    name: str
    asset: AssetSpec
    classpath: str
    kwargs: str  # As `Trigger.kwargs` of the protocol, in base64.


class ScheduleSpec(Spec):
    """When a DAG runs. `rayflow.timetables` writes and reads `kind` and `args`."""

    kind: str = "never"  # "custom" is a user's timetable, which only a worker may evaluate.
    args: dict[str, JsonValue] = {}
    summary: str | None = None
    description: str = ""
    timezone: str = "UTC"
    earliest: datetime | None = None
    latest: datetime | None = None
    catchup: bool = False
    assets: AssetCondition | None = None
    assets_gate_time: bool = False  # The condition holds timed runs back, instead of starting runs of its own.
    watchers: tuple[WatcherSpec, ...] = ()


class DeadlineSpec(Spec):
    reference: Literal["logical_date", "queued_at", "fixed", "average_runtime"]
    interval: Span
    fixed: datetime | None = None
    max_runs: Whole = 10
    min_runs: int = 10


class GroupSpec(Spec):
    group_id: str
    parent: str | None = None
    label: str
    tooltip: str = ""
    expand: Length | None = None


class TaskSpec(Spec):
    task_id: str
    operator: str  # The name that users see, such as "BashOperator" or "@task".
    line: int | None = None  # Where in the DAG's file it is made, for error messages. No part of the digest.
    group: str | None = None  # The innermost group.
    upstream: tuple[str, ...] = ()
    edge_labels: dict[str, str] = {}  # By upstream task id.
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    expand: Length | None = None
    empty: bool = False  # Running it would do nothing at all, so it succeeds without a worker.
    sensor: bool = False  # It may wait inside its process, so it must not take a slot that other tasks need.
    sleeps: bool = False  # A sensor with an `execute` of its own, which cannot give its worker up between pokes.
    cached: bool = False  # Its result may be known already, and finding that out needs none of its resources.
    is_setup: bool = False
    is_teardown: bool = False
    on_failure_fail_dagrun: bool = False
    depends_on_past: bool = False
    wait_for_downstream: bool = False
    wait_for_past_depends_before_skipping: bool = False
    start_date: datetime | None = None  # Runs outside a task's own dates leave it out.
    end_date: datetime | None = None
    retry: RetrySpec = RetrySpec()
    execution_timeout: Span | None = None
    sla: Span | None = None
    callbacks: tuple[Literal["success", "failure", "retry", "skipped"], ...] = ()
    queue: str = "default"
    resources: Resources = Resources()
    pools: dict[str, Whole] = {}  # Slots by pool. The default pool limits nothing and is left out.
    weight: Whole = 1  # The `priority_weight` as written.
    priority: Whole = 1  # With the weight rule applied.
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    inlets: tuple[AssetLink, ...] = ()
    outlets: tuple[AssetLink, ...] = ()
    params: dict[str, ParamSpec] = {}  # Its own, without the DAG's.
    template_fields: tuple[str, ...] = ()
    owner: str = "airflow"
    display_name: str | None = None
    doc_md: str | None = None


class DagSpec(Spec):
    dag_id: str
    line: int | None = None  # No part of the digest.
    tasks: tuple[TaskSpec, ...]  # Each after all of its upstream tasks.
    groups: tuple[GroupSpec, ...] = ()  # Each after its parent.
    schedule: ScheduleSpec = ScheduleSpec()
    params: dict[str, ParamSpec] = {}
    max_active_runs: Whole = 16
    max_active_tasks: Whole | None = None  # For each run. None leaves the limit to the queues.
    max_consecutive_failed_dag_runs: Whole = 0
    dagrun_timeout: Span | None = None
    fail_fast: bool = False
    deadlines: tuple[DeadlineSpec, ...] = ()
    callbacks: tuple[Literal["running", "success", "failure", "sla_miss"], ...] = ()
    is_paused_upon_creation: bool | None = None
    display_name: str | None = None
    description: str | None = None
    doc_md: str | None = None
    owners: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    @property
    def is_critical(self) -> bool:
        return CRITICAL in self.tags

    def tasks_in(self, group_id: str | None) -> list[str]:
        """The ids of a group's tasks at any depth, or of all tasks."""
        inside = {group_id}
        for group in self.groups:
            if group.parent in inside:
                inside.add(group.group_id)
        return [task.task_id for task in self.tasks if task.group in inside]

    def require_group(self, group_id: str | None) -> None:
        if group_id is not None and all(group.group_id != group_id for group in self.groups):
            raise NotFound(f"DAG {self.dag_id!r} has no task group {group_id!r}.")

    def digest(self) -> str:
        text = self.model_dump_json(exclude={"line": True, "tasks": {"__all__": {"line"}}})
        return hashlib.sha256(text.encode()).hexdigest()
