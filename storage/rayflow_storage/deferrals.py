"""The arguments of deferred tasks' triggers. They are sealed as variables are, since providers put secrets in them."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select, update

from rayflow.protocol.work import Trigger
from rayflow.rules.instances import Memo
from rayflow.states import TaskInstanceState as State
from rayflow_storage.tables.runs import instance, run

_DEFERRED = select(*instance.c["run_key", "task_id", "map_index", "memo"]).where(
    instance.c.run_key.in_(select(run.c.key).where(run.c.ended_at.is_(None))),
    instance.c.state == State.DEFERRED.value,
    instance.c.memo.is_not(None),
)


def token_of(trigger: Trigger) -> str | None:
    """None if its arguments are stored unsealed. Those never begin as Fernet's tokens do."""
    return trigger.kwargs.decode() if trigger.kwargs.startswith(b"gAAAA") else None


def sample(connection: Connection) -> str | None:
    """The sealed arguments of some trigger."""
    for row in connection.execute(_DEFERRED).all():
        deferred = msgspec.msgpack.decode(row.memo, type=Memo).deferred
        if deferred and deferred.trigger and (token := token_of(deferred.trigger)):
            return token
    return None


def reseal(connection: Connection, anew: Callable[[str], str]) -> None:
    """The rows are the shards', so one that has changed meanwhile is left as it is."""
    for row in connection.execute(_DEFERRED).all():
        memo = msgspec.msgpack.decode(row.memo, type=Memo)
        if memo.deferred and (trigger := memo.deferred.trigger) and (token := token_of(trigger)):
            trigger = replace(trigger, kwargs=anew(token).encode())
            memo = replace(memo, deferred=replace(memo.deferred, trigger=trigger))
            connection.execute(update(instance).filter_by(**row._asdict()).values(memo=msgspec.msgpack.encode(memo)))
