"""Indexes that only lists need. None is on task instances, where it would slow every task."""

from sqlalchemy import Index

from rayflow_storage.tables.assets import event
from rayflow_storage.tables.dags import dag
from rayflow_storage.tables.runs import run

Index(None, dag.c.display_name, dag.c.dag_id)
Index(None, dag.c.next_run_after, dag.c.dag_id)
Index(None, run.c.run_after, run.c.key)
Index(None, run.c.started_at, run.c.key)
Index(None, run.c.ended_at, run.c.key)
Index(None, event.c.timestamp, event.c.id)
