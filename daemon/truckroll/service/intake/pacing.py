"""Gives events their arrival time, and moves the engine on to the present unless that would overtake a backlog."""

import time
from collections.abc import Mapping, Sequence

from truckroll.clock import BEHIND, Clock
from truckroll.engine.gate import LATE_SECONDS
from truckroll.events import Call, Event, Feed, Link, Power, Reading, Window, seconds
from truckroll.service.intake.backlogs import Backlogs
from truckroll.service.recording.recorder import Recorder
from truckroll.service.recording.recovery import Rejected
from truckroll.store.changes import SetClock
from truckroll.store.journal import Entry

_SAMPLE_SIZE = 8
_OLDEST_HISTORY_SECONDS = 7 * 86_400
_Measured = Reading | Call | Power | Link  # other events may have taken their time from this machine's clock


class Pacer:
    """With no `clock`, only the times in events move the engine."""

    def __init__(self, recorder: Recorder, clock: Clock | None) -> None:
        self._recorder, self._clock = recorder, clock
        if clock:
            clock.start(recorder.engine.now)
        self.backlogs = Backlogs(lambda: recorder.engine, clock.latest if clock else None)

    @property
    def has_time(self) -> bool:
        """Without a clock, nothing can be dated before the first event."""
        return self._clock is not None or self._recorder.engine.now is not None

    def now(self) -> float:
        return self._clock.now() if self._clock else time.time()

    def tick(self) -> None:
        if self._clock and (due := self._recorder.engine.next_step) and self.backlogs.allow_ticks:
            now = self._clock.observe(None)
            if not self._set_engine(self._clock, now) and now >= due:
                self._recorder.record(Entry([], now))

    def record(self, events: list[Event], positions: Mapping[str, bytes], *, backdate: bool) -> Rejected:
        """`backdate` dates them at the engine's own time, so that they overtake no backlog. Raises Unavailable."""
        clock, reached = self._clock, self._recorder.engine.now
        if clock is None or (backdate and reached):
            return self._recorder.record(Entry(events, reached if clock else None), positions)
        times = _sample_times(events)
        now = clock.own if self.backlogs.open else clock.observe(times)
        if reached and (start := self._start_of_history(times) or now) < reached - BEHIND:
            self._set_engine(clock, start)
            clock.follow(start)
        elif reached and now - reached > LATE_SECONDS and not self.backlogs.open:
            if (live := _first_live(events, times, now)) is not None:
                rejected = self._feed(clock, events[:live], {}) if live else []
                self._set_engine(clock, min(now, seconds(events[live].time or now)))
                clock.follow(now)
                return rejected + self._feed(clock, events[live:], positions)
        elif (behind := -clock.ignored) > BEHIND:
            _redate_entries(events, now, behind)
        return self._feed(clock, events, positions)

    def _set_engine(self, clock: Clock, moment: float) -> bool:
        """Sets the engine's clock if the moment is further off than a tick or a live event may move it."""
        if is_far := not -BEHIND <= moment - (self._recorder.engine.now or moment) <= LATE_SECONDS:
            self._recorder.record(Entry([], change=SetClock(moment, clock.has_jumped)))
        return is_far

    def _feed(self, clock: Clock, events: list[Event], positions: Mapping[str, bytes]) -> Rejected:
        reached, received = self._recorder.engine.now, clock.latest()
        if all(event.time is None for event in events):  # they take this time, so it must not leap over a backlog
            received = reached if reached and clock.own - reached > LATE_SECONDS else clock.own
        rejected = self._recorder.record(Entry(events, received), positions)
        if (moved_to := self._recorder.engine.now) and moved_to != reached and moved_to != received:
            clock.follow(moved_to)  # an event's own time has moved the engine
            self.backlogs.note_old_event()
        return rejected

    def _start_of_history(self, times: Sequence[float]) -> float | None:
        """If only our own notices have started the engine, the time to go back to so that no first event is late."""
        engine, oldest = self._recorder.engine, min(times, default=0)
        is_new = engine.accepted.keys() == {"feed"}
        return oldest if is_new and LATE_SECONDS < (engine.now or 0) - oldest < _OLDEST_HISTORY_SECONDS else None


def _sample_times(events: list[Event]) -> list[float]:
    """The times of a few of the measurements. A large batch need not be read through."""
    sample = [*events[:: len(events) // _SAMPLE_SIZE + 1], events[-1]]
    return [seconds(each.time) for each in sample if each.time is not None and isinstance(each, _Measured)]


def _first_live(events: list[Event], times: Sequence[float], now: float) -> int | None:
    """The index of the first event from the present, which shows that any backlog is over."""
    if not times:
        return 0 if any(_is_near(each, now) and not isinstance(each, Window | Feed) for each in events) else None
    if max(times) < now - LATE_SECONDS:
        return None
    dated = (i for i, each in enumerate(events) if each.time is not None and isinstance(each, _Measured))
    return next((i for i in dated if _is_near(events[i], now)), None)


def _redate_entries(events: list[Event], now: float, behind: float) -> None:
    """Operators' events that are dated by a slow clock would be late, or apply to earlier trouble."""
    for event in events:
        if event.time is not None and not isinstance(event, _Measured) and _is_near(event, now - behind):
            event.time = seconds(event.time) + behind


def _is_near(event: Event, now: float) -> bool:
    return abs(seconds(event.time or now) - now) <= LATE_SECONDS
