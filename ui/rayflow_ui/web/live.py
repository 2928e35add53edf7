"""Pages that keep themselves up to date, by server-sent events.

The cost is shared three ways. One poller asks the database whether anything was committed. If so, it takes one stamp
for each subject that is on some screen. If it has changed, each page about it is drawn once for all who see it alike.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool

from rayflow.errors import RayflowError, Unavailable
from rayflow_storage.database import Database
from rayflow_storage.views.changes import Pulse, Subject, stamp

_TICK = 0.1  # Seconds.
_REST = 2  # After polling or drawing, wait at least this many times as long as that took.


class _Feed:
    """One page, as all who see it alike get it."""

    def __init__(self, subject: Subject, stamp: object, every: float, draw: Callable[[], str]) -> None:
        self.subject, self.stamp = subject, stamp
        self.readers = 0
        self.content: str | None = None  # None if it could not be drawn.
        self.as_of = 0.0
        self.is_stale, self._is_drawn = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._keep_up(every, draw))

    async def newer_than(self, moment: float) -> None:
        while self.as_of <= moment:
            await self._is_drawn.wait()

    async def _keep_up(self, every: float, draw: Callable[[], str]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(every):
                    await self.is_stale.wait()
            self.is_stale.clear()
            start = time.monotonic()
            try:
                self.content = await run_in_threadpool(draw)
            except Exception as error:
                self.content = None
                if not isinstance(error, RayflowError):
                    logging.getLogger(__name__).exception("A live page could not be drawn.")
            self.as_of = start
            self._is_drawn.set()
            self._is_drawn.clear()
            await asyncio.sleep(_REST * (time.monotonic() - start))


class Hub:
    """With no page open, it does nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._feeds: dict[object, _Feed] = {}
        self._poller: asyncio.Task[None] | None = None

    async def stream(
        self,
        likeness: object,
        subject: Subject,
        every: float,
        draw: Callable[[], str],
        is_still_allowed: Callable[[], Awaitable[bool]],
    ) -> EventSourceResponse:
        """It ends on any trouble. The browser then asks again, and is told what is wrong by the status."""
        start = time.monotonic()
        stamps, first = await run_in_threadpool(lambda: (self._stamps([subject]), draw()))

        async def events() -> AsyncIterator[ServerSentEvent]:
            as_of, sent = start, first
            with self._joined(likeness, lambda: _Feed(subject, stamps[subject], every, draw)) as feed:
                yield ServerSentEvent(sent, retry=1000)
                with suppress(RayflowError):
                    while True:
                        await feed.newer_than(as_of)
                        as_of, content = feed.as_of, feed.content
                        if content is None or not await is_still_allowed():
                            return
                        if content != sent:
                            yield ServerSentEvent(sent := content)

        return EventSourceResponse(events(), send_timeout=30)

    @contextmanager
    def _joined(self, likeness: object, make: Callable[[], _Feed]) -> Iterator[_Feed]:
        if (feed := self._feeds.get(likeness)) is None:
            feed = self._feeds[likeness] = make()
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        feed.readers += 1
        try:
            yield feed
        finally:
            feed.readers -= 1
            if not feed.readers:
                self._feeds.pop(likeness).task.cancel()

    async def _poll(self) -> None:
        checked: dict[_Feed, object] = {}  # The pulse at which each was last looked at.
        with closing(Pulse(self._database)) as pulse:
            while self._feeds:
                start = time.monotonic()
                try:
                    beat = await run_in_threadpool(pulse.take)
                    feeds = list(self._feeds.values())
                    due = [feed for feed in feeds if checked.get(feed) != beat]
                    stamps = await run_in_threadpool(self._stamps, {feed.subject for feed in due}) if due else {}
                except Unavailable:
                    pulse.close()
                    checked = {}
                    await asyncio.sleep(1)
                    continue
                checked = dict.fromkeys(feeds, beat)
                for feed in due:
                    if feed.stamp != stamps[feed.subject]:
                        feed.stamp = stamps[feed.subject]
                        feed.is_stale.set()
                await asyncio.sleep(max(_TICK, min(1, _REST * (time.monotonic() - start))))

    def _stamps(self, subjects: Collection[Subject]) -> dict[Subject, object]:
        with self._database.read() as connection:
            return {subject: stamp(connection, subject) for subject in subjects}
