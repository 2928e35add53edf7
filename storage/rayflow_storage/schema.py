"""Creating and upgrading the tables."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from rayflow.errors import BadInput, Unavailable
from rayflow_storage.database import Database
from rayflow_storage.tables import metadata

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x52464C57


def revisions() -> list[str]:
    """All revisions, oldest first. Each migration's file name starts with its own."""
    return sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def exists(database: Database) -> bool:
    with database.read() as connection:
        return _revision(connection) is not None


def prepare(database: Database) -> None:
    """Bring the database to this version's schema. Several processes may do so at once."""
    latest = revisions()[-1]
    with database.read() as connection:
        if _revision(connection) == latest:
            return
        if not database.is_sqlite and connection.scalar(text("SELECT pg_is_in_recovery()")):
            raise Unavailable("The database is a replica, and its primary lacks the tables of this version of Rayflow.")
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        found = _revision(connection)
        if found is None:
            _create(connection, latest)
        elif found in revisions():
            migrate(connection)
        else:
            raise BadInput(f"The database has schema {found}, which a newer Rayflow or another program wrote.")


def migrate(connection: Connection) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")


def _create(connection: Connection, revision: str) -> None:
    """Make an empty database what the migrations would, without loading them. A test holds the two ways equal."""
    if taken := set(inspect(connection).get_table_names()).intersection(metadata.tables):
        raise BadInput(f"The database belongs to another program (it has a table {min(taken)}): give Rayflow its own.")
    metadata.create_all(connection, checkfirst=False)
    connection.execute(text("CREATE TABLE rayflow_schema (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
    connection.execute(text("INSERT INTO rayflow_schema VALUES (:revision)"), {"revision": revision})


def _revision(connection: Connection) -> str | None:
    if "rayflow_schema" not in inspect(connection).get_table_names():
        return None
    return str(connection.scalar(text("SELECT version_num FROM rayflow_schema")))
