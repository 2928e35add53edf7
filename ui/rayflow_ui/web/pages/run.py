"""A run."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rayflow.errors import Unavailable
from rayflow_storage.logs import RUN_LOG
from rayflow_storage.views.progress import Tallies, Tally
from rayflow_ui.operations import assets, dags, instances, runs, why
from rayflow_ui.operations.base import Paging
from rayflow_ui.operations.views import logs
from rayflow_ui.operations.views import runs as views
from rayflow_ui.web.drawing import charts, tasks
from rayflow_ui.web.visit import Page, Visit, link

_GANTT_ROWS = 200
_NAMED = 3


@dataclass(frozen=True)
class Span:
    """One try, or all instances of a mapped task or group. In seconds since the run began."""

    state: str
    ready: float
    start: float
    end: float


def graph_page(visit: Visit, dag_id: str, run_id: str) -> Page:
    page = _tab(visit, dag_id, run_id, "graph")
    spec = views.get_run_spec(visit.caller, dag_id, run_id)
    page.context["graph"] = tasks.graph(spec, visit, page.context["tallies"], link(dag_id, run_id))
    return page


def gantt(visit: Visit, dag_id: str, run_id: str) -> Page:
    page, wanted = _tab(visit, dag_id, run_id, "gantt"), visit.wanted(Paging, limit=_GANTT_ROWS)
    run, tallies = page.context["run"], page.context["tallies"]
    entries = tasks.outline(views.get_run_spec(visit.caller, dag_id, run_id), visit)
    shown = entries[wanted.offset :][: wanted.limit]
    tries = defaultdict[str, list[Tally]](list)
    for row in views.get_earlier_tries(visit.caller, dag_id, run_id, [each.name for each in shown if each.task]):
        times = (each and each.timestamp() for each in (row.scheduled_at, row.started_at, row.ended_at))
        tries[row.task_id].append(Tally({row.state or "failed": 1}, False, *times))
    whole = Tally.of([*tallies.values(), *(each for own in tries.values() for each in own)])
    now = run.end_date.timestamp() if run.end_date else time.time()
    zero = whole.scheduled or whole.started or now
    rows = []
    for entry in shown:
        latest = entry.tally(tallies)
        own = [*tries[entry.name], latest] if entry.task else [latest]
        rows.append((entry, latest, [span for each in own if each and (span := _span(each, zero, now))]))
    end = max(whole.ended or zero, zero if run.end_date else now) - zero
    scale = charts.Scale.of(0, end, is_time=True, steps=8)
    page.context |= {"rows": rows, "row_count": len(entries), "wanted": wanted, "scale": scale}
    return page


def instance_list(visit: Visit, dag_id: str, run_id: str) -> Page:
    return _tab(visit, dag_id, run_id, "tasks", **instances_of(visit, dag_id, run_id))


def instances_of(visit: Visit, dag_id: str, run_id: str, task_id: str | None = None) -> dict[str, Any]:
    wanted = visit.wanted(instances.MappedFilter, state=visit.some("state"))
    return {"wanted": wanted, "found": views.get_instances(visit.caller, dag_id, run_id, task_id, wanted)}


def details(visit: Visit, dag_id: str, run_id: str) -> Page:
    causes = assets.get_upstream_asset_events(visit.caller, dag_id, run_id, assets.EventFilter(limit=20))
    log = logs.get_log_part(visit.caller, dag_id, run_id, RUN_LOG, -1, 0, logs.LogPart())
    return _tab(visit, dag_id, run_id, "details", causes=causes.asset_events, log=log)


def reasons(
    visit: Visit, dag_id: str, run_id: str, task_id: str | None = None, map_index: int | None = None
) -> list[why.Reason] | None:
    """None if the scheduler cannot be asked."""
    with suppress(Unavailable):
        return why.why(visit.caller, dag_id, run_id, task_id, map_index).waiting
    return None


def _tab(visit: Visit, dag_id: str, run_id: str, tab: str, **context: object) -> Page:
    caller = visit.caller
    run, tallies = runs.get_dag_run(caller, dag_id, run_id), views.get_tallies(caller, dag_id, run_id)
    whole = Tally.of(tallies.values())
    waiting = [] if run.end_date else reasons(visit, dag_id, run_id)
    return Page(
        f"run/{tab}.html",
        f"{run_id} · {run.dag_display_name}",
        dag=dags.get_dag(caller, dag_id),
        run=run,
        tab=tab,
        tallies=tallies,
        whole=whole,
        failures=views.get_failures(caller, dag_id, run_id, _NAMED) if "failed" in whole.counts else [],
        waiting=waiting and _worth_telling(waiting, tallies, whole),
        **context,
    )


def _worth_telling(waiting: list[why.Reason], tallies: Tallies, whole: Tally) -> list[why.Reason]:
    """That a task waits for those before it shows in the graph."""
    begun = [each for each in waiting if each.task_id in tallies and tallies[each.task_id].state != "none"]
    return sorted(begun, key=lambda each: not each.stuck)[:_NAMED] or waiting[: "running" not in whole.counts]


def _span(tally: Tally, zero: float, now: float) -> Span | None:
    if not (ready := tally.scheduled or tally.started):
        return None
    is_over = tally.seconds is not None or tally.state == "up_for_retry" or tally.done == tally.total
    end = (tally.ended or tally.started or ready) if is_over else now
    start = tally.started if tally.started and tally.started >= ready else end
    return Span(tally.state, ready - zero, start - zero, max(start, end) - zero)
