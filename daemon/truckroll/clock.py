"""What time it is. A wrong clock raises a notice, and never costs an open job, an operator's entry or stored history.

The rule: *the daemon counts time for itself. When the machine's clock differs from that count, the daemon goes over to
it once readings bear it out, or none has contradicted it for ten minutes.*

That choice can be wrong, so `set_clock` loses nothing in either direction, and can be undone.
"""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from math import inf
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from truckroll.engine import Engine
from truckroll.engine.clock import DAY, LONG_LEAP_SECONDS
from truckroll.engine.following import FADED_SECONDS
from truckroll.engine.gate import LATE_SECONDS
from truckroll.engine.holds import LONGEST_WINDOW_SECONDS
from truckroll.engine.state import State
from truckroll.engine.view import duration
from truckroll.events import YEAR_2200, utc
from truckroll_models.arrays import Floats

BEHIND = 60  # the machine's clock may be so far behind the count, and LATE_SECONDS ahead, without differing from it
_QUIET_SECONDS = 600
_LASTING_SECONDS = 120  # a few late readings, or a backlog, do not stay wrong by the same amount for so long
_NOTICE_SECONDS = 3600
_YEAR_2020 = 1_577_836_800  # a clock before this has never been set
_SMALLEST_TIME = 1e9  # times are known by their size, since no other figure comes near this
_LEAPS_KEPT = 10
_AS_GIVEN = {"span", "listed", "withdrawn", "keep_until", "muted_until", "shards", "carried", "leaps", "leapt"}


class Clock:
    def __init__(self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = time.monotonic) -> None:
        self._wall, self._steady = wall, steady
        self.start(None)

    def start(self, engine_time: float | None) -> None:
        """Counts on from the engine's time, since it is not yet known how long the daemon was down."""
        self.follow(engine_time or max(self._wall(), _YEAR_2020))
        self._started, self._wall_offset = self._steady(), self._wall() - self._steady()
        self._contradicted_at = self._jumped_at = -inf
        self._jumped_by = self._skew = self._skew_since = 0.0  # the skew is how far the clock is ahead of readings
        self._is_skewed = False

    def follow(self, moment: float) -> None:
        """Sets the daemon's own count."""
        self._offset = moment - self._steady()

    @property
    def own(self) -> float:
        return self._offset + self._steady()

    def now(self) -> float:
        """The best guess. A clock that is ahead, with nothing else against it, means that the daemon was down."""
        return self.own if self._differs() and self.fault() else self._wall()

    def latest(self) -> float:
        """The latest that it may be. Sources read up to this, so that their readings can decide."""
        return max(self._wall(), self.own)

    @property
    def ignored(self) -> float:
        """How far the machine's clock is ahead of the time in use."""
        return round(self._wall() - self.now())

    @property
    def has_jumped(self) -> bool:
        return self._steady() - self._jumped_at < _NOTICE_SECONDS

    def observe(self, times: Sequence[float] | None) -> float:
        """Applies the rule, given the times of some readings that have just arrived, or None if no event has."""
        differs, wall, own, steady = self._differs(), self._wall(), self.own, self._steady()
        bear_out = [abs(each - wall) <= min(LATE_SECONDS, abs(each - own)) for each in times or ()]
        if times:
            self._note_skew(min((wall - each for each in times), key=abs))
        if not all(bear_out):
            self._contradicted_at = steady
        # A late reading seems to bear out a slow clock, so it does not count beside readings that are on time.
        is_borne_out = any(bear_out) and (wall > own or steady - self._contradicted_at >= _LASTING_SECONDS)
        # After a start, silence must last before a clock that is ahead is believed. An undated event need not wait.
        doubted_at = max(self._contradicted_at, self._jumped_at, self._started if times is None or wall < own else -inf)
        if wall < _YEAR_2020 and self._jumped_at < self._started:  # only readings know how long the stop was
            latest = inf if own < _YEAR_2020 + LONG_LEAP_SECONDS else own + LONG_LEAP_SECONDS
            self.follow(max([own, *(each for each in times or () if each < latest)]))
        if wall < _YEAR_2020 or (differs and not is_borne_out and steady - doubted_at < _QUIET_SECONDS):
            return self.own
        if differs and (self.fault() or wall - own > LONG_LEAP_SECONDS):  # any other difference was a stop
            self._jumped_by, self._jumped_at = wall - own, steady
        self.follow(wall)
        return wall

    def fault(self) -> str | None:
        """What an operator should be told."""
        if self._is_skewed and self._steady() - self._contradicted_at < _NOTICE_SECONDS:
            return f"it is {_offset(self._skew)} the times in readings; set whichever clock is wrong"
        if (gap := self._wall() - self.own) < -BEHIND:
            return f"it is {_offset(gap)} the daemon's own count, which holds unless readings say otherwise"
        if self.has_jumped:
            return f"it has jumped to {_offset(self._jumped_by)} where it was, so some times on record may be wrong"
        return None

    def _differs(self) -> bool:
        """Also notes a jump, after which earlier readings say nothing about the clock."""
        wall, steady = self._wall(), self._steady()
        if abs(jump := wall - steady - self._wall_offset) > BEHIND:
            self._jumped_by, self._jumped_at, self._contradicted_at, self._is_skewed = jump, steady, -inf, False
        self._wall_offset = wall - steady
        return not -BEHIND <= wall - self.own <= LATE_SECONDS

    def _note_skew(self, skew: float) -> None:
        if abs(skew - self._skew) >= _LASTING_SECONDS:
            self._skew, self._skew_since = skew, self._steady()
        self._is_skewed = abs(skew) > LATE_SECONDS and self._steady() - self._skew_since >= _LASTING_SECONDS


