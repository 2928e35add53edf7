"""Keeps a developer's own installation, accounts and clusters out of reach."""

import os
from pathlib import Path

_FOREIGN = ("RAYFLOW_", "AIRFLOW", "AWS_", "FSSPEC_", "RAY_", "PG", "TEMPORAL_")


def isolate(home: Path) -> None:
    """Change the environment of this process, and so of all that it starts."""
    for name in [name for name in os.environ if name.startswith(_FOREIGN)]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # It makes each process start two to three times slower.
    os.environ.update(
        RAYFLOW_HOME=str(home),
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        DO_NOT_TRACK="1",
        NO_PROXY="127.0.0.1,localhost",
        no_proxy="127.0.0.1,localhost",
    )
