"""The two sites' databases and their storage, as one of the sites reaches them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from rayflow.errors import BadInput, RayflowError, Unavailable
from rayflow.settings import Settings
from rayflow_storage import sites
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.keyring import Keyring
from rayflow_storage.sites import Record, Standing

# The link between the sites is expected to fail, and without a word.
_IMPATIENT = {"connect_timeout": "3", "tcp_user_timeout": "5000", "keepalives_idle": "5", "keepalives_interval": "1"}


class Pair:
    """Any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        if not (settings.site and settings.other_database_url):
            raise BadInput("There is no second site. Set `site` and `other_database_url` at both sites.")
        # Checked here and not with the settings, which tasks also read, with the databases withheld.
        urls = {url.get_secret_value() for url in (settings.database_url, settings.other_database_url)}
        if len(urls) < 2 or not all(url.startswith("postgres") for url in urls):
            raise BadInput("database_url and other_database_url must name two PostgreSQL databases, one at each site.")
        self.name = settings.site
        self.own = Database(settings.database_url.get_secret_value())
        try:
            other = Database(settings.other_database_url.get_secret_value()).url
        except BadInput as error:
            raise BadInput(f"other_{error}") from None
        self.other = Database(other.set(query=_IMPATIENT | dict(other.query)).render_as_string(hide_password=False))
        self.notes = Notes(Files(settings.storage_url))
        self._keyring = Keyring(settings)

    def here(self) -> Standing:
        return _standing(self.own)

    def there(self) -> Standing:
        return _standing(self.other)

    def lacks(self, record: Record) -> list[str]:
        """What keeps this site from going on with the work of the one that the record names."""
        found = []
        if record.name == self.name:
            found.append(f"Both sites are called {self.name!r}. Give each its own `site`.")
        try:
            if not self.notes.has(record, "began"):
                found.append(
                    f"The storage at {self.notes.files.url} is not that of site {record.name!r}, so it lacks the code, "
                    "large values and logs of the runs so far. Give both sites the same storage_url."
                )
        except Unavailable as error:
            found.append(str(error))
        with self.own.read() as connection:
            try:
                self._keyring.check(connection)
            except BadInput as error:
                found.append(str(error))
        return found

    def close(self) -> None:
        self.own.close()
        self.other.close()


def _standing(database: Database) -> Standing:
    try:
        with database.read() as connection:
            return sites.read(connection)
    except DBAPIError as error:  # It has no tables yet.
        raise database.unavailable(error.orig or error) from error


class Notes:
    """What the sites leave in the storage about each term: that it `began`, is `followed`, and has `ended`.

    Each holds the name of the site that wrote it. To find the other site's note proves that the storage is shared.
    """

    def __init__(self, files: Files) -> None:
        self.files = files
        self._left: set[str] = set()

    def has(self, record: Record, event: str) -> bool:
        return self.author(record, event) is not None

    def author(self, record: Record, event: str) -> str | None:
        """Read anew each time: a folder that has lost its mount only looks empty, and is then no witness."""
        with self._reachable(), suppress(FileNotFoundError):
            return self.files.read(_path(record, event)).decode()
        return None

    def leave(self, record: Record, event: str, author: str) -> None:
        if (path := _path(record, event)) not in self._left and not self.has(record, event):
            with self._reachable():
                self.files.write(path, [author.encode()])
        self._left.add(path)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except RayflowError:
            raise
        except Exception as error:  # Each fsspec back end has errors of its own.
            raise Unavailable(f"Cannot use the storage at {self.files.url}: {error}") from error


def _path(record: Record, event: str) -> str:
    return f"sites/{record.installation}/{record.term}-{event}"
