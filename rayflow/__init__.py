"""Rayflow: Airflow DAGs on Ray.

Every worker start pays for what is imported here, so the names in `rayflow.names` resolve on first use.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rayflow.names import OWN, PUBLIC

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG as DAG
    from rayflow.sdk.dag import dag as dag
    from rayflow.sdk.decorators import task as task
    from rayflow.sdk.operator import BaseOperator as BaseOperator
    from rayflow.sdk.task_group import TaskGroup as TaskGroup
    from rayflow.standard.program import ProgramOperator as ProgramOperator

_NAMES = PUBLIC | OWN
__all__ = sorted(_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = resolve_name(_NAMES[name])
    return value


def __dir__() -> list[str]:
    return __all__
