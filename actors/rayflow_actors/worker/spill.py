"""Large values: written through fsspec, and handed to their consumers through Ray's object store."""

import itertools
import logging
import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import ray
from ray.exceptions import RayError

from rayflow.protocol.requests import Keep
from rayflow_actors import cluster
from rayflow_actors.messages import Work
from rayflow_actors.worker.remote import values_folder
from rayflow_storage.files import Files

log = logging.getLogger(__name__)

_FETCH_SECONDS = 30


class ObjectSpill:
    """The `Spill` of one attempt. Its paths hold the attempt's id, so a stale worker can overwrite nothing."""

    def __init__(self, files: Files, work: Work) -> None:
        self._files = files
        self._work = work
        self._numbers = itertools.count()

    @property
    def checkpoint_url(self) -> str:
        at = self._work.log
        # The index comes first because "." and ".." are valid task ids.
        return f"{self._files.url.rstrip('/')}/checkpoints/{at.run_key}/{at.map_index + 1}-{at.task_id}"

    def write(self, frames: Sequence[bytes | memoryview], /, keep: Keep = "run") -> str:
        folder = "cache/" if keep == "cache" else values_folder(self._work.log.run_key)
        path = f"{folder}{self._work.token}-{next(self._numbers)}"
        with ThreadPoolExecutor(1) as beside:
            durable = beside.submit(self._files.write, path, frames)
            _share(path, frames)
            durable.result()
        return path

    def read(self, path: str, start: int = 0, end: int | None = None, /) -> memoryview:
        frames = _shared(path)
        if frames is None:
            return memoryview(self._files.read(path, start, end))
        parts = []
        for frame in frames:
            if start < len(frame) and (end is None or end > 0):
                parts.append(frame[start:end])
            start, end = max(0, start - len(frame)), end if end is None else end - len(frame)
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def forget_shared() -> None:
    """Let go of what this process has fetched, which Ray cannot free until then."""
    _shared.cache_clear()


def _share(path: str, frames: Sequence[bytes | memoryview]) -> None:
    try:
        # As `PickleBuffer`s they go into shared memory with one copy, and come out with none.
        reference = ray.put([pickle.PickleBuffer(frame) for frame in frames])
        ray.get(_dispatcher().hold.remote(path, [reference], sum(map(len, frames))), timeout=_FETCH_SECONDS)
    except (RayError, ValueError) as error:
        log.debug("Consumers will read %s from storage: %s", path, error)


@lru_cache(maxsize=4)  # The instances of a mapped task each read a little of the same value.
def _shared(path: str) -> list[memoryview] | None:
    try:
        held = ray.get(_dispatcher().held.remote(path), timeout=_FETCH_SECONDS)
        return held and [memoryview(frame) for frame in ray.get(held[0], timeout=_FETCH_SECONDS)]
    except (RayError, ValueError) as error:  # Its producer's process or node has gone.
        log.debug("Reading %s from storage: %s", path, error)
        return None


@lru_cache(maxsize=1)
def _dispatcher() -> Any:
    return ray.get_actor(cluster.DISPATCHER)
