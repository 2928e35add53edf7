"""Alembic's entry point. `rayflow_storage.schema` supplies the connection, inside its transaction."""

from alembic import context

from rayflow_storage.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table="rayflow_schema",
    render_as_batch=True,  # SQLite cannot alter most things in place.
)
context.run_migrations()
