"""Runs triggers: users' coroutines, tens of thousands to an event loop.

One of them may block its loop. A watchdog then leaves that one where it is and starts the others again on a new loop,
which they allow, since a trigger can be made again from its arguments at any time.
"""

from __future__ import annotations

import asyncio
import logging
import pkgutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rayflow import extensions
from rayflow.protocol.requests import Link
from rayflow.protocol.work import Assignment, Code, Fired, Trigger
from rayflow.runtime import tagged_json, values
from rayflow.runtime.link import use_link
from rayflow.runtime.masked_streams import masked_streams
from rayflow.runtime.reports import describe_error
from rayflow.runtime.trigger_loop import TriggerLoop, is_stopped
from rayflow.runtime.trigger_modules import SnapshotModules
from rayflow.sdk.triggers import BaseTrigger, TriggerEvent

log = logging.getLogger(__name__)

_PROBES = 4  # A loop is blocked if this many looks in a row find it in the same place.
_RESTART_DELAY = 1.0
_LONGEST_RESTART_DELAY = 60.0


@dataclass(eq=False, slots=True)
class _Wait:
    key: str
    trigger: Trigger
    code: Code
    link: Link
    attempt: Assignment | None
    emit: Callable[[Fired], None]
    repeat: bool
    loop: TriggerLoop | None = None
    killed: bool = False


class TriggerHost:
    """`checkout` gives the local folder of a snapshot. Every method may be called from any thread, and is quick."""

    def __init__(self, checkout: Callable[[Code], Path], *, patience: float = 1.0) -> None:
        self._checkout = checkout
        self._patience = patience
        self._lock = threading.Lock()
        self._waits: dict[str, _Wait] = {}
        self._modules: dict[str, SnapshotModules] = {}
        # A class that has blocked once gets a loop of its own, under its path. All others share the one under "".
        self._loops: dict[str, TriggerLoop] = {}
        self._suspects: set[str] = set()
        # Checking out, importing and constructing all may block.
        self._builders = ThreadPoolExecutor(32, "trigger-builder")
        self._closed = threading.Event()
        self._while_open = ExitStack()
        self._while_open.enter_context(masked_streams())
        threading.Thread(target=self._watch, name="trigger-watchdog", daemon=True).start()

    def __len__(self) -> int:
        return len(self._waits)

    def start(
        self,
        key: str,
        trigger: Trigger,
        code: Code,
        link: Link,
        attempt: Assignment | None,
        emit: Callable[[Fired], None],
        repeat: bool = False,
    ) -> None:
        """Run a trigger in place of any other under `key`. `emit` is called on a loop's thread, and must not block.

        It is called once. With `repeat` it is called for every event and error, and the trigger restarts if it ends.
        """
        wait = _Wait(key, trigger, code, link, attempt, emit, repeat)
        with self._lock:
            self._stop(key, killed=False)
            self._waits[key] = wait
            self._place(wait)

    def cancel(self, key: str, *, killed: bool = True) -> None:
        """Stop a trigger. Pass `killed=False` if its task was not stopped, but timed out or waits elsewhere now."""
        with self._lock:
            self._stop(key, killed=killed)

    def close(self, timeout: float = 5.0) -> None:
        """Stop everything, and give the triggers a moment to clean up. Their tasks still wait, so none is killed."""
        self._closed.set()
        with self._lock:
            for key in list(self._waits):
                self._stop(key, killed=False)
            loops, self._loops = list(self._loops.values()), {}
        deadline = time.monotonic() + timeout
        for loop in loops:
            loop.retire()
        for loop in loops:
            loop.join(max(deadline - time.monotonic(), 0))
        self._builders.shutdown(wait=False, cancel_futures=True)
        for modules in list(self._modules.values()):
            modules.unload()
        self._while_open.close()

    def _stop(self, key: str, *, killed: bool) -> None:
        if (wait := self._waits.pop(key, None)) and wait.loop:
            wait.killed = killed
            wait.loop.cancel(wait)

    def _place(self, wait: _Wait) -> None:
        lane = wait.trigger.classpath if wait.trigger.classpath in self._suspects else ""
        if lane not in self._loops:
            self._loops[lane] = TriggerLoop(self._serve)
        wait.loop = self._loops[lane]
        wait.loop.start(wait)

    def _watch(self) -> None:
        while not self._closed.wait(self._patience / _PROBES):
            for lane, loop in list(self._loops.items()):
                if loop.probe() >= _PROBES:
                    self._evacuate(lane, loop)

    def _evacuate(self, lane: str, loop: TriggerLoop) -> None:
        culprit = loop.running()
        log.warning(
            "%s blocks the event loop, so the other triggers are started again on a new one",
            f"Trigger {culprit.trigger.classpath} ({culprit.key})" if culprit else "A trigger's callback",
        )
        with self._lock:
            if self._loops.pop(lane, None) is None:
                return  # The host has been closed.
            if culprit:
                self._suspects.add(culprit.trigger.classpath)
            others = [wait for wait in self._waits.values() if wait.loop is loop and wait is not culprit]
            loop.retire(evict=others)
            for wait in others:
                self._place(wait)

    async def _serve(self, wait: _Wait) -> None:
        delay = _RESTART_DELAY
        with use_link(wait.link):
            while self._waits.get(wait.key) is wait and not is_stopped():
                began = time.monotonic()
                failed = await self._run_once(wait)
                if not wait.repeat:
                    return
                delay = min(2 * delay, _LONGEST_RESTART_DELAY) if failed else _RESTART_DELAY
                await asyncio.sleep(delay if failed else began + delay - time.monotonic())

    async def _run_once(self, wait: _Wait) -> bool:
        """Run the trigger to its end, and say whether it failed."""
        modules = trigger = None
        try:
            modules, trigger = await asyncio.get_running_loop().run_in_executor(self._builders, self._build, wait)
            async for event in (events := trigger.run()):
                self._deliver(wait, _fired(event, modules.dumps, wait.repeat))
                if not wait.repeat:
                    await _close(events)
                    return False
            if not wait.repeat:
                raise _silent(wait.trigger)
            return False
        except BaseException as error:
            if isinstance(error, GeneratorExit) or is_stopped():
                raise
            report = describe_error(error, str(modules.folder) if modules else None, wait.code.origin)
            self._deliver(wait, Fired(status="error", error=report))
            return True
        finally:
            if trigger is not None:
                await _finish(trigger, killed=wait.killed)

    def _build(self, wait: _Wait) -> tuple[SnapshotModules, BaseTrigger]:
        modules = self._modules_of(wait.code)
        with use_link(wait.link):
            extensions.installed()  # The trigger's class may be in the plugins folder.
            cls = modules.find(*_module_and_name(wait.trigger), wait.code.file)
            return modules, _construct(cls, modules.loads(wait.trigger.kwargs, wait.code.file), wait.attempt)

    def _modules_of(self, code: Code) -> SnapshotModules:
        if modules := self._modules.get(code.snapshot):
            return modules
        folder = self._checkout(code)
        with self._lock:
            if code.snapshot not in self._modules:
                # A new version is the moment to let go of those that nothing uses any more.
                for unused in self._modules.keys() - {wait.code.snapshot for wait in self._waits.values()}:
                    self._modules.pop(unused).unload()
                self._modules[code.snapshot] = SnapshotModules(folder)
            return self._modules[code.snapshot]

    def _deliver(self, wait: _Wait, fired: Fired) -> None:
        """After a move two copies of a trigger may run for a moment. The first answer counts."""
        with self._lock:
            if self._waits.get(wait.key) is not wait or is_stopped():
                return
            if not wait.repeat:
                del self._waits[wait.key]
                if wait.loop and not wait.loop.is_current():
                    wait.loop.cancel(wait)
        try:
            wait.emit(fired)
        except Exception:
            log.exception("The event of trigger %s could not be passed on", wait.key)


