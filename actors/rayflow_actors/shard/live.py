"""The DAGs and runs that a shard has in memory: only those with something unfinished."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from rayflow.protocol.work import Code, RunInfo
from rayflow.rules.graph import Graph
from rayflow.rules.instances import Instance, MapPath
from rayflow.rules.pacing import LARGE, Pace
from rayflow.rules.run import Run
from rayflow.spec import DagSpec
from rayflow.states import DagRunState
from rayflow_storage.runs import RunRow


@dataclass(eq=False, slots=True)
class LiveDag:
    is_paused: bool
    team: str | None
    runs: dict[str, LiveRun] = field(default_factory=dict)  # By run id.
    queued: dict[LiveRun, None] = field(default_factory=dict)
    running: dict[LiveRun, None] = field(default_factory=dict)
    backfilling: dict[LiveRun, None] = field(default_factory=dict)  # Those running that count against no DAG's limit.
    waits_only_for_time: bool = False  # At its last review, no run's end could have let it create another.


@dataclass(eq=False)
class LiveRun:
    row: RunRow
    code: Code
    run: Run
    dag: LiveDag
    # What outcomes brought that only needs storing: each instance's map label and rendered fields.
    notes: dict[Instance, tuple[str | None, str | None]] = field(default_factory=dict)
    # Instances that a clear has dropped while they ran. Whichever takes the place of one waits until it has exited.
    exiting: dict[tuple[str, MapPath], Instance] = field(default_factory=dict)
    former_graphs: tuple[Graph, ...] = ()  # Those instances' nodes belong to these.

    @property
    def spec(self) -> DagSpec:
        return self.run.graph.spec

    @cached_property
    def info(self) -> RunInfo:
        return self.row.info()

    @cached_property
    def pace(self) -> Pace | None:
        return Pace(len(self.spec.tasks)) if len(self.spec.tasks) >= LARGE else None

    @property
    def may_start_tasks(self) -> bool:
        return self.row.state is DagRunState.RUNNING and (self.row.ignores_pause or not self.dag.is_paused)

    def forget_info(self) -> None:
        vars(self).pop("info", None)


@dataclass(frozen=True, slots=True)
class Caller:
    """Whose attempt, callback or trigger a token belongs to."""

    dag_id: str
    run_key: int | None = None
    run: RunInfo | None = None
    writes: dict[str, object] | None = None  # The instance whose XComs it may set, as `instances.key_of` names it.
