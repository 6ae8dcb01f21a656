"""Logs on standard error: readable on a terminal, a JSON object a line anywhere else."""

import logging
import sys
import time
from collections import Counter
from contextlib import suppress

import structlog
from structlog.typing import Processor

_LINES_A_MINUTE = 10


class _StandardError:
    def write(self, line: str) -> None:
        with suppress(OSError):  # the log may be on the very disk that is full
            sys.stderr.write(line + "\n")

    debug = info = warning = error = write


def configure(level: str = "info", style: str = "auto") -> None:
    terminal = sys.stderr.isatty()
    stamp: list[Processor] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso", utc=True)]
    render: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(default=str)]
    if style == "text" or (style == "auto" and terminal):
        # The plain formatter, because the rich one prints local variables, and those can be secrets.
        plain = structlog.dev.plain_traceback
        render = [structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=plain, repr_native_str=True)]
    structlog.configure(
        processors=stamp + render,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(),
    )
    libraries = logging.StreamHandler(sys.stderr)
    bare = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=stamp, processors=[bare, *render]))
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)  # their chatter can quote addresses


class Throttle:
    """Lets a few lines of each kind through each minute, so that a flood of bad events cannot fill the disk."""

    def __init__(self) -> None:
        self._minute = 0.0
        self._seen: Counter[str] = Counter()

    def allows(self, kind: str) -> bool:
        if (minute := time.monotonic() // 60) != self._minute:
            self._minute = minute
            self._seen.clear()
        self._seen[kind] += 1
        return self._seen[kind] <= _LINES_A_MINUTE
