"""The home page, and the lists across all DAGs."""

from typing import Any

from rayflow_ui.operations import dags, files, runs
from rayflow_ui.operations.base import Paging
from rayflow_ui.operations.caller import ANY
from rayflow_ui.operations.views import dags as dag_views
from rayflow_ui.operations.views import home as home_views
from rayflow_ui.web.visit import Page, Visit

_RECENT_RUNS = 14


def home(visit: Visit) -> Page:
    caller = visit.caller
    asked, asked_count = home_views.get_questions(caller, Paging(limit=3, order_by=["asked_at"]))
    return Page(
        "home.html",
        "Home",
        now=home_views.get_activity(caller),
        cluster=home_views.get_cluster(caller),
        asked=asked,
        asked_count=asked_count,
        broken=files.get_import_errors(caller, files.FailureFilter(limit=3)),
        most=home_views.COUNTED,
    )


def all_dags(visit: Visit) -> Page:
    state = visit.get("state")
    wanted = visit.wanted(
        dags.DagFilter,
        dag_id_pattern=visit.get("q"),
        tags=visit.some("tag"),
        tags_match_mode="all",
        owners=visit.some("owner"),
        paused={"paused": True, "active": False}.get(state or ""),
        last_dag_run_state=None if state in ("paused", "active") else state,
        order_by=visit.some("order"),
        exclude_stale=False,
    )
    found, rows = dag_views.get_dags_with_runs(visit.caller, wanted, _RECENT_RUNS)
    return Page(
        "dags.html",
        "DAGs",
        wanted=wanted,
        found=found,
        rows=rows,
        slots=_RECENT_RUNS,
        broken=files.get_import_errors(visit.caller, files.FailureFilter(limit=3)),
    )


def all_runs(visit: Visit) -> Page:
    return Page("runs.html", "Runs", **runs_of(visit, ANY))


def runs_of(visit: Visit, dag_id: str) -> dict[str, Any]:
    wanted = visit.wanted(
        runs.RunFilter,
        **{"dag_id_pattern" if dag_id == ANY else "run_id_pattern": visit.get("q")},
        state=visit.some("state"),
        run_type=visit.some("type"),
        run_after_gte=visit.get("from"),
        run_after_lt=visit.get("to"),
        order_by=["-run_after"],
    )
    return {"wanted": wanted, "found": runs.get_dag_runs(visit.caller, dag_id, wanted)}


def all_approvals(visit: Visit) -> Page:
    wanted = visit.wanted(Paging, order_by=["-asked_at"])
    found, total = home_views.get_questions(visit.caller, wanted, answered=visit.get("state") == "answered")
    return Page("approvals.html", "Approvals", wanted=wanted, found=found, total=total)


def import_errors(visit: Visit) -> Page:
    wanted = visit.wanted(files.FailureFilter, filename=visit.get("file"))
    return Page(
        "import_errors.html", "Import errors", wanted=wanted, found=files.get_import_errors(visit.caller, wanted)
    )
