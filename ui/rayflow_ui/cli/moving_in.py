"""`rayflow import-airflow`."""

import click


@click.group()
def import_airflow() -> None:
    """import_airflow."""
