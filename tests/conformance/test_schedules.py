import json
from datetime import datetime
from pathlib import Path

import pytest

from rayflow.timetables.planning import preview
from tests.support.schedules import as_recorded, dag_of, planned, stored

ENTRIES = json.loads(Path(__file__).with_name("schedules.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["name"])
def test_runs_are_those_that_airflow_scheduled(entry):
    dag, now = dag_of(entry), datetime.fromisoformat(entry["now"])

    assert as_recorded(planned(stored(dag), now, 8)) == entry["runs"]
    assert as_recorded(preview(dag, now, 8)) == entry["runs"]
