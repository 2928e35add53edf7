"""DAGs that come over HTTP as documents. A child process makes their specs: nothing here imports what they name."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from rayflow.documents import SENT_ENDING, layouts, reading
from rayflow.documents.faults import Fault, InvalidDocument
from rayflow.errors import BadInput, Conflict, NotFound
from rayflow.protocol.submissions import ORIGIN
from rayflow.protocol.work import Code
from rayflow.spec import DagSpec
from rayflow_actors.commands import DagsChanged
from rayflow_actors.parser import compiler
from rayflow_storage import catalog, pipelines, sweeps
from rayflow_storage.listings import dags
from rayflow_storage.listings.paging import Record
from rayflow_storage.snapshots import Entry, SnapshotWriter, digest_of, source_text
from rayflow_ui.operations import deleting
from rayflow_ui.operations.base import Count, HugeList, Model, Paging, Pattern, RawBody, Some, counted
from rayflow_ui.operations.caller import Caller, Role, changes, reads
from rayflow_ui.operations.palette import TeamName, allowed_for, chosen_team


class Pipeline(Model):
    dag_id: str
    team: str | None
    version_number: int
    is_paused: bool
    is_pinned: bool = Field(description="It was rolled back, so new runs get another version than the last one sent.")
    updated_at: datetime


class Pipelines(HugeList):
    pipelines: list[Pipeline]


class PipelineFilter(Paging):
    dag_id_pattern: Pattern | None = None
    teams: Some[str] = []


class PipelineSource(Pipeline):
    source: str = Field(description="The text as it was sent.")
    document: dict[str, Any] = Field(description="The DAG as JSON, with aliases and defaults written out.")


class Stored(Pipeline):
    outcome: Literal["created", "updated", "unchanged"]


class AllStored(Model):
    created: list[str]
    updated: list[str]
    unchanged: list[str]


class Problem(Model):
    loc: list[str | int] = Field(description="Keys and list positions, from the top of the document.")
    msg: str
    line: int | None
    column: int | None


class PlannedTask(Model):
    task_id: str
    operator: str
    group: str | None
    upstream: list[str]


class Verdict(Model):
    is_valid: bool
    faults: list[Problem]
    document: dict[str, Any] | None = Field(description="The DAG as JSON, even if it has faults, if it can be read.")
    yaml: str | None = Field(description="The same as YAML, without comments.")
    tasks: list[PlannedTask] = Field(description="If it is valid: each after its upstream tasks.")


Checked = Sequence[tuple[DagSpec, compiler.Compiled]]
Version = Annotated[Count | None, Field(description="By default the last that was sent.")]
Replaces = Annotated[
    str | None,
    Field(description="The SHA-256 of the `source` that you mean to replace, or `nothing`. Any other gets a 409."),
]
NOTHING = "nothing"


class Overtaken(Conflict):
    """The stored text is not the one that was to be replaced."""


@reads(Role.VIEWER)
def get_pipelines(caller: Caller, wanted: PipelineFilter) -> Pipelines:
    """Rayflow's own. The DAGs that were sent as documents."""
    with caller.read() as connection:
        rows, total = pipelines.page_of(connection, wanted.page, caller.sight, wanted.dag_id_pattern, wanted.teams)
    return Pipelines(pipelines=[Pipeline(**row._asdict()) for row in rows], **counted(total, wanted))


@reads(Role.VIEWER)
def get_pipeline(caller: Caller, dag_id: str, version_number: Version = None) -> PipelineSource:
    """Rayflow's own."""
    with caller.read() as connection:
        row = _pipeline(connection, dag_id)
        number = row.version_number if version_number is None else version_number
        version = dags.get_version(connection, dag_id, number)
    if not version.file.endswith(SENT_ENDING):
        raise NotFound(f"Version {number} of DAG {dag_id!r} was not sent as a document.")
    text = _text_of(caller, version)
    document = layouts.only_entry(reading.read(text), dag_id).config
    return PipelineSource.model_validate(
        row._asdict() | {"version_number": number, "source": text, "document": document}
    )


