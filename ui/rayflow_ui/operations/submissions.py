"""DAGs that come from a script or notebook. Their files are only stored: nothing here imports or unpickles them."""

import base64
import json
import posixpath
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Annotated, Any

from pydantic import Field, ValidationError
from sqlalchemy import Connection

from rayflow.conf import check_conf, check_conf_size
from rayflow.errors import BadInput, Conflict
from rayflow.protocol.submissions import DAG_FILE, MAX_BYTES, MAX_FILES, MAX_SPEC_BYTES, ORIGIN, PYTHON, SPEC_FILE
from rayflow.protocol.work import Code
from rayflow.rules.queues import check_queues
from rayflow.spec import DagSpec
from rayflow_actors.commands import DagsChanged, RunNow
from rayflow_storage import catalog, submissions, sweeps, teams
from rayflow_storage.dags import Version
from rayflow_storage.indexing import check_keys
from rayflow_storage.ownership import Ownership
from rayflow_storage.snapshots import Entry, SnapshotWriter, digest_of
from rayflow_ui.inputs import parse_json
from rayflow_ui.operations.base import Input, Model, Private
from rayflow_ui.operations.caller import Caller, Role, changes

MAX_BODY = MAX_BYTES * 3 // 2  # With room for base64, the list of files and the conf.

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Path = Annotated[str, Field(max_length=1000)]
Name = Annotated[str, Field(max_length=250)]


class Submission(Input):
    # Not `dag_id`, which would have to name a DAG that exists.
    dag: Name = Field(description="The DAG's id.")
    python: Name
    rayflow: Name
    files: Private[dict[Path, Digest]] = Field(max_length=MAX_FILES, description="The SHA-256 of each, by path.")
    contents: Private[list[str]] = Field(default=[], max_length=MAX_FILES, description="In base64.")
    team: Name | None = Field(default=None, description="By default the DAG's, or else your only one.")
    deploy: bool = Field(default=False, description="Keep it on its schedule, instead of running it once.")
    conf: Private[dict[str, Any]] = {}


class Receipt(Model):
    missing: list[str] = Field(default=[], description="If any, nothing was done. Send these contents too.")
    run_id: str | None = None


@changes(Role.USER, is_urgent=True)
def submit_dag(caller: Caller, sent: Submission) -> Receipt:
    """Rayflow's own, for its Python client. It takes the right to submit code."""
    caller.require_code_right()
    for name, theirs, ours in (("Python", sent.python, PYTHON), ("Rayflow", sent.rayflow, _release())):
        if theirs != ours:
            raise BadInput(f"Your {name} is {theirs}, and the server's is {ours}. To submit code, they must be equal.")
    conf = json.dumps(sent.conf, ensure_ascii=False).encode()
    check_conf_size(conf)
    caller.change.entry.dag_id = sent.dag
    code_digest = digest_of(json.dumps(sorted(sent.files.items())).encode())
    stored = _store_again(caller, sent, code_digest) or _store_new(caller, sent, code_digest)
    if isinstance(stored, Receipt):
        caller.change.is_logged = True  # There is nothing to say.
        return stored
    caller.change.has_acted = True
    if sent.deploy:
        caller.backend.gateway.tell_all(DagsChanged(dag_ids=(sent.dag,)))
        return Receipt()
    now, snapshot = datetime.now(UTC), stored.code.snapshot
    request = RunNow(
        dag_id=sent.dag, version_id=stored.id, snapshot=snapshot, logical_date=now, conf=conf, triggered_by=caller.name
    )
    run_id = caller.change.entry.run_id = caller.send(sent.dag, request).run_id
    return Receipt(run_id=run_id)


def _store_again(caller: Caller, sent: Submission, code_digest: str) -> Version | None:
    """Cleaning leaves a snapshot while it has a version, and takes its turn at the catalog to remove one."""
    with caller.read() as connection:
        _team(caller, connection, sent)  # Before anything tells of what that DAG has.
        row = submissions.version_with(connection, sent.dag, code_digest)
    if row is None:
        return None
    spec = caller.backend.spec(row.spec_digest)
    _check_fit(caller, sent, spec)
    with catalog.writing(caller.backend.database) as connection:
        if submissions.version_with(connection, sent.dag, code_digest) is None:
            return None
        return _register(
            caller, connection, sent, catalog.Definition(spec, row.spec_digest, code_digest, _code(row.snapshot))
        )


