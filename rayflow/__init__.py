"""Rayflow: Airflow DAGs on Ray."""
