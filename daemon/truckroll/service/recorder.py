"""Keeps the engine and the store in step.

The engine runs first. Its input and its decisions are then committed together, so a crash keeps both or neither, and
recovery has nothing to send. If the commit fails, the engine is rebuilt from the store.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, get_args

import structlog

from truckroll.decisions import Decision, Forecast
from truckroll.engine import Engine, adopting
from truckroll.errors import Failure
from truckroll.events import Acknowledge, Event, Reading, seconds
from truckroll.learning import watched_nodes
from truckroll.outputs.outbox import Outbox
from truckroll.settings.daemon import RetentionSettings
from truckroll.settings.policy import Policy
from truckroll.store import DamagedState, Store, Unavailable, snapshot, visit
from truckroll.store.audit import AuditLog
from truckroll.store.journal import Entry, encode_events
from truckroll.store.witness import Commit
from truckroll.topology import Topology
from truckroll_models.fleet import Model

log = structlog.get_logger()

_SNAPSHOT_SECONDS = 900
_HISTORY_BYTES = 8 << 20
_CRASHES_A_MINUTE = 100
_READINGS = frozenset(get_args(Reading))  # quicker than isinstance


class Recorded(NamedTuple):
    decisions: list[Decision]
    rejected: list[tuple[Event, str]]


class Running:
    """An engine, and what training keeps of its input since the last snapshot."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.history = bytearray()
        self.entries = 0
        self.seconds = 0.0  # about what a recovery would spend on those entries
        self.unreadable: list[str] = []  # what its recovery had to leave out
        self._watched = watched_nodes(engine.topology)

    def apply(self, entry: Entry, seq: int) -> Recorded:
        began, rejected = time.thread_time(), []
        self.engine.on_reject = lambda event, reason: rejected.append((event, reason))
        if entry.events:
            output = self.engine.feed(entry.events, entry.received)
            self.history += encode_events(Entry(self._for_training(entry.events, rejected), entry.received).dated(seq))
        else:
            output = [] if entry.received is None else self.engine.tick(entry.received)
        self.entries += 1
        self.seconds += time.thread_time() - began
        return Recorded(_decisions(output), rejected)

    def _for_training(self, events: list[Event], rejected: list[tuple[Event, str]]) -> list[Event]:
        if (watched := self._watched) is not None:
            events = [
                event for event in events if type(event) not in _READINGS or getattr(event, "node", None) in watched
            ]
        if useless := {id(event) for event, reason in rejected if type(event) in _READINGS or reason == "future"}:
            events = [event for event in events if id(event) not in useless]
        return events


def recover(folder: Path) -> Running | None:
    """The engine as it was at the last commit, or None in a new store. It only reads, and may run in any thread."""
    with visit(folder, "reader") as store:
        try:
            if (saved := store.journal.snapshot()) is None:
                if store.journal.last:
                    raise ValueError("the snapshot is missing")
                return None
            if chosen := store.models.chosen():  # found damaged now, it leaves the state untouched
                Model.from_json(store.models.body(chosen.version))
            running, first = Running(snapshot.decode(saved.engine)), saved.seq
            for seq, entry in store.journal.entries(first, running.unreadable.append):
                _adopt_acknowledged(running.engine, entry, store)
                running.apply(entry, seq)
            if running.entries != store.journal.last - first:
                raise ValueError(running.unreadable[-1] if running.unreadable else "the journal has a gap")
        except ValueError as error:
            raise DamagedState(folder, error) from None
    return running


def _adopt_acknowledged(engine: Engine, entry: Entry, store: Store) -> None:
    """After an upgrade the replay may have opened the decision under another id, or not yet."""
    if Acknowledge in map(type, entry.events):
        wanted = {event.decision for event in entry.events if isinstance(event, Acknowledge)}
        for decision_id in sorted(wanted - {decision.id for decision in engine.open_decisions()}):
            if (timeline := store.decisions.timeline(decision_id)) and timeline[-1].status != "resolved":
                adopting.adopt(engine.network, engine.deciders, timeline[:1])


