"""How the supervisor of a site waits for its turn, and steps down again."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import click

from rayflow.errors import Conflict, Unavailable
from rayflow.settings import Settings
from rayflow_storage import schema, sites
from rayflow_storage.sites import Role
from rayflow_ui.standby.pair import Pair
from rayflow_ui.standby.watch import INTERVAL, Watch

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.25
_CHECK_EVERY = 5


class _Superseded(BaseException):
    pass


def wait_for_turn(settings: Settings) -> None:
    pair = Pair(settings)
    with closing(Watch(pair)) as watch:
        watch.start()
        watch.wait_for_first_look()
        said, check_at = None, 0.0
        lacks: list[str] = []
        while True:
            try:
                if not (news := _why_wait(pair)):
                    return
                here = pair.here()
                if here.role is Role.STANDBY and here.record and time.monotonic() >= check_at:
                    check_at, lacks = time.monotonic() + _CHECK_EVERY, pair.lacks(here.record)
                    pair.notes.leave(here.record, "followed", pair.name)
                if here.role is Role.STANDBY and lacks:
                    news += f" It is not ready to take over. {' '.join(lacks)}"
            except Unavailable as error:
                news = f"This site waits. {error}"
            if news != said:
                log.info("%s", said := news)
            time.sleep(_LOOK_EVERY)


def _why_wait(pair: Pair) -> str | None:
    schema.prepare(pair.own)
    here = pair.here()
    if here.role is Role.SINGLE:
        with suppress(Unavailable):
            if (there := pair.there()).record and there.role is not Role.STANDBY:
                raise Conflict(
                    f"Site {there.record.name!r} has a database that this one is no replica of, so both would run "
                    "every DAG. Make this one a replica with `rayflow site follow`."
                )
        with pair.own.write() as connection:
            sites.enrol(connection, pair.name)
        here = pair.here()
    if here.record and here.record.name != pair.name and not here.refusal:
        raise Conflict(f"database_url leads to the database of site {here.record.name!r}, but this is {pair.name!r}.")
    return here.refusal


def keep_watch(settings: Settings) -> None:
    """Once this site is superseded, the command unwinds, which stops its tasks, and then starts again as a standby."""
    pair = Pair(settings)
    Watch(pair).start()
    click.get_current_context().with_resource(_again_when_superseded())
    signal.signal(signal.SIGUSR1, _unwind)
    threading.Thread(target=_follow_role, args=[pair], daemon=True).start()


def _follow_role(pair: Pair) -> None:
    role = Role.ACTIVE
    while role not in (Role.FENCED, Role.STANDBY):
        time.sleep(INTERVAL)
        with suppress(Unavailable):
            if (here := pair.here()).role is not role:
                role = here.role
                log.warning("%s", here.refusal or "This site goes on.")
    os.kill(os.getpid(), signal.SIGUSR1)


def _unwind(*_: object) -> None:
    if not isinstance(sys.exception(), KeyboardInterrupt):  # Or it is stopping anyway, and for good.
        raise _Superseded


@contextmanager
def _again_when_superseded() -> Iterator[None]:
    try:
        yield
    except _Superseded:
        sys.stdout.flush()
        os.execv(sys.executable, sys.orig_argv)
