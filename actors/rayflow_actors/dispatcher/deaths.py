"""Why a worker is gone."""

from functools import partial

from ray import exceptions

from rayflow_actors.messages import Gone
from rayflow_actors.worker.remote import Remains

_INFRASTRUCTURE = (exceptions.NodeDiedError, exceptions.LocalRayletDiedError)


def explain(worker_id: str, error: Exception | None, remains: Remains) -> Gone:
    """With no error, the worker was an earlier dispatcher's."""
    gone = partial(Gone, worker_id=worker_id, last_output=remains.output)
    if error is None:
        cause = "The worker was lost: Rayflow or its dispatcher stopped while the task ran."
        return gone(cause=cause, is_infrastructure=True)
    # Ray reports a crash when a worker dies a moment before the rest of its node.
    if isinstance(error, _INFRASTRUCTURE) or remains.node_is_gone:
        return gone(cause="The task's node was lost.", is_infrastructure=True)
    if isinstance(error, exceptions.OutOfMemoryError):
        return gone(cause="The task's node ran out of memory, and Ray killed the task.", is_out_of_memory=True)
    if isinstance(error, exceptions.RayTaskError):
        return gone(cause=f"The worker failed:\n{error.traceback_str}")
    if remains.was_killed_for_memory:
        return gone(cause="The task's process died just as the kernel killed one for memory.", is_out_of_memory=True)
    return gone(cause="The task's process died: it crashed, exited or was killed. Its log ends with its last output.")
