"""The Rayflow that `connect()` starts in the background: an engine and a web server, until they are idle."""

import fcntl
import logging
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rayflow.client import notices
from rayflow.errors import BadInput, Conflict, RayflowError
from rayflow.settings import RETENTION_INTERVAL, Settings, load_settings
from rayflow_actors.children import Child, configure_logging

if TYPE_CHECKING:
    from rayflow_ui.backend import Backend

log = logging.getLogger("rayflow_ui.embedded")

_LAST_REQUEST = 2  # Seconds for one that is under way to end. A successor holds further ones off.


def main(idle_timeout: float) -> None:
    """It says on standard output "ready", "taken" or what is wrong, and closes that."""
    configure_logging()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    # The turn, once taken, is kept until all has stopped.
    with ExitStack() as turn, ExitStack() as stack:

        def start(module: str, **arguments: object) -> Child:
            child = Child(module, **arguments)
            stack.callback(child.stop)
            return child

        try:
            settings = load_settings()
            _check(settings)
            notices.post(settings.home / notices.EMBEDDED, pid=os.getpid())
            web = start("rayflow_ui.server", host="127.0.0.1", port=0, is_embedded=True)
            backend = stack.enter_context(closing(_without_source(settings)))
            engine = start("rayflow_actors.engine", on_demand=False)
            engine.wait_until_ready()
            web.wait_until_ready()
        except RayflowError as error:
            stack.close()
            return _answer("taken" if isinstance(error, Conflict) else str(error))
        used = settings.home / notices.EMBEDDED
        os.utime(used)
        _answer("ready")
        retention, retained_at = None, -float("inf")
        while not stop.wait(min(1, idle_timeout / 4)) and used.exists():
            if engine.exit_code() == 0:
                return log.info("Rayflow was told to stop.")
            for child in (engine, web):
                _keep_alive(child)
            is_due = settings.retention_days and time.monotonic() > retained_at + RETENTION_INTERVAL
            if is_due and (retention is None or retention.exit_code() is not None):
                if retention:
                    retention.stop()
                retention, retained_at = start("rayflow_ui.cli.retention"), time.monotonic()
            if notices.read(successor := settings.home / notices.SUCCESSOR):
                if _is_busy(backend):
                    successor.unlink(missing_ok=True)
                elif _unused_for(used) > _LAST_REQUEST:
                    return log.info("Making way for `rayflow standalone`.")
            elif _unused_for(used) > idle_timeout / 2 and _is_busy(backend):
                os.utime(used)
            elif _unused_for(used) > idle_timeout and _take_turn(turn, settings.home):
                if _unused_for(used) > idle_timeout:  # Nobody has come in between.
                    return log.info("Stopping after %g s with nothing to do.", idle_timeout)
                turn.close()


def _check(settings: Settings) -> None:
    if settings.ray_address or not settings.database_url.get_secret_value().startswith("sqlite"):
        raise BadInput(
            "The settings name a Ray cluster or a database server, and no Rayflow serves this home folder. "
            "Start `rayflow standalone`, or give the URL of a server."
        )
    with open(settings.home / "engine.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict from None


def _without_source(settings: Settings) -> "Backend":
    """The DAGs of a `rayflow standalone` that was stopped must not start running because someone connects."""
    from rayflow.protocol.submissions import ORIGIN
    from rayflow_storage import catalog
    from rayflow_ui.backend import Backend

    backend = Backend(settings)
    if any(backend.gateway.statuses()):
        raise BadInput("Another Rayflow is scheduling from this database. Give the URL of its server.")
    with catalog.writing(backend.database) as connection:
        catalog.retire_other_sources(connection, ORIGIN)
    return backend


def _answer(text: str) -> None:
    with suppress(BrokenPipeError):  # The caller was interrupted.
        os.write(1, text.encode())
    os.dup2(2, 1)


def _keep_alive(child: Child) -> None:
    if child.exit_code() is not None:
        child.revive()


def _unused_for(notice: Path) -> float:
    return time.time() - notice.stat().st_mtime


def _take_turn(stack: ExitStack, home: Path) -> bool:
    """Without waiting: whoever has it may be waiting for this process to end."""
    lock = stack.enter_context(open(home / notices.TURN, "a"))  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        stack.close()
        return False
    return True


def _is_busy(backend: "Backend") -> bool:
    """A run that can only wait for what this machine lacks is no work: it is there again at the next start."""
    from rayflow.states import FINISHED
    from rayflow_actors.commands import Why
    from rayflow_storage import submissions
    from rayflow_storage.listings import instances

    try:
        with backend.database.read() as connection:
            if submissions.has_work_ahead(connection):
                return True
            for key, dag_id, run_id in submissions.unfinished_runs(connection):
                waiting = backend.hasty_gateway.send(dag_id, Why(dag_id=dag_id, run_id=run_id))
                stuck = {each.task_id for each in waiting if each.stuck}
                counts = instances.counts(connection, key)
                under_way = {task_id for task_id, states in counts.items() if states.keys() - FINISHED - {None}}
                if not stuck or under_way - stuck or any("running" in states for states in counts.values()):
                    return True
    except RayflowError:
        return True
    return False


if __name__ == "__main__":
    if os.fork():  # Not the caller's child, which it would have to wait for, and which Jupyter would kill with it.
        os._exit(0)
    main(float(sys.argv[1]))
