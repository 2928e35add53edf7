from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import pendulum
import pytest
from dateutil.relativedelta import FR, relativedelta

from rayflow import Asset
from rayflow import timetables as tt
from rayflow.timetables.create import timetable_for
from rayflow.timetables.planning import manual_interval, next_run, next_run_of, preview, runs_between
from rayflow.timetables.stored import describe, rebuild
from tests.support.schedules import dag_with, planned, stored

PACIFIC = "America/Los_Angeles"
NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC)
NOW = datetime(2025, 6, 18, 9, 20, tzinfo=UTC)


def test_intervals_neither_go_back_nor_overlap_in_the_night_that_clocks_go_forward():
    timetable = tt.CronDataIntervalTimetable("20 */4 * * *", PACIFIC)
    schedule = stored(dag_with(timetable, start_date=pendulum.datetime(2023, 1, 1, tz=PACIFIC), catchup=False))
    evening = datetime(2023, 3, 12, 2, tzinfo=UTC)
    created, firsts = [], []

    for now in (evening + timedelta(minutes=minute) for minute in range(18 * 60)):
        firsts.append(next_run(schedule, None, now))
        run = next_run(schedule, created[-1] if created else None, now)
        if run.run_after <= now:
            created.append(run)

    assert all(a == b or a.data_interval_end == b.data_interval_start for a, b in pairwise(firsts))
    assert all(a.data_interval_end == b.data_interval_start for a, b in pairwise(created))
    assert [run.run_after.astimezone(ZoneInfo(PACIFIC)).hour for run in created] == [16, 20, 0, 4, 8, 12]


@pytest.mark.parametrize("data_intervals", [False, True])
@pytest.mark.parametrize("hours", [(7, 8), (7, 9)])
def test_each_day_has_its_two_local_times_across_a_clock_change(hours, data_intervals):
    timetable = timetable_for(f"0 {hours[0]},{hours[1]} * * *", PACIFIC, data_intervals=data_intervals)
    start, end = pendulum.datetime(2020, 3, 7, tz=PACIFIC), pendulum.datetime(2020, 3, 10, tz=PACIFIC)

    runs = runs_between(stored(dag_with(timetable, start_date=start)), start, end)

    local = [run.logical_date.astimezone(ZoneInfo(PACIFIC)) for run in runs]
    assert [(each.day, each.hour, each.minute) for each in local] == [(d, h, 0) for d in (7, 8, 9) for h in hours]


@pytest.mark.parametrize(
    ("base", "args"),
    [
        (tt.CronTriggerTimetable, ("* * * * *", "UTC")),
        (tt.CronDataIntervalTimetable, ("* * * * *", "UTC")),
        (tt.DeltaDataIntervalTimetable, (timedelta(seconds=1),)),
    ],
)
def test_without_catchup_the_past_is_not_walked_through(base, args):
    class Counting(base):
        steps = 0

        def _get_next(self, current):
            self.steps += 1
            return super()._get_next(current)

    dag = dag_with(Counting(*args), start_date=datetime(1990, 1, 1, tzinfo=UTC), catchup=False)

    assert next_run_of(dag, None, NOW).run_after == NOW
    assert 0 < dag.timetable.steps < 6


@pytest.mark.parametrize(("first_day", "expected"), [(15, datetime(2025, 5, 15)), (31, datetime(2025, 4, 28))])
def test_monthly_intervals_are_counted_from_the_start_date(first_day, expected):
    monthly = tt.DeltaDataIntervalTimetable(relativedelta(months=1))
    schedule = stored(dag_with(monthly, start_date=datetime(1990, 1, first_day), catchup=False))

    assert next_run(schedule, None, NOW).logical_date == expected.replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "timetable",
    [
        tt.CronTriggerTimetable("@daily", timezone(timedelta(hours=5, minutes=45)), run_immediately=timedelta(hours=1)),
        tt.CronDataIntervalTimetable("0 3 * * 1", ZoneInfo("Europe/Berlin")),
        tt.DeltaTriggerTimetable(relativedelta(months=1, day=1, weekday=FR(2)), interval=timedelta(days=1)),
        tt.MultipleCronTriggerTimetable("0 1 * * *", "30 2 * * *", timezone="Asia/Tokyo", run_immediately=True),
        tt.EventsTimetable([NOW + timedelta(days=2), NOW], restrict_to_events=True),
        tt.OnceTimetable(),
    ],
    ids=repr,
)
def test_a_stored_timetable_plans_as_the_live_one(timetable):
    dag = dag_with(timetable, start_date=NEW_YEAR, catchup=True)

    assert rebuild(*describe(timetable)) == timetable
    assert planned(stored(dag), NOW, 4) == preview(dag, NOW, 4) != []


