"""Questions that tasks ask people, and the answers."""

from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from rayflow.protocol.work import Approval
from rayflow.rules.instances import Instance
from rayflow_storage.batch import Batch, change, put
from rayflow_storage.instances import key_of
from rayflow_storage.tables.runs import approval, run

_ASK = put(approval)
_ANSWER = change(*approval.primary_key, columns=["answer"])


def ask(batch: Batch, run_key: int, of: Instance, question: Approval, now: datetime) -> None:
    batch.add(_ASK, key_of(run_key, of) | {"question": msgspec.to_builtins(question), "asked_at": now, "answer": None})


def answer(batch: Batch, run_key: int, of: Instance, given: dict[str, Any]) -> None:
    batch.add(_ANSWER, {f"of_{name}": value for name, value in key_of(run_key, of).items()} | {"answer": given})


def was_asked(connection: Connection, dag_id: str, run_id: str, task_id: str) -> bool:
    query = select(approval.c.task_id).join_from(approval, run, approval.c.run_key == run.c.key).limit(1)
    return bool(
        connection.scalar(query.where(run.c.dag_id == dag_id, run.c.run_id == run_id, approval.c.task_id == task_id))
    )
