"""`email_on_failure` and `email_on_retry`. The mail goes out as a callback, through the SMTP provider."""

from __future__ import annotations

import html
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayflow.sdk.configuration import conf
from rayflow.sdk.masking import redact

if TYPE_CHECKING:
    from rayflow.sdk.context import Context
    from rayflow.sdk.settings import TaskSettings

_SMTP_BACKEND = "airflow.utils.email.send_email_smtp"
_SUBJECT = "Rayflow: {{ ti.dag_id }}.{{ ti.task_id }} {{ outcome }}"
_BODY = """\
<p>Task {{ ti.task_id | e }}{% if ti.map_index >= 0 %}[{{ ti.map_index }}]{% endif %} of DAG {{ ti.dag_id | e }}
{{ outcome }}. This was try {{ try_number }} of {{ max_tries + 1 }} in run {{ ti.run_id | e }}.</p>
<p><code>{{ exception_html }}</code></p>
<p><a href="{{ ti.log_url | e }}">The log</a></p>
"""


def mailed_events(task: TaskSettings) -> Iterator[str]:
    if task.email and task.email_on_failure:
        yield "failure"
    if task.email and task.email_on_retry and task.retries:
        yield "retry"


def require_sender() -> None:
    """An alert that cannot be sent is better known when the DAG is read than when its task has failed."""
    from rayflow.sdk.providers import install_command, installed

    if _uses_smtp() and "apache-airflow-providers-smtp" not in installed():
        raise ValueError(
            f"Sending to `email` needs the SMTP provider: run `{install_command('smtp')}`, "
            "or turn email_on_failure and email_on_retry off."
        )


def add_alerts(task: TaskSettings) -> None:
    """This happens as late as it can, so that DAG files and policies see, and may replace, only their own callbacks."""
    for event in mailed_events(task):
        callbacks = getattr(task, name := f"on_{event}_callback")
        if send_alert not in (callbacks or ()):
            setattr(task, name, [*(callbacks or ()), send_alert])


def send_alert(context: Context) -> None:
    ti, error = context["ti"], context["exception"]
    facts = {
        **context,
        "outcome": "will be retried" if ti.state == "up_for_retry" else "failed",
        "exception_html": html.escape(redact(f"{type(error).__name__}: {error}")).replace("\n", "<br>"),
        "try_number": ti.try_number,
        "max_tries": ti.max_tries,
    }
    subject = " ".join(_text("subject_template", _SUBJECT, facts).split())
    body = _text("html_content_template", _BODY, facts)
    to = ti.task.email
    conn_id, sender = conf.get("email", "email_conn_id"), conf.get("email", "from_email", fallback=None)
    if _uses_smtp():
        from airflow.providers.smtp.hooks.smtp import SmtpHook

        with SmtpHook(conn_id) as hook:
            sender = sender or hook.from_email or "rayflow@localhost"
            hook.send_email_smtp(to=to, subject=subject, html_content=body, from_email=sender)
    else:
        conf.getimport("email", "email_backend")(to, subject, body, conn_id=conn_id, from_email=sender)


def _uses_smtp() -> bool:
    return conf.get("email", "email_backend") in ("", _SMTP_BACKEND)


def _text(option: str, default: str, facts: dict[str, Any]) -> str:
    from rayflow.sdk.jinja import render, shared_environment

    file = conf.get("email", option, fallback=None)
    template = Path(file).read_text(encoding="utf-8-sig") if file else default
    return str(redact(render(shared_environment(facts["dag"], False).from_string(template), facts)))
