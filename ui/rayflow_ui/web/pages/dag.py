"""A DAG."""

from calendar import Calendar
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from rayflow.documents import is_document
from rayflow.errors import BadInput
from rayflow.spec import TaskSpec
from rayflow_storage.listings.paging import Record
from rayflow_ui.operations import backfills, dags, events, runs, versions
from rayflow_ui.operations.base import Paging, seconds_between
from rayflow_ui.operations.views import dags as views
from rayflow_ui.operations.views import runs as run_views
from rayflow_ui.web import prose
from rayflow_ui.web.drawing import charts, tasks
from rayflow_ui.web.pages.lists import runs_of
from rayflow_ui.web.visit import Page, Visit, link

_GRID_RUNS = 20
_GRID_ROWS = 100
_CHART_RUNS = 50
_MOST_METRICS = 12
_SOURCE_LINES = 5000


def overview(visit: Visit, dag_id: str) -> Page:
    caller = visit.caller
    dag, spec = dags.get_dag(caller, dag_id), views.get_spec(caller, dag_id)
    grid = views.get_grid(caller, dag_id, _GRID_RUNS, visit.get("until"))
    by_id = {run.run_id: tallies for run, tallies in grid.runs}
    rows = tasks.outline(spec, visit)
    removed = {task_id for tallies in by_id.values() for task_id in tallies} - {task.task_id for task in spec.tasks}
    rows += [tasks.Entry(each, each, TaskSpec(task_id=each, operator="removed")) for each in sorted(removed)]
    wanted = visit.wanted(Paging, limit=_GRID_ROWS)
    if run_id := visit.get("run") or next(reversed(by_id), None):
        chosen = runs.get_dag_run(caller, dag_id, run_id)
        tallies = by_id[run_id] if run_id in by_id else run_views.get_tallies(caller, dag_id, run_id)
        graph = tasks.graph(run_views.get_run_spec(caller, dag_id, run_id), visit, tallies, link(dag_id, run_id))
    else:
        chosen, graph = None, tasks.graph(spec, visit, {}, None)
    return Page(
        "dag/overview.html",
        dag.dag_display_name,
        dag=dag,
        tab="",
        grid=grid,
        longest=max((_seconds(run) or 0 for run, _ in grid.runs), default=0) or 1,
        rows=rows[wanted.offset :][: wanted.limit],
        row_count=len(rows),
        wanted=wanted,
        chosen=chosen,
        graph=graph,
    )


def run_list(visit: Visit, dag_id: str) -> Page:
    return _tab(visit, dag_id, "runs", **runs_of(visit, dags.get_dag(visit.caller, dag_id).dag_id))


def backfill_list(visit: Visit, dag_id: str) -> Page:
    wanted = visit.wanted(backfills.BackfillFilter, dag_id=dag_id, order_by=["-id"])
    return _tab(visit, dag_id, "backfills", wanted=wanted, found=backfills.list_backfills(visit.caller, wanted))


def chart_page(visit: Visit, dag_id: str) -> Page:
    def point(run: Any, value: float, task_id: str | None = None, map_index: int = -1) -> charts.Point:
        name = f"{run.run_after.astimezone(visit.zone):%b %d, %H:%M}"
        return charts.Point(run.run_after.timestamp(), value, name, link(dag_id, run.run_id, task_id, map_index))

    latest = views.get_latest_runs(visit.caller, dag_id, 2 * _CHART_RUNS)[::-1]
    ended = [(run, seconds) for run in latest if (seconds := _seconds(run)) is not None]
    by_task = defaultdict(list)
    grid = views.get_grid(visit.caller, dag_id, _CHART_RUNS)
    for run, tallies in grid.runs:
        for task_id, tally in tallies.items():
            if seconds := tally.seconds:
                by_task[task_id].append((run, seconds))
    slowest = sorted(by_task, key=lambda each: -sum(seconds for _, seconds in by_task[each]))[: charts.MOST_LINES]
    durations = {each: [point(run, seconds, each) for run, seconds in by_task[each]] for each in slowest}
    recorded = defaultdict[str, defaultdict[str, list[charts.Point]]](lambda: defaultdict(list))
    for each in views.get_metrics_over_runs(visit.caller, dag_id):
        if each.value is not None:
            series = each.task_id + (f" [{each.map_index}]" if each.map_index >= 0 else "")
            recorded[each.name][series].append(point(each, each.value, each.task_id, each.map_index))
    return _tab(
        visit,
        dag_id,
        "charts",
        ended=ended,
        scale=charts.Scale.of(0, max((seconds for _, seconds in ended), default=0), is_time=True),
        durations=charts.lines("Slowest tasks", durations, is_time=True),
        metrics=[charts.lines(name, series) for name, series in list(recorded.items())[:_MOST_METRICS]],
        metric_count=len(recorded),
    )


