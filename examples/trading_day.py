"""A timetable of your own: 09:30 in New York on the third trading day of each month."""

from datetime import date, timedelta

import pendulum
from dateutil.easter import easter
from dateutil.relativedelta import MO, TH, relativedelta

from rayflow import DAG, task
from rayflow.timetables import DagRunInfo, DataInterval, Timetable, utcnow


def holidays(year):
    """The New York Stock Exchange's regular holidays. Add its one-off closures if you need them."""

    def observed(month, day):
        holiday = date(year, month, day)
        return holiday + timedelta(days={5: -1, 6: 1}.get(holiday.weekday(), 0))

    return {
        observed(1, 1),  # On a Saturday this falls in the year before, and the exchange stays open.
        date(year, 1, 1) + relativedelta(weekday=MO(3)),
        date(year, 2, 1) + relativedelta(weekday=MO(3)),
        easter(year) - timedelta(days=2),
        date(year, 5, 31) + relativedelta(weekday=MO(-1)),
        observed(6, 19),
        observed(7, 4),
        date(year, 9, 1) + relativedelta(weekday=MO(1)),
        date(year, 11, 1) + relativedelta(weekday=TH(4)),
        observed(12, 25),
    }


class TradingDay(Timetable):
    def __init__(self, number):
        self.number = number
        self.description = f"At the opening bell on trading day {number} of each month"

    def opening(self, month):
        closed = holidays(month.year)
        days = [date(month.year, month.month, day) for day in range(1, month.days_in_month + 1)]
        day = [day for day in days if day.weekday() < 5 and day not in closed][self.number - 1]
        return pendulum.datetime(day.year, day.month, day.day, 9, 30, tz="America/New_York")

    def infer_manual_data_interval(self, *, run_after):
        return DataInterval.exact(run_after)

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        bounds = [restriction.earliest]
        if last_automated_data_interval:
            bounds.append(last_automated_data_interval.end + timedelta(seconds=1))
        if not restriction.catchup:
            bounds.append(utcnow())
        earliest = max(filter(None, bounds), default=utcnow())

        month = earliest.start_of("month")
        while (moment := self.opening(month)) < earliest:
            month = month.add(months=1)
        if restriction.latest and moment > restriction.latest:
            return None
        return DagRunInfo.exact(moment)


with DAG("trading_day", schedule=TradingDay(3), start_date=pendulum.datetime(2025, 1, 1)) as dag:

    @task
    def rebalance(ds=None):
        print(f"Rebalancing on {ds}")

    rebalance()
