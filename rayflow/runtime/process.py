"""The settings of a process that users' code may change, and how to put them back.

Reading them is on the path of every attempt, so two are read through CPython's inner modules, which skip conversions
that would cost more than the rest of the attempt.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import builtins
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

Move = Callable[[Any, Any], object]  # Takes a setting from its first argument to its second.


class Change(NamedTuple):
    move: Move
    before: Any
    after: Any


def redo(changes: Iterable[Change]) -> None:
    for move, before, after in changes:
        move(before, after)


def undo(changes: list[Change]) -> None:
    for move, before, after in reversed(changes):
        move(after, before)


class ProcessState:
    """The settings as they are now. Reading `every_logger` is slow, so it is for code that deals with loggers."""

    def __init__(self, *, every_logger: bool) -> None:
        self._settings = [read() for read in _READS]
        self._loggers = {logger: _read_logger(logger) for logger in _all_loggers()} if every_logger else None

    def changes(self) -> list[Change]:
        """What has changed since."""
        now = [read() for read in _READS]
        changes = [Change(*each) for each in zip(_MOVES, self._settings, now, strict=True) if each[1] != each[2]]
        if self._loggers is not None:
            for logger in _all_loggers():
                # A new logger that is named after a library was set up by that library, which stays imported.
                if logger in self._loggers or logger.name.partition(".")[0] not in sys.modules:
                    before, after = self._loggers.get(logger, _NEW_LOGGER), _read_logger(logger)
                    if before != after:
                        changes.append(Change(partial(_move_logger, logger), before, after))
        return changes


def _read_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:  # The task ended inside a temporary directory.
        return None


def _move_directory(_: str | None, new: str | None) -> None:
    if new is not None and os.path.isdir(new):
        os.chdir(new)


def _read_umask() -> int:
    mask = os.umask(0o077)  # It can only be read by setting it. A file made by another thread just now errs to private.
    os.umask(mask)
    return mask


def _move_environment(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> None:
    names = {name for name, _ in old.items() ^ new.items()}
    for name in names:
        if name in new:
            os.environb[name] = new[name]
        elif name in _environment:
            del os.environb[name]
    if b"TZ" in names:
        time.tzset()


def _move_path(old: list[str], new: list[str]) -> None:
    # Some libraries add their own folders when they are imported, and they stay imported.
    kept = [entry for entry in sys.path if entry in new or entry not in old or "site-packages" in str(entry)]
    sys.path[:] = [*new, *(entry for entry in kept if entry not in new)]


def _move_handlers(old: list[Any], new: list[Any]) -> None:
    for number, was, handler in zip(_SIGNALS, old, new, strict=True):
        # None is a handler set by C code, which Python cannot set again.
        if handler is not was:
            _signal.signal(number, _signal.SIG_DFL if handler is None else handler)


def _move_hooks(old: tuple[Any, ...], new: tuple[Any, ...]) -> None:
    for name, was, value in zip(_HOOKS, old, new, strict=True):
        if value is not was:
            setattr(sys, name, value)


def _move_warnings(_: list[Any], new: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = new  # type: ignore[index]


def _read_logger(logger: logging.Logger) -> tuple[Any, ...]:
    handlers = [(one, one.level, one.formatter, one.filters[:]) for one in logger.handlers] if logger.handlers else ()
    return logger.level, logger.propagate, logger.disabled, logger.filters[:], handlers


def _move_logger(logger: logging.Logger, _: tuple[Any, ...], new: tuple[Any, ...]) -> None:
    level, logger.propagate, logger.disabled, logger.filters[:], handlers = new
    logger.setLevel(level)
    logger.handlers[:] = [handler for handler, *_ in handlers]
    for handler, *settings in handlers:
        handler.level, handler.formatter, handler.filters[:] = settings


def _all_loggers() -> list[logging.Logger]:
    return [logger for logger in list(logging.root.manager.loggerDict.values()) if isinstance(logger, logging.Logger)]


_NEW_LOGGER = _read_logger(logging.Logger("new"))
_SIGNALS = range(1, 32)
_HOOKS = ("stdin", "stdout", "stderr", "excepthook")
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]

# Changes are undone from the last to the first, so a timer is off before its handler goes.
_SETTINGS: list[tuple[Callable[[], Any], Move]] = [
    (_read_directory, _move_directory),
    (_read_umask, lambda _, new: os.umask(new)),
    (_environment.copy, _move_environment),
    (lambda: sys.path[:], _move_path),
    (lambda: sys.argv[:], lambda _, new: setattr(sys, "argv", new[:])),
    (partial(attrgetter(*_HOOKS), sys), _move_hooks),
    (lambda: builtins.print, lambda _, new: setattr(builtins, "print", new)),
    (sys.getrecursionlimit, lambda _, new: sys.setrecursionlimit(new)),
    (_socket.getdefaulttimeout, lambda _, new: _socket.setdefaulttimeout(new)),
    (lambda: warnings.filters[:], _move_warnings),
    (partial(_read_logger, logging.root), partial(_move_logger, logging.root)),
    (lambda: logging.root.manager.disable, lambda _, new: logging.disable(new)),
    (lambda: list(map(_signal.getsignal, _SIGNALS)), _move_handlers),
    (
        partial(_signal.pthread_sigmask, _signal.SIG_BLOCK, ()),
        lambda _, new: signal.pthread_sigmask(signal.SIG_SETMASK, new),
    ),
    (lambda: signal.getitimer(signal.ITIMER_REAL)[0] > 0, lambda _, armed: armed or signal.alarm(0)),
]
_READS = [read for read, _ in _SETTINGS]
_MOVES = [move for _, move in _SETTINGS]
