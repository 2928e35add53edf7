"""HTTP on a Unix socket that only this user can reach, for as long as one program runs."""

import contextvars
import hmac
import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

MAX_BODY = 256 * 2**20
JSON, TEXT = "application/json", "text/plain"

_LONGEST_FOLDER = 70  # The whole path of a socket may have about 100 bytes.
_THREAD = "program-socket"


@dataclass(frozen=True, slots=True)
class Question:
    method: str
    path: tuple[str, ...]
    query: list[tuple[str, str]]
    wants_text: bool
    content_type: str | None
    body: bytes


class Reply(NamedTuple):
    status: int = HTTPStatus.NO_CONTENT
    body: bytes = b""
    content_type: str = TEXT


def refusal(status: int, text: str) -> Reply:
    return Reply(status, f"{text}\n".encode(errors="backslashreplace"))


@contextmanager
def serving(answer: Callable[[Question], Reply]) -> Iterator[tuple[str, str]]:
    """Gives the socket's path and the token. Afterwards the socket is gone, and so is every connection and thread."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="rayflow-", dir=parent, ignore_cleanup_errors=True) as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(path := os.path.join(folder, "socket"))
        listener.listen(socket.SOMAXCONN)
        server = _Server(listener, answer)
        try:
            yield path, server.token
        finally:
            server.close()


class _Server:
    """`socketserver` notices a shutdown only at its next poll, and leaves open connections be."""

    def __init__(self, listener: socket.socket, answer: Callable[[Question], Reply]) -> None:
        self.token = secrets.token_hex(24)
        self._listener, self._answer = listener, answer
        self._context = contextvars.copy_context()
        self._turn = threading.Lock()
        self._talks: dict[socket.socket, threading.Thread] = {}
        self._acceptor = threading.Thread(target=self._accept, name=_THREAD, daemon=True)
        self._acceptor.start()

    def answer(self, question: Question) -> Reply:
        with self._turn:
            return self._context.run(self._answer, question)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        for connection, thread in self._talks.items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._talks = {each: thread for each, thread in self._talks.items() if thread.is_alive()}
                thread = threading.Thread(target=self._talk, args=[connection], name=_THREAD, daemon=True)
                self._talks[connection] = thread
                thread.start()

    def _talk(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            _Handler(connection, ("", 0), self)  # type: ignore[arg-type]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    error_content_type, error_message_format = TEXT, "%(message)s\n"
    wbufsize = -1  # Head and body in one write.
    server: Any

    def _serve(self) -> None:
        if reply := self._refusal():
            self.close_connection = True  # Its body has not been read.
        else:
            length = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(length)
            if len(body) < length:
                raise ConnectionResetError("Half a value must not be stored.")
            reply = self.server.answer(self._question(body))
        self.send_response_only(reply.status)
        if reply.status != HTTPStatus.NO_CONTENT:
            self.send_header("Content-Type", f"{reply.content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(reply.body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_PUT = do_POST = do_DELETE = _serve

    def _refusal(self) -> Reply | None:
        shown, length = self.headers.get("Authorization", ""), self.headers.get("Content-Length", "0")
        if not hmac.compare_digest(shown.encode(), f"Bearer {self.server.token}".encode()):
            return refusal(HTTPStatus.UNAUTHORIZED, "Send the header Authorization: Bearer $RAYFLOW_TASK_TOKEN.")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            return refusal(HTTPStatus.LENGTH_REQUIRED, "Send the body in one piece, with a Content-Length.")
        if len(length) > 20 or int(length) > MAX_BODY:
            return refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A body may have {MAX_BODY:,} bytes.")
        return None

    def _question(self, body: bytes) -> Question:
        path, _, query = self.path.encode("latin-1").decode(errors="replace").partition("?")
        return Question(
            method=self.command,
            path=tuple(map(unquote, path.strip("/").split("/"))),
            query=parse_qsl(query, keep_blank_values=True),
            wants_text=self.headers.get("Accept", "").startswith(TEXT),
            content_type=self.headers.get_content_type() if "Content-Type" in self.headers else None,
            body=body,
        )

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def log_message(self, format: str, *args: Any) -> None:
        """The task's log is the program's."""
