"""Taking over from a live Airflow, which is only ever read."""
