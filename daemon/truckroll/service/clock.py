"""The time of day, guarded against a wall clock that jumps."""

import time
from collections.abc import Callable

import structlog

log = structlog.get_logger()

_JUMP_SECONDS = 30
_CONFIRM_SECONDS = 120
_AGREEMENT_SECONDS = 600
_YEAR_2020 = 1_577_836_800


class Clock:
    """Follows the wall clock until it jumps, and then counts on from where it was.

    The engine's time never goes back, so one false reading would make all true events late. A jump is believed only
    once the times in arriving events have sided with it for two minutes.
    """

    def __init__(self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = time.monotonic) -> None:
        self._wall, self._steady = wall, steady
        self._offset = wall() - steady()
        self._certainly_behind = False
        self._agreed_since: float | None = None
        self.jump = 0.0  # how far the wall clock is ahead of the time in use

    def now(self) -> float:
        steady, wall = self._steady(), self._wall()
        jump = wall - steady - self._offset
        if abs(jump) <= _JUMP_SECONDS or (jump > 0 and self._certainly_behind):
            self._offset, self.jump, self._certainly_behind, self._agreed_since = wall - steady, 0.0, False, None
            return wall
        if not self.jump:
            log.warning("the wall clock jumped, and is ignored unless events confirm it", seconds=round(jump))
        self.jump = jump
        return steady + self._offset

    def not_before(self, reached: float | None) -> None:
        """For a machine that boots with its clock in the past: count on from `reached` until the clock is set."""
        floor = max(reached or 0, _YEAR_2020)
        if self.now() < floor - _AGREEMENT_SECONDS:
            self._offset, self._certainly_behind = floor - self._steady(), True

    def witness(self, event_time: float) -> None:
        """Weighs the time in an event that has just arrived."""
        now = self.now()
        from_wall, from_ours = abs(event_time - now - self.jump), abs(event_time - now)
        if from_ours <= min(from_wall, _AGREEMENT_SECONDS):
            self._agreed_since = None
        elif from_wall <= _AGREEMENT_SECONDS:
            if self._agreed_since is None:
                self._agreed_since = now
            elif now - self._agreed_since >= _CONFIRM_SECONDS:
                log.warning("events confirm the wall clock's jump", seconds=round(self.jump))
                self._offset += self.jump
                self.now()
