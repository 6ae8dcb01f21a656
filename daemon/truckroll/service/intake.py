"""Takes events from every source to the recorder."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from itertools import groupby

from prometheus_client import Histogram

from truckroll.events import Call, Event, Feed, Session, Window
from truckroll.inputs.mqtt import TOO_LARGE, Message
from truckroll.inputs.parsed import Parsed
from truckroll.service.announcer import Announcer
from truckroll.service.backlogs import Place
from truckroll.service.pseudonyms import Pseudonyms
from truckroll.service.recorder import Recorder
from truckroll.service.refusals import Refusals
from truckroll.service.timekeeper import Timekeeper
from truckroll.store import Unavailable

_RETRY_SECONDS = 0.05
_FEEDS_KEPT = 100
_QUEUED_MESSAGES = 100  # so many at once come from a queue

Rejected = list[tuple[Event, str]]


class Intake:
    def __init__(self, recorder: Recorder, timekeeper: Timekeeper, caller_key: bytes, announce: Announcer) -> None:
        self._recorder, self.timekeeper, self._announce = recorder, timekeeper, announce
        self._pseudonyms = Pseudonyms(caller_key)
        self._waiting: list[tuple[list[Event], asyncio.Future[Counter[str]]]] = []
        self._arrived = asyncio.Event()
        self.heard = False  # since the start, an event has counted that says something of the network
        self.refusals = Refusals()
        self.feeds: dict[str, str | None] = {}  # each feed's error, as last reported since the start
        self.commit_seconds = Histogram(
            "truckroll_commit_seconds",
            "Time to put a batch of events through the engine and on disk.",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
            registry=None,
        )

    @property
    def has_time(self) -> bool:
        return self.timekeeper.has_time

    async def submit(self, parsed: Parsed, source: str, place: Place | None = None) -> Counter[str]:
        """Returns, once committed, how many events the engine ignored for each reason. Raises Unavailable.

        A source with a `place` takes turns with those that have a backlog.
        """
        ignored: Counter[str] = Counter()
        if parsed.events and place:
            async with aclosing(self.timekeeper.backlogs.in_turn(parsed.events, place)) as parts:
                async for part in parts:
                    ignored += await self._enqueue(part, in_turn=True)
        elif parsed.events:
            ignored = await self._enqueue(parsed.events, in_turn=False)
        for problem in parsed.problems:
            self.refusals.of_problem(problem, source, self.timekeeper.now())
        return ignored

    async def _enqueue(self, events: list[Event], *, in_turn: bool) -> Counter[str]:
        timekeeper = self.timekeeper
        while timekeeper.draining and not (in_turn and timekeeper.backlogs.open):  # noqa: ASYNC110 - it ends in a lull
            await asyncio.sleep(_RETRY_SECONDS)
        committed: asyncio.Future[Counter[str]] = asyncio.get_running_loop().create_future()
        self._waiting.append((self._prepared(events), committed))
        self._arrived.set()
        return await committed

    async def run(self) -> None:
        """Commits together all that was submitted during the commit before."""
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            waiting, self._waiting = [each for each in self._waiting if not each[1].cancelled()], []
            together: list[Event] = []
            for events, _ in waiting:
                together += events
            try:
                reasons = {id(event): reason for event, reason in self._commit(together)}
            except Unavailable as refusal:
                for _, committed in waiting:
                    committed.set_exception(Unavailable(str(refusal)))
                continue
            for events, committed in waiting:
                committed.set_result(Counter(filter(None, map(reasons.get, map(id, events))) if reasons else None))

    async def from_broker(self, messages: list[Message], translate: Callable[[bytes], Parsed]) -> None:
        """Returns once committed, however long the disk stays full."""
        events: list[Event] = []
        for payload, retained in messages:
            parsed = Parsed([], [TOO_LARGE]) if payload is None else translate(payload)
            events += self._without_stale(parsed.events) if retained else parsed.events
            for problem in parsed.problems:
                self.refusals.of_problem(problem, "mqtt", self.timekeeper.now())
        events = self._prepared(events)
        draining, backlogs = self.timekeeper.draining, self.timekeeper.backlogs
        async with aclosing(backlogs.in_turn(events, backlogs.broker)) as parts:
            async for part in parts:
                await self._insist(part, draining=draining)
        if len(messages) >= _QUEUED_MESSAGES or any(event.time is not None for event in events):
            self.timekeeper.broker_delivered()

    def feed_answered(self, name: str) -> None:
        self.feeds[name] = None

    def report(self, feed: Feed) -> None:
        """Dated at the engine's own time, so that it overtakes no backlog. Raises Unavailable."""
        if self.has_time:
            self._commit(self._prepared([feed]), backdate=True)

    async def _insist(self, events: list[Event], *, draining: bool) -> None:
        """The broker does not say when it queued an event. In a backlog, one with no time goes by its neighbours'."""
        runs = [list(run) for _, run in groupby(events, lambda event: event.time is None)] if draining else [events]
        for run in runs:
            while self._recorder.error or not self._try_commit(run, backdate=draining and run[0].time is None):  # noqa: ASYNC110
                await asyncio.sleep(_RETRY_SECONDS)

    def _try_commit(self, events: list[Event], *, backdate: bool) -> bool:
        try:
            self._commit(events, backdate=backdate)
        except Unavailable:
            return False
        return True

    def _commit(self, events: list[Event], *, backdate: bool = False) -> Rejected:
        if not events:
            return []
        began, rejected = time.perf_counter(), []
        for entry in self.timekeeper.entries(events, backdate=backdate):
            with self.timekeeper.recording(entry):
                recorded = self._recorder.record(entry)
            self._announce(recorded.decisions)
            rejected += recorded.rejected
        self.commit_seconds.observe(time.perf_counter() - began)
        now = self.timekeeper.now()
        for event, reason in rejected:
            self.refusals.of_event(event, reason, now)
        if not self.heard:
            useless = {id(event) for event, _ in rejected}
            self.heard = any(not isinstance(event, Feed | Window) and id(event) not in useless for event in events)
        return rejected

    def _without_stale(self, retained: list[Event]) -> list[Event]:
        """A broker repeats retained messages at each subscription, and only an id or a time shows a repeat."""
        kept = []
        for event in retained:
            if event.id is None and event.time is None:
                self.refusals.of_event(event, "retained", self.timekeeper.now())
            else:
                kept.append(event)
        return kept

    def _prepared(self, events: list[Event]) -> list[Event]:
        kinds = set(map(type, events))  # most batches are all pings, and need no loop in Python
        if Feed in kinds:
            self.feeds |= {event.name: event.error for event in events if type(event) is Feed and event.part == "feed"}
            self.feeds = dict(list(self.feeds.items())[:_FEEDS_KEPT])
        return list(map(self._pseudonyms, events)) if kinds & {Call, Session} else events
