"""The schema, a module for each subject.

There are no foreign keys: a shard writes a run's rows in one transaction, and would pay for a check on each of them.
"""

from rayflow_storage.tables import assets, backfills, dags, engine, ml, pipelines, runs, secrets, sites, stores, users
from rayflow_storage.tables.base import metadata

__all__ = [
    "assets",
    "backfills",
    "dags",
    "engine",
    "metadata",
    "ml",
    "pipelines",
    "runs",
    "secrets",
    "sites",
    "stores",
    "users",
]
