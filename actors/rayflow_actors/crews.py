"""A crew is the control actors that were started together. A new one takes over to upgrade, or to change the shards.

Which is the current one is kept in Ray, and so lasts exactly as long as the actors and workers that need to know.
"""

import secrets
from typing import Self

import msgspec
import ray
from ray.experimental import internal_kv


class Crew(msgspec.Struct, frozen=True):
    id: str
    shards: int
    secret: str  # For the wire. It is handed down, since workers outlive their crew.
    job: str  # That of the engine that started it.

    @classmethod
    def after(cls, earlier: "Crew | None", shards: int) -> Self:
        secret = earlier.secret if earlier else secrets.token_hex(32)
        return cls(secrets.token_hex(4), shards, secret, ray.get_runtime_context().get_job_id())

    def name(self, role: str) -> str:
        """The actor's name in Ray."""
        return f"{role}/{self.id}"

    @property
    def has_engine(self) -> bool:
        return any(job["JobID"] == self.job and not job["IsDead"] for job in ray._private.state.jobs())  # type: ignore[no-untyped-call]


def current() -> Crew | None:
    stored = internal_kv._internal_kv_get(_key())
    return msgspec.json.decode(stored, type=Crew) if stored else None


def appoint(crew: Crew) -> None:
    internal_kv._internal_kv_put(_key(), msgspec.json.encode(crew))


def _key() -> str:
    return f"{ray.get_runtime_context().namespace}/crew"
