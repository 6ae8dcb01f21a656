"""Raises and ends the notices about a part of the daemon that fails."""

from collections.abc import Mapping
from typing import Literal

import structlog

from truckroll.events import Feed
from truckroll.service.intake import Intake
from truckroll.service.recorder import Recorder

log = structlog.get_logger()


class Faults:
    def __init__(self, part: Literal["broker", "receiver", "clock"], recorder: Recorder, intake: Intake) -> None:
        self._part, self._intake = part, intake
        # Those that have a notice. One from before the start is told again, or ended, once that can be judged.
        self.told = dict.fromkeys(recorder.engine.deciders.ledger.keys(part), "")

    def tell(self, causes: Mapping[str, str | None]) -> None:
        """By name, with None where all is well. Raises Unavailable."""
        for name, cause in causes.items():
            if self._intake.has_time and cause != self.told.get(name):
                self._intake.report(Feed(part=self._part, name=name, error=cause and cause[:1000]))
                if cause is None:
                    del self.told[name]
                else:
                    self.told[name] = cause
                    log.error(f"the {self._part} is failing", part=name, cause=cause)
