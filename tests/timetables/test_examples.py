from datetime import UTC, datetime
from pathlib import Path

import pytest

from rayflow.loading import load_file
from rayflow.timetables.planning import preview
from tests.support.schedules import dag_with, stored

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name: load_file(EXAMPLES / f"{name}.py", EXAMPLES).module


def test_the_third_trading_day_passes_over_weekends_and_holidays(example):
    dag = example("trading_day").dag

    runs = [f"{run.run_after:%m-%d %H:%M}" for run in preview(dag, datetime(2025, 1, 1, tzinfo=UTC), 9)]

    assert stored(dag).kind == "custom"
    assert runs == [
        "01-06 14:30",  # New Year's Day, then a weekend.
        "02-05 14:30",
        "03-05 14:30",
        "04-03 13:30",  # Summer time.
        "05-05 13:30",
        "06-04 13:30",
        "07-03 13:30",
        "08-05 13:30",
        "09-04 13:30",  # Labor Day.
    ]


@pytest.mark.parametrize(("day", "published"), [("2025-06-21", "20:21"), ("2025-12-21", "15:53")])
def test_the_sun_sets_over_greenwich_when_the_almanac_says(example, day, published):
    first, second = preview(example("sunset").dag, datetime.fromisoformat(f"{day}T00:00Z"), 2)

    assert abs((first.run_after - datetime.fromisoformat(f"{day}T{published}Z")).total_seconds()) <= 180
    assert abs((second.run_after - first.run_after).total_seconds() - 86400) <= 120


def test_no_run_comes_under_the_midnight_sun(example):
    tromso = dag_with(example("sunset").Sunset(69.65, 18.96))

    (run,) = preview(tromso, datetime(2025, 6, 1, tzinfo=UTC), 1)

    assert datetime(2025, 7, 23, tzinfo=UTC) < run.run_after < datetime(2025, 7, 29, tzinfo=UTC)
