import json
from datetime import datetime
from pathlib import Path

from rayflow.loading import load_file

FOLDER = Path(__file__).with_name("recorded")


def test_sensors_and_branches_end_as_they_did_on_airflow(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    recorded = json.loads((FOLDER / "standard_waits.json").read_text(encoding="utf-8"))
    dag = load_file(FOLDER / "standard_waits.py", FOLDER).dags["standard_waits"]

    record = dag.test(logical_date=datetime.fromisoformat(recorded["logical_date"])).record()

    assert (record["state"], record["tasks"]) == (recorded["state"], recorded["tasks"])
