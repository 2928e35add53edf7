"""Typed requests over TCP, between the parts of one Rayflow.

A Ray actor call costs about ten times what this does, and every task pays for one. A frame is a length and a msgpack
array. The first on a connection holds the installation's secret. Nothing here is ever unpickled.
"""

import asyncio
import hmac
import itertools
import logging
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, cast, get_args

import msgspec

from rayflow import errors
from rayflow.protocol.requests import Reply, Request

log = logging.getLogger(__name__)

MAX_FRAME = 256 * 2**20
_MAX_GREETING = 256
_LENGTH = struct.Struct("!I")
_ANSWER, _REFUSAL = "=", "!"  # In the place of a request's type name.
_NO_ANSWER_WANTED = 0


class _Frame(msgspec.Struct, array_like=True):
    number: int
    kind: str
    token: str | None  # The attempt or job that a request is made for.
    body: msgspec.Raw


_encode = msgspec.msgpack.Encoder().encode
_decode_frame = msgspec.msgpack.Decoder(_Frame).decode


def _pack(content: object) -> bytes:
    data = _encode(content)
    if len(data) > MAX_FRAME:
        raise errors.BadInput(f"A message of {len(data):,} bytes is over the limit of {MAX_FRAME:,}.")
    return _LENGTH.pack(len(data)) + data