def calendar(visit: Visit, dag_id: str) -> Page:
    latest = [run.run_after for run in views.get_latest_runs(visit.caller, dag_id, 1)]
    today = datetime.now(visit.zone).date()
    last = min([*latest, datetime.now(UTC)]).astimezone(visit.zone)
    # Twelve months: a given year, or those up to the latest run.
    end = 12 * year + 11 if (year := visit.number("year")) else 12 * last.year + last.month - 1
    if not 1000 <= end // 12 < 9000:
        raise BadInput("The year must be from 1000 to 8999.")
    *months, after = [date(number // 12, number % 12 + 1, 1) for number in range(end - 11, end + 2)]
    days = [months[0] + timedelta(days=number) for number in range((after - months[0]).days + 1)]
    edges = [datetime.combine(day, time(), visit.zone) for day in days]
    counts = views.count_runs_between(visit.caller, dag_id, edges)
    filled = {days[n]: (counts[n], edges[n], edges[n + 1]) for n in range(len(days) - 1) if n in counts}
    sheets = [(month, list(Calendar().itermonthdates(month.year, month.month))) for month in months]
    return _tab(visit, dag_id, "calendar", sheets=sheets, filled=filled, today=today, year=months[-1].year)


def docs(visit: Visit, dag_id: str) -> Page:
    return _tab(visit, dag_id, "docs", spec=views.get_spec(visit.caller, dag_id))


def source(visit: Visit, dag_id: str) -> Page:
    found = versions.get_dag_source(visit.caller, dag_id, visit.number("version"))
    is_yaml = is_document(dags.get_dag(visit.caller, dag_id).relative_fileloc)
    lines, wanted = prose.code_lines(found.content, is_yaml), visit.wanted(Paging, limit=_SOURCE_LINES)
    shown = lines[wanted.offset :][: wanted.limit]
    return _tab(visit, dag_id, "source", source=found, lines=shown, line_count=len(lines), wanted=wanted)


def version_list(visit: Visit, dag_id: str) -> Page:
    caller, wanted = visit.caller, visit.wanted(versions.VersionFilter, order_by=["-version_number"], limit=20)
    found = versions.get_dag_versions(caller, dags.get_dag(caller, dag_id).dag_id, wanted)
    # With the first of the next page, which the last of this one is compared with.
    more = versions.get_dag_versions(caller, dag_id, wanted.model_copy(update={"limit": wanted.limit + 1}))
    numbers = [each.version_number for each in more.dag_versions]
    new = visit.number("version") or next(iter(numbers), None)
    old = visit.number("against") or next((each for each in numbers if new and each < new), None)
    texts = [versions.get_dag_source(caller, dag_id, each).content for each in (old, new) if old and new]
    changes = prose.differences(*texts) if texts else None
    return _tab(visit, dag_id, "versions", wanted=wanted, found=found, old=old, new=new, changes=changes)


def audit(visit: Visit, dag_id: str) -> Page:
    wanted = visit.wanted(events.EventFilter, dag_id=dag_id, order_by=["-event_log_id"])
    return _tab(visit, dag_id, "audit", wanted=wanted, found=events.get_event_logs(visit.caller, wanted))


def _tab(visit: Visit, dag_id: str, tab: str, **context: object) -> Page:
    dag = dags.get_dag(visit.caller, dag_id)
    return Page(f"dag/{tab}.html", f"{tab.title()} · {dag.dag_display_name}", dag=dag, tab=tab, **context)


def _seconds(run: Record) -> float | None:
    return seconds_between(run.started_at, run.ended_at)
