"""`self.log` for operators, hooks, triggers and notifiers."""

from __future__ import annotations

import logging
from typing import Any


class LoggingMixin:
    _log_config_logger_name: str | None = None
    _logger_name: str | None = None
    _log: logging.Logger | None = None

    def __init__(self, context: Any = None) -> None:
        super().__init__()

    @classmethod
    def logger(cls) -> logging.Logger:
        return _logger_of(cls, cls)

    @property
    def log(self) -> logging.Logger:
        return self._log or _logger_of(self, type(self))


def _logger_of(owner: LoggingMixin | type[LoggingMixin], kind: type) -> logging.Logger:
    name = f"{kind.__module__}.{kind.__name__}" if owner._logger_name is None else owner._logger_name
    return logging.getLogger(".".join(filter(None, (owner._log_config_logger_name, name))))
