"""A worker's tie to the dispatcher that owns it."""

import os
import signal
import threading
from collections.abc import Callable

from rayflow.errors import Unavailable
from rayflow_actors.wire import Line
from rayflow_actors.worker.remains import SECONDS_FOR_ON_KILL


class Lifeline:
    """Ends the process when the dispatcher has gone.

    Ray does so too, but if the whole head has gone only after a minute, by when a new head may have begun the retry.
    """

    def __init__(self, address: str, secret: str, end: Callable[[], None]) -> None:
        self._let_go = threading.Event()
        self._end = end
        try:
            self._line = Line(address, secret)
        except Unavailable:
            end()
        threading.Thread(target=self._hold, name="rayflow-lifeline", daemon=True).start()

    def let_go(self) -> None:
        self._let_go.set()
        self._line.hang_up()

    def _hold(self) -> None:
        self._line.wait_for_hang_up()
        if not self._let_go.is_set():
            os.kill(os.getpid(), signal.SIGTERM)
            self._let_go.wait(SECONDS_FOR_ON_KILL)
            self._end()
