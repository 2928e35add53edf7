"""The home page, and the lists across all DAGs."""

from typing import Any

from rayflow_ui.operations import approvals, dags, files, runs
from rayflow_ui.operations.caller import ANY
from rayflow_ui.operations.views import dags as dag_views
from rayflow_ui.operations.views import home as home_views
from rayflow_ui.web.visit import Page, Visit

_RECENT_RUNS = 14
_UNANSWERED: dict[str, Any] = {"response_received": False, "state": ["deferred"]}


def home(visit: Visit) -> Page:
    caller = visit.caller
    return Page(
        "home.html",
        "Home",
        now=home_views.get_activity(caller),
        cluster=home_views.get_cluster(caller),
        asked=approvals.get_hitl_details(caller, ANY, ANY, approvals.ApprovalFilter(limit=3, **_UNANSWERED)),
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
    which = {"response_received": True} if visit.get("state") == "answered" else _UNANSWERED
    wanted = visit.wanted(approvals.ApprovalFilter, order_by=["-created_at"], **which)
    found = approvals.get_hitl_details(visit.caller, ANY, ANY, wanted)
    return Page("approvals.html", "Approvals", wanted=wanted, found=found)


def import_errors(visit: Visit) -> Page:
    wanted = visit.wanted(files.FailureFilter, filename=visit.get("file"))
    return Page(
        "import_errors.html", "Import errors", wanted=wanted, found=files.get_import_errors(visit.caller, wanted)
    )