@changes(Role.USER, may_be_new=True)
def put_pipeline(
    caller: Caller, dag_id: str, sent: RawBody, team: TeamName = None, replaces: Replaces = None
) -> Stored:
    """Rayflow's own. Create or replace a DAG, from YAML or JSON. Any fault gets a 422, and changes nothing."""
    team = _team_for(caller, dag_id, team)
    outcomes = _store(caller, _compile(caller, sent.text, dag_id, team), team, replaces)
    with caller.read() as connection:
        row = _pipeline(connection, dag_id)
    return Stored.model_validate(row._asdict() | {"outcome": next(name for name, ids in outcomes if ids)})


@changes(Role.USER)
def put_pipelines(caller: Caller, sent: RawBody, team: TeamName = None) -> AllStored:
    """Rayflow's own. Create or replace up to 1,000 DAGs of one team, given by their ids: all of them, or none."""
    team = chosen_team(caller, team)
    return _store(caller, _compile(caller, sent.text, None, team), team)


@reads(Role.USER, may_be_new=True)
def validate_pipeline(caller: Caller, dag_id: str, sent: RawBody, team: TeamName = None) -> Verdict:
    """Rayflow's own. What a PUT would find wrong with a document. It stores nothing, and answers 200 either way."""
    team, document, faults, tasks = _team_for(caller, dag_id, team), None, [], []
    try:
        [(spec, _)] = _compile(caller, sent.text, dag_id, team)
        tasks = [PlannedTask(**vars(each)) for each in spec.tasks]
    except InvalidDocument as error:
        faults = [problem_of(each) for each in error.faults]
    with suppress(InvalidDocument):
        document = layouts.only_entry(reading.read(sent.text), dag_id).config
    yaml = None if document is None else reading.to_yaml(document)
    return Verdict(is_valid=not faults, faults=faults, document=document, yaml=yaml, tasks=tasks)


@changes(Role.OPERATOR)
def delete_pipeline(caller: Caller, dag_id: str) -> None:
    """Rayflow's own. With its versions and its runs, which must have ended."""
    with caller.read() as connection:
        _pipeline(connection, dag_id)
    deleting.remove_dag(caller, dag_id)


def check_version(caller: Caller, dag_id: str, number: int | None) -> None:
    """Before a roll-back, which must not bring back what the caller could not send now. None is the last one sent."""
    with caller.read() as connection:
        holder = pipelines.holders(connection, [dag_id]).get(dag_id)
        if holder is None or (number is None and not holder.is_pinned):
            return
        version = dags.get_version(connection, dag_id, holder.version_number if number is None else number)
    if version.origin == ORIGIN and version.file.endswith(SENT_ENDING):
        try:
            _compile(caller, _text_of(caller, version), dag_id, holder.team)
        except InvalidDocument as error:
            raise BadInput(f"Version {version.number} cannot be used. {error}") from None
    elif holder.is_pipeline and not caller.may_submit_code:
        raise BadInput(f"Version {version.number} is from before this was a pipeline, and you may not submit code.")


def problem_of(fault: Fault) -> Problem:
    return Problem(loc=list(fault.path), msg=fault.message, line=fault.line, column=fault.column)


def _pipeline(connection: Connection, dag_id: str) -> Record:
    row = pipelines.holders(connection, [dag_id]).get(dag_id)
    if row is None:
        raise dags.missing(dag_id)
    if not row.is_pipeline:
        raise NotFound(f"DAG {dag_id!r} was not sent as a document.")
    return row


def _text_of(caller: Caller, version: Record) -> str:
    return source_text(caller.backend.files, Code(snapshot=version.snapshot, file=version.file, origin=version.origin))


def _team_for(caller: Caller, dag_id: str, asked: str | None) -> str | None:
    with caller.read() as connection:
        holder = pipelines.holders(connection, [dag_id]).get(dag_id)
    team = holder.team if holder and asked is None else chosen_team(caller, asked)
    if holder:
        _check_holder(caller, holder, team)
    return team


