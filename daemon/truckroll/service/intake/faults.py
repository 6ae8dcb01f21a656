"""Opens and resolves the notices about a part of the daemon that fails."""

from collections.abc import Mapping
from typing import Literal

import structlog

from truckroll.events import Feed
from truckroll.service.intake.batching import Intake

log = structlog.get_logger()


class FaultNotices:
    def __init__(self, part: Literal["broker", "receiver", "clock"], intake: Intake) -> None:
        self._part, self._intake = part, intake
        # The cause of each open notice. It is empty for one from before the start, so the next update renews that.
        self.open = dict.fromkeys(intake.recorder.engine.deciders.ledger.keys(part), "")

    def update(self, causes: Mapping[str, str | None]) -> None:
        """`causes` are by name, with None where all is well. Raises Unavailable."""
        for name, cause in causes.items():
            if self._intake.pacer.has_time and cause != self.open.get(name):
                self._intake.report(Feed(part=self._part, name=name, error=cause and cause[:1000]))
                if cause is None:
                    del self.open[name]
                else:
                    self.open[name] = cause
                    log.error(f"the {self._part} is failing", part=name, cause=cause)
