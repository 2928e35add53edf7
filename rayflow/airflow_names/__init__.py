"""Serves `airflow.*` imports from Rayflow's own classes, so that DAG files run with no Airflow installed."""

import sys

from rayflow.errors import RayflowError


def install() -> None:
    """Put the finder ahead of all others, so that it wins over an installed Airflow too."""
    from rayflow.airflow_names.finder import FINDER

    if FINDER in sys.meta_path:
        return
    if getattr(sys.modules.get("airflow"), "__file__", None):
        raise RayflowError("Apache Airflow is imported in this process. Call rayflow.airflow_names.install() first.")
    sys.modules.pop("airflow", None)  # The bare folder that provider packages leave.
    sys.meta_path.insert(0, FINDER)
