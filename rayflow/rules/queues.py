"""Whether a DAG's queues are ones that the installation has."""

from collections.abc import Sequence

from rayflow.exceptions import DefinitionError
from rayflow.spec import DagSpec


def check_queues(spec: DagSpec, known: Sequence[str]) -> None:
    for task in spec.tasks:
        if task.queue not in known:
            raise DefinitionError(
                f"Task {task.task_id!r} of DAG {spec.dag_id!r} asks for the unknown queue {task.queue!r}. "
                f"The queues are: {', '.join(known)}. Add one as [queues.{task.queue}] in rayflow.toml.",
                line=task.line or spec.line,
            )
