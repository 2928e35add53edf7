"""Airflow's names for secrets, state stores and extensions. `table` merges them with the rest."""

from rayflow.names import listed

_XCOM = listed("rayflow.runtime.xcom_class", "XCom")
_TIMEOUT = listed("rayflow.runtime.signals", "timeout")

MODULES: dict[str, dict[str, str]] = {
    "airflow.providers.common.compat.sdk": _XCOM | _TIMEOUT,
    "airflow.sdk.execution_time.timeout": _TIMEOUT,
    "airflow.sdk.execution_time.xcom": _XCOM,
    "airflow.utils.timeout": _TIMEOUT,
}

ADVICE: dict[str, str] = {"airflow.listeners": "use the on_*_callback arguments of tasks and DAGs"}
