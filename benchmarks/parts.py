"""The set-up that `operating` and `pages` share."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click

from benchmarks.seeding import seed
from rayflow_storage import schema
from rayflow_storage.database import Database
from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.processes import unwind_on_sigterm
from tests.support.rest import checked
from tests.support.web import Web, serve_web

Part = Callable[[Path, str], Iterator[str]]  # From a folder and a database's URL to lines of Markdown.

database_option = click.option("--database", type=click.Choice(["sqlite", "postgresql"]), default="sqlite")


def print_parts(database: str, parts: Mapping[str, Part], chosen: Iterable[str]) -> None:
    """Each gets an empty database. If none is chosen, all are."""
    unwind_on_sigterm()
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        isolate(root)
        postgres = stack.enter_context(Postgres()) if database == "postgresql" else None
        for name in chosen or parts:
            for line in parts[name](root, postgres.new_database() if postgres else f"sqlite:///{root / name}.db"):
                click.echo(line)


@contextmanager
def seeded_web(root: Path, url: str, dags: int, instances: int) -> Iterator[tuple[Web, dict[str, str]]]:
    """The web server on a seeded database, and the headers of a user who is outside its private team."""
    with closing(Database(url)) as database:
        schema.prepare(database)
        seed(database, dags, instances)
    with serve_web(root / "web", url) as web:
        checked(web.api.post("/api/v2/users", json={"username": "outsider", "role": "user"}))
        token = checked(web.api.post("/api/v2/users/outsider/tokens", json={"name": "bench"}))["access_token"]
        yield web, {"Authorization": f"Bearer {token}"}


def milliseconds(web: Web, path: str, count: int, headers: Mapping[str, str] | None = None) -> list[float]:
    return [web.api.get(path, headers=headers).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(count)]
