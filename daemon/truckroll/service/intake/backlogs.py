"""Catching up: the sources hand over what was missed side by side, in time order, and new decisions wait for the end.

The model weighs a reading in full only in its own step. If the quickest source, a live event or a tick moved the
engine ahead, the other sources' readings would be late. All waits here are in real seconds.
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
QUIET = 5.0  # ticks resume after this long without an old event
SETTLE = 2.0  # decisions are held this much longer, since the end of a backlog looks like live events
FEED_TIMEOUT = 120.0  # a feed that hands over nothing for this long is no longer waited for
_STALLED_SECONDS = 60  # catching up ends when the engine has got no closer to the present for this long
_CONNECT_SECONDS = 30  # the wait for a broker that may have a backlog
_SHORT_STOP_SECONDS = 300  # after a shorter stop, the order of the missed events does not matter
_LEAD_SECONDS = 60  # how far one source may run ahead of the others
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class Progress:
    """How far a source has come."""

    reached: float = -inf
    active_at: float = field(default_factory=monotonic)
    batches: int = 0  # that are being committed


class Backlogs:
    """With no `now`, the engine runs on the times in events, and is never behind."""

    def __init__(self, engine: Callable[[], Engine], now: Callable[[], float] | None) -> None:
        self._engine, self._now = engine, now
        self._moved = asyncio.Event()
        self.broker = Progress()
        self.feeds: set[Progress] = set()  # those that have not yet read all that they missed
        self._gained_at = self._old_event_at = monotonic()
        self._behind_at = self._broker_until = -inf
        self._worst_lag = inf

    @property
    def open(self) -> bool:
        """Some feed has yet to read all that it missed."""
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
        return monotonic() - self._old_event_at >= QUIET and not self.open

    def expect_feed(self, progress: Progress) -> None:
        if _SHORT_STOP_SECONDS < self._lag() < inf:
            self.feeds.add(progress)

    def expect_broker(self, *, connected: bool) -> None:
        """The broker may have a queue. Call it when a connection is attempted, and when it is made."""
        self._gained_at = self._old_event_at = monotonic()
        is_long = not connected and LATE_SECONDS < self._lag() < inf
        self._broker_until = monotonic() + (_CONNECT_SECONDS if is_long else LULL)

    def broker_delivered(self) -> None:
        self._broker_until = monotonic() + LULL

    def note_old_event(self) -> None:
        if self._lag() > _LEAD_SECONDS:
            self._old_event_at = monotonic()

    async def in_time_order(self, events: list[Event], progress: Progress) -> AsyncGenerator[list[Event], None]:
        """The events in parts, each once no other source has older ones. Commit each before asking for the next."""
        if not (self.open and self._now and events):
            yield events
            return
        # An event with no time goes with its neighbours. So does one from the future, which would block them.
        times = [-inf if event.time is None else seconds(event.time) for event in events]
        latest, start = self._now() + LATE_SECONDS, 0
        times = [moment if moment <= latest else -inf for moment in times]
        progress.batches += 1
        try:
            while start < len(events):
                progress.reached = times[start]
                self._moved.set()
                while times[start] > (limit := self._limit(progress)):
                    self._moved.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS):
                            await self._moved.wait()
                stop = next((i for i in range(start, len(events)) if times[i] > limit), len(events))
                yield events[start:stop]
                start = stop
        finally:
            progress.batches, progress.active_at = progress.batches - 1, monotonic()

    def _lag(self) -> float:
        return self._now() - (self._engine().now or -inf) if self._now else 0

    def _is_catching_up(self) -> bool:
        """Whether the engine is behind and gaining. With a prober whose clock is slow it is behind, but never gains."""
        lag, slack, moment = self._lag(), self._engine().step_seconds + 120, monotonic()
        if slack < lag < self._worst_lag - slack:
            self._gained_at, self._worst_lag = moment, lag
        self._worst_lag = lag if lag <= slack else max(self._worst_lag, lag)
        if is_behind := lag > slack and moment - self._gained_at < _STALLED_SECONDS:
            self._behind_at = moment
        return is_behind

    def _awaited_feeds(self) -> list[Progress]:
        return [
            progress for progress in self.feeds if progress.batches or monotonic() - progress.active_at < FEED_TIMEOUT
        ]

    def _limit(self, own: Progress) -> float:
        """The latest event time that the source may hand over now."""
        sources = self._awaited_feeds()
        if sources and (self.broker.batches or self.draining):
            sources.append(self.broker)
        return min((progress.reached for progress in sources if progress is not own), default=inf) + _LEAD_SECONDS