@pytest.mark.parametrize(
    ("schedule", "start", "end"),
    [
        (None, NOW, NOW),
        ("@daily", NOW, NOW),
        (tt.CronTriggerTimetable("@daily", "UTC", interval=timedelta(hours=1)), NOW - timedelta(hours=1), NOW),
        (tt.CronDataIntervalTimetable("20 * * * *", "UTC"), NOW - timedelta(hours=1), NOW),
        (tt.CronDataIntervalTimetable("20 8 * * *", "UTC"), NOW - timedelta(hours=25), NOW - timedelta(hours=1)),
        (tt.DeltaDataIntervalTimetable(timedelta(days=2)), NOW - timedelta(days=2), NOW),
        (tt.EventsTimetable([NEW_YEAR, NOW + timedelta(days=1)], restrict_to_events=True), NEW_YEAR, NEW_YEAR),
    ],
)
def test_a_manual_run_gets_the_last_whole_interval(schedule, start, end):
    assert manual_interval(stored(dag_with(schedule, start_date=NEW_YEAR)), NOW) == (start, end)


def test_continuous_runs_join_up_and_have_dates_of_their_own():
    schedule = stored(dag_with("@continuous", max_active_runs=1))

    first = next_run(schedule, None, NOW)
    second = next_run(schedule, first, NOW + timedelta(seconds=5))
    third = next_run(schedule, second, NOW + timedelta(seconds=9))

    assert schedule.kind == "continuous"
    assert first.logical_date < second.logical_date < third.logical_date == second.run_after
    assert list(runs_between(schedule, NEW_YEAR, NOW)) == []


@pytest.mark.parametrize(("cls", "gates"), [(tt.AssetOrTimeSchedule, False), (tt.AssetAndTimeSchedule, True)])
def test_assets_beside_a_timetable_leave_its_times_alone(cls, gates):
    hourly = tt.CronTriggerTimetable("@hourly", timezone="UTC")

    schedule = stored(dag_with(cls(timetable=hourly, assets=[Asset("a"), Asset("b")]), start_date=NEW_YEAR))

    assert next_run(schedule, None, NOW).run_after == NOW.replace(minute=0)
    assert (schedule.assets.kind, len(schedule.assets.parts), schedule.assets_gate_time) == ("all", 2, gates)


def test_several_crons_with_an_interval_lose_no_tick():
    both = tt.MultipleCronTriggerTimetable("0 * * * *", "30 23 * * *", timezone="UTC", interval=timedelta(days=2))

    runs = planned(stored(dag_with(both, start_date=NEW_YEAR, catchup=False)), NOW, 3)

    assert [run.run_after.hour for run in runs] == [9, 10, 11]


def test_a_day_that_never_comes_has_no_runs():
    schedule = stored(dag_with(tt.CronDataIntervalTimetable("0 0 30 2 *", "UTC"), start_date=NEW_YEAR))

    assert next_run(schedule, None, NOW) is None
    assert manual_interval(schedule, NOW) == (NOW, NOW)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("61 * * * *", r"'61 \* \* \* \*' is neither"),
        ("daily", "'daily' is neither"),
        (timedelta(0), "must move forward"),
        (relativedelta(day=5), "must move forward"),
        (7, "7 is not a schedule"),
    ],
)
def test_a_bad_schedule_is_named(schedule, message):
    with pytest.raises(ValueError, match=message):
        timetable_for(schedule, "UTC", data_intervals=False)


def test_a_subclass_of_a_built_in_timetable_is_asked_itself():
    class TwoHoursLate(tt.CronDataIntervalTimetable):
        def next_dagrun_info(self, **kwargs):
            info = super().next_dagrun_info(**kwargs)
            return tt.DagRunInfo(run_after=info.run_after.add(hours=2), data_interval=info.data_interval)

    dag = dag_with(TwoHoursLate("@daily", "UTC"), start_date=NEW_YEAR, catchup=False)

    assert stored(dag).kind == "custom"
    assert next_run_of(dag, None, NOW).run_after == datetime(2025, 6, 18, 2, tzinfo=UTC)


def test_a_timetable_that_stands_still_is_an_error():
    class Stuck(tt.Timetable):
        def next_dagrun_info(self, *, last_automated_data_interval, restriction):
            return tt.DagRunInfo.exact(restriction.earliest)

    with pytest.raises(ValueError, match=r"Stuck\.next_dagrun_info must move forward"):
        preview(dag_with(Stuck(), start_date=NEW_YEAR), NOW, 2)
