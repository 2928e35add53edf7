"""Cluster policies: functions that check or change every DAG and task as it is loaded."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any

from rayflow import extensions
from rayflow.exceptions import AirflowException, DefinitionError
from rayflow.extensions.plugins import Hooks

# With the name of the argument, by which pluggy passes it.
_HOOKS = {"dag_policy": "dag", "task_policy": "task", "pod_mutation_hook": "pod", "get_airflow_context_vars": "context"}
_UNSUPPORTED = ("task_instance_mutation_hook", "get_dagbag_import_timeout")


class AirflowClusterPolicyViolation(AirflowException):
    """Makes the DAG's file an import error."""


class AirflowClusterPolicySkipDag(AirflowException):
    """Leaves the DAG out, with no error."""


class AirflowClusterPolicyError(AirflowException):
    pass


def __getattr__(name: str) -> Any:
    if name != "hookimpl":
        raise AttributeError(name)
    import pluggy

    return pluggy.HookimplMarker("airflow.policy")


class Registry:
    def __init__(self, into: extensions.Extensions) -> None:
        self._into, self._hooks = into, Hooks("airflow.policy", _HOOKS)

    def add(self, plugin: object) -> None:
        self._into.policies = self._hooks.register(plugin)

    def add_local_settings(self, module: ModuleType) -> None:
        """Its functions have no marks, and may call their argument what they like."""
        given = {name: function for name in (*_HOOKS, *_UNSUPPORTED) if (function := getattr(module, name, None))}
        if given:
            self.add(SimpleNamespace(**{name: _marked(name, function) for name, function in given.items()}))


def _marked(name: str, function: Any) -> Any:
    by_argument = {
        "dag": lambda dag: function(dag),
        "task": lambda task: function(task),
        "pod": lambda pod: function(pod),
        "context": lambda context: function(context),
    }
    return __getattr__("hookimpl")(by_argument[_HOOKS.get(name, "task")])


def enforce(hooks: Any, dag: Any) -> bool:
    """Returns False if the DAG is to be left out."""
    task = None
    try:
        _call(hooks, "dag_policy", dag)
        for task in dag.tasks:
            _call(hooks, "task_policy", task)
    except AirflowClusterPolicySkipDag:
        return False
    except AirflowClusterPolicyViolation as error:
        subject = f"DAG {dag.dag_id!r}" if task is None else f"task {task.task_id!r} of DAG {dag.dag_id!r}"
        line = dag.line if task is None else task._line_in_file
        raise DefinitionError(f"A cluster policy refuses {subject}: {error}", dag.fileloc, line) from None
    return True


def pod_mutation_hook(pod: Any) -> None:
    """The Kubernetes provider calls this for each pod that it makes."""
    _call(extensions.installed().policies, "pod_mutation_hook", pod)


def context_variables(hooks: Any, context: Any) -> dict[str, str]:
    given: dict[str, str] = next(iter(_call(hooks, "get_airflow_context_vars", context)), {})
    names = {key: key.removeprefix("airflow.ctx.").upper().replace(".", "_") for key in given}
    return {f"AIRFLOW_CTX_{names[key].removeprefix('AIRFLOW_CTX_')}": value for key, value in given.items()}


def _call(hooks: Any, name: str, argument: object) -> list[Any]:
    hook = getattr(hooks, name, None)
    return [] if hook is None else list(hook(**{_HOOKS[name]: argument}))
