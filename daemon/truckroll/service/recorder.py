"""Keeps the engine and the store in step.

Whatever moves the engine is an entry of the journal. The engine runs first. The entry, its decisions and its sources'
positions are then committed together, so a crash keeps all or none, and recovery has nothing to send. If the commit
fails, the engine is rebuilt from the store.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple, get_args

import structlog

from truckroll.decisions import Decision, Forecast
from truckroll.engine import Engine, adopting
from truckroll.errors import Failure
from truckroll.events import Acknowledge, Event, Reading, seconds
from truckroll.learning import watched_nodes
from truckroll.outputs.channel import Channel
from truckroll.outputs.outbox import Outbox
from truckroll.settings.daemon import RetentionSettings
from truckroll.store import DamagedState, Store, Unavailable, snapshot
from truckroll.store.changes import SetClock
from truckroll.store.database import CALLER_KEY
from truckroll.store.journal import Entry, SavedEngine, encode_events
from truckroll.store.sql import Watermark
from truckroll.topology import Topology
from truckroll_models.fleet import Model

log = structlog.get_logger()

_SNAPSHOT_SECONDS = 900
_CRASHES_A_MINUTE = 100
_READINGS = frozenset(get_args(Reading))  # quicker than isinstance

Rejected = list[tuple[Event, str]]


class Recorded(NamedTuple):
    decisions: list[Decision]
    rejected: Rejected


class Running:
    """An engine after the entry `seq`, and what training keeps of its input since the last snapshot."""

    def __init__(self, engine: Engine, seq: int = 0) -> None:
        self.engine, self.seq = engine, seq
        self.history = bytearray()
        self.entries = 0
        self.seconds = 0.0  # about what a recovery would spend on those entries
        self.unreadable: list[str] = []  # what its recovery had to leave out
        self._watched = watched_nodes(engine.topology)

    def apply(self, entry: Entry) -> Recorded:
        began, rejected, topology = time.thread_time(), [], self.engine.topology
        self.engine.on_reject = lambda event, reason: rejected.append((event, reason))
        if entry.change:
            output = entry.change.apply(self.engine)
            self._watched = self._watched if self.engine.topology is topology else watched_nodes(self.engine.topology)
        elif entry.events:
            output = self.engine.feed(entry.events, entry.received)
            kept = Entry(self._for_training(entry.events, rejected), entry.received)
            self.history += encode_events(kept.dated(self.seq + 1))
        else:
            output = [] if entry.received is None else self.engine.tick(entry.received)
        self.seq, self.entries = self.seq + 1, self.entries + 1
        self.seconds += time.thread_time() - began
        return Recorded(_decisions(output), rejected)

    def _for_training(self, events: list[Event], rejected: Rejected) -> list[Event]:
        if (watched := self._watched) is not None:
            events = [
                event for event in events if type(event) not in _READINGS or getattr(event, "node", None) in watched
            ]
        if useless := {id(event) for event, reason in rejected if type(event) in _READINGS or reason == "future"}:
            events = [event for event in events if id(event) not in useless]
        return events


def recover(store: Store, known: Topology | None = None) -> Running | None:
    """The engine as it was at the last commit, or None in a new store. It only reads."""
    try:
        if (saved := store.journal.snapshot()) is None:
            if store.journal.last:
                raise ValueError("the snapshot is missing")
            return None
        bytes.fromhex(store.note(CALLER_KEY) or "")  # found damaged now, these two leave the state untouched
        if chosen := store.models.chosen():
            Model.from_json(store.models.body(chosen.version))
        running = Running(snapshot.decode(saved.engine, known), saved.seq)
        for _, entry in store.journal.entries(saved.seq, running.unreadable.append):
            _adopt_acknowledged(running.engine, entry, store)
            running.apply(entry)
        if running.seq != store.journal.last:
            raise ValueError(running.unreadable[-1] if running.unreadable else "the journal has a gap")
    except ValueError as error:
        raise DamagedState(store.db.place, error) from None
    return running


def _adopt_acknowledged(engine: Engine, entry: Entry, store: Store) -> None:
    """After an upgrade the replay may have opened the decision under another id, or not yet."""
    if Acknowledge in map(type, entry.events):
        wanted = {event.decision for event in entry.events if isinstance(event, Acknowledge)}
        for decision_id in sorted(wanted - {decision.id for decision in engine.open_decisions()}):
            if (timeline := store.decisions.timeline(decision_id)) and timeline[-1].status != "resolved":
                adopting.adopt(engine.network, engine.deciders, timeline[:1])


class Recorder:
    def __init__(
        self,
        store: Store,
        outbox: Outbox,
        running: Running,
        announce: Callable[[list[Decision]], None] = lambda _: None,
    ) -> None:
        self._store, self._outbox, self._running, self._announce = store, outbox, running, announce
        self._snapshot_at, self._snapshot_cost = time.monotonic(), 0.0
        self._held = self._recording = False
        self._crashes: list[float] = []
        # These two are asked once the engine has moved.
        self.hold: Callable[[], bool] = lambda: False
        self.screen: Callable[[list[Decision]], list[Decision]] = lambda decisions: decisions
        self.positions = store.notes.positions()
        self.unreadable = running.unreadable
        self.error: str | None = None  # why the store cannot be written

    @property
    def engine(self) -> Engine:
        return self._running.engine

    def record(self, entry: Entry, positions: Mapping[str, bytes] | None = None) -> Rejected:
        """Raises Unavailable, with nothing changed."""
        self._insist_on_room()
        self._store.db.measure()
        was = self.engine.now or 0
        set_back_to = entry.change.now if isinstance(entry.change, SetClock) and entry.change.now < was else None
        if set_back_to or len(self._running.history) > self._store.db.largest_commit:
            self.snapshot()  # which stores the history
        try:
            decisions, rejected = self._running.apply(entry)
        except Exception as crash:
            rejected = self._without_the_culprit(entry, crash)
            self.record_positions(positions or {})
            return rejected
        with self._commit(decisions, engine_moved=True):
            decisions[:] = self.screen(decisions)
            self._store.journal.append(self._running.seq, entry, self.engine)
            self._store.notes.put_positions(positions or {})
            if set_back_to:
                self._store.journal.note_set_back(self.engine.clock.leapt_from, was - set_back_to)
            if not self._recording and entry.events and (now := self.engine.now):
                self._store.outages.begin(min(now, seconds(entry.events[0].time or now)))
        self._recording |= bool(entry.events and self.engine.now)
        self.positions |= positions or {}
        self._announce(decisions)
        return rejected

    def record_positions(self, positions: Mapping[str, bytes]) -> None:
        """Of sources that have no events."""
        if positions:
            with self.writing():
                self._store.notes.put_positions(positions)
            self.positions |= positions

    def set_receivers(self, channels: Sequence[Channel]) -> None:
        with self.writing():
            self._outbox.configure(channels)
            self._held = True  # a new one has yet to learn what is open

    def snapshot(self) -> None:
        self._insist_on_room()
        self._snapshot(self.writing)

    @property
    def snapshot_due(self) -> bool:
        """Soon enough for a quick restart, and seldom enough to cost little."""
        running = self._running
        return running.entries > 0 and (
            running.seconds > max(1, 5 * self._snapshot_cost)
            or time.monotonic() - self._snapshot_at > _SNAPSHOT_SECONDS
        )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that leaves the engine alone."""
        self._insist_on_room()
        with self._commit([], engine_moved=False):
            yield

    def release(self) -> None:
        """Sends the decisions that were held and are still open, if the hold has ended since the last commit."""
        if self._held and not self.hold():
            with self.writing():
                pass  # every commit does it

    def tidy(self, keep: RetentionSettings) -> None:
        """It goes on while the disk is full, since it may be the cure."""
        db, engine = self._store.db, self.engine
        db.measure(open_reserve=self.error is not None)
        if self.error is None:
            with self.writing():
                self._store.prune(keep, engine.now or 0, engine.age)
            return
        with suppress(Unavailable):
            with db.transaction():
                self._store.prune(keep, engine.now or 0, engine.age)
            if self._running.entries:  # only what a snapshot covers can be pruned
                self._snapshot(db.transaction)
        db.measure()
        if db.can_write():
            log.info("the store can be written again")
            self.error = None

    def _insist_on_room(self) -> None:
        if self.error:
            raise Unavailable(self.error)

    def _snapshot(self, transaction: Callable[[], AbstractContextManager[None]]) -> None:
        began, running = time.thread_time(), self._running
        saved = SavedEngine(running.seq, snapshot.encode(self.engine))  # first, since a transaction must be brisk
        with transaction():
            self._store.journal.save_snapshot(saved, running.history, self.engine)
        self._running = Running(self.engine, running.seq)
        self._snapshot_at, self._snapshot_cost = time.monotonic(), time.thread_time() - began

    @contextmanager
    def _commit(self, decisions: Sequence[Decision], *, engine_moved: bool) -> Iterator[None]:
        store, engine = self._store, self.engine
        try:
            with store.transaction():
                yield
                store.decisions.add(decisions)
                store.outages.put(engine.take_outages())
                store.audit.add(actions := engine.take_actions())
                if (held := self.hold()) != self._held or decisions:
                    ordered = {each.decision for each in actions if each.action == "send"}
                    self._outbox.add(decisions, hold=held, ordered=ordered)
        except Unavailable as error:
            self.error = f"cannot write to {store.db.place}: {error}"
            log.error("events are not acknowledged until the store can be written", cause=self.error)
            if engine_moved and not store.db.is_lost:
                self._rebuild()
            raise Unavailable(self.error) from None
        self._held = held
        reached = Watermark(self._running.seq, engine.accepted.total(), engine.now or 0)
        store.db.committed(reached, has_decisions=bool(decisions))

    def _rebuild(self) -> None:
        try:
            self._running = recover(self._store, self.engine.topology) or self._running
        except Unavailable as error:  # an engine that is ahead of its store must not go on
            raise error if self._store.db.is_lost else Failure(f"cannot read {self._store.db.place}: {error}") from None

    def _without_the_culprit(self, entry: Entry, crash: Exception) -> Rejected:
        """Halves a batch that crashed the engine, since the broker would deliver it again after every restart."""
        self._crashes = [at for at in (*self._crashes, time.monotonic()) if at > time.monotonic() - 60]
        if not entry.events or len(self._crashes) > _CRASHES_A_MINUTE:
            log.error("the engine crashed", exc_info=crash)
            raise Failure("the engine cannot go on; please report the error above") from None
        self._rebuild()
        if len(entry.events) == 1:
            log.error("an event crashed the engine, and is left out", exc_info=crash)
            return [(entry.events[0], "crashed")]
        half = len(entry.events) // 2
        first, second = (Entry(part, entry.received) for part in (entry.events[:half], entry.events[half:]))
        return self.record(first) + self.record(second)


def _decisions(output: Iterable[Decision | Forecast]) -> list[Decision]:
    return [item for item in output if not isinstance(item, Forecast)]
