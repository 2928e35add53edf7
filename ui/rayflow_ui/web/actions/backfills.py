"""Starting and steering backfills."""

from datetime import datetime, timedelta

from rayflow.errors import BadInput
from rayflow_ui.operations import backfills
from rayflow_ui.operations.caller import Role
from rayflow_ui.web.actions import own_dag
from rayflow_ui.web.actions.dags import conf_field, unpause_field, unpause_if_asked
from rayflow_ui.web.forms import Dialog, Field, Values
from rayflow_ui.web.visit import Page, Visit, checked, link

_AGAIN = {"none": "Leave them", "failed": "Redo failed", "completed": "Redo all"}


def create(visit: Visit, dag_id: str) -> Dialog:
    dag, now = own_dag(visit, dag_id), datetime.now(visit.zone)

    def asked(values: Values) -> backfills.NewBackfill:
        if not (values.text("from") and values.text("to")):
            raise BadInput("Give the first and the last date.")
        task_ids = (values.text("tasks") or "").replace(",", " ").split()
        return checked(
            backfills.NewBackfill,
            dag_id=dag_id,
            from_date=values.time("from"),
            to_date=values.time("to"),
            reprocess_behavior=values.text("again"),
            max_active_runs=values.text("at_once") or 10,
            run_backwards=values.flag("backwards"),
            task_ids=task_ids or None,
            include_downstream=bool(task_ids) and values.flag("downstream"),
            dag_run_conf=values.mapping("conf"),
        )

    def act(values: Values) -> str:
        created = backfills.create_backfill(visit.caller, asked(values))
        unpause_if_asked(visit, dag_id, values)
        return f"/backfills/{created.id}"

    def preview(values: Values) -> Page:
        return Page("previews/dates.html", "", found=backfills.create_backfill_dry_run(visit.caller, asked(values)))

    fields = [
        Field("from", f"From ({visit.zone})", "time", f"{now - timedelta(days=7):%Y-%m-%d}T00:00", is_half=True),
        Field("to", "To", "time", f"{now:%Y-%m-%dT%H:%M}", is_half=True),
        Field("again", "Dates that have a run already", "choice", "none", options=_AGAIN),
        *unpause_field(dag),
        Field("at_once", "Runs at once", "number", 10, attributes={"min": 1}, is_advanced=True),
        Field("backwards", "Newest first", "flag", is_advanced=True),
        Field("tasks", "Only these tasks or groups", hint="Their ids, with spaces between.", is_advanced=True),
        Field("downstream", "With all that follows those", "flag", True, is_advanced=True),
        conf_field({}),
    ]
    return Dialog("Backfill", dag.dag_display_name, "Start backfill", act, link(dag_id), fields, preview=preview)


def pause(visit: Visit, backfill_id: int) -> Dialog:
    backfill = _own(visit, backfill_id)

    def act(values: Values) -> None:
        (backfills.pause_backfill if values.flag("paused") else backfills.unpause_backfill)(visit.caller, backfill_id)

    fields = [Field("paused", "Paused", "flag", backfill.is_paused)]
    return Dialog("Pause or resume", backfill.dag_display_name, "Save", act, f"/backfills/{backfill_id}", fields)


def cancel(visit: Visit, backfill_id: int) -> Dialog:
    name, home = _own(visit, backfill_id).dag_display_name, f"/backfills/{backfill_id}"

    def act(_: Values) -> None:
        backfills.cancel_backfill(visit.caller, backfill_id)

    words = "Its unfinished runs fail, and it starts no more."
    return Dialog("Cancel this backfill", name, "Cancel backfill", act, home, words=words, is_dangerous=True)


def _own(visit: Visit, backfill_id: int) -> backfills.Backfill:
    visit.caller.require(Role.USER)
    backfill = backfills.get_backfill(visit.caller, backfill_id)
    own_dag(visit, backfill.dag_id)
    return backfill
