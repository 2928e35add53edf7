"""Rayflow from a script or notebook. Servers and commands import parts of this package, so it loads nothing early."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rayflow.names import listed

if TYPE_CHECKING:
    from rayflow.client.blame import NotPicklable as NotPicklable
    from rayflow.client.embedded import stop_embedded as stop_embedded
    from rayflow.client.run import CannotStart as CannotStart
    from rayflow.client.run import Run as Run
    from rayflow.client.run import RunFailed as RunFailed
    from rayflow.client.session import Client as Client
    from rayflow.client.session import connect as connect

_NAMES = {
    **listed("rayflow.client.blame", "NotPicklable"),
    **listed("rayflow.client.embedded", "stop_embedded"),
    **listed("rayflow.client.run", "CannotStart Run RunFailed"),
    **listed("rayflow.client.session", "Client connect"),
}
__all__ = sorted(_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(_NAMES[name])
