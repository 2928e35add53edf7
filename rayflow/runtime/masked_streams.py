"""Masks what Python prints and logs where no worker collects the output: in the triggerer, and in `dag.test()`."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rayflow.sdk.masking import known_secrets, redact
from rayflow.secrets.sources import mask_environment


class _MaskedStream:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        self.stream.write(redact(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))


@contextmanager
def masked_streams() -> Iterator[None]:
    mask_environment()
    make_record = logging.getLogRecordFactory()

    # Handlers hold streams of their own, so records are masked before any of them sees one.
    def make_masked_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if known_secrets():
            with suppress(Exception):  # A handler reports a message that does not fit its arguments.
                if (masked := redact(message := record.getMessage())) != message:
                    record.msg, record.args = masked, ()
            if isinstance(record.exc_info, tuple) and record.exc_info[0]:
                record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
                record.exc_info = None
        return record

    streams = {name: _MaskedStream(getattr(sys, name)) for name in ("stdout", "stderr")}
    vars(sys).update(streams)
    logging.setLogRecordFactory(make_masked_record)
    try:
        yield
    finally:
        if logging.getLogRecordFactory() is make_masked_record:
            logging.setLogRecordFactory(make_record)
        vars(sys).update({name: ours.stream for name, ours in streams.items() if getattr(sys, name) is ours})
