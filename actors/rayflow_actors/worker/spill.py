"""Large values: written through fsspec, and handed to their consumers through Ray's object store."""

import itertools
import logging
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import ray
from ray.exceptions import RayError

from rayflow.protocol import scratch_paths
from rayflow.protocol.requests import Keep, ScratchLost
from rayflow_actors import cluster
from rayflow_actors.crews import Crew
from rayflow_actors.messages import Work
from rayflow_actors.worker.remote import Parcel, values_folder
from rayflow_storage.files import Files

log = logging.getLogger(__name__)

_FETCH_SECONDS = 30

Frames = Sequence[bytes | memoryview]


class ObjectSpill:
    """The `Spill` of one attempt. Its paths hold the attempt's id, so a stale worker can overwrite nothing.

    What a process puts in the store dies with it, and what a remote function yields belongs to the dispatcher. So a
    value that must outlive this process is yielded, which can only be done once the attempt has ended.
    """

    def __init__(self, crew: Crew, files: Files, work: Work, *, process_ends: bool) -> None:
        self._crew = crew
        self._files = files
        self._work = work
        self._process_ends = process_ends
        self._numbers = itertools.count()
        self._borrowed: dict[str, Frames] = {}  # Scratch values that are still in the task's own memory.
        self._owned: dict[str, Any] = {}  # In the store, but this process's.

    @property
    def checkpoint_url(self) -> str:
        at = self._work.log
        # The index comes first because "." and ".." are valid task ids.
        return f"{self._files.url.rstrip('/')}/checkpoints/{at.run_key}/{at.map_index + 1}-{at.task_id}"

    def write(self, frames: Frames, /, keep: Keep = "run") -> str:
        at, name = self._work.log, f"{self._work.token}-{next(self._numbers)}"
        if keep == "scratch":
            self._borrowed[path := scratch_paths.path_for(at.run_key, at.task_id, name)] = frames
            return path
        path = ("cache/" if keep == "cache" else values_folder(at.run_key)) + name
        with ThreadPoolExecutor(1) as beside:
            durable = beside.submit(self._files.write, path, frames)
            try:
                reference = self._share(path, frames)
                if self._process_ends:
                    self._owned[path] = reference
            except (RayError, ValueError) as error:
                log.debug("Consumers will read %s from storage: %s", path, error)
            durable.result()
        return path

    def _share(self, path: str, frames: Frames) -> Any:
        reference, keeper = ray.put(_buffers(frames)), _dispatcher(self._crew.name(cluster.DISPATCHER))
        ray.get(keeper.hold.remote(path, [reference], sum(map(len, frames)), self._work.dag_id), timeout=_FETCH_SECONDS)
        return reference

    def settle(self) -> None:
        """Store the scratch values now: the task is about to tell of them, and then goes on and may change them."""
        while self._borrowed:
            path, frames = self._borrowed.popitem()
            self._owned[path] = self._share(path, frames)

    @property
    def has_values_to_hand_over(self) -> bool:
        return bool(self._borrowed or self._owned)

    def hand_over(self) -> Iterator[object]:
        """For the remote function to yield. Once it has yielded the last, the dispatcher has them all."""
        while self.has_values_to_hand_over:
            path, frames = self._borrowed.popitem() if self._borrowed else self._owned.popitem()
            frames = _views(ray.get(frames)) if isinstance(frames, ray.ObjectRef) else frames
            yield Parcel(path, sum(map(len, frames)), self._work.dag_id)
            yield _buffers(frames)
            yield None

    def read(self, path: str, start: int = 0, end: int | None = None, /) -> memoryview:
        frames = _views(self._borrowed[path]) if path in self._borrowed else _shared(self._crew, path)
        if frames is None:
            return memoryview(self._files.read(path, start, end))
        parts = []
        for frame in frames:
            if start < len(frame) and (end is None or end > 0):
                parts.append(frame[start:end])
            start, end = max(0, start - len(frame)), end if end is None else end - len(frame)
        parts = [part for part in parts if part]
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def forget_shared() -> None:
    """Let go of what this process has fetched, which Ray cannot free until then."""
    _shared.cache_clear()


def forget_dispatcher() -> None:
    """The next shift may be another's."""
    _dispatcher.cache_clear()


def _buffers(frames: Frames) -> list[pickle.PickleBuffer]:
    """As these, they go into shared memory with one copy, and come out with none."""
    return [pickle.PickleBuffer(frame) for frame in frames]


def _views(frames: Sequence[Any]) -> list[memoryview]:
    return [memoryview(frame).toreadonly() for frame in frames]


@lru_cache(maxsize=4)  # The instances of a mapped task each read a little of the same value.
def _shared(crew: Crew, path: str) -> list[memoryview] | None:
    is_scratch = scratch_paths.origin(path) is not None
    timeout = None if is_scratch else _FETCH_SECONDS  # With no other copy, a slow transfer is worth waiting for.
    for keeper in _keepers(crew, is_scratch):
        try:
            if held := ray.get(_dispatcher(keeper).held.remote(path), timeout=timeout):
                return _views(ray.get(held[0], timeout=timeout))
        except (RayError, ValueError) as error:  # Its producer's process or node has gone.
            log.log(logging.WARNING if is_scratch else logging.DEBUG, "%s is not in the object store: %s", path, error)
    if is_scratch:
        raise ScratchLost(path)
    return None


def _keepers(crew: Crew, is_scratch: bool) -> Iterator[str]:
    yield crew.name(cluster.DISPATCHER)
    if is_scratch:
        yield from cluster.predecessors(crew)


@lru_cache(maxsize=4)
def _dispatcher(name: str) -> Any:
    return ray.get_actor(name)
