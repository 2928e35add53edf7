"""DAG files: what is wrong with them, and importing them again."""

from datetime import datetime

from pydantic import Field

from rayflow.errors import NotFound
from rayflow_storage.listings import dags
from rayflow_storage.listings.paging import Page, Record
from rayflow_storage.ownership import Ownership
from rayflow_ui.operations.base import Id, Listed, Model, Paging, Pattern
from rayflow_ui.operations.caller import Caller, Role, changes, reads


class ImportFailure(Model):
    import_error_id: int
    timestamp: datetime
    filename: str
    file_token: str
    stack_trace: str
    line: int | None = Field(description="Rayflow's own.")
    message: str = Field(description="Rayflow's own.")


class ImportFailures(Listed):
    import_errors: list[ImportFailure]


class FailureFilter(Paging):
    filename: str | None = None
    filename_pattern: Pattern | None = None


class DagFile(Model):
    file: str
    file_token: str
    last_parsed_time: datetime | None
    duration: float = Field(description="The seconds that its latest import took.")
    dag_num: int
    task_num: int
    dags: list[str]


class DagFiles(Listed):
    files: list[DagFile]


def file_token(origin: str, file: str) -> str:
    return f"{origin.encode().hex()}-{file.encode().hex()}"


@reads(Role.VIEWER)
def get_import_errors(caller: Caller, wanted: FailureFilter) -> ImportFailures:
    with caller.read() as connection:
        rows, total = dags.import_errors(
            connection, wanted.page, caller.sight, file=wanted.filename, pattern=wanted.filename_pattern
        )
    return ImportFailures(import_errors=[_failure(row) for row in rows], total_entries=total)


@reads(Role.VIEWER)
def get_import_error(caller: Caller, import_error_id: Id) -> ImportFailure:
    with caller.read() as connection:
        for row in dags.import_errors(connection, Page(), caller.sight, error_id=import_error_id)[0]:
            return _failure(row)
    raise NotFound(f"There is no import error {import_error_id}.")


@reads(Role.ADMIN)
def get_dag_files(caller: Caller, wanted: Paging) -> DagFiles:
    """Rayflow's own. The files that the parser watches, of all teams."""
    with caller.read() as connection:
        rows, total = dags.file_page(connection, wanted.page)
    files = [
        DagFile(
            file=row.file,
            file_token=file_token(row.origin, row.file),
            last_parsed_time=row.parsed_at,
            duration=row.seconds,
            dag_num=len(row.specs),
            task_num=sum(len(caller.backend.spec(digest).tasks) for digest in row.specs.values()),
            dags=sorted(row.specs),
        )
        for row in rows
    ]
    return DagFiles(files=files, total_entries=total)


@changes(Role.USER)
def reparse_dag_file(caller: Caller, file_token: str) -> None:
    """Have the file imported again within a second. DAGs and import errors give their `file_token`."""
    from rayflow_storage import catalog

    absent = NotFound("No watched file has that token.")
    try:
        origin, file = (bytes.fromhex(part).decode() for part in file_token.split("-"))
    except ValueError:
        raise absent from None
    hidden = caller.sight.hidden
    with caller.write(catalog.writing) as connection:
        team = Ownership.read(connection).team_of(origin, file)
        if "\0" in origin + file or team in hidden or not dags.is_watched(connection, origin, file):
            raise absent
        caller.require_team(team, file)
        caller.change.entry.details["file_token"] = file
        catalog.request_parse(connection, origin, file)


def _failure(row: Record) -> ImportFailure:
    return ImportFailure(
        import_error_id=row.id,
        timestamp=row.seen_at,
        filename=row.file,
        file_token=file_token(row.origin, row.file),
        stack_trace=row.traceback if row.message in row.traceback else f"{row.traceback}\n{row.message}".strip(),
        line=row.line,
        message=row.message,
    )
