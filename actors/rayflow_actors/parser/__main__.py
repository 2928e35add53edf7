"""The parser as a child process."""

import threading
from contextlib import closing, suppress

from rayflow.settings import load_settings
from rayflow_actors.children import Parent, serve
from rayflow_actors.parser.service import Parser, Stopped
from rayflow_actors.parser.sources import locate
from rayflow_storage.database import Database

_READY_AFTER = 10  # Seconds. A huge folder or a file that hangs must not hold up the start.


def main(
    parent: Parent, source: str, ref: str | None = None, subfolder: str | None = None, interval: float = 30
) -> None:
    """`interval` is the least number of seconds between two imports of an unchanged file."""
    settings = load_settings()
    located = locate(source, ref, subfolder, settings)
    deadline = threading.Timer(_READY_AFTER, parent.ready)
    deadline.daemon = True
    deadline.start()
    with closing(Database(settings.database_url.get_secret_value())) as database, suppress(Stopped):
        Parser(located, settings, database, parent.wants_stop, interval).run(caught_up=parent.ready)


if __name__ == "__main__":
    serve(main)
