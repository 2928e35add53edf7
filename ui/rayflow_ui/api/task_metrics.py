"""The routes for the numbers that tasks record."""

from fastapi import FastAPI

from rayflow_ui.api.routes import DAG, TASK
from rayflow_ui.api.routing import add_operation
from rayflow_ui.operations import task_metrics


def add_routes(api: FastAPI) -> None:
    """Call it before the other routes are added: one of those would take "metrics" for a map index."""
    add_operation(api, "Metrics", "GET", DAG + "/metrics", task_metrics.get_dag_metrics)
    add_operation(api, "Metrics", "GET", TASK + "/metrics", task_metrics.get_task_instance_metrics)
