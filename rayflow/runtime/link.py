"""How code that has no `ti` at hand, such as a sensor's poke or a trigger, reaches the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rayflow.errors import Unavailable
from rayflow.protocol.requests import Link

_link: ContextVar[Link | None] = ContextVar("link", default=None)
# Threads that a task starts inherit no context variables, so an attempt's link is set for the whole process.
_process_link: Link | None = None


def link_if_any() -> Link | None:
    return _link.get() or _process_link


def current_link() -> Link:
    link = link_if_any()
    if link is None:
        raise Unavailable("This needs the engine, which only a running task, callback or trigger can reach.")
    return link


@contextmanager
def use_link(link: Link) -> Iterator[None]:
    """Make `link` current in this thread or asyncio task, and in the asyncio tasks that it starts."""
    token = _link.set(link)
    try:
        yield
    finally:
        _link.reset(token)


def swap_process_link(link: Link | None) -> Link | None:
    """Set the link of every thread that has none of its own, and return the one it replaces."""
    global _process_link
    previous, _process_link = _process_link, link
    return previous
