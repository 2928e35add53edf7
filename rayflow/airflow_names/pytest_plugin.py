"""Gives tests Airflow's import names. A project that has Airflow installed keeps it, unless it calls `install`."""

from importlib.util import find_spec

from rayflow.airflow_names import install

_airflow = find_spec("airflow")
if _airflow is None or _airflow.origin is None:
    install()
