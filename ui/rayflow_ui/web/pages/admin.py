"""Pools, secrets, people and the audit log."""

from rayflow_ui.operations import events, pools, secrets, teams, users
from rayflow_ui.operations.base import Paging
from rayflow_ui.web.visit import Page, Visit


def pool_list(visit: Visit) -> Page:
    wanted = visit.wanted(pools.PoolFilter, pool_name_pattern=visit.get("q"))
    return _tab("pools", wanted, pools.get_pools(visit.caller, wanted))


def variable_list(visit: Visit) -> Page:
    wanted = visit.wanted(secrets.VariableFilter, variable_key_pattern=visit.get("q"))
    return _tab("variables", wanted, secrets.get_variables(visit.caller, wanted))


def connection_list(visit: Visit) -> Page:
    wanted = visit.wanted(secrets.ConnectionFilter, connection_id_pattern=visit.get("q"))
    return _tab("connections", wanted, secrets.get_connections(visit.caller, wanted))


def user_list(visit: Visit) -> Page:
    wanted = visit.wanted(users.UserFilter, username_pattern=visit.get("q"))
    return _tab("users", wanted, users.get_users(visit.caller, wanted))


def team_list(visit: Visit) -> Page:
    wanted = visit.wanted(Paging)
    return _tab("teams", wanted, teams.get_teams(visit.caller, wanted))


def token_list(visit: Visit) -> Page:
    wanted, name = visit.wanted(Paging), visit.get("user") or visit.caller.name
    return _tab("tokens", wanted, users.get_tokens(visit.caller, name, wanted), username=name)


def audit(visit: Visit) -> Page:
    patterns = {"event_pattern": visit.get("q"), "owner": visit.get("user")}
    wanted = visit.wanted(events.EventFilter, order_by=["-when"], **patterns)
    return _tab("audit", wanted, events.get_event_logs(visit.caller, wanted))


def _tab(tab: str, wanted: Paging, found: object, **context: object) -> Page:
    title = {"audit": "Audit log", "tokens": "API tokens"}.get(tab, tab.title())
    return Page(f"admin/{tab}.html", title, tab=tab, wanted=wanted, found=found, **context)
