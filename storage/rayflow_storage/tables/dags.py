"""DAGs and their versions. The parser writes them, except where a comment names the shard."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, SmallInteger, Table, Text, UniqueConstraint

from rayflow_storage.tables.base import Instant, Json, Key, Name, metadata

spec = Table(
    "spec",
    metadata,
    Column("digest", Name, primary_key=True),
    Column("json", Text, nullable=False),
)

# A folder, git repository or URL that DAGs come from.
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
    # Of its latest import. Imports that change nothing are noted together, up to a minute late.
    Column("parsed_at", Instant),
    Column("parse_seconds", Float),
)

# Files that someone wants imported again. The parser takes the rows away.
parse_request = Table(
    "parse_request",
    metadata,
    Column("origin", Name, primary_key=True),
    Column("file", Name, primary_key=True),
)

# Code that was stored for a run by hand, and that cleaning must leave while that run may not exist yet.
reservation = Table(
    "code_reservation",
    metadata,
    Column("version_id", Key, primary_key=True, autoincrement=False),
    Column("snapshot", Name, primary_key=True),
    Column("until", Instant, nullable=False),
)

# One row, which counts the times that snapshots were removed. What a writer knew before one may be gone.
sweep = Table(
    "snapshot_sweep",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("count", Integer, nullable=False),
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
    # The last one that new runs got with it. While it is what its file gives, the DAG may have a later one.
    Column("snapshot", Name, nullable=False),
    Column("created_at", Instant, nullable=False),
    UniqueConstraint("dag_id", "number"),
    Index(None, "spec_digest"),
)

dag = Table(
    "dag",
    metadata,
    Column("dag_id", Name, primary_key=True),
    Column("partition", SmallInteger, nullable=False),
    Column("version_id", Key, nullable=False),  # The one that new runs get.
    # The snapshot that new runs get. Unset, it is the source's latest: one edit then changes one row, not every DAG's.
    Column("snapshot", Name),
    Column("is_pinned", Boolean, nullable=False, default=False),  # It was rolled back, and does not follow its file.
    # What its file gives. Unless it is pinned, these equal `version_id` and `snapshot`.
    Column("file_version_id", Key),
    Column("file_snapshot", Name),
    Column("is_stale", Boolean, nullable=False),  # No watched file defines it, so it is not scheduled.
    Column("has_import_errors", Boolean, nullable=False),  # Its file is broken, and it goes on with `version_id`.
    Column("parsed_at", Instant, nullable=False),  # When an import last changed it. `dag_file` has the latest import.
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
    Index(None, "name", "dag_id"),  # To count a tag's DAGs then reads no row.
)

import_error = Table(
    "import_error",
    metadata,
    Column("id", Key, primary_key=True),
    Column("origin", Name, nullable=False),
    Column("file", Name, nullable=False),  # Empty if the source itself cannot be read.
    Column("team", Name),
    Column("line", Integer),
    Column("message", Text, nullable=False),
    Column("traceback", Text, nullable=False),
    Column("seen_at", Instant, nullable=False),
    Index(None, "origin", "file"),
)
