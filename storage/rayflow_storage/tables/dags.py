"""DAGs and their versions. The parser writes them, except where a comment names the shard."""

from sqlalchemy import Boolean, Column, Index, Integer, SmallInteger, Table, Text, UniqueConstraint

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata

spec = Table(
    "spec",
    metadata,
    Column("digest", Name, primary_key=True),
    Column("json", Text, nullable=False),
)

# A folder that DAGs come from.
source = Table(
    "source",
    metadata,
    Column("origin", Name, primary_key=True),
    Column("snapshot", Name, nullable=False),  # The latest.
)

# What the latest import of a watched file read and gave, so that a restart need not import it again.
parsed_file = Table(
    "dag_file",
    metadata,
    Column("origin", Name, primary_key=True),
    Column("file", Name, primary_key=True),
    Column("setup", Name),  # A digest of what besides the folder decides the result. Unset, an import is owed.
    Column("inputs", Json, nullable=False),  # Digests by path.
    Column("specs", Json, nullable=False),  # Digests by the id of each DAG that belongs to the file.
    Column("has_repeats", Boolean, nullable=False),  # It also defines DAGs whose ids belong to other files.
)

version = Table(
    "dag_version",
    metadata,
    Column("id", Key, primary_key=True),
    Column("dag_id", Name, nullable=False),
    Column("number", Integer, nullable=False),
    Column("spec_digest", Name, nullable=False),
    Column("code_digest", Name, nullable=False),  # Of the file and the helpers that importing it loaded.
    Column("origin", Name, nullable=False),
    Column("file", Text, nullable=False),
    Column("snapshot", Name, nullable=False),  # The one it was first seen in.
    Column("created_at", Instant, nullable=False),
    UniqueConstraint("dag_id", "number"),
)

dag = Table(
    "dag",
    metadata,
    Column("dag_id", Name, primary_key=True),
    Column("partition", SmallInteger, nullable=False),
    Column("version_id", Key, nullable=False),  # The one that new runs get.
    # The snapshot that new runs get. Unset, it is the source's latest: one edit then changes one row, not every DAG's.
    Column("snapshot", Name),
    Column("is_stale", Boolean, nullable=False),  # No watched file defines it, so it is not scheduled.
    Column("has_import_errors", Boolean, nullable=False),  # Its file is broken, and it goes on with `version_id`.
    Column("parsed_at", Instant, nullable=False),
    Column("team", Name),
    # From the spec, for lists.
    Column("display_name", Text, nullable=False),
    Column("description", Text),
    Column("owners", Json, nullable=False),
    Column("schedule_summary", Text),
    # The shard's, once the row exists.
    Column("is_paused", Boolean, nullable=False),
    Column("planned_version_id", Key),  # The version whose schedule gave the next run.
    Column("last_run_after", Instant),
    Column("last_interval_start", Instant),
    Column("last_interval_end", Instant),
    Column("next_run_after", Instant),
    Column("next_interval_start", Instant),
    Column("next_interval_end", Instant),
    Column("schedule_error", Text),
    Index(None, "partition"),
)

tag = Table(
    "dag_tag",
    metadata,
    Column("dag_id", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Index(None, "name"),
)

import_error = Table(
    "import_error",
    metadata,
    Column("id", Key, primary_key=True),
    Column("origin", Name, nullable=False),
    Column("file", Name, nullable=False),
    Column("line", Integer),
    Column("message", Text, nullable=False),
    Column("traceback", Text, nullable=False),
    Column("seen_at", Instant, nullable=False),
    Index(None, "origin", "file"),
)
