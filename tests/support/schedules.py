"""DAGs for the entries of tests/conformance/schedules.json."""

from datetime import timedelta

import pendulum
from dateutil.relativedelta import relativedelta

from rayflow import DAG, timetables
from rayflow.sdk.compile import to_spec
from rayflow.spec import ScheduleSpec
from rayflow.standard import EmptyOperator
from rayflow.timetables.planning import next_run


def _value(written):
    match written:
        case list():
            return [_value(item) for item in written]
        case {"timedelta": fields}:
            return timedelta(**fields)
        case {"relativedelta": fields}:
            return relativedelta(**fields)
        case {"datetime": text, "tz": zone}:
            return pendulum.parse(text, tz=zone)
        case {"timetable": name, "args": args}:
            kwargs = {key: _value(value) for key, value in written.get("kwargs", {}).items()}
            return getattr(timetables, name)(*_value(args), **kwargs)
    return written


def dag_with(schedule, **kwargs):
    with DAG("scheduled", schedule=schedule, **kwargs) as dag:
        EmptyOperator(task_id="only")
    return dag


def dag_of(entry):
    dates = {key: entry[key] and pendulum.parse(entry[key], tz=entry["timezone"]) for key in ("start_date", "end_date")}
    return dag_with(_value(entry["schedule"]), catchup=entry["catchup"], **dates)


def stored(dag):
    """The schedule as the engine has it: after a trip through JSON."""
    return ScheduleSpec.model_validate_json(to_spec(dag).schedule.model_dump_json())


def planned(schedule, now, count):
    runs = []
    while len(runs) < count and (run := next_run(schedule, runs[-1] if runs else None, now)):
        runs.append(run)
        now = max(now, run.run_after)
    return runs


def as_recorded(runs):
    fields = ("run_after", "logical_date", "data_interval_start", "data_interval_end")
    return [{field: getattr(run, field).isoformat() for field in fields} for run in runs]
