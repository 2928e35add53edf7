"""What a document may name. Every import that a document causes goes through here."""

import re
from collections.abc import Iterable
from functools import cache
from pkgutil import resolve_name
from typing import Any

from rayflow import standard
from rayflow.airflow_names import table
from rayflow.documents.faults import unknown

NAME = r"^(var|conn|\w+|(\w+\.)+(\w+|\*))$"
SECRETS = ("var", "conn")  # Entries that let templates read variables and connections.

_STANDARD = "airflow.providers.standard"
PYTHON = f"{_STANDARD}.operators.python.PythonOperator"
PROGRAM = "rayflow.ProgramOperator"
# None of these runs a program, reads a file, reaches the network or starts another DAG.
SAFE = tuple(
    f"{_STANDARD}.{name}"
    for name in (
        "operators.datetime.BranchDateTimeOperator",
        "operators.empty.EmptyOperator",
        "operators.hitl.ApprovalOperator",
        "operators.hitl.HITLBranchOperator",
        "operators.hitl.HITLEntryOperator",
        "operators.hitl.HITLOperator",
        "operators.latest_only.LatestOnlyOperator",
        "operators.weekday.BranchDayOfWeekOperator",
        "sensors.date_time.DateTimeSensor",
        "sensors.external_task.ExternalTaskSensor",
        "sensors.time.TimeSensor",
        "sensors.time_delta.TimeDeltaSensor",
        "sensors.time_delta.WaitSensor",
        "sensors.weekday.DayOfWeekSensor",
    )
)
FOR_CODERS = ("airflow.providers.*", PROGRAM, *SECRETS)  # Whoever may submit code gains nothing by these.

_VALUE_TYPES = {
    *(f"datetime.{name}" for name in ("date", "datetime", "time", "timedelta")),
    *("pendulum.datetime", "pendulum.duration", "dateutil.relativedelta.relativedelta"),
}
_VALUE_TARGETS = re.compile(
    r"rayflow\.(timetables\.(?!base)\w+:\w+(Timetable|Schedule)|sdk\.assets:(Asset(Alias|All|Any)?|Dataset)|sdk\.params:Param)"
)


class Allowance:
    """An entry is a full name, or `package.*` for the operators in a package. None admits everything."""

    def __init__(self, entries: Iterable[str] | None) -> None:
        self.is_limited = entries is not None
        self.names = {usual_name(each) for each in entries or () if not each.endswith("*")}
        self.prefixes = tuple(each[:-1] for each in entries or () if each.endswith("*"))
        self._operators: dict[str, Any] = {}

    def has(self, name: str) -> bool:
        return not self.is_limited or usual_name(name) in self.names

    def has_operator(self, name: str) -> bool:
        return self.has(name) or ("._" not in name and usual_name(name).startswith(self.prefixes))

    def operator(self, name: str) -> Any:
        if name not in self._operators:
            self._operators[name] = self._find_operator(name)
        return self._operators[name]

    def _find_operator(self, name: str) -> Any:
        from rayflow.sdk.operator import BaseOperator

        name = usual_name(name)
        if not self.has_operator(name):
            if name in standard_operators().values():
                raise ValueError(f"{name} is not among the operators that an admin has allowed here.")
            raise ValueError(unknown("No operator that an admin has allowed here is called", name, self.names))
        found = _imported(name)
        if not (isinstance(found, type) and issubclass(found, BaseOperator)):
            raise TypeError(f"{name} is not an operator.")
        # A module of an allowed package may have imported an operator from elsewhere.
        if not (self.has(name) or self.has_operator(own := _name_of(found))):
            raise ValueError(f"{name} is {own}, which is not among the operators that an admin has allowed here.")
        return found

    def decorator(self, name: str) -> Any:
        is_plain = _target(name) == _target("airflow.sdk.task")
        return _imported(name) if is_plain and self.has_operator(PYTHON) else self.named(name)

    def value_type(self, name: str) -> Any:
        is_harmless = name in _VALUE_TYPES or _VALUE_TARGETS.fullmatch(_target(name) or "")
        return _imported(name) if is_harmless else self.named(name)

    def named(self, name: str) -> Any:
        """A function or a class. No pattern admits one, since a package's modules hold all that they have imported."""
        if not self.has(name):
            raise ValueError(f"{name!r:.260} would be imported, and an admin has not allowed that name here.")
        return _imported(name)


def usual_name(name: str) -> str:
    """Airflow 3's name for a standard operator, whichever of its names is given."""
    if "." not in name:
        return next((each for each in standard_operators().values() if each.endswith(f".{name}")), name)
    return standard_operators().get(_target(name) or "", name)


@cache
def standard_operators() -> dict[str, str]:
    """Their names, by where Rayflow has them."""
    return {"rayflow.standard.program:ProgramOperator": PROGRAM} | {
        target: f"{module}.{name}"
        for module, names in standard.AIRFLOW_MODULES.items()
        if module.startswith((f"{_STANDARD}.operators.", f"{_STANDARD}.sensors."))
        for name, target in names.items()
        if name.endswith(("Operator", "Sensor", "SensorAsync", "Marker")) and not name.startswith("Base")
    }


def _target(name: str) -> str | None:
    module, _, attribute = name.rpartition(".")
    return table.MODULES.get("airflow.sdk" if module == "rayflow" else module, {}).get(attribute)


def _name_of(operator: type) -> str:
    target = f"{operator.__module__}:{operator.__name__}"
    return standard_operators().get(target, target.replace(":", "."))


def _imported(name: str) -> Any:
    from rayflow import airflow_names

    airflow_names.install()
    module, _, attribute = name.rpartition(".")
    if not module or not all(map(str.isidentifier, name.split("."))):
        raise ImportError(f"{name!r:.260} is not a full name, such as package.module.Name.")
    try:
        return resolve_name(f"{module}:{attribute}")
    except (AttributeError, ImportError) as error:
        raise ImportError(f"Cannot import {name}: {error}") from None