def _request_types(base: type[Request[Any]]) -> Iterator[type[Request[Any]]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _request_types(subclass)


@cache
def _request_decoder(kind: str) -> Callable[[msgspec.Raw], Request[Any]]:
    for candidate in _request_types(Request):
        if candidate.__name__ == kind:
            return msgspec.msgpack.Decoder(candidate).decode
    raise errors.BadInput(f"Unknown request {kind}: the two sides run different versions of Rayflow.")


@cache
def _reply_decoder(request_type: type[Request[Any]]) -> Callable[[msgspec.Raw], Any]:
    (reply_type,) = get_args(request_type.__orig_bases__[0])  # type: ignore[attr-defined]
    return msgspec.msgpack.Decoder(reply_type).decode


def _result(request_type: type[Request[Any]], frame: _Frame) -> Any:
    if frame.kind == _REFUSAL:
        name, message = msgspec.msgpack.decode(frame.body)
        raise getattr(errors, name)(message)
    return _reply_decoder(request_type)(frame.body)


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def _keep_alive(connection: socket.socket) -> None:
    """Have it break after 90 seconds without a sign of the other host, by when Ray has given up that node."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    if sys.platform == "linux":
        for option, value in (socket.TCP_KEEPIDLE, 20), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 14):
            connection.setsockopt(socket.IPPROTO_TCP, option, value)


class Disconnected(errors.Unavailable):
    """The other side may or may not have acted on the request."""


class Line:
    """A blocking connection, for one request at a time."""

    def __init__(self, address: str, secret: str, timeout: float | None = None) -> None:
        try:
            self._socket = socket.create_connection(_split(address), timeout=5)
            self._socket.sendall(_pack(secret))
        except OSError as error:
            raise errors.Unavailable(f"Nothing answers at {address}: {error}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        _keep_alive(self._socket)
        self._socket.settimeout(timeout)
        self._reader = self._socket.makefile("rb")
        self._address = address
        self.is_open = True

    def call(self, request: Request[Reply], token: str | None = None) -> Reply:
        data = _pack((1, type(request).__name__, token, request))
        try:
            self._socket.sendall(data)
            (length,) = _LENGTH.unpack(self._reader.read(_LENGTH.size))
            frame = _decode_frame(self._reader.read(length))
        except (OSError, struct.error, msgspec.DecodeError) as error:
            self.close()
            raise Disconnected(f"The connection to {self._address} broke before the answer came.") from error
        except BaseException:
            self.close()  # A signal cut the call short, and its answer must not be taken for the next one's.
            raise
        return cast(Reply, _result(type(request), frame))

    def is_idle(self) -> bool:
        """Whether it is still fit for a request: the other side has not hung up."""
        timeout = self._socket.gettimeout()
        self._socket.setblocking(False)
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self._socket.settimeout(timeout)
        return False

    def wait_for_hang_up(self) -> None:
        with suppress(OSError):
            self._reader.read(1)
        self.close()

    def hang_up(self) -> None:
        """For another thread than the one that waits."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.is_open = False
        self._reader.close()
        self._socket.close()


class Call:
    """A request that has arrived. Whoever handles it may answer at any later time."""

    __slots__ = ("_number", "peer", "token")

    def __init__(self, peer: "Peer", number: int, token: str | None) -> None:
        self.peer, self.token, self._number = peer, token, number

    def answer(self, reply: object) -> None:
        if self._number != _NO_ANSWER_WANTED:
            try:
                self.peer.write((self._number, _ANSWER, None, reply))
            except errors.BadInput as too_large:
                self.refuse(too_large)

    def refuse(self, error: errors.RayflowError) -> None:
        kind = next(cls for cls in type(error).__mro__ if cls.__module__ == errors.__name__)
        if self._number != _NO_ANSWER_WANTED:
            self.peer.write((self._number, _REFUSAL, None, (kind.__name__, str(error))))


class Handler(Protocol):
    def handle(self, request: Request[Any], call: Call) -> None: ...

    def hung_up(self, peer: "Peer") -> None: ...


class Peer(asyncio.Protocol):
    """One end of a connection on an event loop. Both ends may make requests."""

    _transport: asyncio.Transport

    def __init__(self, handler: Handler, expected_secret: str | None = None) -> None:
        self.closed = asyncio.Event()
        self._handler = handler
        self._expected_secret = expected_secret
        self._buffer = bytearray()
        self._numbers = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[_Frame]] = {}

    def tell(self, request: Request[Any]) -> None:
        """Send a request without learning what became of it."""
        self.write((_NO_ANSWER_WANTED, type(request).__name__, None, request))

    async def ask(self, request: Request[Reply], token: str | None = None) -> Reply:
        if self.closed.is_set():
            raise errors.Unavailable("The connection is closed.")
        number = next(self._numbers)
        self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            self.write((number, type(request).__name__, token, request))
            return cast(Reply, _result(type(request), await self._awaited[number]))
        finally:
            del self._awaited[number]

    def write(self, content: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(_pack(content))

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        _keep_alive(transport.get_extra_info("socket"))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        for future in self._awaited.values():
            if not future.done():
                future.set_exception(Disconnected("The connection broke before the answer came."))
        self._handler.hung_up(self)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size and not self._transport.is_closing():
            (length,) = _LENGTH.unpack_from(buffer)
            if length > (_MAX_GREETING if self._expected_secret else MAX_FRAME):
                return self.close()
            end = _LENGTH.size + length
            if len(buffer) < end:
                return
            content = bytes(buffer[_LENGTH.size : end])
            del buffer[:end]
            if self._expected_secret is None:
                self._receive(_decode_frame(content))
            elif hmac.compare_digest(content, _encode(self._expected_secret)):
                self._expected_secret = None
            else:
                return self.close()

    def _receive(self, frame: _Frame) -> None:
        if frame.kind in (_ANSWER, _REFUSAL):
            if (future := self._awaited.get(frame.number)) and not future.done():
                future.set_result(frame)
            return
        call = Call(self, frame.number, frame.token)
        try:
            self._handler.handle(_request_decoder(frame.kind)(frame.body), call)
        except msgspec.ValidationError as error:
            call.refuse(errors.BadInput(f"Bad {frame.kind}: {error}"))
        except errors.RayflowError as error:
            call.refuse(error)


async def listen(host: str, secret: str, handler: Handler) -> tuple[asyncio.Server, str]:
    """Serve on a free port, and return its address too."""
    server = await asyncio.get_running_loop().create_server(lambda: Peer(handler, secret), host, 0, backlog=4096)
    return server, f"{host}:{server.sockets[0].getsockname()[1]}"


async def connect(address: str, secret: str, handler: Handler) -> Peer:
    try:
        _, peer = await asyncio.get_running_loop().create_connection(lambda: Peer(handler), *_split(address))
    except OSError as error:
        raise errors.Unavailable(f"Nothing answers at {address}: {error}") from error
    peer.write(secret)
    return peer


class Tether:
    """A connection that is made again whenever it breaks. What was said on the old one is void: `greet` starts over."""

    def __init__(
        self, locate: Callable[[], Awaitable[str]], secret: str, handler: Handler, greet: Callable[[], None]
    ) -> None:
        self.peer: Peer | None = None
        self._task = asyncio.create_task(self._hold(locate, secret, handler, greet))

    def tell(self, request: Request[Any]) -> None:
        if self.peer:
            self.peer.tell(request)

    def cut(self) -> None:
        self._task.cancel()
        if self.peer:
            self.peer.close()

    async def _hold(
        self, locate: Callable[[], Awaitable[str]], secret: str, handler: Handler, greet: Callable[[], None]
    ) -> None:
        while True:
            try:
                self.peer = await connect(await locate(), secret, handler)
                greet()
                await self.peer.closed.wait()
                self.peer = None
            except errors.Unavailable as error:
                log.debug("%s", error)
            except Exception:  # To give up would leave the two apart for ever.
                log.exception("Cannot connect.")
                await asyncio.sleep(1)
            await asyncio.sleep(0.05)
