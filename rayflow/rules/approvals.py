"""Which answers a question to a person takes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rayflow.conf import check_conf
from rayflow.errors import BadInput
from rayflow.protocol.work import Approval
from rayflow.spec import DagSpec


def accept(
    question: Approval, chosen: Sequence[str], params: Mapping[str, Any], user: str, now: datetime
) -> dict[str, Any]:
    """The answer as the task receives it, or `BadInput`."""
    if question.assigned_users and user not in question.assigned_users:
        raise BadInput(f"Only {', '.join(question.assigned_users)} may answer this.")
    if not chosen or not set(chosen) <= set(question.options):
        raise BadInput(f"Choose from: {', '.join(question.options)}.")
    if len(chosen) > 1 and not question.multiple:
        raise BadInput("Choose just one option.")
    if unknown := params.keys() - question.params.keys():
        raise BadInput(f"The question has no param {min(unknown)!r}.")
    form = DagSpec.model_validate({"dag_id": "approval", "tasks": (), "params": question.params})
    check_conf(form, dict(params))
    return {
        "chosen_options": list(chosen),
        "params_input": {name: param.default for name, param in form.params.items()} | dict(params),
        "responded_at": now.isoformat(),
        "responded_by_user": {"id": user, "name": user},
    }
