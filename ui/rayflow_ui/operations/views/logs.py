"""Parts of a log."""

from dataclasses import dataclass

from pydantic import Field

from rayflow_storage.views.log_windows import Log, Place, Window
from rayflow_ui.operations.base import Input
from rayflow_ui.operations.caller import Caller, Role, reads
from rayflow_ui.operations.instances import RunView

_SEARCH_SECONDS = 0.1
_LINES_BEFORE = 30


class LogPart(Input):
    """By default, the end."""

    search: str | None = Field(default=None, max_length=200)
    before: str | None = None
    after: str | None = None  # Also where a search goes on.
    at: str | None = None


@dataclass(frozen=True)
class Excerpt:
    window: Window
    size: int
    searched: int | None = None  # Bytes, if a search has stopped short.


@reads(Role.VIEWER)
def get_log_part(
    caller: Caller, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int, wanted: LogPart
) -> Excerpt:
    key = RunView.of(caller, dag_id, run_id).key(task_id, map_index)
    before, after, at = (Place.parse(each) if each else None for each in (wanted.before, wanted.after, wanted.at))
    with caller.read() as connection:
        log = Log(connection, caller.backend.files, key, try_number)
        if wanted.search:
            hits = log.search(wanted.search, after or Place(), _SEARCH_SECONDS)
            return Excerpt(hits, log.size(), log.size(hits.later) if hits.later else None)
        if at:
            first, rest = log.before(at, _LINES_BEFORE), log.after(at)
            return Excerpt(Window(first.lines + rest.lines, first.earlier, rest.later), log.size())
        return Excerpt(log.after(after) if after else log.before(before), log.size())