def _store_new(caller: Caller, sent: Submission, code_digest: str) -> Version | Receipt:
    backend, entries, contents = caller.backend, _entries(sent.files), _decoded(sent.contents)
    with sweeps.held_off(backend.database) as sweeps_so_far:
        with caller.read() as connection:
            # Only this DAG's own, so that a digest cannot fetch what another team has uploaded.
            writer = SnapshotWriter(backend.files, submissions.latest_snapshot(connection, sent.dag))
        sizes = {
            each: len(contents[each]) if each in contents else writer.size_of(each) for each in sent.files.values()
        }
        if missing := sorted(digest for digest, size in sizes.items() if size is None):
            return Receipt(missing=missing)
        if sum(sizes[digest] or 0 for digest in sent.files.values()) > MAX_BYTES:
            raise BadInput(f"A submission's files may have {MAX_BYTES // 2**20} MiB together.")
        of_spec = sent.files[SPEC_FILE]
        spec = _spec(sent, contents[of_spec] if of_spec in contents else writer.read(of_spec))
        _check_fit(caller, sent, spec)
        for digest in sizes.keys() & contents.keys():
            writer.keep(contents[digest])
        for path, entry in entries.items():
            writer.set(path, entry)
        definition = catalog.Definition(spec, spec.digest(), code_digest, _code(writer.save()))
        with catalog.writing(backend.database) as connection:
            sweeps.confirm(connection, sweeps_so_far)
            return _register(caller, connection, sent, definition)


def _register(caller: Caller, connection: Connection, sent: Submission, definition: catalog.Definition) -> Version:
    team = _team(caller, connection, sent)
    uses_pools = any(task.pools for task in definition.spec.tasks)
    if uses_pools and (found := Ownership.read(connection).trespass(definition.spec, team)):
        raise BadInput(found[1])
    return catalog.submit(connection, definition, team, deploy=sent.deploy)


def _team(caller: Caller, connection: Connection, sent: Submission) -> str | None:
    """Whose the DAG is to be. It refuses an id that is not the caller's to use."""
    holder, team = submissions.holder(connection, sent.dag), sent.team
    if holder and not caller.owns(holder.team):
        raise Conflict(f"The DAG id {sent.dag!r} is another team's. Choose another.")
    if holder and holder.is_watched:
        raise Conflict(f"The DAG id {sent.dag!r} is that of a file in the DAG folder. Choose another.")
    if team is not None:
        caller.require_team(team, "What you submit")
        teams.get(connection, team)
    elif holder and (holder.team or caller.is_admin):
        team = holder.team
    elif len(caller.teams) > 1:
        raise BadInput(f"Say with team= whose the DAG is: {', '.join(sorted(caller.teams))}.")
    else:
        team = next(iter(caller.teams), None)
    if holder and holder.team != team:
        whose = f"team {holder.team!r}" if holder.team else "no team"
        raise Conflict(f"DAG {sent.dag!r} belongs to {whose}, and cannot pass to team {team!r}. Choose another id.")
    return team


def _check_fit(caller: Caller, sent: Submission, spec: DagSpec) -> None:
    check_queues(spec, tuple(caller.backend.settings.queues))
    if not sent.deploy:
        check_conf(spec, sent.conf)
    elif sent.conf:
        raise BadInput("A deployment starts no run, so it takes no conf.")


def _spec(sent: Submission, text: bytes) -> DagSpec:
    from rayflow.rules.wellformed import check_spec  # It brings the timetables.

    if len(text) > MAX_SPEC_BYTES:
        raise BadInput(f"The DAG's structure has {len(text):,} bytes, and may have {MAX_SPEC_BYTES:,}.")
    parse_json(text, "The DAG's structure")
    try:
        spec = DagSpec.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{SPEC_FILE} is no DAG: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    if spec.dag_id != sent.dag:
        raise BadInput(f"{SPEC_FILE} is not that of DAG {sent.dag!r}.")
    check_spec(spec)
    check_keys(spec)
    return spec


def _entries(files: dict[str, str]) -> dict[str, Entry]:
    """Workers write these paths under a folder of theirs."""
    if absent := {DAG_FILE, SPEC_FILE} - files.keys():
        raise BadInput(f"A submission must have the file {min(absent)}.")
    entries = {}
    for path, digest in files.items():
        if any(part in ("", ".", "..") or len(part.encode()) > 255 for part in path.split("/")) or path.count("/") > 32:
            raise BadInput(f"A submitted file cannot have the path {path!r}.")
        entries[path] = Entry("file", digest)
        while path := posixpath.dirname(path):
            if path in files:
                raise BadInput(f"{path!r} cannot be both a file and a folder.")
            entries[path] = Entry("folder")
    return entries


def _decoded(contents: list[str]) -> dict[str, bytes]:
    try:
        return {digest_of(content): content for content in (base64.b64decode(text, validate=True) for text in contents)}
    except ValueError:
        raise BadInput("A file's content is not base64.") from None


def _code(snapshot: str) -> Code:
    return Code(snapshot=snapshot, file=DAG_FILE, origin=ORIGIN)


@cache
def _release() -> str:
    return metadata.version("rayflow")
