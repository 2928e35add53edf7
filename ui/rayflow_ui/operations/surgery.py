"""Clearing and marking task instances. The runs and tasks are chosen here, and the shard does the rest."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.states import FAILURES, TaskInstanceState
from rayflow_actors.commands import Clear, Mark, Selection, SetNote, SetNotes, Touched
from rayflow_storage.listings import instances, runs
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations.base import MAX_PAGE, Input, MapIndex, Mask, Note, Time, chunks, masked_by
from rayflow_ui.operations.caller import Caller, Role, changes
from rayflow_ui.operations.dags import current_spec
from rayflow_ui.operations.instances import Instances, RunView
from rayflow_ui.operations.runs import Run, get_dag_run, locate
from rayflow_ui.operations.tasks import resolve

_RUNS_PER_COMMIT = 100

Named = str | tuple[str, MapIndex]


class Reach(Input):
    include_upstream: bool = False
    include_downstream: bool = False
    include_past: bool = Field(default=False, description="Also in the runs with earlier logical dates.")
    include_future: bool = False


class Clearing(Reach):
    dry_run: bool = True
    dag_run_id: str | None = None
    start_date: Time | None = Field(default=None, description="Without `dag_run_id`: the first logical date.")
    end_date: Time | None = None
    task_ids: Annotated[list[Named], Field(min_length=1, max_length=10_000)] | None = Field(
        default=None, description="Ids of tasks or task groups, each alone or with a map index. By default, all."
    )
    only_failed: bool = True
    only_running: bool = False
    prevent_running_task: bool = False
    run_on_latest_version: bool | None = Field(default=None, description="By default, each run keeps its version.")
    reset_dag_runs: Literal[True] = True
    note: Note | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.only_failed and self.only_running:
            raise ValueError("only_failed, which is true by default, and only_running exclude each other")
        if self.dag_run_id is not None and (self.start_date or self.end_date):
            raise ValueError("give either dag_run_id, or start_date and end_date")
        if self.start_date and self.end_date and self.start_date > self.end_date:
            raise ValueError("start_date is after end_date")
        return self


class RunClearing(Input):
    dry_run: bool = True
    only_failed: bool = False
    run_on_latest_version: bool | None = None
    note: Note | None = None
    only_new: Literal[False] = False


class Marking(Reach):
    new_state: Literal["success", "failed", "skipped"] | None = None
    note: Note | None = None


@changes(Role.USER)
def clear_task_instances(caller: Caller, dag_id: str, asked: Clearing) -> Instances:
    """Run instances again. The answer counts them all, and lists the first 1,000."""
    caller.change.entry.run_id = asked.dag_run_id
    chosen = _runs(caller, dag_id, asked, asked.dag_run_id, asked.start_date, asked.end_date)
    tasks = None if asked.task_ids is None else _tasks(caller, dag_id, chosen, asked.task_ids)

    def clear(states: Sequence[TaskInstanceState], dry_run: bool) -> list[Touched]:
        selection = _selection(asked, tasks, tuple(states) or None)
        on_latest = bool(asked.run_on_latest_version)
        return _in_turn(
            caller,
            chosen,
            lambda ids: Clear(
                dag_id=dag_id, run_ids=ids, selection=selection, on_latest_version=on_latest, dry_run=dry_run
            ),
        )

    running = [TaskInstanceState.RUNNING]
    states = sorted(FAILURES) if asked.only_failed else running if asked.only_running else []
    if asked.prevent_running_task and not asked.only_failed and (busy := clear(running, dry_run=True)):
        raise Conflict(f"Task {busy[0].task_id!r} is running in run {busy[0].run_id!r}, so nothing was cleared.")
    if asked.note is not None and not asked.dry_run:
        _check_note_count(len(clear(states, dry_run=True)))
    touched = clear(states, asked.dry_run)
    if asked.note is not None and not asked.dry_run:
        _set_notes(caller, dag_id, touched, asked.note)
    return _report(caller, dag_id, touched)


@changes(Role.USER)
def clear_dag_run(caller: Caller, dag_id: str, run_id: str, asked: RunClearing) -> Instances | Run:
    """Run it again. A dry run lists the instances, and a real one answers with the run."""
    locate(caller, dag_id, run_id)
    command = Clear(
        dag_id=dag_id,
        run_ids=(run_id,),
        selection=Selection(states=tuple(sorted(FAILURES)) if asked.only_failed else None),
        on_latest_version=bool(asked.run_on_latest_version),
        dry_run=asked.dry_run,
    )
    touched = caller.send(dag_id, command)
    if asked.dry_run:
        return _report(caller, dag_id, touched)
    if asked.note is not None:
        caller.send(dag_id, SetNote(dag_id=dag_id, run_id=run_id, note=asked.note))
    return get_dag_run(caller, dag_id, run_id)


@changes(Role.USER)
def patch_task_instance(
    caller: Caller,
    dag_id: str,
    run_id: str,
    task_id: str,
    asked: Marking,
    map_index: MapIndex | None = None,
    update_mask: Mask = (),
    dry_run: bool = False,
) -> Instances:
    """Set the state or note of a task's instances, or of those of all tasks in a task group."""
    values = masked_by(update_mask, {"new_state": asked.new_state, "note": asked.note})
    if "new_state" in values and asked.new_state is None:
        raise BadInput("update_mask names new_state, but the body has no value for it.")
    view = RunView.of(caller, dag_id, run_id)
    tasks = _tasks(caller, dag_id, [view.run], [task_id if map_index is None else (task_id, map_index)])
    with caller.read() as connection:
        rows = instances.named(connection, view.run.key, [name for name, _ in tasks], map_index)
    named = [Touched(run_id=run_id, task_id=row.task_id, map_index=row.map_index) for row in rows]
    if not named:
        which = "" if map_index is None else f" with map index {map_index}"
        raise NotFound(f"Run {run_id!r} has no instance of {task_id!r}{which}.")
    if "note" in values:
        _check_note_count(len(named))
    touched = []
    if "new_state" in values:
        state, selection = TaskInstanceState(values["new_state"]), _selection(asked, tasks, None)
        touched = _in_turn(
            caller,
            _runs(caller, dag_id, asked, run_id, None, None),
            lambda ids: Mark(dag_id=dag_id, run_ids=ids, selection=selection, state=state, dry_run=dry_run),
        )
    if "note" in values and not dry_run:
        _set_notes(caller, dag_id, named, asked.note)
    return _report(caller, dag_id, touched if dry_run else list(dict.fromkeys(named + touched)))


