"""A timetable of your own: every day at sunset, worked out from the sunrise equation to within a few minutes."""

from datetime import timedelta
from math import acos, asin, cos, degrees, radians, sin

import pendulum

from rayflow import DAG, task
from rayflow.timetables import DagRunInfo, DataInterval, Timetable, utcnow

J2000 = pendulum.datetime(2000, 1, 1, 12)


class Sunset(Timetable):
    def __init__(self, latitude, longitude):
        self.latitude, self.longitude = latitude, longitude
        self.description = f"At sunset at latitude {latitude}, longitude {longitude}"

    def sunset(self, day):
        """The sunset of a day counted from J2000, or None under the midnight sun and in the polar night."""
        mean_noon = day - self.longitude / 360
        anomaly = radians(357.5291 + 0.98560028 * mean_noon)
        ecliptic = anomaly + radians(1.9148 * sin(anomaly) + 0.02 * sin(2 * anomaly) + 282.9372)
        noon = mean_noon + 0.0053 * sin(anomaly) - 0.0069 * sin(2 * ecliptic)
        declination = asin(sin(ecliptic) * sin(radians(23.4397)))
        latitude, horizon = radians(self.latitude), radians(-0.833)
        hour_angle = (sin(horizon) - sin(latitude) * sin(declination)) / (cos(latitude) * cos(declination))
        if abs(hour_angle) > 1:
            return None
        return (J2000 + timedelta(days=noon + degrees(acos(hour_angle)) / 360)).start_of("minute")

    def infer_manual_data_interval(self, *, run_after):
        return DataInterval.exact(run_after)

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        earliest = restriction.earliest or utcnow()
        if not restriction.catchup:
            earliest = max(earliest, utcnow())
        if last_automated_data_interval:
            earliest = max(earliest, last_automated_data_interval.end.add(seconds=1))

        today = (earliest - J2000).in_days()
        for day in range(today - 2, today + 366):
            moment = self.sunset(day)
            if moment and moment >= earliest:
                return None if restriction.latest and moment > restriction.latest else DagRunInfo.exact(moment)
        return None


with DAG("sunset", schedule=Sunset(51.48, 0.0), start_date=pendulum.datetime(2025, 1, 1)) as dag:

    @task
    def switch_on_the_lights(ts=None):
        print(f"The sun set over Greenwich at {ts}")

    switch_on_the_lights()
