"""What people can ask and do, each written once for the API, the pages and the command line.

An operation takes a `Caller`, speaks in the models of Airflow's REST API and refuses with one of `rayflow.errors`.
It is marked `@reads` or `@changes`, which check the caller's role and teams and write the audit log. It reads the
database itself. What a shard owns it changes by a command, whose answer follows the commit.

The command line imports these modules, so they import slow libraries only where they use them, and FastAPI nowhere.
"""
