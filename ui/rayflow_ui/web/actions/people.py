"""Users, teams, tokens and passwords."""

from rayflow_ui.operations import teams, users
from rayflow_ui.operations.caller import Role
from rayflow_ui.web.actions.admin import editor, named, own_teams
from rayflow_ui.web.forms import Dialog, Field, Values
from rayflow_ui.web.visit import Page, Visit, checked

_TOKENS = "/admin/tokens"


def edit_user(visit: Visit) -> Dialog:
    caller, name = visit.caller, visit.query.get("name")
    caller.require(Role.ADMIN)
    old = vars(users.get_user(caller, name)) if name else {}

    def act(values: Values) -> None:
        given: dict[str, object] = {"role": values.text("role"), "teams": sorted(values.some("teams"))}
        given |= {"password": values.exact("password") or None, "may_submit_code": values.flag("code")}
        if name:  # What an OpenID Connect provider sets may not even be named.
            changed = {each: value for each, value in given.items() if value != old.get(each)}
            users.patch_user(caller, name, checked(users.UserChange, **changed))
        else:
            users.post_user(caller, checked(users.NewUser, username=values.text("name"), **given))

    hint = "Empty keeps the old one." if name else "With none, only API tokens let the user in."
    options = own_teams(visit) | {team: team for team in old.get("teams", ())}  # It lists only so many.
    fields = [
        Field("password", "Password", "password", hint=hint),
        Field("role", "Role", "choice", old.get("role", Role.VIEWER), options={role: role.title() for role in Role}),
        *[Field("teams", "Teams", "choices", old.get("teams", []), options=options)] * bool(options),
        Field("code", "May submit code", "flag", old.get("may_submit_code")),
    ]
    return editor("user", name, act, fields)


def edit_team(visit: Visit) -> Dialog:
    caller, name = visit.caller, visit.query.get("name")
    caller.require(Role.ADMIN)
    old = vars(teams.get_team(caller, name)) if name else {}

    def act(values: Values) -> None:
        folders = [line for line in values.exact("folders").splitlines() if line.strip()]
        given = {"folders": folders, "is_private": values.flag("private")}
        if name:
            teams.patch_team(caller, name, checked(teams.TeamChange, **given))
        else:
            teams.post_team(caller, checked(teams.NewTeam, name=values.text("name"), **given))

    hint = "One on each line, relative to the DAG folder. The team owns the DAGs in them."
    fields = [
        Field("folders", "Folders", "lines", "\n".join(old.get("folders", ())), hint=hint),
        Field("private", "Private", "flag", old.get("is_private"), hint="Only its members and admins see its DAGs."),
    ]
    return editor("team", name, act, fields)


def new_token(visit: Visit) -> Dialog:
    user = visit.get("user") or visit.caller.name

    def act(values: Values) -> Page:
        new = checked(users.NewToken, name=values.text("name"), expires_in_days=values.text("days"))
        return Page("admin/new_token.html", "Your new token", token=users.post_token(visit.caller, user, new))

    fields = [
        Field("name", "Name", is_required=True, is_half=True),
        Field("days", "Days until it expires", "number", 365, is_required=True, is_half=True),
    ]
    return Dialog("New API token", user, "Create", act, _TOKENS, fields, words="It may do all that its user may.")


def revoke_token(visit: Visit) -> Dialog:
    user, name = visit.get("user") or visit.caller.name, named(visit)

    def act(_: Values) -> None:
        users.delete_token(visit.caller, user, name)

    return Dialog(
        "Revoke this token", name, "Revoke", act, _TOKENS, words="It stops working at once.", is_dangerous=True
    )


def change_password(visit: Visit) -> Dialog:
    def act(values: Values) -> str:
        change = checked(users.PasswordChange, current_password=values.exact("old"), password=values.exact("new"))
        users.change_password(visit.caller, change)
        return "/login"

    fields = [
        Field("old", "Current password", "password", is_required=True),
        Field("new", "New password", "password", hint="At least 8 characters.", is_required=True),
    ]
    words = "This logs you out everywhere. Your API tokens stay."
    return Dialog("Change your password", visit.caller.name, "Change password", act, "/", fields, words=words)
