"""A task instance, or the list of a mapped task's."""

from collections import defaultdict
from urllib.parse import quote

from starlette.responses import StreamingResponse

from rayflow.errors import NotFound
from rayflow.states import FINISHED
from rayflow_ui.operations import approvals, dags, instances, outputs, runs
from rayflow_ui.operations.base import Paging
from rayflow_ui.operations.views import logs
from rayflow_ui.operations.views import runs as views
from rayflow_ui.web.drawing import charts
from rayflow_ui.web.pages import run as run_pages
from rayflow_ui.web.visit import Page, Visit, checked

_MOST_METRICS = 12


def log(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Page:
    if map_index < 0 and views.is_expanded(visit.caller, dag_id, run_id, task_id):
        return _mapped(visit, dag_id, run_id, task_id)
    page = _tab(visit, dag_id, run_id, task_id, map_index, "log")
    shown = page.context["shown"]
    wanted = checked(
        logs.LogPart, search=visit.get("q"), **{name: visit.get(name) for name in ("before", "after", "at")}
    )
    found = logs.get_log_part(visit.caller, dag_id, run_id, task_id, map_index, shown.try_number, wanted)
    focus = wanted.at
    if shown.error and wanted == logs.LogPart():
        starts = (str(line.place) for line in reversed(found.window.lines) if "Traceback (most recent" in line.text)
        focus = next(starts, None)
    page.context |= {"log": found, "part": wanted, "focus": focus}
    return page


def download(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> StreamingResponse:
    number = visit.number("try_number") or 1
    pieces = outputs.read_log(visit.caller, dag_id, run_id, task_id, number, map_index)
    name = ".".join([dag_id, task_id, *[str(map_index)] * (map_index >= 0), f"try{number}", "log"])
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return StreamingResponse(iter(pieces), media_type="text/plain", headers=headers)


def details(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Page:
    page = _tab(visit, dag_id, run_id, task_id, map_index, "details")
    known = views.get_run_spec(visit.caller, dag_id, run_id).tasks
    page.context["task"] = next(each for each in known if each.task_id == task_id)
    return page


def xcom_list(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Page:
    wanted = visit.wanted(Paging, limit=20)
    found, total = views.get_xcom_previews(visit.caller, dag_id, run_id, task_id, map_index, wanted)
    return _tab(visit, dag_id, run_id, task_id, map_index, "xcoms", found=found, total=total, wanted=wanted)


def metric_charts(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Page:
    stepped, single = defaultdict[str, defaultdict[str, list[charts.Point]]](lambda: defaultdict(list)), {}
    for each in views.get_metric_steps(visit.caller, dag_id, run_id, task_id, map_index):
        if each.step is None:
            single[each.name] = each.value
        elif each.value is not None:
            stepped[each.name][f"try {each.try_number}"].append(
                charts.Point(each.step, each.value, f"step {each.step}")
            )
    drawn = [charts.lines(name, dict(reversed(tries.items()))) for name, tries in list(stepped.items())[:_MOST_METRICS]]
    return _tab(
        visit, dag_id, run_id, task_id, map_index, "metrics", metrics=drawn, metric_count=len(stepped), single=single
    )


def _tab(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int, tab: str, **context: object) -> Page:
    caller, ids = visit.caller, (dag_id, run_id, task_id, map_index)
    latest = views.get_instance(caller, *ids)
    tries = {each.try_number: each for each in instances.get_task_instance_tries(caller, *ids).task_instances}
    number = visit.number("try_number") or latest.try_number
    if number not in tries:
        raise NotFound(f"Task {task_id!r} has no try {number} in this run.")
    is_waiting = latest.state not in (*FINISHED, "running")
    question = approvals.ApprovalFilter(task_id=task_id, map_index=map_index)
    links = outputs.get_extra_links(caller, *ids).extra_links
    return Page(
        f"task/{tab}.html",
        f"{task_id} · {latest.dag_display_name}",
        dag=dags.get_dag(caller, dag_id),
        instance=latest,
        tab=tab,
        tries=[tries[each] for each in sorted(tries) if each],
        shown=tries[number],
        placements=views.get_placements(caller, *ids),
        waiting=run_pages.reasons(visit, *ids) if is_waiting else [],
        asked=approvals.get_hitl_details(caller, dag_id, run_id, question).hitl_details,
        links={name: url for name, url in links.items() if url.lower().startswith(("http://", "https://"))},
        **context,
    )


def _mapped(visit: Visit, dag_id: str, run_id: str, task_id: str) -> Page:
    dag, run = dags.get_dag(visit.caller, dag_id), runs.get_dag_run(visit.caller, dag_id, run_id)
    return Page(
        "task/mapped.html",
        f"{task_id} · {dag.dag_display_name}",
        dag=dag,
        run=run,
        task_id=task_id,
        whole=views.get_tallies(visit.caller, dag_id, run_id).get(task_id),
        waiting=[] if run.end_date else run_pages.reasons(visit, dag_id, run_id, task_id),
        **run_pages.instances_of(visit, dag_id, run_id, task_id),
    )
