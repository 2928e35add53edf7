"""Shows the parser's supervisor that its loop still turns. The supervisor tells the database."""

import fcntl
import os
import time
from pathlib import Path

FILE = "parser.pulse"
STALLED_AFTER = 120  # Seconds. One turn may have to read or store a huge folder.
ABSENT = "The parser is not running, or has not read the DAGs yet."
STALLED = "The parser has stalled."


class Pulse:
    def __init__(self, home: Path) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = os.open(home / FILE, os.O_WRONLY | os.O_CREAT, 0o600)
        self.beat()
        fcntl.flock(self._file, fcntl.LOCK_SH)

    def beat(self) -> None:
        os.utime(self._file)

    def close(self) -> None:
        os.close(self._file)


def has_stalled(home: Path) -> bool:
    """Whether a parser lives, as its lock shows, and has done nothing for too long."""
    try:
        with open(home / FILE) as file:
            if time.time() - os.fstat(file.fileno()).st_mtime > STALLED_AFTER:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
