"""What people can ask and do, each written once for the API, the pages and the command line.

An operation takes a `Backend`, speaks in the models of Airflow's REST API and refuses with one of `rayflow.errors`.
It reads the database itself. What a shard owns it changes by a command, whose answer follows the commit.
"""