class Recorder:
    def __init__(self, store: Store, outbox: Outbox, running: Running) -> None:
        self._store, self._outbox, self._running = store, outbox, running
        self._snapshot_at, self._snapshot_cost = time.monotonic(), 0.0
        self._held = self._recording = False
        self._started = False  # until then the witness is evidence of the last run
        self._crashes: list[float] = []
        self.hold: Callable[[], bool] = lambda: False  # asked once the engine has moved
        self.unreadable = running.unreadable
        self.error: str | None = None  # why the store cannot be written

    @property
    def engine(self) -> Engine:
        return self._running.engine

    def start(self, forgotten: list[Decision], corrections: list[Decision], *, changed: bool) -> None:
        """Commits what the receivers may have heard and the store has lost, and then what makes the engine agree."""
        if forgotten:
            with self.writing():
                self._store.decisions.add(forgotten)
                self._outbox.add(forgotten)  # held, they might never be sent, and then neither would their end
        if changed or corrections:
            self._snapshot(corrections, engine_moved=False)
        self._renew_witness()
        self._started = True

    def record(self, entry: Entry) -> Recorded:
        """Raises Unavailable, with nothing changed."""
        self._insist_on_room()
        self._store.room.measure()
        if len(self._running.history) > min(_HISTORY_BYTES, self._store.room.reserve / 4):
            self.snapshot()  # at once, since no commit may outgrow the reserve
        try:
            recorded = self._running.apply(entry, self._store.journal.last + 1)
        except Exception as crash:
            return self._without_the_culprit(entry, crash)
        with self._commit(recorded.decisions, engine_moved=True):
            self._store.journal.append(entry, self.engine.now or 0)
            if not self._recording and entry.events and (now := self.engine.now):
                self._store.outages.begin(min(now, seconds(entry.events[0].time or now)))
                self._recording = True
        return recorded

    def reconfigure(self, topology: Topology, policy: Policy, model: Model) -> list[Decision]:
        self._insist_on_room()
        decisions = _decisions(self.engine.reconfigure(topology, policy, model))
        self._snapshot(decisions, engine_moved=True)
        return decisions

    def replace_engine(self, engine: Engine, decisions: list[Decision]) -> None:
        """Call right after a snapshot. `decisions` tell the receivers of the difference."""
        self._insist_on_room()
        engine.take_actions()  # it has heard them a second time
        self._running = Running(engine)
        self._snapshot(decisions, engine_moved=True)

    def snapshot(self) -> None:
        self._insist_on_room()
        self._snapshot([], engine_moved=False)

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

    def tidy(self, keep: RetentionSettings, reached: float) -> None:
        """Prunes as of that engine time. It goes on while the disk is full, since it may be the cure."""
        room = self._store.room
        if self.error is None:
            room.measure()
            with self.writing():
                room.prune(keep, reached)
            return
        room.measure(open_reserve=True)
        room.empty_the_log()
        with suppress(sqlite3.OperationalError):
            with self._store.transaction():
                room.prune(keep, reached)
            if self._running.entries:  # only what a snapshot covers can be pruned
                with self._store.transaction():
                    self._save_snapshot()
                self._running = Running(self.engine)
        room.measure()
        if room.can_write():
            log.info("the store can be written again")
            self.error = None

    def _insist_on_room(self) -> None:
        if self.error:
            raise Unavailable(self.error)

    def _snapshot(self, decisions: list[Decision], *, engine_moved: bool) -> None:
        began = time.thread_time()
        with self._commit(decisions, engine_moved=engine_moved):
            self._save_snapshot()
        self._running = Running(self.engine)
        self._snapshot_at, self._snapshot_cost = time.monotonic(), time.thread_time() - began
        if self._started:
            self._renew_witness()

    def _save_snapshot(self) -> None:
        self._store.journal.save_snapshot(snapshot.encode(self.engine), self._running.history, self.engine.now or 0)

    def _renew_witness(self) -> None:
        engine, delivered = self.engine, not any(receiver.waiting for receiver in self._outbox.health())
        reached = (self._store.journal.last, engine.accepted.total())
        self._store.witness.begin_again(*reached, engine.open_decisions(), delivered)

    @contextmanager
    def _commit(self, decisions: Sequence[Decision], *, engine_moved: bool) -> Iterator[None]:
        try:
            with self._store.transaction():
                yield
                self._store.decisions.add(decisions)
                self._store.outages.put(self.engine.take_outages())
                AuditLog(self._store.db).add(self.engine.take_actions())
                held = self.hold()
                self._outbox.add(decisions, hold=held)
            self._held = held
            if self._started:
                self._store.witness.note(Commit(self._store.journal.last, self.engine.accepted.total(), [*decisions]))
        except sqlite3.OperationalError as error:
            self.error = f"cannot write to {self._store.folder}: {error}"
            log.error("events are not acknowledged until the store can be written", cause=self.error)
            if engine_moved:
                self._rebuild()
            raise Unavailable(self.error) from None
        except sqlite3.DatabaseError as error:
            raise DamagedState(self._store.folder, error) from None

    def _rebuild(self) -> None:
        self._running = recover(self._store.folder) or self._running

    def _without_the_culprit(self, entry: Entry, crash: Exception) -> Recorded:
        """Halves a batch that crashed the engine, since the broker would deliver it again after every restart."""
        self._crashes = [at for at in (*self._crashes, time.monotonic()) if at > time.monotonic() - 60]
        if not entry.events or len(self._crashes) > _CRASHES_A_MINUTE:
            log.error("the engine crashed", exc_info=crash)
            raise Failure("the engine cannot go on; please report the error above") from None
        self._rebuild()
        if len(entry.events) == 1:
            log.error("an event crashed the engine, and is left out", exc_info=crash)
            return Recorded([], [(entry.events[0], "crashed")])
        half = len(entry.events) // 2
        first, second = (
            self.record(Entry(part, entry.received)) for part in (entry.events[:half], entry.events[half:])
        )
        return Recorded(first.decisions + second.decisions, first.rejected + second.rejected)


def _decisions(output: Iterable[Decision | Forecast]) -> list[Decision]:
    return [item for item in output if not isinstance(item, Forecast)]
