"""Loggers, and the way of the library's messages to them."""

import sys
from collections.abc import Mapping
from typing import Any

from .._options import Call, Progress, Source
from ._base import Scoped
from ._enums import Severity


class ILogger(Scoped):
    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger must have log(severity, msg)")


class Logger(ILogger):
    def __init__(self, min_severity: Any = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if int(severity) <= int(self.min_severity):
            print(f"[cuboid] [{'FEWIV'[int(severity)]}] {msg}", file=sys.stderr)


def failed(logger: ILogger, reason: object) -> bool:
    """In this API a failure is a line in the log, and a value."""
    logger.log(Severity.ERROR, str(reason))
    return False


class LoggedCall(Call):
    def __init__(
        self,
        logger: ILogger,
        options: Mapping[str, object],
        source: Source,
        progress: Progress | None = None,
    ) -> None:
        super().__init__(options, progress, source)
        self._logger = logger

    def on_message(self, is_warning: bool, message: bytes) -> None:
        severity = Severity.WARNING if is_warning else Severity.INFO
        self._logger.log(severity, message.decode(errors="replace"))
