"""Airflow's `XCom`, through which code that has no `ti`, such as a provider's link, reaches XComs."""

from typing import Any

from rayflow.errors import BadInput
from rayflow.protocol.work import RETURN_KEY
from rayflow.sdk.context import get_current_context


class XCom:
    XCOM_RETURN_KEY = RETURN_KEY

    @classmethod
    def get_value(cls, *, ti_key: Any, key: str) -> Any:
        where = {name: getattr(ti_key, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
        return cls.get_one(key=key, **where)

    @classmethod
    def get_one(cls, *, key: str, task_id: str, map_index: int | None = None, **where: Any) -> Any:
        return get_current_context()["ti"].xcom_pull(task_id, key=key, map_indexes=map_index, **where)

    @classmethod
    def get_all(cls, *, key: str, task_id: str, dag_id: str, run_id: str, include_prior_dates: bool = False) -> Any:
        where = {"dag_id": dag_id, "run_id": run_id, "include_prior_dates": include_prior_dates}
        return get_current_context()["ti"].pull_every(task_id, key, where) or None

    @classmethod
    def set(cls, key: str, value: Any, *, dag_id: str, task_id: str, run_id: str, map_index: int = -1) -> None:
        _own(dag_id, task_id, run_id, map_index).xcom_push(key, value)

    @classmethod
    def delete(cls, key: str, task_id: str, dag_id: str, run_id: str, map_index: int | None = None) -> None:
        _own(dag_id, task_id, run_id, -1 if map_index is None else map_index).xcom_delete(key)


def _own(*place: object) -> Any:
    ti = get_current_context()["ti"]
    if place != (ti.dag_id, ti.task_id, ti.run_id, ti.map_index):
        raise BadInput("A task may change only its own XComs.")
    return ti
