"""Airflow's names for secrets, state stores and extensions. `table` merges them with the rest."""

MODULES: dict[str, dict[str, str]] = {}

ADVICE: dict[str, str] = {"airflow.listeners": "use the on_*_callback arguments of tasks and DAGs"}
