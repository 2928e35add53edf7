"""Servers on loopback for providers to talk to. Each is a context manager that runs in a thread of this process."""

import asyncio
import email.policy
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tests.support.processes import free_port
from tests.support.wait import until


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Web(ThreadingHTTPServer):
    """Keeps every request, and answers from `routes`: by method and path, a status and a body. Otherwise 404."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.routes: dict[str, tuple[int, Any]] = {}
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def received(self, route: str) -> list[Request]:
        return [request for request in self.requests if f"{request.method} {request.path}" == route]


class _Handler(BaseHTTPRequestHandler):
    server: Web

    def answer(self) -> None:
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(
            Request(self.command, url.path, dict(parse_qsl(url.query)), dict(self.headers), sent)
        )
        status, value = self.server.routes.get(f"{self.command} {url.path}", (404, {"message": "No such route"}))
        body = (value if isinstance(value, str) else json.dumps(value)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if isinstance(value, str) else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_: Any) -> None:
        pass


class Mailbox:
    def __init__(self) -> None:
        self.port = free_port()
        self._messages: list[tuple[list[str], EmailMessage]] = []

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        self._messages.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"

    def of(self, address: str, at_least: int = 1) -> list[EmailMessage]:
        def delivered() -> list[EmailMessage]:
            return [message for recipients, message in self._messages if address in recipients]

        until(lambda: len(delivered()) >= at_least, 30, f"{at_least} mails to {address}")
        return delivered()


@contextmanager
def serve_mail() -> Iterator[Mailbox]:
    from aiosmtpd.controller import Controller

    mailbox = Mailbox()
    controller = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port, server_hostname="localhost")
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()


@contextmanager
def serve_ssh(root: Path, password: str) -> Iterator[tuple[int, str]]:
    """Gives its port and host key. SFTP sees only `root`. A command is not run: the answer is its own text."""
    import asyncssh

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self) -> bool:
            return True

        def validate_password(self, username: str, given: str) -> bool:
            return given == password

    async def answer(process: Any) -> None:
        process.stdout.write(f"ran {process.command}")
        await process.stdin.read()  # The client closes its end once it has seen that the command was accepted.
        process.exit(0)

    key = asyncssh.generate_private_key("ssh-ed25519")

    async def listen() -> Any:
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[key],
            process_factory=answer,
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
            gss_host=None,
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield server.get_port(), key.export_public_key().decode().strip()
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
