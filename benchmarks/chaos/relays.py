"""TCP relays in front of PostgreSQL and S3, through which faults are made."""

import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Literal

from rayflow_storage.committing import FENCE

Cut = Literal["before", "after", "late"]
_LATE_BY = 3


class Relay:
    def __init__(self, host: str, target_port: int) -> None:
        self._listener = socket.create_server((host, 0), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self._target = "127.0.0.1", target_port
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for each in client, server:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=_copy, args=[server, client], daemon=True).start()
            try:
                while (data := client.recv(2**20)) and self.pass_on(data, client, server):
                    pass
            finally:
                server.shutdown(socket.SHUT_RDWR)  # A close would not reach the server while the other thread reads.

    def pass_on(self, data: bytes, client: socket.socket, server: socket.socket) -> bool:
        raise NotImplementedError


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**20):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class DatabaseRelay(Relay):
    """Cuts a shard's connection before its commit arrives, after that, or before a commit that arrives much later."""

    has_fence = True
    aim = b""  # Only commits that hold this are cut.

    def __init__(self, host: str, target_port: int) -> None:
        self._cuts: deque[tuple[Cut, threading.Event]] = deque()
        super().__init__(host, target_port)

    def cut_next_commit(self, how: Cut) -> threading.Event:
        self._cuts.append((how, done := threading.Event()))
        return done

    def pass_on(self, data: bytes, client: socket.socket, server: socket.socket) -> bool:
        if not self.has_fence:
            data = data.replace(FENCE.encode(), FENCE.replace("/", "+").encode())
        if not (self._cuts and data[5:].startswith(b"EXECUTE fence_") and self.aim in data):
            server.sendall(data)
            return True
        how, done = self._cuts.popleft()
        while len(data) < 1 + int.from_bytes(data[1:5]) and (more := client.recv(2**20)):
            data += more
        client.shutdown(socket.SHUT_RDWR)
        done.set()
        if how != "before":
            time.sleep(_LATE_BY if how == "late" else 0)
            server.sendall(data)
            time.sleep(1)
        return False


class StorageRelay(Relay):
    condition: Literal["well", "down", "full"] = "well"

    def pass_on(self, data: bytes, client: socket.socket, server: socket.socket) -> bool:
        if self.condition == "full" and data.startswith((b"PUT ", b"POST ")):
            body = b"<Error><Code>QuotaExceeded</Code><Message>The bucket is full.</Message></Error>"
            client.sendall(
                b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            return False
        if self.condition != "down":
            server.sendall(data)
        return self.condition != "down"
