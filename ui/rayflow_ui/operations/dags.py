"""DAGs."""

import os
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from rayflow.errors import BadInput
from rayflow.rules.partitions import partition_of
from rayflow.spec import DagSpec, ParamSpec
from rayflow.states import DagRunState
from rayflow_actors.commands import SetManyPaused, SetPaused
from rayflow_storage.listings import dags, runs
from rayflow_storage.listings.paging import Page, Record
from rayflow_ui.operations.base import Input, Listed, Model, Paging, Pattern, Some, chunks
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.files import file_token
from rayflow_ui.operations.versions import DagVersion, version_of


class DagTag(Model):
    name: str
    dag_id: str
    dag_display_name: str


class Dag(Model):
    dag_id: str
    dag_display_name: str
    description: str | None
    owners: list[str]
    tags: list[DagTag]
    is_paused: bool
    is_stale: bool
    has_import_errors: bool
    last_parsed_time: datetime
    last_parse_duration: float | None
    fileloc: str
    relative_fileloc: str
    file_token: str
    timetable_summary: str | None
    timetable_description: str
    timetable_periodic: bool
    timetable_partitioned: Literal[False] = False
    is_backfillable: bool
    max_active_tasks: int = Field(description="For each run. 0 is no limit.")
    max_active_runs: int
    max_consecutive_failed_dag_runs: int
    has_task_concurrency_limits: bool
    next_dagrun_logical_date: datetime | None
    next_dagrun_data_interval_start: datetime | None
    next_dagrun_data_interval_end: datetime | None
    next_dagrun_run_after: datetime | None
    team_name: str | None
    version_number: int = Field(description="Rayflow's own: the version that new runs get.")
    is_pinned: bool = Field(description="Rayflow's own: it was rolled back, and does not follow its file.")
    schedule_error: str | None = Field(description="Rayflow's own: why the timetable gave no next run.")


class DagDetails(Dag):
    catchup: bool
    concurrency: int
    dag_run_timeout: timedelta | None
    doc_md: str | None
    start_date: datetime | None
    end_date: datetime | None
    timezone: str
    is_paused_upon_creation: bool | None
    params: dict[str, Any]
    render_template_as_native_obj: bool = Field(default=False, description="Not reported.")
    active_runs_count: int
    latest_dag_version: DagVersion


class Dags(Listed):
    dags: list[Dag]


class DagFilter(Paging):
    dag_id_pattern: Pattern | None = None
    dag_display_name_pattern: Pattern | None = None
    tags: Some[str] = []
    tags_match_mode: Literal["any", "all"] = "any"
    owners: list[str] = Field(default=[], max_length=100)
    teams: Some[str] = Field(default=[], description="Rayflow's own.")
    dag_ids: Some[str] = Field(default=[], description="Rayflow's own.")
    paused: bool | None = None
    has_import_errors: bool | None = None
    has_asset_schedule: bool | None = None
    last_dag_run_state: DagRunState | None = None
    exclude_stale: bool = True

    @property
    def criteria(self) -> dags.Criteria:
        if self.tags_match_mode == "all" and len(self.tags) > 20:
            raise BadInput("tags_match_mode=all takes at most 20 tags.")
        return dags.Criteria(
            pattern=self.dag_id_pattern,
            display_name_pattern=self.dag_display_name_pattern,
            dag_ids=self.dag_ids,
            tags=self.tags,
            all_tags=self.tags_match_mode == "all",
            owners=self.owners,
            teams=self.teams,
            paused=self.paused,
            stale=False if self.exclude_stale else None,
            has_import_errors=self.has_import_errors,
            has_asset_schedule=self.has_asset_schedule,
            last_run_state=self.last_dag_run_state,
        )


class DagChoice(DagFilter):
    update_mask: Literal["is_paused"] = "is_paused"


class DagChange(Input):
    is_paused: bool


class TagFilter(Paging):
    tag_name_pattern: Pattern | None = None


class Tags(Listed):
    tags: list[str]


class StateCount(Model):
    state: DagRunState
    count: int


class DagStat(Model):
    dag_id: str
    dag_display_name: str
    stats: list[StateCount]


class DagStats(Listed):
    dags: list[DagStat]


class StatsFilter(Paging):
    dag_ids: Some[str] = []


@reads(Role.VIEWER)
def get_dag(caller: Caller, dag_id: str) -> Dag:
    with caller.read() as connection:
        row = dags.get(connection, dag_id)
    return _dag(caller, row)


@reads(Role.VIEWER)
def get_dag_details(caller: Caller, dag_id: str) -> DagDetails:
    with caller.read() as connection:
        row = dags.get(connection, dag_id)
        active = runs.Criteria(dag_ids=[dag_id], states=[DagRunState.RUNNING])
        _, running = runs.page_of(connection, Page(0), caller.sight, active)
    spec = caller.backend.spec(row.spec_digest)
    return DagDetails(
        **vars(_dag(caller, row)),
        catchup=spec.schedule.catchup,
        concurrency=spec.max_active_tasks or 0,
        dag_run_timeout=spec.dagrun_timeout,
        doc_md=spec.doc_md,
        start_date=spec.schedule.earliest,
        end_date=spec.schedule.latest,
        timezone=spec.schedule.timezone,
        is_paused_upon_creation=spec.is_paused_upon_creation,
        params=shown_params(spec.params),
        active_runs_count=running,
        latest_dag_version=version_of(row),
    )


