"""The daemon's time, which a wrong wall clock must not lead astray.

Besides the wall clock, the daemon has its own count: the engine's time, and the real time that has passed since. The
rule: *while the two disagree, the times in readings decide, and after ten minutes with none, the wall clock does.*
The choice need not be right at once, since the engine can be set back without loss. A disagreement that lasts gets a
notice.
"""

import time
from collections.abc import Callable, Sequence
from math import inf

from truckroll.engine.gate import LATE_SECONDS
from truckroll.engine.view import duration

BEHIND = 60  # the wall clock may be so far behind, and LATE_SECONDS ahead, without disagreeing
_UNOPPOSED_SECONDS = 600  # the rule's ten minutes
_STEADY_SECONDS = 120  # readings that are off by the same amount for this long are not a backlog
_NOTICE_SECONDS = 3600  # how long a jump of the wall clock is reported
_LONGEST_STOP_SECONDS = 31 * 86_400
_YEAR_2020 = 1_577_836_800  # a wall clock before this has never been set


class Clock:
    def __init__(self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = time.monotonic) -> None:
        self._wall, self._steady = wall, steady
        self.start(None)

    def start(self, engine_time: float | None) -> None:
        """Counts on from the engine's time, since it is not yet known how long the daemon was down."""
        self.follow(engine_time or max(self._wall(), _YEAR_2020))
        self._started, self._wall_offset = self._steady(), self._wall() - self._steady()
        self._has_agreed = self._is_suspect = False
        self._opposed_at = -inf  # when a reading last sided with our count
        self._skew, self._skewed = 0.0, (0.0, 0.0)  # how far the wall clock is ahead of readings, from and until when
        self._jumped_by, self._jumped_at = 0.0, -inf  # the wall clock's last jump

    def follow(self, moment: float) -> None:
        """Sets the daemon's own count."""
        self._offset = moment - self._steady()

    @property
    def own(self) -> float:
        return self._offset + self._steady()

    def now(self) -> float:
        """The best guess. After a start, a wall clock that is ahead most likely means a long stop."""
        wall, gap = self._read()
        return self.own if gap < -BEHIND or (gap > LATE_SECONDS and self._is_suspect) else wall

    def latest(self) -> float:
        """The latest that it may be. Sources read up to this, so that their readings can decide."""
        return max(self._wall(), self.own)

    @property
    def jump(self) -> float:
        """How far the wall clock is ahead of the time in use."""
        return round(self._wall() - self.now())

    def observe(self, times: Sequence[float]) -> float:
        """Takes the times of some readings that have just arrived. Returns the time by the rule."""
        (wall, gap), steady, own = self._read(), self._steady(), self.own
        if times:
            self._note_skew(min((wall - each for each in times), key=abs), steady)
        for_wall = [abs(each - wall) <= min(LATE_SECONDS, abs(each - own)) for each in times]
        if not all(for_wall):
            self._opposed_at = steady
        if gap >= -BEHIND:
            unopposed = steady - max(self._opposed_at, self._jumped_at) >= _UNOPPOSED_SECONDS
            return self._choose(gap <= LATE_SECONDS or any(for_wall) or unopposed)
        if not self._has_agreed:  # only the readings know how long the stop was
            longest = inf if own < _YEAR_2020 + _LONGEST_STOP_SECONDS else _LONGEST_STOP_SECONDS
            self.follow(max([own, *(each for each in times if each < own + longest)]))
        # A late reading looks like one that sides with a slow clock, so it counts only if none says otherwise.
        return self._choose(steady - self._opposed_at >= _STEADY_SECONDS if any(for_wall) else self._is_unopposed())

    def tick(self) -> float:
        """The time by the rule, while nothing arrives. Without readings, the time never goes back."""
        _, gap = self._read()
        return self._choose(gap >= -BEHIND and (gap <= LATE_SECONDS or self._is_unopposed()))

    def fault(self) -> str | None:
        """What an operator should be told."""
        _, gap = self._read()
        if self._is_skewed():
            return f"it is {_offset(self._skew)} the times in readings; set whichever clock is wrong"
        if gap < -BEHIND:
            return f"it is {_offset(gap)} the daemon's own count, which holds unless readings say otherwise"
        if self._steady() - self._jumped_at < _NOTICE_SECONDS:
            return f"it has jumped to {_offset(self._jumped_by)} where it was, so some times on record may be wrong"
        return None

    def _read(self) -> tuple[float, float]:
        """The wall clock, and how far it is ahead of our count."""
        wall, steady = self._wall(), self._steady()
        if abs(jump := wall - steady - self._wall_offset) > BEHIND:
            self._jumped_by, self._jumped_at, self._opposed_at, self._is_suspect = jump, steady, -inf, True
            self._skew = 0
        self._wall_offset = wall - steady
        return wall, wall - steady - self._offset

    def _choose(self, trusts_wall: bool) -> float:
        """Returns the wall clock's time and sets our count to it, or else returns our count."""
        if trusts_wall and (wall := self._wall()) >= _YEAR_2020:
            if (gap := wall - self.own) < -BEHIND:  # it may have been put right while the daemon was down
                self._jumped_by, self._jumped_at = gap, self._steady()
            self.follow(wall)
            self._has_agreed, self._is_suspect = True, False
            return wall
        return self.own

    def _is_unopposed(self) -> bool:
        return self._steady() - max(self._opposed_at, self._jumped_at, self._started) >= _UNOPPOSED_SECONDS

    def _note_skew(self, skew: float, steady: float) -> None:
        if abs(skew - self._skew) < _STEADY_SECONDS:
            self._skewed = self._skewed[0], steady
        else:
            self._skew, self._skewed = skew, (steady, steady)
        self._is_suspect |= self._is_skewed()

    def _is_skewed(self) -> bool:
        since, until = self._skewed
        return abs(self._skew) > LATE_SECONDS and since + _STEADY_SECONDS <= until > self._steady() - _UNOPPOSED_SECONDS


def _offset(seconds: float) -> str:
    return f"{duration(abs(seconds))} {'ahead of' if seconds > 0 else 'behind'}"
