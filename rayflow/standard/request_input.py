"""`request_input`: a question to a person from the middle of a Python task."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from rayflow.exceptions import AirflowFailException
from rayflow.sdk.context import get_current_context
from rayflow.sdk.defaults import MergedDefaults
from rayflow.standard.hitl import HITLOperator
from rayflow.standard.python import QUESTIONS_KEY, PythonOperator


def request_input(*, subject: str, timeout: timedelta | None = None, key: str | None = None, **details: Any) -> Any:
    """Return a person's answer. The other arguments are `HITLOperator`'s.

    The task gives up its worker while it waits. Its function then runs again from the top, and each question that was
    answered, known by `key` or else by `subject`, returns its answer at once.
    """
    context = get_current_context()
    task, ti = context["task"], context["ti"]
    if not isinstance(task, PythonOperator):
        raise TypeError(f"request_input() works only in a Python task, not in a {type(task).__name__}.")
    key = subject if key is None else key
    # An XCom lasts through the try's deferrals, also those that end in a timeout, and is gone when a retry begins.
    asked = ti.pull_one(task.task_id, QUESTIONS_KEY, ti.map_path, None) or {"answers": {}, "open": None}
    if key in asked["answers"]:
        return asked["answers"][key]
    question = HITLOperator(
        task_id="question", subject=subject, response_timeout=timeout, default_args=MergedDefaults(), **details
    )
    if task._reply is None:
        ti.xcom_push(QUESTIONS_KEY, {**asked, "open": key})
        return question.execute(context)
    if key != asked["open"]:
        raise AirflowFailException(f"The task asked {asked['open']!r} but now asks {key!r}. Give the question a key=.")
    (method, kwargs), task._reply = task._reply, None
    answer = question.resume_execution(method, kwargs, context)
    ti.xcom_push(QUESTIONS_KEY, {"answers": {**asked["answers"], key: answer}, "open": None})
    return answer
