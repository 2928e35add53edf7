"""The editor's page, the answers to its script, and the form that begins a pipeline."""

import re
from contextlib import suppress
from hashlib import sha256
from operator import attrgetter
from typing import Any
from urllib.parse import urlencode

from rayflow.errors import BadInput, Conflict, NotFound
from rayflow_ui.inputs import parse_json
from rayflow_ui.operations import dags, palette, pipelines, teams
from rayflow_ui.operations.base import MAX_PAGE, Input, Paging
from rayflow_ui.operations.caller import Role
from rayflow_ui.web.editor import canvas
from rayflow_ui.web.editor.draft import Draft, Edit
from rayflow_ui.web.forms import Dialog, Field, Values
from rayflow_ui.web.rendering import draw
from rayflow_ui.web.visit import Page, Visit, checked, link

_BLANK = "tasks: {}\n"


class Request(Input):
    text: str
    chosen: str | None = None
    edit: Edit | None = None
    saves: bool = False
    base: str | None = None  # The digest of the stored text that a save is meant to replace. None, if there is none.


def begin(visit: Visit) -> Dialog:
    """It stores nothing: a pipeline exists from its first save."""
    caller = visit.caller
    caller.require(Role.USER)

    def act(values: Values) -> str:
        draft = _new(visit, values.text("dag_id") or "", values.text("team"))
        return _address(draft)

    names = sorted(caller.teams)
    if caller.is_admin:
        names = [each.name for each in teams.get_teams(caller, Paging(limit=MAX_PAGE)).teams]
    options = dict.fromkeys([""] * (not caller.teams), "No team") | {name: name for name in names}
    fields = [Field("dag_id", "DAG id", is_required=True, hint="Letters, digits, dashes, dots and underscores.")]
    fields += [Field("team", "Team", "select", min(caller.teams, default=""), options=options)] * (len(options) > 1)
    return Dialog("New pipeline", "A DAG that you draw, or write as YAML", "Open the editor", act, "/dags", fields)


def editor(visit: Visit, dag_id: str) -> Page:
    """With `new` in the address, a pipeline that does not exist begins blank."""
    caller = visit.caller
    caller.require(Role.USER)
    if stored := _stored(visit, dag_id) if visit.get("new") else pipelines.get_pipeline(caller, dag_id):
        caller.require_team(stored.team, f"DAG {dag_id!r}")
        draft = Draft(caller, dag_id, stored.team, stored.source)
    else:
        draft = _new(visit, dag_id, visit.get("team"))
    offered = draft.offered()
    return Page(
        "editor/page.html",
        f"Edit · {dag_id}",
        draft=draft,
        stored=stored,
        start={"address": _address(draft), "text": draft.text, "base": _digest(stored)},
        operators=[(each, canvas.icon_of(each.label)) for each in sorted(offered.operators, key=attrgetter("label"))],
        patterns=offered.patterns,
    )


def answer(visit: Visit, body: bytes, dag_id: str) -> dict[str, Any]:
    caller = visit.caller
    caller.require(Role.USER)
    if not isinstance(given := parse_json(body, "The body"), dict):
        raise BadInput("The body must be a JSON object.")
    asked, stored = checked(Request, **given), _stored(visit, dag_id)
    team = stored.team if stored and not visit.get("team") else palette.chosen_team(caller, visit.get("team"))
    draft, told = Draft(caller, dag_id, team, asked.text, asked.chosen), dict[str, Any]()
    try:
        if asked.edit:
            draft, told["warning"] = draft.edited(asked.edit)
        if asked.saves:
            told |= _save(visit, draft, asked.base)
    except (BadInput, Conflict) as error:
        told["problem"] = str(error)
    html = draw(Page("editor/drawn.html", "", draft=draft), visit)
    return told | {"text": draft.text, "chosen": draft.step.name if draft.step else None, "html": html}


def _save(visit: Visit, draft: Draft, base: str | None) -> dict[str, Any]:
    if draft.faults:
        raise BadInput("Nothing was saved. Mend the problems first.")
    if _stored(visit, draft.dag_id) is None:
        _require_free(visit, draft.dag_id)
    try:
        saved = pipelines.put_pipeline(draft.caller, draft.dag_id, draft.body, draft.team, base or pipelines.NOTHING)
    except pipelines.Overtaken:
        if (stored := _stored(visit, draft.dag_id)) is None:
            words = "Someone has deleted this pipeline since you opened it."
        elif base is None:
            words = "Someone has made a pipeline with this id since you began."
        else:
            words = f"Someone has saved version {stored.version_number} since you opened this."
        return {"conflict": {"words": f"Nothing was saved. {words}", "base": _digest(stored)}}
    base = sha256(draft.text.lstrip("\ufeff").encode()).hexdigest()
    told: dict[str, Any] = {"saved": {"version": saved.version_number, "base": base}}
    if saved.is_pinned:
        told["warning"] = "It is saved, but the DAG is rolled back. Runs get the older version until that is undone."
    return told


def _new(visit: Visit, dag_id: str, team: str | None) -> Draft:
    if not re.fullmatch(r"(?!\.+$)[\w.-]{1,250}", dag_id):
        raise BadInput("A DAG id is up to 250 letters, digits, dashes, dots and underscores.")
    _require_free(visit, dag_id)
    draft = Draft(visit.caller, dag_id, palette.chosen_team(visit.caller, team), _BLANK)
    pipelines.validate_pipeline(visit.caller, dag_id, draft.body, draft.team)  # It refuses a hidden team's id.
    return draft


def _require_free(visit: Visit, dag_id: str) -> None:
    with suppress(NotFound):
        dags.get_dag(visit.caller, dag_id)
        raise Conflict(f"There is a DAG {dag_id!r} already. Choose another id.")


def _stored(visit: Visit, dag_id: str) -> pipelines.PipelineSource | None:
    with suppress(NotFound):
        return pipelines.get_pipeline(visit.caller, dag_id)
    return None


def _digest(stored: pipelines.PipelineSource | None) -> str | None:
    """Not the version's number, which begins again when a pipeline is deleted and made anew."""
    return sha256(stored.source.encode()).hexdigest() if stored else None


def _address(draft: Draft) -> str:
    return f"{link(draft.dag_id)}/edit?{urlencode({'new': 1} | ({'team': draft.team} if draft.team else {}))}"
