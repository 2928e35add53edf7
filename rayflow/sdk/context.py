"""The context of the running task, and of the file being read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rayflow.sdk.building import building

Context = dict[str, Any]

# A decorated function may name these as parameters and leave them to be filled in.
KNOWN_CONTEXT_KEYS = frozenset(
    """asset_state_store conn dag dag_run data_interval_end data_interval_start ds ds_nodash exception
    expanded_ti_count inlet_events inlets logical_date macros map_index_template outlet_events outlets params
    partition_key prev_data_interval_end_success prev_data_interval_start_success prev_end_date_success
    prev_start_date_success reason run_id task task_instance task_instance_key_str task_reschedule_count
    task_state_store templates_dict test_mode ti triggering_asset_events try_number ts ts_nodash ts_nodash_with_tz
    var""".split()  # noqa: SIM905
)
# Functions written for Airflow may have a parameter of such a name for their own ends, so it is only filled in if
# nothing else gives it a value.
OWN_CONTEXT_KEYS = frozenset({"checkpoint_dir"})
AIRFLOW_2_CONTEXT_KEYS = frozenset(
    """conf execution_date next_ds next_ds_nodash next_execution_date prev_ds prev_ds_nodash prev_execution_date
    prev_execution_date_success tomorrow_ds tomorrow_ds_nodash triggering_dataset_events yesterday_ds
    yesterday_ds_nodash""".split()  # noqa: SIM905
)

# For the whole process, not one thread: a task's own threads must see it too.
_running: list[Context] = []


class BuiltIn:
    """Marks the context's own value for one of `OWN_CONTEXT_KEYS`, as against an argument of that name."""


def get_current_context() -> Context:
    if not _running:
        raise RuntimeError("get_current_context() works only while a task runs.")
    return _running[-1]


def running_instance() -> Any:
    """The `ti` of the running task, if any, for Rayflow's own use: a cached task does not come to depend on it."""
    return getattr(_running[-1], "unwatched", _running[-1]).get("ti") if _running else None


@contextmanager
def use_context(context: Context) -> Iterator[Context]:
    _running.append(context)
    try:
        yield context
    finally:
        _running.pop()


def context_merge(context: Context, *args: Any, **kwargs: Any) -> None:
    context.update(*args, **kwargs)


class AirflowParsingContext(NamedTuple):
    dag_id: str | None
    task_id: str | None


def get_parsing_context() -> AirflowParsingContext:
    """Which DAG the file is being read for, if only one. One reading serves many tasks, so `task_id` is None."""
    return AirflowParsingContext(building.only, None)
