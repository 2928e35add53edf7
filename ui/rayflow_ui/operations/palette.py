"""What each team's pipelines may use, and the schemas from which an editor makes its forms."""

from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import Connection

from rayflow.documents.allowance import FOR_CODERS, NAME, SAFE, SECRETS, usual_name
from rayflow.errors import BadInput
from rayflow_actors.parser import compiler
from rayflow_storage import pipelines, teams
from rayflow_ui.operations.base import Input, Model, Some
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.teams import check_owner, get_team

TeamName = Annotated[str | None, Field(max_length=50, description="By default the DAG's, or else your only one.")]
ListOwner = Annotated[str | None, Field(max_length=50, description="Without it, the list for DAGs of no team.")]
Entry = Annotated[str, Field(pattern=NAME, max_length=250)]


class OperatorList(Model):
    team: str | None
    operators: list[str]
    is_default: bool = Field(description="No admin has set it. Those who may submit code then get a longer one.")


class NewOperatorList(Input):
    operators: Some[Entry] | None = Field(description="Full names, `package.*`, `var` and `conn`. Null is the default.")


class Operator(Model):
    name: str = Field(description="What a task gives as its `operator`.")
    label: str
    description: str
    template_fields: list[str]
    arguments: dict[str, Any] = Field(description="A JSON Schema of its own arguments.")


class Palette(Model):
    team: str | None
    operators: list[Operator]
    common_arguments: dict[str, Any] = Field(description="A JSON Schema of the arguments that every task takes.")
    patterns: list[str] = Field(description="Providers' operators under these are allowed too. Ask for one by name.")


@reads(Role.VIEWER)
def get_pipeline_schema(caller: Caller) -> dict[str, Any]:
    """Rayflow's own. The JSON Schema of a pipeline."""
    return compiler.ask(compiler.Describe(allowed=None), caller.backend.settings.parse_timeout).described


@reads(Role.USER)
def get_palette(caller: Caller, team: TeamName = None, operator: Entry | None = None) -> Palette:
    """Rayflow's own. The operators that your pipelines for a team may use, or just one of them."""
    team = chosen_team(caller, team)
    with caller.read() as connection:
        allowed = allowed_for(caller, connection, team).operators
    answer = compiler.ask(compiler.Describe(allowed=allowed, operator=operator), caller.backend.settings.parse_timeout)
    for fault in answer.faults:
        raise BadInput(fault.message)
    return Palette(team=team, patterns=[each for each in allowed if each.endswith("*")], **answer.described)


@reads(Role.VIEWER)
def get_operator_list(caller: Caller, team: ListOwner = None) -> OperatorList:
    """Rayflow's own. What a team's pipelines may use, if you send them."""
    if team:
        get_team(caller, team)
    with caller.read() as connection:
        return allowed_for(caller, connection, team or None)


@changes(Role.ADMIN)
def put_operator_list(caller: Caller, new: NewOperatorList, team: ListOwner = None) -> OperatorList:
    """Rayflow's own. It holds for each document that is sent from now on, and for the team's YAML files."""
    entries = None if new.operators is None else sorted(set(map(usual_name, new.operators)))
    for each in entries or ():
        if "." not in each and each not in SECRETS:
            raise BadInput(f"No standard operator is called {each!r}. Give its full name.")
    with caller.write() as connection:
        check_owner(caller, connection, team or None)
        pipelines.set_operators(connection, team, entries)
    return get_operator_list(caller, team)


def allowed_for(caller: Caller, connection: Connection, team: str | None) -> OperatorList:
    entries = pipelines.operators_of(connection, team)
    default = FOR_CODERS if caller.may_submit_code else SAFE
    return OperatorList(team=team, operators=list(default) if entries is None else entries, is_default=entries is None)


def chosen_team(caller: Caller, asked: str | None) -> str | None:
    """Whose a new pipeline is."""
    if asked:
        caller.require_team(asked, "What you send")
        with caller.read() as connection:
            teams.get(connection, asked)
        return asked
    if len(caller.teams) > 1:
        raise BadInput(f"Say with `team` whose this is: {', '.join(sorted(caller.teams))}.")
    return next(iter(caller.teams), None)
