"""Airflow's layout of a project: `plugins` and `config` beside `dags`."""

import os
from pathlib import Path


def adopt(path: Path) -> None:
    """If the file or folder is in such a project, make that the AIRFLOW_HOME of this process and all that it starts."""
    place = Path(os.path.abspath(path))
    dags = next((each for each in (place, *place.parents) if each.name == "dags" and each.is_dir()), None)
    if dags is None or os.environ.get("AIRFLOW_HOME"):
        return
    owners = {each.stat().st_uid for each in (dags.with_name("plugins"), dags.with_name("config")) if each.is_dir()}
    # Beside /tmp/dags, anyone could have put code.
    if owners and owners <= {dags.stat().st_uid, os.getuid(), 0}:
        os.environ["AIRFLOW_HOME"] = str(dags.parent)
