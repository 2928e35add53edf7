"""Airflow's `conf`, for the DAG files and providers that read it. Options come from `AIRFLOW__SECTION__KEY`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rayflow.exceptions import AirflowConfigException
from rayflow.sdk.types import NOTSET

DEFAULTS = {
    ("api", "base_url"): "",
    ("core", "default_timezone"): "utc",
    ("core", "max_active_runs_per_dag"): "16",
    ("core", "max_consecutive_failed_dag_runs_per_dag"): "0",
    ("core", "unit_test_mode"): "False",
    ("email", "email_backend"): "airflow.utils.email.send_email_smtp",
    ("email", "email_conn_id"): "smtp_default",
    ("email", "ssl_context"): "default",
    ("kubernetes_executor", "namespace"): "default",
    ("kubernetes_executor", "worker_container_repository"): "",
    ("kubernetes_executor", "worker_container_tag"): "",
    ("logging", "logging_level"): "INFO",
    ("operators", "default_deferrable"): "False",
    ("scheduler", "catchup_by_default"): "False",
    ("scheduler", "create_cron_data_intervals"): "False",
    ("scheduler", "create_delta_data_intervals"): "False",
    ("sensors", "default_timeout"): "604800",
}

# Providers bring the defaults of other sections. Finding them takes time, which these need not spend.
_AIRFLOWS_OWN = frozenset(
    {"api", "core", "email", "logging", "operators", "scheduler", "secrets", "sensors", "smtp", "webserver", "workers"}
)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
# Each DAG reads four options, and `os.environ` raises two errors inside itself to say that a variable is not set.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


def _variable(section: str, key: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_')}__{key}".upper()


@lru_cache(maxsize=256)
def _encoded_variable(section: str, key: str) -> bytes:
    return os.fsencode(_variable(section, key))


class Configuration:
    def __init__(self) -> None:
        self.defaults = dict(DEFAULTS)
        self.use_folder(os.path.abspath(sys.path[0]))  # That of a DAG file which is run as a script.

    def use_folder(self, folder: str) -> None:
        """Where the DAG files in use are. For a task, that is a copy of its run's version."""
        self.defaults["core", "dags_folder"] = folder

    @property
    def dags_folder(self) -> str:
        return str(self.get("core", "dags_folder"))

    def has_option(self, section: str, option: str) -> bool:
        return self.get(section, option, fallback=None) is not None

    def get(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, str, "text")

    get_mandatory_value = get

    def getboolean(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, lambda text: _BOOLEANS[text.strip().lower()], "True or False")

    def getint(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, int, "a whole number")

    def getfloat(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, float, "a number")

    def getjson(self, section: str, key: str, fallback: Any = None, **_: Any) -> Any:
        return self._read(section, key, fallback, lambda text: json.loads(text) if text else fallback, "JSON")

    def getlist(self, section: str, key: str, delimiter: str = ",", fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, lambda text: [x.strip() for x in text.split(delimiter)], "a list")

    def getimport(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        from rayflow.airflow_names.helpers import import_string

        path = self.get(section, key, fallback)
        try:
            return import_string(path) if path else None
        except ImportError as error:
            raise AirflowConfigException(f"{_variable(section, key)} cannot be imported: {error}") from error

    def _default(self, section: str, key: str) -> str | None:
        if (section, key) in self.defaults or section in _AIRFLOWS_OWN:
            return self.defaults.get((section, key))
        from rayflow.sdk.providers import option_defaults

        return option_defaults().get((section, key))

    def _read(self, section: str, key: str, fallback: Any, convert: Callable[[str], Any], kind: str) -> Any:
        given = _environment.get(_encoded_variable(section, key))
        text = self._default(section.lower(), key.lower()) if given is None else os.fsdecode(given)
        if text is None:
            if fallback is NOTSET:
                variable = _variable(section, key)
                raise AirflowConfigException(f"The option [{section}] {key} has no value: set {variable}.")
            return fallback
        try:
            return convert(text)
        except (KeyError, ValueError):
            raise AirflowConfigException(f"{_variable(section, key)} must be {kind}, not {text!r}.") from None


conf = Configuration()
