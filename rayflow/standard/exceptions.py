"""Errors of the standard operators, under Airflow's names."""

from rayflow.exceptions import AirflowException


class AirflowExternalTaskSensorException(AirflowException):
    """The base of what `ExternalTaskSensor` raises."""


class DuplicateStateError(AirflowExternalTaskSensorException):
    pass


class ExternalDagNotFoundError(AirflowExternalTaskSensorException):
    pass


class ExternalDagDeletedError(AirflowExternalTaskSensorException):
    pass


class ExternalDagFailedError(AirflowExternalTaskSensorException):
    pass


class ExternalTaskNotFoundError(AirflowExternalTaskSensorException):
    pass


class ExternalTaskFailedError(AirflowExternalTaskSensorException):
    pass


class ExternalTaskGroupNotFoundError(AirflowExternalTaskSensorException):
    pass


class ExternalTaskGroupFailedError(AirflowExternalTaskSensorException):
    pass


class HITLTriggerEventError(Exception):
    pass


class HITLTimeoutError(HITLTriggerEventError):
    """Nobody answered in time, and there is no default."""


class HITLRejectException(AirflowException):
    """The answer was no, and the task has `fail_on_reject`."""
