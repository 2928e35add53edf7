"""Takes the marks of bodies on other machines, and writes them as local bodies would.

Those machines' clocks differ by more than a lag, so a mark is stamped here as it arrives. Its body waits for the
answer, which keeps marks in their true order and adds one round trip to each lag.
"""

import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def collecting(path: Path, host: str) -> Iterator[tuple[str, int, str]]:
    """Give the host, port and token that `programs/bodies.py` needs."""
    token, stop = secrets.token_hex(8), threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as inbox:
        inbox.bind((host, 0))
        inbox.settimeout(0.2)
        thread = threading.Thread(target=_collect, args=[inbox, path, token, stop], daemon=True)
        thread.start()
        try:
            yield host, inbox.getsockname()[1], token
        finally:
            stop.set()
            thread.join()


def _collect(inbox: socket.socket, path: Path, token: str, stop: threading.Event) -> None:
    seen: set[str] = set()  # A body repeats its message if the answer is lost. One that runs again has a new id.
    with path.open("a", buffering=1) as marks:
        while not stop.is_set():
            with suppress(TimeoutError):
                message, sender = inbox.recvfrom(1024)
                now = time.time()
                match message.decode(errors="replace").split():
                    case [given, message_id, name, seconds] if given == token:
                        if message_id not in seen:
                            seen.add(message_id)
                            marks.write(f"{name} {now - float(seconds)!r} {now!r}\n")
                        inbox.sendto(b"ok", sender)
