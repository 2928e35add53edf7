"""What all parts of a shard work with."""

import secrets
from collections.abc import Callable, Collection, Container
from datetime import UTC, datetime

from sqlalchemy import Connection

from rayflow.protocol.requests import Request
from rayflow.rules.graph import Graph
from rayflow.rules.partitions import PARTITIONS, partitions_of, shard_of
from rayflow.settings import Settings
from rayflow_actors.shard.graphs import Graphs
from rayflow_actors.shard.timers import Timers
from rayflow_actors.wire import Call
from rayflow_storage import dags, runs
from rayflow_storage.batch import Batch
from rayflow_storage.leases import Lease


class Desk:
    def __init__(
        self,
        connection: Connection,
        lease: Lease,
        settings: Settings,
        *,
        on_demand: datetime | None,
        set_aside: Container[tuple[str, int]],
        send: Callable[[str, Request[None]], None],
    ) -> None:
        self.connection = connection  # For reading. It does not see what is still in the batch.
        self.settings = settings
        self.shard, self.shards = lease.shard, lease.shards
        self.partitions = partitions_of(lease.shard, lease.shards)
        # Set under `rayflow run`, to when that began. The shard then schedules nothing and leaves older runs alone.
        self.on_demand = on_demand
        self.set_aside = set_aside  # DAGs, each in a version, whose review has broken this shard.
        self.timers = Timers()
        self.batch = Batch()
        self.to_review: dict[str, None] = {}  # DAGs that may be able to create or start a run.
        self._graphs = Graphs(connection)
        self._send = send
        self._after_commit: list[Callable[[], None]] = []
        self._dags: dict[str, dags.Dag] = {}
        self._last_tick = runs.highest_key(connection) // PARTITIONS

    def owns(self, dag_id: str) -> bool:
        return shard_of(dag_id, self.shards) == self.shard

    def new_key(self) -> int:
        """A number that no shard has used, and greater than any before it here."""
        self._last_tick = max(self._last_tick + 1, int(now().timestamp() * 1_000_000))
        return self._last_tick * PARTITIONS + self.shard

    @property
    def dags_at_hand(self) -> Collection[dags.Dag]:
        """Those that this turn has read. What is asked about one will soon be asked about the others."""
        return self._dags.values()

    def graph(self, digest: str) -> Graph:
        """Whoever uses its nodes must hold on to the graph itself."""
        return self._graphs.get(digest, (dag.version.spec_digest for dag in self._dags.values()))

    def dag(self, dag_id: str) -> dags.Dag:
        """A DAG's row, with this turn's changes."""
        if dag_id not in self._dags:
            self._dags[dag_id] = dags.get(self.connection, dag_id)
        return self._dags[dag_id]

    def known_dags(self, dag_ids: Collection[str]) -> list[dags.Dag]:
        if missing := [dag_id for dag_id in dag_ids if dag_id not in self._dags]:
            self._dags |= {found.dag_id: found for found in dags.get_many(self.connection, missing)}
        return [self._dags[dag_id] for dag_id in dag_ids if dag_id in self._dags]

    def forget_dag(self, dag_id: str) -> None:
        """It is deleted in this turn, and must not be reviewed while the database still has it."""
        self.timers.cancel(dag_id)
        self.to_review.pop(dag_id, None)

    def after_commit(self, action: Callable[[], None]) -> None:
        self._after_commit.append(action)

    def answer(self, call: Call, reply: object) -> None:
        self._after_commit.append(lambda: call.answer(reply))

    def tell(self, actor: str, request: Request[None]) -> None:
        """It is dropped if the actor is away: each is brought up to date when it connects."""
        self._after_commit.append(lambda: self._send(actor, request))

    def review_next_turn(self, dag_id: str) -> None:
        self.after_commit(lambda: self.to_review.setdefault(dag_id))

    def end_turn(self) -> None:
        """The batch has been committed."""
        actions, self._after_commit = self._after_commit, []
        self.batch = Batch()
        self._dags.clear()
        for action in actions:
            action()


def now() -> datetime:
    return datetime.now(UTC)


def token_for(key: int) -> str:
    """An attempt's id: 32 hex digits like a UUID, in time order, and not to be guessed."""
    return f"{key:016x}{secrets.token_hex(8)}"


def key_in(token: str) -> int:
    return int(token[:16], 16)


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and one refused row would hold up the whole shard."""
    return text.replace("\0", "\ufffd")
