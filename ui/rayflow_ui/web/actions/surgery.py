"""Changing runs and task instances by hand."""

from functools import partial

from rayflow.errors import BadInput
from rayflow_ui.operations import approvals, deleting, runs, surgery
from rayflow_ui.operations.instances import Instances
from rayflow_ui.web import params
from rayflow_ui.web.actions import own_dag
from rayflow_ui.web.forms import Dialog, Field, Values
from rayflow_ui.web.visit import Page, Visit, checked, link

_REACH = {"downstream": "Downstream", "upstream": "Upstream", "past": "Past runs", "future": "Future runs"}


def clear_run(visit: Visit, dag_id: str, run_id: str) -> Dialog:
    run = _own_run(visit, dag_id, run_id)
    options = {"failed": "Failed tasks", "all": "All tasks"}
    which = Field("which", "Run again", "choice", "failed" if run.state == "failed" else "all", options=options)
    return _clearing(visit, run, "Clear this run", run_id, [which], link(dag_id, run_id), None)


def clear_task(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Dialog:
    run = _own_run(visit, dag_id, run_id)
    which = Field("which", "Of those", "choice", "all", options={"all": "All", "failed": "Only failed"})
    named = task_id if map_index < 0 else (task_id, map_index)
    fields, home = [_reach_field(run, ["downstream"]), which], link(dag_id, run_id, task_id, map_index)
    return _clearing(visit, run, "Clear this task", _name(task_id, map_index), fields, home, [named])


def _clearing(
    visit: Visit, run: runs.Run, title: str, subject: str, fields: list[Field], home: str, named: list[object] | None
) -> Dialog:
    def clear(values: Values, *, dry_run: bool) -> Instances:
        asked = checked(
            surgery.Clearing,
            dry_run=dry_run,
            dag_run_id=run.dag_run_id,
            task_ids=named,
            only_failed=values.text("which") == "failed",
            run_on_latest_version=values.flag("latest"),
            **_reach(values),
        )
        return surgery.clear_task_instances(visit.caller, run.dag_id, asked)

    def act(values: Values) -> None:
        if not clear(values, dry_run=False).total_entries:
            raise BadInput("No task instance matches, so nothing was cleared.")

    current, own = own_dag(visit, run.dag_id).version_number, run.dag_versions[0].version_number
    if current != own:
        fields = [*fields, Field("latest", f"Use version {current}", "flag", hint=f"The run has version {own}.")]
    preview = partial(_preview, partial(clear, dry_run=True), "will run again")
    return Dialog(title, subject, "Clear", act, home, fields, preview=preview)


def mark_task(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Dialog:
    run, index = _own_run(visit, dag_id, run_id), None if map_index < 0 else map_index

    def mark(values: Values, *, dry_run: bool) -> Instances:
        asked = checked(surgery.Marking, new_state=values.exact("state"), **_reach(values))
        return surgery.patch_task_instance(visit.caller, dag_id, run_id, task_id, asked, index, dry_run=dry_run)

    def act(values: Values) -> None:
        mark(values, dry_run=False)

    fields = [_state_field("success", "failed", "skipped"), _reach_field(run, [])]
    preview, home = (
        partial(_preview, partial(mark, dry_run=True), "will change"),
        link(dag_id, run_id, task_id, map_index),
    )
    return Dialog("Mark this task", _name(task_id, map_index), "Mark", act, home, fields, preview=preview)


def mark_run(visit: Visit, dag_id: str, run_id: str) -> Dialog:
    _own_run(visit, dag_id, run_id)

    def act(values: Values) -> None:
        runs.patch_dag_run(visit.caller, dag_id, run_id, checked(runs.RunChange, state=values.exact("state")))

    words = "Success marks all of its tasks. Failed stops those that are unfinished."
    fields = [_state_field("success", "failed")]
    return Dialog("Mark this run", run_id, "Mark", act, link(dag_id, run_id), fields, words=words)


def note_run(visit: Visit, dag_id: str, run_id: str) -> Dialog:
    fields = [Field("note", "Note", "lines", _own_run(visit, dag_id, run_id).note)]

    def act(values: Values) -> None:
        runs.patch_dag_run(visit.caller, dag_id, run_id, checked(runs.RunChange, note=values.text("note")), ("note",))

    return Dialog("Note on this run", run_id, "Save", act, link(dag_id, run_id), fields)


def cancel_run(visit: Visit, dag_id: str, run_id: str) -> Dialog:
    _own_run(visit, dag_id, run_id)

    def act(_: Values) -> None:
        runs.cancel_dag_run(visit.caller, dag_id, run_id)

    words = "Its tasks are stopped and it fails. Teardown tasks still run."
    return Dialog("Cancel this run", run_id, "Cancel run", act, link(dag_id, run_id), words=words, is_dangerous=True)


def delete_run(visit: Visit, dag_id: str, run_id: str) -> Dialog:
    _own_run(visit, dag_id, run_id)

    def act(_: Values) -> str:
        deleting.delete_dag_run(visit.caller, dag_id, run_id)
        return link(dag_id)

    words = "It is deleted for good, with its logs and values."
    return Dialog("Delete this run", run_id, "Delete", act, link(dag_id, run_id), words=words, is_dangerous=True)


def answer(visit: Visit, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Dialog:
    """The address may suggest an answer, as in the links that tasks make."""
    own_dag(visit, dag_id)
    index = map_index if (given := visit.number("map_index")) is None else max(given, -1)
    asked = approvals.get_hitl_detail(visit.caller, dag_id, run_id, task_id, index)
    suggested = {
        name: params.suggested(visit.query[name], param) for name, param in asked.params.items() if name in visit.query
    }
    own = params.fields_for(asked.params, suggested, visit.zone)

    def act(values: Values) -> None:
        if not values.flag("options"):
            raise BadInput("Choose an answer.")
        chosen = approvals.Answer(chosen_options=values.some("options"), params_input=params.read(own, values))
        approvals.update_hitl_detail(visit.caller, dag_id, run_id, task_id, index, chosen)

    first = visit.query.getlist("_options") or asked.defaults or asked.options * (len(asked.options) == 1)
    options = {each: each for each in asked.options}
    fields = [*(each.field for each in own)]
    fields.append(Field("options", "Answer", "choices" if asked.multiple else "choice", first, options=options))
    subject, home = f"{dag_id} · {_name(task_id, index)}", link(dag_id, run_id, task_id, index)
    return Dialog(asked.subject, subject, "Send answer", act, home, fields, markdown=asked.body)


def _own_run(visit: Visit, dag_id: str, run_id: str) -> runs.Run:
    own_dag(visit, dag_id)
    return runs.get_dag_run(visit.caller, dag_id, run_id)


def _name(task_id: str, map_index: int) -> str:
    return task_id if map_index < 0 else f"{task_id} [{map_index}]"


def _state_field(*states: str) -> Field:
    return Field("state", "As", "choice", states[0], options={state: state.title() for state in states})


def _reach_field(run: runs.Run, chosen: list[str]) -> Field:
    options = _REACH if run.logical_date else dict(list(_REACH.items())[:2])
    return Field("reach", "Together with", "choices", chosen, options=options)


def _reach(values: Values) -> dict[str, bool]:
    return {f"include_{name}": name in values.some("reach") for name in _REACH}


def _preview(find: partial[Instances], outcome: str, values: Values) -> Page:
    return Page("previews/instances.html", "", found=find(values), outcome=outcome)
