"""`rayflow users`, `tokens`, `teams` and `audit`."""

import secrets
from collections.abc import Callable, Iterable
from typing import Any

import click

from rayflow.client.api import Api
from rayflow.errors import BadInput
from rayflow_ui.cli import names, options, session
from rayflow_ui.cli.output import Decorator, Row, lists, note, shows, write
from rayflow_ui.cli.session import api

_USER_FIELDS = ("username", "role", "teams", "may_submit_code")
_TEAM_FIELDS = ("name", "folders", "is_private")
_ROLES = click.Choice(["viewer", "user", "operator", "op", "admin"], case_sensitive=False)

_username = click.option("-u", "--username", required=True)
_owner = click.option("-u", "--username", help="Whose. On a remote server, by default your own.")
_teams = click.option("--team", "teams", multiple=True, help="One of all the user's teams. '' is none.")
_folders = click.option("--folder", "folders", multiple=True, help="One of all whose DAGs it owns. '' is none.")


def _role(**more: Any) -> Decorator:
    return click.option(
        "-r", "--role", type=_ROLES, callback=lambda _, __, role: "operator" if role == "op" else role, **more
    )


def _password_options(command: Callable[..., Any]) -> Callable[..., Any]:
    random = click.option("--use-random-password", "is_random", is_flag=True, help="It is printed.")
    return click.option("-p", "--password", help="By default it is asked for.")(random(command))


def _choose_password(password: str | None, is_random: bool) -> str:
    if password is not None and is_random:
        raise BadInput("Give --password or --use-random-password, not both.")
    if is_random:
        return secrets.token_urlsafe(15)
    return password or click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)


def _all_or_unchanged(values: tuple[str, ...]) -> list[str] | None:
    return [each for each in values if each] if values else None


@click.group()
def users() -> None:
    """Look after who may log in."""


@users.command("list")
@lists(*_USER_FIELDS)
def list_users(limit: int | None) -> Iterable[Row]:
    """List users."""
    return api().users.list(limit=limit)


@users.command()
@shows()
def me() -> Row:
    """Show who you are, and what you may do."""
    return api().users.me()


@users.command("create")
@_username
@_role(default="viewer", show_default=True)
@_teams
@click.option("--may-submit-code", is_flag=True)
@_password_options
@click.option("--no-password", is_flag=True, help="Only API tokens let the user in.")
@click.option("-e", "--email", "-f", "--firstname", "-l", "--lastname", expose_value=False, help="Airflow's; not kept.")
def create_user(
    username: str, password: str | None, is_random: bool, no_password: bool, teams: tuple[str, ...], **rights: Any
) -> None:
    """Add a user."""
    if no_password and (password or is_random):
        raise BadInput("--no-password goes with no password.")
    chosen = None if no_password else _choose_password(password, is_random)
    api().users.create(username, chosen, teams=_all_or_unchanged(teams) or (), **rights)
    note(f"Created user {username!r}.")
    if is_random:
        write(str(chosen))


@users.command("update")
@_username
@_role()
@_teams
@click.option("--may-submit-code/--may-not-submit-code", default=None)
@shows(*_USER_FIELDS)
def update_user(username: str, teams: tuple[str, ...], **rights: Any) -> Row:
    """Change a user's role, teams or right to submit code."""
    return api().users.update(username, teams=_all_or_unchanged(teams), **rights)


@users.command()
@_username
@_password_options
def reset_password(username: str, password: str | None, is_random: bool) -> None:
    """Give a user a new password, which ends the user's logins."""
    api().users.update(username, password=(chosen := _choose_password(password, is_random)))
    note(f"User {username!r} has a new password.")
    if is_random:
        write(chosen)


@users.command("delete")
@_username
@options.yes
def delete_user(username: str, yes: bool) -> None:
    """Delete a user, with all logins and tokens."""
    options.confirm(f"Delete user {username!r}?", yes, asks_scripts=False)
    api().users.delete(username)
    note(f"Deleted user {username!r}.")


@click.group()
def tokens() -> None:
    """Make and revoke API tokens."""


def _whose(username: str | None) -> str:
    if username is None and session.backend_if_local():
        raise BadInput("Say whose, with --username.")
    return username or str(api().users.me().username)


@tokens.command("list")
@_owner
@lists("name", "username", "created_at", "expires_at")
def list_tokens(username: str | None, limit: int | None) -> Iterable[Row]:
    """List a user's tokens."""
    return api().tokens.list(_whose(username), limit=limit)


@tokens.command("create")
@click.argument("name")
@_username
@click.option("--expires-in-days", type=float, default=365, show_default=True)
@click.option("--log-in-as", metavar="USER", help="On a remote server. [default: the token's user]")
def create_token(name: str, username: str, expires_in_days: float, log_in_as: str | None) -> None:
    """Print a new token. No token can make another, so a remote server asks for a password."""
    if url := session.server()[0]:
        from rayflow.client.http import Http

        password = click.prompt(f"Password of {log_in_as or username}", hide_input=True, err=True)
        logged_in = Api(Http(url, username=log_in_as or username, password=password))
        click.get_current_context().find_root().obj = click.get_current_context().with_resource(logged_in)
    write(api().tokens.create(username, name, expires_in_days=expires_in_days).access_token)


@tokens.command("delete")
@click.argument("name")
@_owner
@options.yes
def delete_token(name: str, username: str | None, yes: bool) -> None:
    """Revoke a token."""
    options.confirm(f"Revoke token {name!r}?", yes, asks_scripts=False)
    api().tokens.delete(_whose(username), name)
    note(f"Revoked token {name!r}.")


@click.group()
def teams() -> None:
    """Say who owns which DAGs."""


@teams.command("list")
@lists(*_TEAM_FIELDS)
def list_teams(limit: int | None) -> Iterable[Row]:
    """List teams."""
    return api().teams.list(limit=limit)


@teams.command("create")
@click.argument("name")
@_folders
@click.option("--private", "is_private", is_flag=True, help="Only members and admins see its DAGs and pools.")
@shows(*_TEAM_FIELDS)
def create_team(name: str, folders: tuple[str, ...], is_private: bool) -> Row:
    """Add a team."""
    return api().teams.create(name, _all_or_unchanged(folders) or (), is_private=is_private)


@teams.command("update")
@click.argument("name")
@_folders
@click.option("--private/--public", "is_private", default=None)
@shows(*_TEAM_FIELDS)
def update_team(name: str, folders: tuple[str, ...], is_private: bool | None) -> Row:
    """Change a team's folders, or who sees it."""
    return api().teams.update(name, folders=_all_or_unchanged(folders), is_private=is_private)


@teams.command("delete")
@click.argument("name")
@options.yes
def delete_team(name: str, yes: bool) -> None:
    """Delete a team that owns nothing."""
    options.confirm(f"Delete team {api().teams.get(name).name!r}?", yes)
    api().teams.delete(name)
    note(f"Deleted team {name!r}.")


@click.command()
@click.option("--dag-id", shell_complete=names.dag_ids)
@click.option("--run-id")
@click.option("--user", "owner")
@click.option("--event", "included_events", multiple=True, help="An operation, such as trigger_dag_run.")
@options.time("--after", help="ISO 8601, in UTC if it has no zone.")
@options.time("--before", help="Likewise.")
@lists("when", "owner", "event", "dag_id", "run_id", "extra")
def audit(**filters: Any) -> Iterable[Row]:
    """List who changed what, the newest first."""
    return api().audit.list(order_by=["-when"], **filters)
