"""Two sites, east and west, with real replication and links that can be cut."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.fernet import Fernet

from rayflow_storage import orders
from rayflow_storage.database import Database
from tests.support.cli import RAYFLOW
from tests.support.postgres import Postgres
from tests.support.processes import Program
from tests.support.server import Server


class Link:
    """Relays connections to a port on loopback, unless it is cut."""

    def __init__(self, target: int) -> None:
        self.is_cut = False
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.is_cut = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target)) as far:
            threading.Thread(target=self._pump, args=[far, near], daemon=True).start()
            self._pump(near, far)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(65536)) and not self.is_cut:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@dataclass
class Place:
    home: Path
    postgres: Postgres
    link: Link  # To the other site's database.
    storage: Path  # A symbolic link to what both share.
    env: dict[str, str]

    def is_draining(self) -> bool:
        with closing(Database(self.env["RAYFLOW_DATABASE_URL"])) as database, database.read() as connection:
            found = orders.read(connection)
        return found is not None and found.state == "draining"

    def cut(self, *, storage: bool) -> None:
        self.link.is_cut = True
        if storage:
            self.lead_storage_to(Path("/dev/null"))

    def mend(self) -> None:
        self.link.is_cut = False
        self.lead_storage_to(self.storage.with_name("storage"))

    def lead_storage_to(self, target: Path) -> None:
        draft = self.storage.with_suffix(".draft")
        draft.symlink_to(target)
        draft.replace(self.storage)


@contextmanager
def two_places(root: Path, primary: Postgres) -> Iterator[tuple[Place, Place]]:
    """West's database is a replica of east's. Nothing of Rayflow runs yet."""
    name = primary.new_database().rpartition("/")[2]
    (root / "storage").mkdir()
    shared = {"RAYFLOW_FERNET_KEY": Fernet.generate_key().decode(), "RAYFLOW_ADMIN_PASSWORD": secrets.token_hex(12)}
    with ExitStack() as stack:

        def place(site: str, own: Postgres, other: Postgres) -> Place:
            link, storage = stack.enter_context(closing(Link(other.port))), root / f"{site}-storage"
            env = shared | {
                "RAYFLOW_HOME": str(root / site),
                "PLACE": str(root / site),  # For DAG files, which are not shown Rayflow's own variables.
                "RAYFLOW_SITE": site,
                "RAYFLOW_DATABASE_URL": own.url(name),
                "RAYFLOW_OTHER_DATABASE_URL": other.url(name).replace(f":{other.port}/", f":{link.port}/"),
                "RAYFLOW_STORAGE_URL": str(storage),
            }
            made = Place(root / site, own, link, storage, env)
            made.mend()
            return made

        replica = stack.enter_context(Postgres(primary))
        yield place("east", primary, replica), place("west", replica, primary)


class Standby(Server):
    """`rayflow standalone` at a site whose turn has not come."""

    def start(self) -> None:
        command = [str(RAYFLOW), "standalone", str(self.folder), "--port", str(self.port)]
        self._program = Program(command, self.home.with_name(f"{self.home.name}.log"), self.env, cwd=self.home)
        self._program.wait_until(lambda: "This site is" in self.output, "the site to stand by")


def wait_until_serving(server: Server) -> None:
    server.program.wait_until(server.is_healthy, "the site to serve")
    server.log_in(server.env["RAYFLOW_ADMIN_PASSWORD"])
    server.processes()
