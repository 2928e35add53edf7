"""Jinja for documents. Airflow's sandbox lists what templates may not reach, and this one lists what they may.

In Airflow's, `dag`, `task` and `macros` lead to modules, files and operators' methods, and so to any code.
"""

import datetime
from collections.abc import Mapping, Sequence, Set
from types import ModuleType
from typing import Any
from uuid import UUID

import jinja2.nativetypes
import jinja2.runtime
import jinja2.sandbox
import jinja2.utils
from dateutil.relativedelta import relativedelta

from rayflow.documents.allowance import SECRETS
from rayflow.runtime.context import _ByName
from rayflow.sdk.dag import DAG
from rayflow.sdk.node import TaskNode
from rayflow.sdk.params import ParamsDict

_TIMES = (datetime.date, datetime.time, datetime.timedelta, relativedelta)
_OF_JINJA = (jinja2.runtime.LoopContext, jinja2.utils.Namespace, jinja2.utils.Cycler, jinja2.Undefined)
_OPEN = (str, bytes, int, float, dict, list, tuple, set, UUID, _ByName, *_TIMES, *_OF_JINJA)
_OF_MODULES = {
    "rayflow.sdk.macros": "datetime datetime_diff_for_humans dateutil ds_add ds_format json random time timedelta uuid",
    "dateutil": "parser relativedelta",
    "dateutil.parser": "isoparse parse",
    "dateutil.relativedelta": "relativedelta MO TU WE TH FR SA SU",
    "json": "dumps loads",
    "time": "time",
    "uuid": "uuid4 uuid5 NAMESPACE_DNS NAMESPACE_URL",
}
# Of the DAG, its tasks, the run, the instance, connections, assets and their events.
_FACTS = frozenset(
    """
    dag_id dag_display_name description tags owner timezone task_id task_display_name retries pool queue params dag
    run_id run_type run_after conf logical_date execution_date data_interval_start data_interval_end start_date end_date
    state try_number max_tries map_index hostname log_url dag_run xcom_pull
    conn_id conn_type host login password port schema extra extra_dejson get_uri
    asset name uri group timestamp source_dag_id source_run_id source_task_id source_map_index
    """.split()  # noqa: SIM905
)


def may_read(of: Any, name: str) -> bool:
    if name.startswith("_"):
        return False
    if isinstance(of, _OPEN) or (isinstance(of, type) and issubclass(of, _TIMES)):
        return True
    if isinstance(of, ModuleType):
        return name in _OF_MODULES.get(of.__name__, "").split()
    if isinstance(of, TaskNode):
        return name in _FACTS or name in getattr(of, "template_fields", ())
    if isinstance(of, Mapping | Sequence | Set):
        return name in ("get", "items", "keys", "values", "index", "count")
    if isinstance(of, datetime.tzinfo):
        return name in ("name", "key")
    return name in _FACTS and type(of).__module__.startswith("rayflow.")


def _detached(value: Any) -> Any:
    """Or a template could write another, which nobody has looked over, into a field that is rendered next."""
    if isinstance(value, ParamsDict):
        value = value.dump()
    if type(value) is dict:
        return {key: _detached(each) for key, each in value.items()}
    return type(value)(map(_detached, value)) if type(value) in (list, tuple, set) else value


class _Context(jinja2.runtime.Context):
    def resolve_or_missing(self, key: str) -> Any:
        if key in SECRETS and key not in self.environment.secrets:  # type: ignore[attr-defined]
            return jinja2.utils.missing
        return super().resolve_or_missing(key)


class Sandbox(jinja2.sandbox.SandboxedEnvironment):
    context_class = _Context
    secrets: frozenset[str] = frozenset()

    # Both ask first. Jinja's own would read the attribute, and so run a property, before they ask.
    def getattr(self, obj: Any, attribute: str) -> Any:
        if not may_read(obj, attribute):
            return self._key(obj, attribute)
        found = super().getattr(obj, attribute)
        return _detached(found) if isinstance(obj, TaskNode | DAG) else found

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(argument, str) and isinstance(obj, TaskNode | DAG):
            return self.getattr(obj, argument)
        is_open = not isinstance(argument, str) or may_read(obj, argument)
        return super().getitem(obj, argument) if is_open else self._key(obj, argument)

    def _key(self, obj: Any, name: str) -> Any:
        if isinstance(obj, Mapping):
            return obj[name] if name in obj else self.undefined(obj=obj, name=name)
        return self.unsafe_undefined(obj, name)


class NativeSandbox(Sandbox, jinja2.nativetypes.NativeEnvironment):
    pass
