"""Ctrl-C, SIGTERM and a closed terminal, all alike."""

import signal


class Interrupts:
    """Each raises `KeyboardInterrupt`. While `is_patient`, the first is only noted, for an orderly end."""

    def __init__(self) -> None:
        self.is_patient = False
        self.came = False
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.SIGHUP, self._handle)

    def _handle(self, *_: object) -> None:
        repeated, self.came = self.came, True
        if repeated or not self.is_patient:
            raise KeyboardInterrupt
