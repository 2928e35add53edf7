"""Pools, variables and connections. `name` in the address says which to edit; without it, the form makes a new one."""

from collections.abc import Callable

from rayflow.errors import BadInput
from rayflow_ui.operations import pools, secrets, teams, users
from rayflow_ui.operations.base import MAX_PAGE, Paging
from rayflow_ui.operations.caller import ROLES, Caller, Role
from rayflow_ui.web.forms import Dialog, Field, Values
from rayflow_ui.web.visit import Visit, checked

DELETABLE: dict[str, tuple[Callable[[Caller, str], None], str]] = {
    "pool": (pools.delete_pool, "Tasks that use it will not start."),
    "variable": (secrets.delete_variable, "Tasks can no longer read it."),
    "connection": (secrets.delete_connection, "Tasks can no longer use it."),
    "user": (users.delete_user, "Their logins and API tokens end at once."),
    "team": (teams.delete_team, "It must own nothing."),
}

_KEPT = "*** keeps what is stored."


def delete(kind: str, visit: Visit) -> Dialog:
    operation, words = DELETABLE[kind]
    visit.caller.require(ROLES[operation])
    name = named(visit)
    return Dialog(
        f"Delete this {kind}",
        name,
        "Delete",
        lambda _: operation(visit.caller, name),
        f"/admin/{kind}s",
        words=words,
        is_dangerous=True,
    )


def edit_pool(visit: Visit) -> Dialog:
    caller, name = _operator(visit), visit.query.get("name")
    old = vars(pools.get_pool(caller, name)) if name else {}

    def act(values: Values) -> None:
        given = {each: values.text(each) for each in ("slots", "description", "team_name")}
        if name:
            pools.patch_pool(caller, name, checked(pools.PoolChange, **given), tuple(given))
        else:
            pools.post_pool(caller, checked(pools.NewPool, name=values.text("name"), **given))

    slots = Field("slots", "Slots", "number", old.get("slots", 1), hint="-1 is no limit.", is_required=True)
    return editor("pool", name, act, [slots, *_shared_fields(visit, old)])


def edit_variable(visit: Visit) -> Dialog:
    caller, name = _operator(visit), visit.query.get("name")
    old = vars(secrets.get_variable(caller, name)) if name else {}

    def act(values: Values) -> None:
        given = {each: values.text(each) for each in ("description", "team_name")}
        body = checked(secrets.VariableBody, key=name or values.text("name"), value=values.exact("value"), **given)
        secrets.patch_variable(caller, name, body) if name else secrets.post_variable(caller, body)

    value = Field("value", "Value", "lines", old.get("value"), hint=_KEPT if "***" in old.get("value", "") else None)
    return editor("variable", name, act, [value, *_shared_fields(visit, old)])


def edit_connection(visit: Visit) -> Dialog:
    caller, name = _operator(visit), visit.query.get("name")
    old = vars(secrets.get_connection(caller, name)) if name else {}
    fields = [
        Field("conn_type", "Type", "text", old.get("conn_type"), hint="Such as postgres or aws.", is_required=True),
        Field("host", "Host", "text", old.get("host"), is_half=True),
        Field("port", "Port", "number", old.get("port"), is_half=True),
        Field("login", "Login", "text", old.get("login"), is_half=True),
        Field("password", "Password", "password", old.get("password"), is_half=True),
        Field("database", "Schema or database", "text", old.get("database")),
        Field("extra", "Extra", "json", old.get("extra"), hint="A JSON object. " + _KEPT * bool(name)),
        *_shared_fields(visit, old),
    ]

    def act(values: Values) -> None:
        values.mapping("extra")
        given = {each.name: values.text(each.name) for each in fields} | {"password": values.exact("password") or None}
        body = checked(secrets.ConnectionBody, connection_id=name or values.text("name"), **given)
        secrets.patch_connection(caller, name, body) if name else secrets.post_connection(caller, body)

    return editor("connection", name, act, fields)


def editor(kind: str, name: str | None, act: Callable[[Values], None], fields: list[Field]) -> Dialog:
    if name:
        return Dialog(f"Edit this {kind}", name, "Save", act, f"/admin/{kind}s", fields)
    return Dialog(
        f"New {kind}", "", "Create", act, f"/admin/{kind}s", [Field("name", "Name", is_required=True), *fields]
    )


def named(visit: Visit) -> str:
    if not (name := visit.query.get("name")):
        raise BadInput("The address lacks a name.")
    return name


def own_teams(visit: Visit) -> dict[str, str]:
    found = teams.get_teams(visit.caller, Paging(limit=MAX_PAGE)).teams
    return {team.name: team.name for team in found if visit.caller.owns(team.name)}


def _operator(visit: Visit) -> Caller:
    visit.caller.require(Role.OPERATOR)
    return visit.caller


def _shared_fields(visit: Visit, old: dict[str, str | None]) -> list[Field]:
    team = old.get("team_name")
    options = {"": "Everyone"} | own_teams(visit) | ({team: team} if team else {})
    fields = [Field("description", "Description", "text", old.get("description"))]
    return fields + [Field("team_name", "Team", "select", team, options=options)] * (len(options) > 1)
