"""Event time: it ends the steps as the events pass them, and does not follow a stray date in a file."""

from math import isnan, nan
from typing import Protocol

from msgspec import Struct

from truckroll.engine.gate import LATE_SECONDS, date
from truckroll.events import YEAR_1990, YEAR_2200, Event, Window, seconds

HALF_HOUR = 1800
DAY = 86_400
OLDEST_BACKLOG_SECONDS = 7 * DAY
LONG_LEAP_SECONDS = 31 * DAY
EVENTS_OF_A_DOUBTFUL_CLOCK = 2  # either of the first two may be the stray one
# With only event times to go by, a leap ahead of this length waits for this many events, so that strays do no harm.
_AGREEING = {0: 2, DAY // 4: 100, LONG_LEAP_SECONDS: 1000}


def time_of(event: Event) -> float:
    return nan if event.time is None else float(seconds(event.time))


class Driven(Protocol):
    """What the clock sets off."""

    @property
    def step_seconds(self) -> int: ...
    def end_step(self, now: float, steps: int) -> None: ...
    def take(self, events: list[Event], received: float) -> None: ...
    def reject(self, event: Event, reason: str) -> None: ...
    def forget_first_event(self) -> None: ...


class EngineClock(Struct):
    now: float | None = None
    step_end: float = 0
    last_event: float = 0
    last_ping: float = 0  # or other reading
    skipped_steps: int = 0  # in a long silence, steps are taken half an hour at a time
    gate_rotated: float = 0
    leaping: list[Event] = []
    leapt: float = 0  # the seconds by which it has been set ahead, less those by which it has been set back
    leaps: list[float] = []  # the last few times from which it was set ahead
    set_back: float = 0  # by how much, if that was the last that a jump did to it
    carried: dict[str, float] = {}  # how far jumps have moved mutes and windows, by name and present end

    @property
    def unsettled(self) -> bool:
        return self.now is None or bool(self.leaping or self.skipped_steps)

    def reach(self, engine: Driven, event: Event, received: float, so_far: int) -> float | None:
        """Moves to the event, and returns the moment at which it counts. None if it does not count now."""
        time = time_of(event)
        if so_far == 1 and isnan(received) and self.now is not None and YEAR_1990 <= time < self.now - LATE_SECONDS:
            self.now = None
            engine.forget_first_event()
        moment = date(time, received, nan if self.now is None else self.now)
        if isnan(moment) or moment > YEAR_2200:
            engine.reject(event, "no_time" if isnan(time) else "future")
            return None
        if self.now is None and (moment < YEAR_1990 or moment < received - OLDEST_BACKLOG_SECONDS):
            if not isinstance(event, Window) or isnan(received):
                engine.reject(event, "late")
                return None
            moment = received
        if isnan(received) and not self._agreed(engine, event, moment, in_doubt=so_far <= EVENTS_OF_A_DOUBTFUL_CLOCK):
            return None
        self.advance(engine, moment)
        assert self.now is not None
        if steps := self.skipped_steps:
            self.skipped_steps = 0
            engine.end_step(self.step_end - engine.step_seconds, steps)
        self.last_event = self.now
        return moment

    def advance(self, engine: Driven, moment: float) -> None:
        step = engine.step_seconds
        if self.now is None:
            self.now = self.last_event = self.gate_rotated = moment
            self.step_end = moment - moment % step + step
        while self.step_end <= moment:
            silence = self.step_end - self.last_event
            if silence > LONG_LEAP_SECONDS:
                self.step_end = moment - moment % step
            self.skipped_steps += 1
            if silence <= HALF_HOUR or not self.step_end % HALF_HOUR:
                steps, self.skipped_steps = self.skipped_steps, 0
                engine.end_step(self.step_end, steps)
            self.step_end += step
        self.now = max(self.now, float(moment))

    def finish(self, engine: Driven) -> None:
        """No more events will come to confirm a leap."""
        while self.now is not None and self.leaping and time_of(self.leaping[0]) - self.now <= LONG_LEAP_SECONDS:
            self._leap(engine)
        while self.leaping:
            engine.reject(self.leaping.pop(), "future")

    def _agreed(self, engine: Driven, event: Event, moment: float, in_doubt: bool) -> bool:
        """Whether the clock may follow the event. If not, the event waits for others to confirm its leap."""
        if self.now is None or event.time is None:
            return True
        while self.leaping and time_of(self.leaping[-1]) > moment + LATE_SECONDS:
            engine.reject(self.leaping.pop(), "future")
        pings_flow = self.now - self.last_ping <= LATE_SECONDS
        if moment - self.now <= (LATE_SECONDS if pings_flow else DAY):
            if self.leaping:
                self._leap(engine)
            return True
        self.leaping.append(event)
        leap = 0 if in_doubt else time_of(self.leaping[0]) - self.now
        if len(self.leaping) >= max(agreeing for longer_than, agreeing in _AGREEING.items() if leap >= longer_than):
            self._leap(engine)
        elif self.now > self.step_end - engine.step_seconds:
            self.advance(engine, self.step_end)  # stray or not, it says that this step is over
        return False

    def _leap(self, engine: Driven) -> None:
        events, self.leaping = self.leaping, []
        self.advance(engine, time_of(events[0]))
        engine.take(events, nan)
