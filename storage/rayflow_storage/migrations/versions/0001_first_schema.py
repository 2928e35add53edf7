"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INSTANT = sa.BigInteger()
KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.create_table(
        "access_token",
        sa.Column("digest", NAME, nullable=False),
        sa.Column("user_name", NAME, nullable=False),
        sa.Column("name", NAME, nullable=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_access_token"),
        sa.UniqueConstraint("user_name", "name", name="uq_access_token_user_name_name"),
    )
    op.create_index("ix_access_token_expires_at", "access_token", ["expires_at"])
    op.create_table(
        "approval",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("question", JSON, nullable=False),
        sa.Column("asked_at", INSTANT, nullable=False),
        sa.Column("answer", JSON, nullable=True),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", name="pk_approval"),
    )
    op.create_table(
        "asset",
        sa.Column("id", KEY, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("uri", NAME, nullable=False),
        sa.Column("group", sa.Text(), nullable=False),
        sa.Column("extra", JSON, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_asset"),
        sa.UniqueConstraint("name", "uri", name="uq_asset_name_uri"),
    )
    op.create_index("ix_asset_uri", "asset", ["uri"])
    op.create_table(
        "asset_delivery",
        sa.Column("event_id", KEY, autoincrement=False, nullable=False),
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("partition", sa.SmallInteger(), nullable=False),
        sa.Column("run_key", KEY, nullable=True),
        sa.PrimaryKeyConstraint("event_id", "dag_id", "key", name="pk_asset_delivery"),
    )
    op.create_index("ix_asset_delivery_run_key", "asset_delivery", ["run_key"])
    op.create_index(
        "ix_asset_delivery_waiting",
        "asset_delivery",
        ["dag_id", "event_id"],
        sqlite_where=sa.text("run_key IS NULL"),
        postgresql_where=sa.text("run_key IS NULL"),
    )
    op.create_table(
        "asset_event",
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("uri", NAME, nullable=False),
        sa.Column("group", sa.Text(), nullable=False),
        sa.Column("timestamp", INSTANT, nullable=False),
        sa.Column("extra", JSON, nullable=False),
        sa.Column("aliases", JSON, nullable=False),
        sa.Column("source_dag_id", NAME, nullable=True),
        sa.Column("source_run_id", NAME, nullable=True),
        sa.Column("source_task_id", NAME, nullable=True),
        sa.Column("source_map_index", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_asset_event"),
    )
    op.create_index("ix_asset_event_name_timestamp", "asset_event", ["name", "timestamp"])
    op.create_index("ix_asset_event_timestamp_id", "asset_event", ["timestamp", "id"])
    op.create_index("ix_asset_event_uri_timestamp", "asset_event", ["uri", "timestamp"])
    op.create_table(
        "asset_event_alias",
        sa.Column("alias", NAME, nullable=False),
        sa.Column("event_id", KEY, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("alias", "event_id", name="pk_asset_event_alias"),
    )
    op.create_table(
        "asset_event_orphan",
        sa.Column("event_id", KEY, autoincrement=False, nullable=False),
        sa.Column("last_team", NAME, nullable=False),
        sa.PrimaryKeyConstraint("event_id", name="pk_asset_event_orphan"),
    )
    op.create_table(
        "asset_former_link",
        sa.Column("key", NAME, nullable=False),
        sa.Column("last_team", NAME, nullable=True),
        sa.PrimaryKeyConstraint("key", name="pk_asset_former_link"),
    )
    op.create_table(
        "asset_link",
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("role", NAME, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.PrimaryKeyConstraint("dag_id", "role", "task_id", "key", name="pk_asset_link"),
    )
    op.create_index("ix_asset_link_key", "asset_link", ["key"])
    op.create_table(
        "asset_state",
        sa.Column("asset_name", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("expires_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("asset_name", "key", name="pk_asset_state"),
    )
    op.create_table(
        "audit_entry",
        sa.Column("id", KEY, nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("user_name", NAME, nullable=False),
        sa.Column("event", NAME, nullable=False),
        sa.Column("dag_id", NAME, nullable=True),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.Column("task_id", sa.Text(), nullable=True),
        sa.Column("map_index", sa.Integer(), nullable=True),
        sa.Column("team", NAME, nullable=True),
        sa.Column("details", JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_entry"),
    )
    op.create_index("ix_audit_entry_at_id", "audit_entry", ["at", "id"])
    op.create_index("ix_audit_entry_dag_id_id", "audit_entry", ["dag_id", "id"])
    op.create_table(
        "backfill",
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("partition", sa.SmallInteger(), nullable=False),
        sa.Column("from_date", INSTANT, nullable=False),
        sa.Column("to_date", INSTANT, nullable=False),
        sa.Column("conf", sa.Text(), nullable=False),
        sa.Column("reprocess", NAME, nullable=False),
        sa.Column("max_active_runs", sa.Integer(), nullable=False),
        sa.Column("tasks", JSON, nullable=True),
        sa.Column("on_latest_version", sa.Boolean(), nullable=False),
        sa.Column("triggered_by", sa.Text(), nullable=True),
        sa.Column("state", NAME, nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("taken", sa.Integer(), nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("updated_at", INSTANT, nullable=False),
        sa.Column("completed_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_backfill"),
    )
    op.create_index("ix_backfill_dag_id", "backfill", ["dag_id"])
    op.create_table(
        "backfill_date",
        sa.Column("backfill_id", KEY, autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("run_after", INSTANT, nullable=False),
        sa.Column("data_interval_start", INSTANT, nullable=False),
        sa.Column("data_interval_end", INSTANT, nullable=False),
        sa.Column("step", NAME, nullable=True),
        sa.Column("run_key", KEY, nullable=True),
        sa.PrimaryKeyConstraint("backfill_id", "position", name="pk_backfill_date"),
    )
    op.create_table(
        "cache_entry",
        sa.Column("key", NAME, nullable=False),
        sa.Column("stored_at", INSTANT, nullable=False),
        sa.Column("used_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=True),
        sa.Column("paths", JSON, nullable=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_cache_entry"),
    )
    op.create_table(
        "code_reservation",
        sa.Column("version_id", KEY, autoincrement=False, nullable=False),
        sa.Column("snapshot", NAME, nullable=False),
        sa.Column("until", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("version_id", "snapshot", name="pk_code_reservation"),
    )
    op.create_table(
        "connection",
        sa.Column("conn_id", NAME, nullable=False),
        sa.Column("conn_type", NAME, nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("port", sa.Integer(), nullable=True),
        sa.Column("team", NAME, nullable=True),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("conn_id", name="pk_connection"),
    )
    op.create_table(
        "dag",
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("partition", sa.SmallInteger(), nullable=False),
        sa.Column("version_id", KEY, nullable=False),
        sa.Column("snapshot", NAME, nullable=True),
        sa.Column("is_pinned", sa.Boolean(), nullable=False),
        sa.Column("file_version_id", KEY, nullable=True),
        sa.Column("file_snapshot", NAME, nullable=True),
        sa.Column("is_stale", sa.Boolean(), nullable=False),
        sa.Column("has_import_errors", sa.Boolean(), nullable=False),
        sa.Column("parsed_at", INSTANT, nullable=False),
        sa.Column("team", NAME, nullable=True),
        sa.Column("display_name", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("owners", JSON, nullable=False),
        sa.Column("schedule_summary", sa.Text(), nullable=True),
        sa.Column("is_paused", sa.Boolean(), nullable=False),
        sa.Column("planned_version_id", KEY, nullable=True),
        sa.Column("last_run_after", INSTANT, nullable=True),
        sa.Column("last_interval_start", INSTANT, nullable=True),
        sa.Column("last_interval_end", INSTANT, nullable=True),
        sa.Column("next_run_after", INSTANT, nullable=True),
        sa.Column("next_interval_start", INSTANT, nullable=True),
        sa.Column("next_interval_end", INSTANT, nullable=True),
        sa.Column("schedule_error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("dag_id", name="pk_dag"),
    )
    op.create_index("ix_dag_display_name_dag_id", "dag", ["display_name", "dag_id"])
    op.create_index("ix_dag_next_run_after_dag_id", "dag", ["next_run_after", "dag_id"])
    op.create_index("ix_dag_partition", "dag", ["partition"])
    op.create_table(
        "dag_file",
        sa.Column("origin", NAME, nullable=False),
        sa.Column("file", NAME, nullable=False),
        sa.Column("setup", NAME, nullable=True),
        sa.Column("inputs", JSON, nullable=False),
        sa.Column("specs", JSON, nullable=False),
        sa.Column("has_repeats", sa.Boolean(), nullable=False),
        sa.Column("parsed_at", INSTANT, nullable=True),
        sa.Column("parse_seconds", sa.Float(), nullable=True),
        sa.PrimaryKeyConstraint("origin", "file", name="pk_dag_file"),
    )
    op.create_table(
        "dag_run",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("run_id", NAME, nullable=False),
        sa.Column("partition", sa.SmallInteger(), nullable=False),
        sa.Column("version_id", KEY, nullable=False),
        sa.Column("snapshot", NAME, nullable=False),
        sa.Column("run_type", NAME, nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("run_after", INSTANT, nullable=False),
        sa.Column("logical_date", INSTANT, nullable=True),
        sa.Column("data_interval_start", INSTANT, nullable=True),
        sa.Column("data_interval_end", INSTANT, nullable=True),
        sa.Column("queued_at", INSTANT, nullable=False),
        sa.Column("started_at", INSTANT, nullable=True),
        sa.Column("ended_at", INSTANT, nullable=True),
        sa.Column("conf", sa.Text(), nullable=False),
        sa.Column("clear_number", sa.Integer(), nullable=False),
        sa.Column("triggered_by", sa.Text(), nullable=True),
        sa.Column("requested_by_attempt", sa.Text(), nullable=True),
        sa.Column("ignores_pause", sa.Boolean(), nullable=False),
        sa.Column("is_partial", sa.Boolean(), nullable=False),
        sa.Column("backfill_id", KEY, nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("alerts", JSON, nullable=False),
        sa.Column("remade", JSON, nullable=True),
        sa.PrimaryKeyConstraint("key", name="pk_dag_run"),
        sa.UniqueConstraint("dag_id", "run_id", name="uq_dag_run_dag_id_run_id"),
    )
    op.create_index("ix_dag_run_dag_id_logical_date", "dag_run", ["dag_id", "logical_date"])
    op.create_index("ix_dag_run_dag_id_run_after", "dag_run", ["dag_id", "run_after"])
    op.create_index("ix_dag_run_ended_at_key", "dag_run", ["ended_at", "key"])
    op.create_index("ix_dag_run_run_after_key", "dag_run", ["run_after", "key"])
    op.create_index("ix_dag_run_started_at_key", "dag_run", ["started_at", "key"])
    op.create_index(
        "ix_dag_run_unfinished",
        "dag_run",
        ["partition"],
        sqlite_where=sa.text("ended_at IS NULL"),
        postgresql_where=sa.text("ended_at IS NULL"),
    )
    op.create_table(
        "dag_tag",
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.PrimaryKeyConstraint("dag_id", "name", name="pk_dag_tag"),
    )
    op.create_index("ix_dag_tag_name_dag_id", "dag_tag", ["name", "dag_id"])
    op.create_table(
        "dag_version",
        sa.Column("id", KEY, nullable=False),
        sa.Column("dag_id", NAME, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("spec_digest", NAME, nullable=False),
        sa.Column("code_digest", NAME, nullable=False),
        sa.Column("origin", NAME, nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("snapshot", NAME, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_dag_version"),
        sa.UniqueConstraint("dag_id", "number", name="uq_dag_version_dag_id_number"),
    )
    op.create_index("ix_dag_version_spec_digest", "dag_version", ["spec_digest"])
    op.create_table(
        "engine_orders",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("shards", sa.Integer(), nullable=False),
        sa.Column("configured_shards", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_engine_orders"),
    )
    op.create_table(
        "import_error",
        sa.Column("id", KEY, nullable=False),
        sa.Column("origin", NAME, nullable=False),
        sa.Column("file", NAME, nullable=False),
        sa.Column("team", NAME, nullable=True),
        sa.Column("line", sa.Integer(), nullable=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("traceback", sa.Text(), nullable=False),
        sa.Column("seen_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_import_error"),
    )
    op.create_index("ix_import_error_origin_file", "import_error", ["origin", "file"])
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_installation"),
    )
    op.create_table(
        "job",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("partition", sa.SmallInteger(), nullable=False),
        sa.Column("run_key", KEY, nullable=True),
        sa.Column("worker_id", sa.Text(), nullable=True),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_job"),
    )
    op.create_table(
        "log_chunk",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("try_number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("stream", KEY, autoincrement=False, nullable=False),
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint(
            "run_key", "task_id", "map_index", "try_number", "stream", "position", name="pk_log_chunk"
        ),
    )
    op.create_table(
        "login_attempts",
        sa.Column("key", NAME, nullable=False),
        sa.Column("made", sa.Integer(), nullable=False),
        sa.Column("until", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_login_attempts"),
    )
    op.create_table(
        "operator_list",
        sa.Column("team_name", NAME, nullable=False),
        sa.Column("entries", JSON, nullable=False),
        sa.PrimaryKeyConstraint("team_name", name="pk_operator_list"),
    )
    op.create_table(
        "parse_request",
        sa.Column("origin", NAME, nullable=False),
        sa.Column("file", NAME, nullable=False),
        sa.PrimaryKeyConstraint("origin", "file", name="pk_parse_request"),
    )
    op.create_table(
        "pool",
        sa.Column("name", NAME, nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("include_deferred", sa.Boolean(), nullable=False),
        sa.Column("team", NAME, nullable=True),
        sa.PrimaryKeyConstraint("name", name="pk_pool"),
    )
    op.create_table(
        "process",
        sa.Column("id", NAME, nullable=False),
        sa.Column("role", NAME, nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("sealed", sa.Text(), nullable=True),
        sa.Column("storage_id", sa.Text(), nullable=True),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_process"),
    )
    op.create_table(
        "shard_lease",
        sa.Column("shard", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("shards", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("taken_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("shard", name="pk_shard_lease"),
    )
    op.create_table(
        "site",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("installation", sa.Text(), nullable=False),
        sa.Column("term", sa.Integer(), nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("timeline", sa.Text(), nullable=False),
        sa.Column("has_standby", sa.Boolean(), nullable=False),
        sa.Column("vouched_at", INSTANT, nullable=False),
        sa.Column("draining_until", INSTANT, nullable=True),
        sa.Column("owes_resume", sa.Boolean(), nullable=False),
        sa.Column("fenced_by", NAME, nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_site"),
    )
    op.create_table(
        "snapshot_sweep",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_snapshot_sweep"),
    )
    op.create_table(
        "source",
        sa.Column("origin", NAME, nullable=False),
        sa.Column("snapshot", NAME, nullable=False),
        sa.PrimaryKeyConstraint("origin", name="pk_source"),
    )
    op.create_table(
        "spec",
        sa.Column("digest", NAME, nullable=False),
        sa.Column("json", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_spec"),
    )
    op.create_table(
        "task_instance",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("state", NAME, nullable=True),
        sa.Column("max_tries", sa.Integer(), nullable=False),
        sa.Column("attempt_id", sa.Text(), nullable=True),
        sa.Column("worker_id", sa.Text(), nullable=True),
        sa.Column("scheduled_at", INSTANT, nullable=True),
        sa.Column("started_at", INSTANT, nullable=True),
        sa.Column("ended_at", INSTANT, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("resources", sa.Text(), nullable=True),
        sa.Column("cached_from", sa.Text(), nullable=True),
        sa.Column("map_path", sa.Text(), nullable=True),
        sa.Column("wake_at", INSTANT, nullable=True),
        sa.Column("memo", sa.LargeBinary(), nullable=True),
        sa.Column("map_label", sa.Text(), nullable=True),
        sa.Column("rendered", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", name="pk_task_instance"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "task_metric",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("try_number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=True),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("recorded_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", "name", "try_number", name="pk_task_metric"),
    )
    op.create_table(
        "task_metric_step",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("try_number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("step", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("recorded_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint(
            "run_key", "task_id", "map_index", "name", "try_number", "step", name="pk_task_metric_step"
        ),
    )
    op.create_table(
        "task_note",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", name="pk_task_note"),
    )
    op.create_table(
        "task_state",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("expires_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", "key", name="pk_task_state"),
    )
    op.create_table(
        "task_try",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("try_number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("state", NAME, nullable=True),
        sa.Column("max_tries", sa.Integer(), nullable=False),
        sa.Column("attempt_id", sa.Text(), nullable=True),
        sa.Column("worker_id", sa.Text(), nullable=True),
        sa.Column("scheduled_at", INSTANT, nullable=True),
        sa.Column("started_at", INSTANT, nullable=True),
        sa.Column("ended_at", INSTANT, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("resources", sa.Text(), nullable=True),
        sa.Column("cached_from", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", "try_number", name="pk_task_try"),
    )
    op.create_table(
        "team",
        sa.Column("name", NAME, nullable=False),
        sa.Column("folders", JSON, nullable=False),
        sa.Column("is_private", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_team"),
    )
    op.create_table(
        "user_account",
        sa.Column("name", NAME, nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=True),
        sa.Column("subject", NAME, nullable=True),
        sa.Column("role", NAME, nullable=False),
        sa.Column("teams", JSON, nullable=False),
        sa.Column("may_submit_code", sa.Boolean(), nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_user_account"),
        sa.UniqueConstraint("subject", name="uq_user_account_subject"),
    )
    op.create_table(
        "variable",
        sa.Column("key", NAME, nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("team", NAME, nullable=True),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_variable"),
    )
    op.create_table(
        "xcom",
        sa.Column("run_key", KEY, autoincrement=False, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("format", NAME, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("preview", sa.Text(), nullable=False),
        sa.Column("pushed_at", INSTANT, nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("run_key", "task_id", "map_index", "key", name="pk_xcom"),
    )
