"""Triggering, pausing, rolling back and deleting DAGs."""

import json
from collections.abc import Mapping
from typing import Any

from rayflow.errors import BadInput
from rayflow.sdk.masking import MASK
from rayflow_ui.operations import assets, dags, deleting, runs, versions
from rayflow_ui.operations.caller import Role
from rayflow_ui.web import params
from rayflow_ui.web.actions import own_dag
from rayflow_ui.web.forms import Dialog, Field, Values
from rayflow_ui.web.visit import Visit, checked, link


def trigger(visit: Visit, dag_id: str) -> Dialog:
    """`like` in the address names a run whose conf the form begins with."""
    caller, dag = visit.caller, own_dag(visit, dag_id)
    known = dags.get_dag_details(caller, dag_id).params
    given = runs.get_dag_run(caller, dag_id, like).conf if (like := visit.get("like")) else {}
    own = params.fields_for(known, given, visit.zone)
    hidden = [name for name in given if runs.has_mask(given[name], name)]

    def act(values: Values) -> str:
        conf = params.read(own, values) | values.mapping("conf")
        for name in hidden:
            if runs.has_mask(conf.get(name), name):
                raise BadInput(f"{name[:60]!r} still has {MASK} in place of a secret. Write it out.")
        new = checked(
            runs.NewRun,
            conf=conf,
            dag_run_id=values.text("run_id"),
            logical_date=values.time("logical_date"),
            note=values.text("note"),
        )
        run = runs.trigger_dag_run(caller, dag_id, new)
        unpause_if_asked(visit, dag_id, values)
        return link(dag_id, run.dag_run_id)

    fields = [
        *(each.field for each in own),
        *unpause_field(dag),
        Field("logical_date", f"Logical date ({visit.zone})", "time", is_half=True, is_advanced=True),
        Field("run_id", "Run id", is_half=True, is_advanced=True),
        conf_field({name: value for name, value in given.items() if name not in known}),
        Field("note", "Note", is_advanced=True),
    ]
    words = "" if own else "This DAG has no params."
    if hidden:
        words = f"The run's secrets are not copied. Write them out where {MASK} stands, in {', '.join(hidden)}."
    return Dialog("Trigger a run", dag.dag_display_name, "Trigger", act, link(dag_id), fields, words=words)


def unpause_field(dag: dags.Dag) -> list[Field]:
    hint = "It is paused, so its runs would wait." + " Its schedule then starts too." * dag.timetable_periodic
    return [Field("unpause", "Unpause the DAG", "flag", True, hint=hint)] * dag.is_paused


def unpause_if_asked(visit: Visit, dag_id: str, values: Values) -> None:
    if values.flag("unpause"):
        dags.patch_dag(visit.caller, dag_id, dags.DagChange(is_paused=False))


def conf_field(conf: Mapping[str, Any]) -> Field:
    text = json.dumps(conf, indent=2, ensure_ascii=False) if conf else None
    return Field("conf", "More conf", "json", text, hint="A JSON object.", is_advanced=not conf)


def pause(visit: Visit, dag_id: str) -> Dialog:
    dag = own_dag(visit, dag_id)

    def act(values: Values) -> None:
        dags.patch_dag(visit.caller, dag_id, dags.DagChange(is_paused=values.flag("paused")))

    fields = [Field("paused", "Paused", "flag", dag.is_paused)]
    return Dialog("Pause or unpause", dag.dag_display_name, "Save", act, link(dag_id), fields)


def roll_back(visit: Visit, dag_id: str) -> Dialog:
    """With no `version` in the address, it undoes that."""
    dag, number = own_dag(visit, dag_id, Role.OPERATOR), visit.number("version")

    def act(_: Values) -> None:
        versions.roll_back_dag(visit.caller, dag_id, checked(versions.Rollback, version_number=number))

    if number is None:
        title, button, words = "Follow the file again", "Follow the file", "New runs get whatever the file says."
    else:
        title, button = f"Roll back to version {number}", "Roll back"
        words = f"New runs get version {number}, whatever the file says, until you undo this. Other runs keep theirs."
    return Dialog(title, dag.dag_display_name, button, act, f"{link(dag_id)}/versions", words=words)


def delete(visit: Visit, dag_id: str) -> Dialog:
    dag = own_dag(visit, dag_id, Role.OPERATOR)

    def act(_: Values) -> str:
        deleting.delete_dag(visit.caller, dag_id)
        return "/dags"

    words = "Its runs, logs and versions are deleted for good. If a file still defines it, it comes back without them."
    return Dialog("Delete this DAG", dag.dag_display_name, "Delete", act, link(dag_id), words=words, is_dangerous=True)


def post_event(visit: Visit, asset_id: int) -> Dialog:
    visit.caller.require(Role.USER)
    asset = assets.get_asset(visit.caller, asset_id)

    def act(values: Values) -> None:
        assets.create_asset_event(
            visit.caller, checked(assets.NewEvent, asset_id=asset_id, extra=values.mapping("extra"))
        )

    fields = [Field("extra", "Extra", "json", hint="A JSON object.")]
    words = "The DAGs that wait for this asset take it as updated."
    return Dialog("Post an event", asset.name, "Post event", act, f"/assets/{asset_id}", fields, words=words)
