from datetime import UTC, datetime, time, timedelta

import pendulum
import pytest

from rayflow import DAG
from rayflow import standard as std
from tests.support.operators import SUNDAY, attempt, states


def followed(operator, zone="UTC", **options):
    with DAG("branch", start_date=pendulum.datetime(2024, 1, 1, tz=zone)) as dag:
        ways = {"follow_task_ids_if_true": "yes", "follow_task_ids_if_false": ["no"], "use_task_logical_date": True}
        operator(task_id="ask", **ways, **options) >> [std.EmptyOperator(task_id=name) for name in ("yes", "no")]
    ended = states(dag.test(logical_date=SUNDAY))
    return [name for name in ("yes", "no") if ended[name] == "success"]


@pytest.mark.parametrize(
    ("lower", "upper", "zone", "expected"),
    [
        (time(12), time(12), "UTC", "yes"),
        (time(11), time(1), "UTC", "yes"),
        (time(13), None, "UTC", "no"),
        (time(11), time(13), "Asia/Tokyo", "no"),
        (None, datetime(2024, 3, 10, 21), "Asia/Tokyo", "yes"),
    ],
)
def test_a_date_between_the_bounds_takes_the_first_branch(lower, upper, zone, expected):
    assert followed(std.BranchDateTimeOperator, zone, target_lower=lower, target_upper=upper) == [expected]


@pytest.mark.parametrize(("days", "expected"), [("sunday", "yes"), ([std.WeekDay.MONDAY, "Friday"], "no")])
def test_a_listed_weekday_takes_the_first_branch(days, expected):
    assert followed(std.BranchDayOfWeekOperator, week_day=days) == [expected]


@pytest.mark.parametrize(
    ("run_type", "hours_ago", "skipped"), [("scheduled", 1, ()), ("scheduled", 25, ("next",)), ("manual", 25, ())]
)
def test_latest_only_skips_in_scheduled_runs_that_have_a_successor(run_type, hours_ago, skipped):
    with DAG("latest", schedule=timedelta(days=1), start_date=SUNDAY) as dag:
        std.LatestOnlyOperator(task_id="latest") >> std.EmptyOperator(task_id="next")
    date = datetime.now(UTC) - timedelta(hours=hours_ago)
    dates = dict.fromkeys(("run_after", "logical_date", "data_interval_start", "data_interval_end"), date)

    assert attempt(dag, "latest", run={"run_type": run_type, **dates}).skip == skipped