@reads(Role.VIEWER)
def get_dags(caller: Caller, wanted: DagFilter) -> Dags:
    with caller.read() as connection:
        rows, total = dags.page_of(connection, wanted.page, caller.sight, wanted.criteria)
    return Dags(dags=[_dag(caller, row) for row in rows], total_entries=total)


@reads(Role.VIEWER)
def get_dag_tags(caller: Caller, wanted: TagFilter) -> Tags:
    with caller.read() as connection:
        rows, total = dags.tag_page(connection, wanted.page, caller.sight, wanted.tag_name_pattern)
    return Tags(tags=[row.name for row in rows], total_entries=total)


@reads(Role.VIEWER)
def get_dag_stats(caller: Caller, wanted: StatsFilter) -> DagStats:
    """How many runs each DAG has in each state."""
    with caller.read() as connection:
        rows, total = dags.page_of(connection, wanted.page, caller.sight, dags.Criteria(dag_ids=wanted.dag_ids))
        counts = {(of, state): n for of, state, n in runs.count_states(connection, [row.dag_id for row in rows])}
    stats = [
        DagStat(
            dag_id=row.dag_id,
            dag_display_name=row.display_name,
            stats=[StateCount(state=state, count=counts.get((row.dag_id, state), 0)) for state in DagRunState],
        )
        for row in rows
    ]
    return DagStats(dags=stats, total_entries=total)


@changes(Role.USER)
def patch_dag(caller: Caller, dag_id: str, change: DagChange, update_mask: Literal["is_paused"] = "is_paused") -> Dag:
    """Pause or unpause it."""
    caller.send(dag_id, SetPaused(dag_id=dag_id, paused=change.is_paused))
    return get_dag(caller, dag_id)


@changes(Role.USER)
def patch_dags(caller: Caller, change: DagChange, wanted: DagChoice) -> Dags:
    """Pause or unpause every DAG that matches and is yours to change. `limit` and `offset` only page the answer."""
    if not (wanted.dag_id_pattern or wanted.dag_ids or wanted.tags or wanted.owners or wanted.teams):
        raise BadInput("Say which DAGs: give dag_id_pattern (~ for all), dag_ids, tags, owners or teams.")
    if wanted.order_by not in ([], ["dag_id"]):
        raise BadInput("The answer is always in the order of dag_id.")
    with caller.read() as connection:
        matched = [row for row in dags.every(connection, caller.sight, wanted.criteria) if caller.owns(row.team)]
    by_partition, done = defaultdict(list), list[str]()
    for row in matched:
        if row.is_paused != change.is_paused:
            by_partition[partition_of(row.dag_id)].append(row.dag_id)
    caller.change.dag_ids = done
    # By partition, since those are what no change in the number of shards can split.
    for dag_ids in (some for each in by_partition.values() for some in chunks(each, 500)):
        caller.send(dag_ids[0], SetManyPaused(dag_ids=dag_ids, paused=change.is_paused))
        done += dag_ids
    shown = [row.dag_id for row in matched[wanted.offset :][: wanted.page.limit]]
    page = get_dags(caller, DagFilter(dag_ids=shown, limit=len(shown), exclude_stale=False)).dags if shown else []
    return Dags(dags=page, total_entries=len(matched))


def current_spec(caller: Caller, dag_id: str) -> DagSpec:
    """For operations, which have checked the DAG."""
    with caller.read() as connection:
        row = dags.get(connection, dag_id)
    return caller.backend.spec(row.spec_digest)


def is_periodic(spec: DagSpec) -> bool:
    return spec.schedule.kind not in ("never", "once", "continuous")


def shown_params(params: dict[str, ParamSpec]) -> dict[str, Any]:
    return {
        name: {"value": param.default, "description": param.description, "schema": param.json_schema}
        for name, param in params.items()
    }


def _dag(caller: Caller, row: Record) -> Dag:
    spec = caller.backend.spec(row.spec_digest)
    return Dag(
        dag_id=row.dag_id,
        dag_display_name=row.display_name,
        description=row.description,
        owners=row.owners,
        tags=[DagTag(name=name, dag_id=row.dag_id, dag_display_name=row.display_name) for name in spec.tags],
        is_paused=row.is_paused,
        is_stale=row.is_stale,
        has_import_errors=row.has_import_errors,
        last_parsed_time=row.file_parsed_at or row.parsed_at,
        last_parse_duration=row.parse_seconds,
        fileloc=os.path.join(row.origin, row.file),
        relative_fileloc=row.file,
        file_token=file_token(row.origin, row.file),
        timetable_summary=row.schedule_summary,
        timetable_description=spec.schedule.description,
        timetable_periodic=is_periodic(spec),
        is_backfillable=is_periodic(spec),
        max_active_tasks=spec.max_active_tasks or 0,
        max_active_runs=spec.max_active_runs,
        max_consecutive_failed_dag_runs=spec.max_consecutive_failed_dag_runs,
        has_task_concurrency_limits=any(
            (task.max_active_tis_per_dag, task.max_active_tis_per_dagrun) != (None, None) for task in spec.tasks
        ),
        next_dagrun_logical_date=row.next_interval_start,
        next_dagrun_data_interval_start=row.next_interval_start,
        next_dagrun_data_interval_end=row.next_interval_end,
        next_dagrun_run_after=row.next_run_after,
        team_name=row.team,
        version_number=row.version_number,
        is_pinned=row.is_pinned,
        schedule_error=row.schedule_error,
    )