def _runs(
    caller: Caller, dag_id: str, reach: Reach, run_id: str | None, start: datetime | None, end: datetime | None
) -> Sequence[Record]:
    if run_id is not None:
        run = locate(caller, dag_id, run_id)
        if not (reach.include_past or reach.include_future):
            return [run]
        if run.logical_date is None:
            raise BadInput(f"Run {run_id!r} has no logical date, so it has no past or future.")
        start = end = run.logical_date
    current_spec(caller, dag_id)
    with caller.read() as connection:
        found = runs.in_span(
            connection, dag_id, None if reach.include_past else start, None if reach.include_future else end
        )
    return [each for each in found if run_id is None or each.logical_date]


def _tasks(
    caller: Caller, dag_id: str, of_runs: Sequence[Record], named: Sequence[Named]
) -> tuple[tuple[str, int | None], ...]:
    specs = [current_spec(caller, dag_id), *map(caller.backend.spec, {run.spec_digest for run in of_runs})]
    pairs = [(each, None) if isinstance(each, str) else each for each in named]
    meant = resolve(dag_id, specs, [name for name, _ in pairs])
    return tuple((task_id, index) for name, index in pairs for task_id in meant[name])


def _selection(
    reach: Reach, tasks: tuple[tuple[str, int | None], ...] | None, states: tuple[TaskInstanceState, ...] | None
) -> Selection:
    return Selection(tasks=tasks, upstream=reach.include_upstream, downstream=reach.include_downstream, states=states)


def _in_turn(
    caller: Caller, of_runs: Sequence[Record], command_for: Callable[[tuple[str, ...]], Clear | Mark]
) -> list[Touched]:
    """A few runs at a time, so that the shard's other DAGs do not wait."""
    commands = map(command_for, chunks([run.run_id for run in of_runs], _RUNS_PER_COMMIT))
    return [touched for command in commands for touched in caller.send(command.dag_id, command)]


def _check_note_count(count: int) -> None:
    if count > MAX_PAGE:
        raise BadInput(f"A note can be put on {MAX_PAGE:,} instances at once, and these are {count:,}.")


def _set_notes(caller: Caller, dag_id: str, on: Sequence[Touched], note: str | None) -> None:
    by_run = defaultdict(list)
    for each in on:
        by_run[each.run_id].append((each.task_id, each.map_index))
    for run_id, named in by_run.items():
        caller.send(dag_id, SetNotes(dag_id=dag_id, run_id=run_id, instances=tuple(named), note=note))


def _report(caller: Caller, dag_id: str, touched: Sequence[Touched]) -> Instances:
    caller.change.entry.details["instances"] = len(touched)
    shown = touched[:MAX_PAGE]
    views = {run_id: RunView.of(caller, dag_id, run_id) for run_id in {each.run_id for each in shown}}
    keys = [views[each.run_id].key(each.task_id, each.map_index) for each in shown]
    with caller.read() as connection:
        rows = instances.get_many(connection, keys)
    found = [views[each.run_id].instance(rows.get(key) or key._asdict()) for each, key in zip(shown, keys, strict=True)]
    return Instances(task_instances=found, total_entries=len(touched))
