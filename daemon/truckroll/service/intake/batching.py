"""Takes events from every source to the recorder, with one commit for all that arrive together."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from itertools import chain, groupby
from typing import NamedTuple

from prometheus_client import Histogram

from truckroll.events import Call, Event, Feed, Session, Window
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.common.positions import Positions
from truckroll.inputs.mqtt.link import TOO_LARGE, Message
from truckroll.service.intake.backlogs import Progress
from truckroll.service.intake.pacing import Pacer
from truckroll.service.intake.pseudonyms import Pseudonyms
from truckroll.service.intake.refusals import Refusals
from truckroll.service.recording.recorder import Recorder
from truckroll.service.recording.recovery import Rejected
from truckroll.store import Unavailable

_RETRY_SECONDS = 0.05
_CLOSED = "the daemon is stopping, or no longer leads"
_FEEDS_KEPT = 100
_QUEUED_MESSAGES = 100  # a broker that delivers so many at once has been queueing them


class _Submission(NamedTuple):
    events: list[Event]
    positions: Positions
    source: str
    committed: asyncio.Future[Counter[str]]


class Intake:
    def __init__(self, recorder: Recorder, pacer: Pacer, caller_key: bytes) -> None:
        self.recorder, self.pacer, self._backlogs = recorder, pacer, pacer.backlogs
        self._pseudonyms = Pseudonyms(caller_key)
        self._waiting: list[_Submission] = []
        self._is_closed = False
        self._arrived = asyncio.Event()
        self.has_had_events = False  # since the start, the engine has accepted one that is about the network
        self.refusals = Refusals()
        self.feeds: dict[str, str | None] = {}  # each feed's error, as last reported since the start
        self.commit_seconds = Histogram(
            "truckroll_commit_seconds",
            "Time to put a batch of events through the engine and on disk.",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
            registry=None,
        )

    def now(self) -> float:
        """The engine's time, which the console shows too."""
        return self.recorder.engine.now or self.pacer.now()

    async def submit(self, parsed: Parsed, source: str = "feed", progress: Progress | None = None) -> Counter[str]:
        """Returns, once committed, how many events the engine ignored for each reason. Raises Unavailable.

        Dated events wait for any backlog to reach their time. A source that has a backlog itself gives its `progress`.
        """
        ignored: Counter[str] = Counter()
        positions, left = parsed.positions or {}, len(parsed.events)
        if parsed.events or positions:
            async with aclosing(self._backlogs.in_time_order(parsed.events, progress or Progress())) as parts:
                async for part in parts:
                    left -= len(part)
                    ignored += await self._enqueue(part, {} if left else positions, source)
        for problem in parsed.problems:
            self.refusals.add_problem(problem, source, self.now())
        return ignored

    async def _enqueue(self, events: list[Event], positions: Positions, source: str) -> Counter[str]:
        while events and self._backlogs.draining and not self._backlogs.open:  # noqa: ASYNC110 - no signal
            await asyncio.sleep(_RETRY_SECONDS)
        if self._is_closed:
            raise Unavailable(_CLOSED)
        committed: asyncio.Future[Counter[str]] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Submission(self._prepared(events), positions, source, committed))
        self._arrived.set()
        return await committed

    async def run(self) -> None:
        """Commits together all that was submitted during the commit before."""
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            self._waiting = [each for each in self._waiting if not each.committed.cancelled()]
            together = list(chain.from_iterable(each.events for each in self._waiting))
            reached = {source: position for each in self._waiting for source, position in each.positions.items()}
            try:
                reasons = {id(event): reason for event, reason in self._commit(together, reached)}
            except Unavailable as refusal:
                self._refuse_all(str(refusal))
                continue
            for events, _, source, committed in self._waiting:
                rejected = [(event, reasons[id(event)]) for event in events if id(event) in reasons] if reasons else []
                self._note_rejected(rejected, source)
                committed.set_result(Counter(reason for _, reason in rejected))
            self._waiting = []

    def close(self) -> None:
        self._is_closed = True
        self._refuse_all(_CLOSED)

    def _refuse_all(self, cause: str) -> None:
        for *_, committed in self._waiting:
            if not committed.done():
                committed.set_exception(Unavailable(cause))
        self._waiting = []

    async def from_broker(self, messages: list[Message], translate: Callable[[bytes], Parsed]) -> None:
        """Returns once committed, however long the disk stays full."""
        events, positions = list[Event](), dict[str, bytes]()
        for payload, retained in messages:
            parsed = Parsed([], [TOO_LARGE]) if payload is None else translate(payload)
            events += self._without_stale(parsed.events) if retained else parsed.events
            positions |= parsed.positions or {}
            for problem in parsed.problems:
                self.refusals.add_problem(problem, "mqtt", self.now())
        events, left, draining = self._prepared(events), len(events), self._backlogs.draining
        async with aclosing(self._backlogs.in_time_order(events, self._backlogs.broker)) as parts:
            async for part in parts:
                for run, backdate in _split_off_undated(part) if draining and part else [(part, False)]:
                    left -= len(run)
                    await self._commit_until_done(run, {} if left else positions, backdate=backdate)
        if len(messages) >= _QUEUED_MESSAGES or any(event.time is not None for event in events):
            self._backlogs.broker_delivered()

    def feed_answered(self, name: str) -> None:
        self.feeds[name] = None

    def report(self, feed: Feed) -> None:
        """Commits the event at the engine's own time, so that it overtakes no backlog. Raises Unavailable."""
        if self.pacer.has_time:
            self._note_rejected(self._commit(self._prepared([feed]), {}, backdate=True), "daemon")

    async def _commit_until_done(self, events: list[Event], positions: Positions, *, backdate: bool) -> None:
        while True:
            with suppress(Unavailable):
                self._note_rejected(self._commit(events, positions, backdate=backdate), "mqtt")
                return
            await asyncio.sleep(_RETRY_SECONDS)

    def _commit(self, events: list[Event], positions: Positions, *, backdate: bool = False) -> Rejected:
        if not events:
            self.recorder.record_positions(positions)
            return []
        began = time.perf_counter()
        rejected = self.pacer.record(events, positions, backdate=backdate)
        self.commit_seconds.observe(time.perf_counter() - began)
        if not self.has_had_events:
            useless = {id(event) for event, _ in rejected}
            self.has_had_events = any(
                not isinstance(event, Feed | Window) and id(event) not in useless for event in events
            )
        return rejected

    def _note_rejected(self, rejected: Rejected, source: str) -> None:
        now = self.now()
        for event, reason in rejected:
            self.refusals.add_event(event, reason, source, now)

    def _without_stale(self, retained: list[Event]) -> list[Event]:
        """A broker repeats retained messages at each subscription, and only an id or a time shows a repeat."""
        kept = []
        for event in retained:
            if event.id is None and event.time is None:
                self.refusals.add_event(event, "retained", "mqtt", self.now())
            else:
                kept.append(event)
        return kept

    def _prepared(self, events: list[Event]) -> list[Event]:
        """Notes the feeds' errors, and replaces personal data with pseudonyms."""
        kinds = set(map(type, events))  # most batches are all pings, and need no loop in Python
        if Feed in kinds:
            self.feeds |= {event.name: event.error for event in events if type(event) is Feed and event.part == "feed"}
            self.feeds = dict(list(self.feeds.items())[:_FEEDS_KEPT])
        return list(map(self._pseudonyms, events)) if kinds & {Call, Session} else events


def _split_off_undated(events: list[Event]) -> list[tuple[list[Event], bool]]:
    """Runs of events, and whether each is undated. Those are backdated, as nothing says when they were queued."""
    return [(list(run), is_undated) for is_undated, run in groupby(events, lambda event: event.time is None)]
