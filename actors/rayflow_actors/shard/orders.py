"""What people and tasks ask a shard to do to DAGs and runs."""

import itertools
import json
import re
import secrets
from datetime import UTC, datetime
from typing import Any

from rayflow.conf import check_conf, check_conf_size
from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.requests import TriggerRun
from rayflow.protocol.submissions import ORIGIN
from rayflow.protocol.work import RunInfo
from rayflow.rules.run import Changes
from rayflow.spec import DagSpec
from rayflow.states import DagRunType
from rayflow.timetables.planning import manual_interval
from rayflow_actors.commands import CancelRun, RunNow, SetManyPaused, SetPaused
from rayflow_actors.shard.desk import Desk, now, storable
from rayflow_actors.shard.hand import run_again
from rayflow_actors.shard.runs import Runs
from rayflow_actors.shard.schedules import Schedules
from rayflow_storage import dags
from rayflow_storage.runs import RunRow

_RUN_ID = re.compile(r"(?!.*\.\.)[\w.~:+-]{1,250}")  # It appears in URLs, and users put it in paths.


class Orders:
    def __init__(self, desk: Desk, runs: Runs, schedules: Schedules) -> None:
        self._schedules = schedules
        self._desk = desk
        self._runs = runs

    def trigger(self, request: TriggerRun, attempt_id: str | None = None) -> RunInfo:
        dag = self._desk.dag(request.dag_id)
        # A submitted DAG never had a file, and on demand no folder is watched.
        if dag.is_stale and dag.version.code.origin != ORIGIN and not self._desk.on_demand:
            raise NotFound(f"No file in the DAG folder defines DAG {dag.dag_id!r}, so it cannot get new runs.")
        if dag.is_paused and request.fail_if_paused:
            raise BadInput(f"DAG {dag.dag_id!r} is paused.")
        fields = _checked(self._desk.graph(dag.version.spec_digest).spec, request)
        run_id = request.run_id or f"{request.run_type}__{fields['run_after'].isoformat()}"
        if request.run_id is None and request.logical_date is None:
            run_id += f"_{secrets.token_hex(4)}"
        if not _RUN_ID.fullmatch(run_id) or run_id.startswith(f"{DagRunType.SCHEDULED}__") or run_id in ".~":
            rule = (
                "has up to 250 letters, digits and _.~:+- (not two dots in a row), and does not begin with scheduled__"
            )
            raise BadInput(f"A run id {rule}: {run_id[:60]!r}")
        if existing := self._runs.in_the_way(dag.dag_id, run_id, fields["logical_date"]):
            return self._trigger_again(existing, request, attempt_id)
        # `rayflow run` has no page to unpause a DAG on, and would wait for ever.
        fields |= {"run_id": run_id, "requested_by_attempt": attempt_id, "ignores_pause": bool(self._desk.on_demand)}
        live = self._runs.create(dag.dag_id, dag.version, **fields)
        if self._desk.on_demand:
            self._runs.start(live)
        return live.row.info()

    def _trigger_again(self, existing: RunRow, request: TriggerRun, attempt_id: str | None) -> RunInfo:
        if attempt_id and existing.requested_by_attempt == attempt_id:
            return existing.info()  # The answer to its first request was lost.
        if not request.reset:
            what = "that id" if existing.run_id == request.run_id else "that logical date"
            raise Conflict(f"DAG {existing.dag_id!r} already has a run with {what}: {existing.run_id}")
        live = self._runs.open(existing.dag_id, existing.run_id)
        live.row.conf, live.row.requested_by_attempt = request.conf.decode(), attempt_id
        run_again(self._runs, live, live.run, list(live.run.instances), Changes())
        return live.row.info()

    def run_now(self, request: RunNow) -> RunInfo:
        version = dags.get_version(self._desk.connection, request.version_id, request.snapshot)
        at = request.logical_date
        as_trigger = TriggerRun(
            dag_id=request.dag_id, logical_date=at, run_after=at, conf=request.conf, triggered_by=request.triggered_by
        )
        fields = _checked(self._desk.graph(version.spec_digest).spec, as_trigger)
        stem = f"manual__{fields['run_after'].isoformat()}"
        names = itertools.chain([stem], (f"{stem}__{number}" for number in itertools.count(2)))
        run_id = next(name for name in names if not self._runs.in_the_way(request.dag_id, name, None))
        live = self._runs.create(request.dag_id, version, run_id=run_id, ignores_pause=True, **fields)
        self._runs.start(live)
        return live.row.info()

    def set_paused(self, request: SetPaused) -> None:
        dag = self._desk.dag(request.dag_id)
        if dag.is_paused and not request.paused:
            self._schedules.resume(dag)
        dag.is_paused = request.paused
        dags.save_paused(self._desk.batch, request.dag_id, request.paused)
        self._desk.to_review[request.dag_id] = None

    def set_many_paused(self, request: SetManyPaused) -> None:
        own = list(filter(self._desk.owns, request.dag_ids))
        for at in range(0, len(own), 1000):
            for dag in self._desk.known_dags(own[at : at + 1000]):
                self.set_paused(SetPaused(dag_id=dag.dag_id, paused=request.paused))

    def cancel(self, request: CancelRun) -> None:
        self._runs.cancel(self._runs.unfinished(request.dag_id, request.run_id), storable(request.reason))


def checked_conf(spec: DagSpec, data: bytes) -> str:
    check_conf_size(data)
    try:
        conf = json.loads(text := data.decode())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"conf is not JSON: {error}") from None
    if not isinstance(conf, dict):
        raise BadInput("conf must be a JSON object.")
    check_conf(spec, conf)
    return text


def _checked(spec: DagSpec, request: TriggerRun) -> dict[str, Any]:
    """The fields of the run that a request asks for."""
    conf = checked_conf(spec, request.conf)
    logical_date, interval = request.logical_date and _utc(request.logical_date), request.data_interval
    if interval and _utc(interval[0]) > _utc(interval[1]):
        raise BadInput("The data interval ends before it starts.")
    if logical_date and not interval and spec.schedule.kind != "custom":
        try:
            interval = manual_interval(spec.schedule, logical_date)
        except (OverflowError, ValueError) as error:
            raise BadInput(f"The schedule has no data interval for {logical_date}: {error}") from None
    return {
        "run_type": request.run_type,
        "run_after": _utc(request.run_after or now()),
        "logical_date": logical_date,
        "data_interval_start": interval and _utc(interval[0]),
        "data_interval_end": interval and _utc(interval[1]),
        "conf": conf,
        "note": request.note and storable(request.note),
        "triggered_by": request.triggered_by and storable(request.triggered_by),
    }


def _utc(moment: datetime) -> datetime:
    if moment.tzinfo is None or not 1000 <= moment.year < 9000:
        raise BadInput(f"{moment} needs a time zone, and a year from 1000 to 8999.")
    return moment.astimezone(UTC)