def _check_holder(caller: Caller, holder: Record, team: str | None) -> None:
    if not caller.owns(holder.team):
        raise Conflict(f"The DAG id {holder.dag_id!r} is another team's. Choose another.")
    if not (holder.is_pipeline or holder.is_stale):
        raise Conflict(f"The DAG id {holder.dag_id!r} is that of a file, or of a DAG that was deployed from Python.")
    if holder.team != team:
        was, new = (f"team {each!r}" if each else "no team" for each in (holder.team, team))
        raise Conflict(f"DAG {holder.dag_id!r} belongs to {was}, and cannot pass to {new}.")


def _compile(caller: Caller, text: str, dag_id: str | None, team: str | None) -> Checked:
    settings = caller.backend.settings
    with caller.read() as connection:
        allowed, foreign = allowed_for(caller, connection, team).operators, pipelines.foreign_pools(connection, team)
    text = text.lstrip("\ufeff")  # Or the `source` that is read back would have another digest.
    request = compiler.Compile(
        text=text, dag_id=dag_id, allowed=allowed, queues=list(settings.queues), foreign_pools=foreign
    )
    answer = compiler.ask(request, settings.parse_timeout)
    if answer.faults:
        raise InvalidDocument(answer.faults)
    return [(DagSpec.model_validate_json(each.spec), each) for each in answer.compiled]


def _store(caller: Caller, checked: Checked, team: str | None, replaces: str | None = None) -> AllStored:
    """All texts go into one snapshot, of which a worker fetches only the file that it needs."""
    backend, ids = caller.backend, [spec.dag_id for spec, _ in checked]
    digests = {spec.dag_id: (each.spec_digest, digest_of(each.text.encode())) for spec, each in checked}

    inherited: set[str] = set()  # Those that are pinned to what a file gave, which has gone.

    def survey(connection: Connection) -> AllStored:
        holders, found = pipelines.holders(connection, ids), AllStored(created=[], updated=[], unchanged=[])
        for dag_id in ids:
            holder = holders.get(dag_id)
            stored = holder.code_digest if holder and holder.is_pipeline else NOTHING
            if replaces not in (None, stored) and stored != digests[dag_id][1]:
                raise Overtaken(f"Someone else has saved, made or deleted pipeline {dag_id!r} meanwhile.")
            if holder is None:
                found.created.append(dag_id)
                continue
            _check_holder(caller, holder, team)
            if holder.is_pinned and not holder.is_pipeline:
                inherited.add(dag_id)
            is_same = holder.is_pipeline and not holder.is_stale
            is_same &= (holder.spec_digest, holder.code_digest) == digests[dag_id]
            (found.unchanged if is_same else found.updated).append(dag_id)
        return found

    with caller.read() as connection:
        outcomes = survey(connection)
    if len(outcomes.unchanged) == len(ids):
        caller.change.is_logged = True  # There is nothing to say.
        return outcomes
    with sweeps.held_off(backend.database) as sweeps_so_far:
        writer = SnapshotWriter(backend.files)
        for spec, each in checked:
            writer.set(_file(digests[spec.dag_id][1]), Entry("file", writer.keep(each.text.encode())))
        snapshot = writer.save()
        with caller.write(catalog.writing) as connection:
            sweeps.confirm(connection, sweeps_so_far)
            outcomes = survey(connection)
            changed = caller.change.dag_ids = {*outcomes.created, *outcomes.updated}
            definitions = [
                catalog.Definition(spec, *both, Code(snapshot=snapshot, file=_file(both[1]), origin=ORIGIN))
                for spec, _ in checked
                if spec.dag_id in changed and (both := digests[spec.dag_id])
            ]
            catalog.deploy(connection, definitions, team, pause_new=backend.settings.dags_are_paused_at_creation)
            for dag_id in inherited:
                catalog.roll_back(connection, dag_id, None)
    backend.gateway.tell_all(DagsChanged(dag_ids=tuple(changed)))
    return outcomes


def _file(code_digest: str) -> str:
    return code_digest[:32] + SENT_ENDING
