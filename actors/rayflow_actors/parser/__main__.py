"""The parser as a child process."""

import os
import threading
from contextlib import closing, suppress

from rayflow.errors import BadInput
from rayflow.settings import load_settings
from rayflow_actors.children import Parent, serve
from rayflow_actors.parser.messages import storable
from rayflow_actors.parser.service import Parser, Stopped
from rayflow_storage.database import Database

_READY_AFTER = 10  # Seconds. A huge folder or a file that hangs must not hold up the start.


def main(parent: Parent, folder: str, interval: float = 30) -> None:
    """`interval` is the least number of seconds between two imports of an unchanged file."""
    settings, folder = load_settings(), os.path.abspath(folder)
    if not os.path.isdir(folder) or storable(folder) != folder:
        raise BadInput(f"{storable(folder)} is not a folder with a name in UTF-8.")
    if os.path.realpath(folder) == os.path.realpath(settings.home):
        raise BadInput(f"{folder} is Rayflow's home folder. Keep DAG files in a folder of their own.")
    deadline = threading.Timer(_READY_AFTER, parent.ready)
    deadline.daemon = True
    deadline.start()
    with closing(Database(settings.database_url.get_secret_value())) as database, suppress(Stopped):
        Parser(folder, settings, database, parent.wants_stop, interval).run(caught_up=parent.ready)


if __name__ == "__main__":
    serve(main)