def run_inline(trigger: Trigger, link: Link, attempt: Assignment | None, timeout: float | None) -> Fired:
    """Run one trigger in this process, with the modules that it has, until it fires or `timeout` seconds pass."""

    async def first_event() -> Fired:
        live = None
        limit = asyncio.timeout(timeout)
        try:
            live = _construct(
                pkgutil.resolve_name(":".join(_module_and_name(trigger))), values.loads(trigger.kwargs), attempt
            )
            async with limit:
                async for event in (events := live.run()):
                    fired = _fired(event, values.dumps, repeat=False)
                    await _close(events)
                    return fired
            raise _silent(trigger)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if limit.expired():
                return Fired(status="timeout")
            return Fired(status="error", error=describe_error(error, None, ""))
        finally:
            if live is not None:
                await _finish(live, killed=False)

    with use_link(link):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(first_event())
    with ThreadPoolExecutor(1) as thread:  # A notebook's thread has a loop already.
        return thread.submit(run_inline, trigger, link, attempt, timeout).result()


def _module_and_name(trigger: Trigger) -> tuple[str, str]:
    module, _, name = trigger.classpath.rpartition(".")
    return module, name


def _construct(cls: Any, kwargs: dict[str, Any], attempt: Assignment | None) -> BaseTrigger:
    trigger: BaseTrigger = cls(**kwargs)
    if attempt:
        trigger.trigger_id = attempt.attempt_id
        trigger.task_instance = SimpleNamespace(
            id=attempt.attempt_id,
            dag_id=attempt.run.dag_id,
            run_id=attempt.run.run_id,
            task_id=attempt.task_id,
            map_index=attempt.map_index,
            try_number=attempt.try_number,
        )
    return trigger


def _fired(event: object, dumps: Callable[[object], bytes], repeat: bool) -> Fired:
    if not isinstance(event, TriggerEvent):
        raise TypeError(f"A trigger must yield TriggerEvent objects, not {type(event).__name__}")
    if repeat:
        return Fired(answer={"payload": tagged_json.plain(tagged_json.dumps(event.payload))})
    return Fired(payload=dumps(event))


def _silent(trigger: Trigger) -> Exception:
    return RuntimeError(f"{trigger.classpath} ended without an event")


async def _close(events: Any) -> None:
    """Run the generator's `finally` blocks now, and not whenever it is collected."""
    if hasattr(events, "aclose"):
        await events.aclose()


async def _finish(trigger: BaseTrigger, *, killed: bool) -> None:
    for name in ("on_kill", "cleanup") if killed else ("cleanup",):
        try:
            await getattr(trigger, name)()
        except (Exception, SystemExit) as error:
            log.error("%s.%s failed:\n%s", type(trigger).__name__, name, describe_error(error, None, ""))
