"""Catching up: the sources hand over what was missed side by side, in time order, and new decisions wait for the end.

The model weighs a reading in full only in its own step, and the quickest source, a live event or a tick would make the
others late. All waits here are in real seconds.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from time import monotonic

from truckroll.engine import Engine
from truckroll.engine.gate import LATE_SECONDS
from truckroll.events import Event, seconds

LULL = 1.0  # a broker with a queue never pauses this long
QUIET = 5.0  # this long without an event from the past, and ticks go on
SETTLE = 2.0  # the end of a backlog is too close to the present to be told from live events
PATIENCE = 120.0  # a feed that hands over nothing for this long holds nothing back
_STALLED_SECONDS = 60  # and nor do events that get the engine no closer to the present
_CONNECT_SECONDS = 30  # for a broker that may have a backlog
_SHORT_STOP_SECONDS = 300  # what a feed has missed in a shorter one counts in any order
_LEAD_SECONDS = 60  # of one source over the others
_LOOK_SECONDS = 0.05


@dataclass(eq=False)
class Place:
    """How far a source has come."""

    reached: float = -inf
    heard: float = field(default_factory=monotonic)
    batches: int = 0  # in hand


class Backlogs:
    """With no `now`, the engine runs on the times in events, and is never behind."""

    def __init__(self, engine: Callable[[], Engine], now: Callable[[], float] | None) -> None:
        self._engine, self._now = engine, now
        self._moved = asyncio.Event()
        self.broker = Place()
        self.feeds: set[Place] = set()  # those that have not yet read all that they missed
        self._gained_at = self._past_at = monotonic()
        self._behind_at = self._broker_until = -inf
        self._worst_lag = inf

    @property
    def open(self) -> bool:
        return bool(self._awaited_feeds())

    @property
    def draining(self) -> bool:
        """The broker is handing over its queue, and anything dated now would make the rest of it late."""
        return self._is_catching_up() and monotonic() < self._broker_until

    @property
    def holding(self) -> bool:
        """New decisions wait, because the rest of the backlog may resolve them."""
        return self._is_catching_up() or monotonic() - self._behind_at < SETTLE

    @property
    def allow_ticks(self) -> bool:
        return monotonic() - self._past_at >= QUIET and not self.open

    def expect_feed(self, place: Place) -> None:
        if _SHORT_STOP_SECONDS < self._lag() < inf:
            self.feeds.add(place)

    def expect_broker(self, *, connected: bool) -> None:
        """It has just been reached, or is being called, and may have a queue."""
        self._gained_at = self._past_at = monotonic()
        is_long = not connected and LATE_SECONDS < self._lag() < inf
        self._broker_until = monotonic() + (_CONNECT_SECONDS if is_long else LULL)

    def broker_delivered(self) -> None:
        self._broker_until = monotonic() + LULL

    def moved_by_the_past(self) -> None:
        if self._lag() > _LEAD_SECONDS:
            self._past_at = monotonic()

    async def in_turn(self, events: list[Event], place: Place) -> AsyncGenerator[list[Event], None]:
        """The events in parts, each once no other source has older ones. Commit each before asking for the next."""
        if not (self.open and self._now and events):
            yield events
            return
        # One with no time goes with its neighbours, and so does a stray, which would keep them waiting to the end.
        times = [-inf if event.time is None else seconds(event.time) for event in events]
        latest, start = self._now() + LATE_SECONDS, 0
        times = [moment if moment <= latest else -inf for moment in times]
        place.batches += 1
        try:
            while start < len(events):
                place.reached = times[start]
                self._moved.set()
                while times[start] > (limit := self._limit(place)):
                    self._moved.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_LOOK_SECONDS):
                            await self._moved.wait()
                stop = next((i for i in range(start, len(events)) if times[i] > limit), len(events))
                yield events[start:stop]
                start = stop
        finally:
            place.batches, place.heard = place.batches - 1, monotonic()

    def _lag(self) -> float:
        return self._now() - (self._engine().now or -inf) if self._now else 0

    def _is_catching_up(self) -> bool:
        """Behind and gaining. A prober whose clock is slow keeps the engine behind, but it does not gain."""
        lag, slack, moment = self._lag(), self._engine().step_seconds + 120, monotonic()
        if slack < lag < self._worst_lag - slack:
            self._gained_at, self._worst_lag = moment, lag
        self._worst_lag = lag if lag <= slack else max(self._worst_lag, lag)
        if is_behind := lag > slack and moment - self._gained_at < _STALLED_SECONDS:
            self._behind_at = moment
        return is_behind

    def _awaited_feeds(self) -> list[Place]:
        return [place for place in self.feeds if place.batches or monotonic() - place.heard < PATIENCE]

    def _limit(self, own: Place) -> float:
        places = self._awaited_feeds()
        if places and (self.broker.batches or self.draining):
            places.append(self.broker)
        return min((place.reached for place in places if place is not own), default=inf) + _LEAD_SECONDS
