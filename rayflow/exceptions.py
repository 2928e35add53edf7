"""The exceptions that DAG files raise and catch, under Airflow's names."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from rayflow.errors import BadInput


class DefinitionError(BadInput):
    """Something is wrong in a DAG file, at a known place."""

    def __init__(self, message: str, file: str = "", line: int | None = None) -> None:
        super().__init__(message, file, line)
        self.message = message
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.message}" if self.file else self.message


class UnsupportedArgument(TypeError):
    """Airflow knows this argument, but Rayflow would not do what it asks."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(name, advice)

    def __str__(self) -> str:
        return "Rayflow does not support {}: {}.".format(*self.args)


class AirflowException(Exception):
    status_code = 500


class AirflowBadRequest(AirflowException):
    status_code = 400


class AirflowNotFoundException(AirflowException):
    status_code = 404


class AirflowConfigException(AirflowException):
    pass


class AirflowOptionalProviderFeatureException(AirflowException):
    pass


class AirflowTimetableInvalid(AirflowException, ValueError):
    pass


class AirflowSkipException(AirflowException):
    """Ends the task as skipped."""


class AirflowFailException(AirflowException):
    """Ends the task as failed, with no retry."""


class AirflowSensorTimeout(AirflowException):
    """Ends a sensor as failed, with no retry."""


class AirflowTaskTimeout(BaseException):
    """Not an `Exception`, so that a task's own `except Exception` does not swallow it."""


class AirflowTaskTerminated(BaseException):
    """The task is being stopped from outside."""


class AirflowRescheduleException(AirflowException):
    """Gives up the worker, and runs the same try again at `reschedule_date`."""

    def __init__(self, reschedule_date: datetime) -> None:
        super().__init__(reschedule_date)
        self.reschedule_date = reschedule_date


class TaskDeferred(BaseException):
    """Gives up the worker until `trigger` fires, then calls `method_name` on a new copy of the operator."""

    def __init__(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> None:
        super().__init__()
        self.trigger = trigger
        self.method_name = method_name
        self.kwargs = kwargs
        self.timeout = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout


class TaskDeferralError(AirflowException):
    pass


class TaskDeferralTimeout(AirflowException):
    pass


class DownstreamTasksSkipped(AirflowException):
    """Ends the task as a success, and skips the tasks with these ids."""

    def __init__(self, tasks: Iterable[str]) -> None:
        self.tasks = list(tasks)
        super().__init__(self.tasks)


class XComNotFound(AirflowException):
    def __init__(self, dag_id: str, task_id: str, key: str) -> None:
        super().__init__(dag_id, task_id, key)
        self.dag_id = dag_id
        self.task_id = task_id
        self.key = key

    def __str__(self) -> str:
        return f"Task {self.task_id!r} of DAG {self.dag_id!r} pushed no XCom with the key {self.key!r}."


class ParamValidationError(AirflowException, BadInput, ValueError):
    pass


class AirflowDagCycleException(DefinitionError, AirflowException):
    pass


class DuplicateTaskIdFound(AirflowException):
    pass


class TaskNotFound(AirflowException):
    pass


class NodeNotFound(TaskNotFound, KeyError):
    pass


class DagNotFound(AirflowNotFoundException):
    pass


class DagRunNotFound(AirflowNotFoundException):
    pass


class TaskInstanceNotFound(AirflowNotFoundException):
    pass


class DagRunAlreadyExists(AirflowBadRequest):
    pass


class AirflowProviderDeprecationWarning(DeprecationWarning):
    deprecated_provider_since: str | None = None


class RemovedInAirflow3Warning(DeprecationWarning):
    pass


class RemovedInAirflow4Warning(DeprecationWarning):
    pass
