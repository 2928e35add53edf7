"""Airflow's listeners. Those for the end of a task or a run become callbacks, and so are as durable as those."""

from __future__ import annotations

import logging
from typing import Any

from rayflow import extensions
from rayflow.states import TaskInstanceState as State

log = logging.getLogger(__name__)


def __getattr__(name: str) -> Any:
    if name != "hookimpl":
        raise AttributeError(name)
    import pluggy

    return pluggy.HookimplMarker("airflow")


def tell(hook: str, **arguments: Any) -> None:
    """A listener's error changes nothing, and does not keep the others from hearing."""
    caller = getattr(extensions.installed().listeners, hook, None)
    for each in reversed(caller.get_hookimpls()) if caller else ():
        try:
            each.function(**{name: arguments[name] for name in (*each.argnames, *each.kwargnames) if name in arguments})
        except Exception:
            log.exception("A listener's %s has failed.", hook)


def _task_succeeded(context: Any) -> None:
    tell("on_task_instance_success", previous_state=State.RUNNING, task_instance=context["ti"])


def _task_failed(context: Any) -> None:
    error = context["exception"]
    tell("on_task_instance_failed", previous_state=State.RUNNING, task_instance=context["ti"], error=error)


def _task_skipped(context: Any) -> None:
    tell("on_task_instance_skipped", previous_state=State.RUNNING, task_instance=context["ti"])


def _run_started(context: Any) -> None:
    tell("on_dag_run_running", dag_run=context["dag_run"], msg=context["reason"])


def _run_succeeded(context: Any) -> None:
    tell("on_dag_run_success", dag_run=context["dag_run"], msg=context["reason"])


def _run_failed(context: Any) -> None:
    tell("on_dag_run_failed", dag_run=context["dag_run"], msg=context["reason"])


_OF_TASKS = [
    ("on_task_instance_success", "on_success_callback", _task_succeeded),
    ("on_task_instance_failed", "on_failure_callback", _task_failed),
    ("on_task_instance_failed", "on_retry_callback", _task_failed),
    ("on_task_instance_skipped", "on_skipped_callback", _task_skipped),
]
_OF_RUNS = [
    ("on_dag_run_running", "on_running_callback", _run_started),
    ("on_dag_run_success", "on_success_callback", _run_succeeded),
    ("on_dag_run_failed", "on_failure_callback", _run_failed),
]
HOOKS = {"on_starting", "on_task_instance_running", "before_stopping", *(hook for hook, *_ in _OF_TASKS + _OF_RUNS)}


def attach(hooks: Any, dag: Any) -> None:
    # A task that does nothing is given no worker just to be heard of.
    tasks = [(task, _OF_TASKS) for task in dag.tasks if not task.inherits_from_empty_operator]
    for subject, events in [(dag, _OF_RUNS), *tasks]:
        for hook, attribute, callback in events:
            if hasattr(hooks, hook):
                own = getattr(subject, attribute) or []
                setattr(subject, attribute, [*(own if isinstance(own, list | tuple) else [own]), callback])