def _offset(seconds: float) -> str:
    return f"{duration(abs(seconds))} {'ahead of' if seconds > 0 else 'behind'}"


def set_clock(engine: Engine, now: float, is_jump: bool) -> None:
    """`is_jump` says that the machine's clock has jumped. Otherwise a leap ahead is a stop of the daemon."""
    was = engine.now or now
    _carry_entries(engine, was, now, is_jump)
    since, error = false_stretch(engine, now)
    if error:
        _correct_memory(engine, since, error)
    else:
        _prepare_leap(engine, was, now)
    engine.clock.leapt, engine.clock.set_back = engine.clock.leapt + now - was, max(0, error) * is_jump
    engine.clock.advance(engine, now)


def false_stretch(engine: Engine, now: float) -> tuple[float, float]:
    """Since when the engine's time has been wrong, and by how much it is ahead, if the true time is `now`.

    A step back means that it has been fast since its last leap, or since its start. A leap that matches the last step
    back means that it has been slow. Any other leap is time that has passed, and the error is 0.
    """
    leap, set_back = now - (engine.now or now), engine.clock.set_back
    is_undoing = abs(leap - set_back) < min(DAY, set_back / 4)
    since = max((each for each in engine.clock.leaps if each <= now), default=_SMALLEST_TIME)
    return since, -leap if leap < 0 else -min(leap, set_back) * is_undoing


def _carry_entries(engine: Engine, was: float, now: float, is_jump: bool) -> None:
    """A mute or a window that is in force at a jump keeps the time that it had left. A later step undoes that."""
    facts, leap, before = engine.network.facts, now - was, engine.clock.carried
    engine.clock.carried = {}

    def shift(key: str, made: float, start: float, end: float) -> float:
        so_far, left = before.get(f"{key} {end}", 0), end - was
        if so_far * leap < 0:
            by = -so_far if abs(so_far) < abs(leap) + LATE_SECONDS else leap
        elif leap > 0:  # an end that lies beyond a long jump was given by the right time
            by = leap * (is_jump and start <= was < end and (left <= leap or leap <= DAY))
        else:  # a short step back only makes it last longer, which is safer than guessing whose time it was given by
            by = leap * (leap < -DAY and now < made and start <= was and leap / 2 < left < -leap)
        if so_far + by:
            engine.clock.carried[f"{key} {end + by}"] = so_far + by
        return by

    for node, end in facts.muted_until.items():
        made = facts.muted_by[node].time.timestamp() if node in facts.muted_by else 0
        facts.muted_until[node] += shift(node, made, made, end)
    for key, version in facts.windows.versions.items():
        if span := version.span:
            by = shift(key, version.issued, span.start, span.end)
            start = min(span.start + by, now) if span.start <= was < span.end else span.start + by
            longest = max(LONGEST_WINDOW_SECONDS, span.end - span.start)  # any longer, and it would hold no truck
            span = replace(span, start=start, end=min(span.end + by, start + longest))
        facts.windows.versions[key] = replace(version, span=span, keep_until=version.keep_until + max(0, leap))
    facts.windows.reindex()
    facts.windows.next_change = 0


def _prepare_leap(engine: Engine, was: float, now: float) -> None:
    engine.clock.leaps = [*engine.clock.leaps[-_LEAPS_KEPT:], was]
    for job in engine.deciders.dispatcher.jobs.values():
        if (job.unseen or not job.seen) and now - job.sent >= FADED_SECONDS:  # the leap alone would close it
            job.sent += now - was
    if now - was > DAY:  # beliefs have settled by then, and a month of steps would take a large network minutes
        engine.clock.advance(engine, was + DAY)
        engine.clock.step_end = max(engine.clock.step_end, now - now % engine.step_seconds)


def _correct_memory(engine: Engine, since: float, error: float) -> None:
    """Takes the error off every time after `since` that the engine remembers, but for those that others have given."""

    def corrected(times: Floats) -> Floats:
        return np.where((times > since) & (times <= YEAR_2200), np.maximum(since, times - error), times)

    def moved(value: Any) -> Any:
        match value:
            case float() if value > since:
                return float(corrected(np.array(value)))
            case datetime():
                return utc(moved(value.timestamp()))
            case list() | tuple():
                return list(map(moved, value))
            case dict():
                return {key: each if key in _AS_GIVEN else moved(each) for key, each in value.items()}
        return value

    def plain(state: State) -> Any:
        return msgspec.to_builtins(state, builtin_types=[datetime])

    told, (state, arrays) = dict(engine.deciders.ledger.open), engine.export()
    for column in (rows[field] for rows in arrays.values() for field in rows.dtype.names or ()):
        if column.dtype == np.float64:
            column[...] = corrected(column)
    del arrays["pings"], arrays["earlier_pings"]  # or readings of the time that comes again would pass for repeats
    typed = msgspec.convert(plain(state), State)  # so that every time is a float
    engine.load(msgspec.convert(moved(plain(typed)), State), arrays)
    now = engine.now or 0
    engine.clock.step_end = now - now % engine.step_seconds + engine.step_seconds
    engine.clock.leaps = [each for each in engine.clock.leaps if each <= since]
    ledger = engine.deciders.ledger
    ledger.set_time(now)
    for subject, decision in told.items():
        if ledger.open[subject] != decision:
            ledger.update(subject)
