"""Backfills."""

from rayflow_ui.operations import backfills, dags
from rayflow_ui.web.visit import Page, Visit


def every(visit: Visit) -> Page:
    wanted = visit.wanted(backfills.BackfillFilter, state=visit.get("state"), order_by=["-id"])
    return Page("backfills.html", "Backfills", wanted=wanted, found=backfills.list_backfills(visit.caller, wanted))


def one(visit: Visit, backfill_id: int) -> Page:
    backfill = backfills.get_backfill(visit.caller, backfill_id)
    wanted = visit.wanted(backfills.DateFilter, state=visit.some("state"))
    return Page(
        "backfill.html",
        f"Backfill · {backfill.dag_display_name}",
        backfill=backfill,
        dag=dags.get_dag(visit.caller, backfill.dag_id),
        wanted=wanted,
        found=backfills.get_backfill_dates(visit.caller, backfill_id, wanted),
    )
