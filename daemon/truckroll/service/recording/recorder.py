"""Keeps the engine and the store in step.

Whatever moves the engine is an entry of the journal. The engine runs first. The entry, its decisions and its sources'
positions are then committed together, so a crash keeps all or none, and recovery has nothing to send. If the commit
fails, the engine is rebuilt from the store.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from math import inf

import structlog

from truckroll.clock import false_stretch
from truckroll.decisions import Decision
from truckroll.engine import Engine
from truckroll.errors import Failure
from truckroll.events import seconds
from truckroll.outputs.channel import Channel
from truckroll.outputs.outbox import Outbox
from truckroll.service.recording.recovery import LiveEngine, Rejected, recover
from truckroll.settings.daemon import RetentionSettings
from truckroll.store import Store, Unavailable, snapshot
from truckroll.store.changes import SetClock
from truckroll.store.journal import Entry, SavedEngine
from truckroll.store.sql import Watermark

log = structlog.get_logger()

_SNAPSHOT_SECONDS = 900
_SLOW_SECONDS = 0.2
_CRASHES_A_MINUTE = 100
# A storm may open tens of thousands in one step. The rest stay in the engine, which the journal can rebuild.
_OUTAGES_A_COMMIT = 3000


class Recorder:
    def __init__(
        self,
        store: Store,
        outbox: Outbox,
        live: LiveEngine,
        announce: Callable[[list[Decision]], None] = lambda _: None,
    ) -> None:
        self._store, self._outbox, self._live, self._announce = store, outbox, live, announce
        self._snapshot_at, self._snapshot_cost, self._slow_at = time.monotonic(), 0.0, -inf
        self._held = self._has_begun_outages = False
        self._crashes: list[float] = []
        # Once the engine has moved, these say whether its new decisions wait, and which of them may be sent at all.
        self.hold: Callable[[], bool] = lambda: False
        self.screen: Callable[[list[Decision]], list[Decision]] = lambda decisions: decisions
        self.positions = store.notes.positions()
        self.unreadable = live.unreadable
        self.error: str | None = None  # why the store cannot be written

    @property
    def engine(self) -> Engine:
        return self._live.engine

    def record(self, entry: Entry, positions: Mapping[str, bytes] | None = None) -> Rejected:
        """Raises Unavailable, with nothing changed."""
        self._require_writable()
        self._store.db.limit_size()
        began = time.monotonic()
        since, error = false_stretch(self.engine, entry.change.now) if isinstance(entry.change, SetClock) else (0, 0)
        if error or len(self._live.history) > self._store.db.largest_commit:
            self.snapshot()  # which stores the history
        try:
            decisions, rejected = self._live.apply(entry)
        except Exception as crash:
            rejected = self._record_in_halves(entry, crash)
            self.record_positions(positions or {})
            return rejected
        with self._commit(decisions, engine_moved=True):
            decisions[:] = self.screen(decisions)  # in place, since `_commit` holds the list
            self._store.journal.append(self._live.seq, entry, self.engine)
            self._store.notes.put_positions(positions or {})
            if error:
                self._store.journal.note_set_back(since, error)
            if not self._has_begun_outages and entry.events and (now := self.engine.now):
                self._store.outages.begin(min(now, seconds(entry.events[0].time or now)))
        self._has_begun_outages |= bool(entry.events and self.engine.now)
        self.positions |= positions or {}
        if time.monotonic() > began + _SLOW_SECONDS:
            self._slow_at = time.monotonic()
        if decisions:
            self._announce(decisions)
        return rejected

    def record_positions(self, positions: Mapping[str, bytes]) -> None:
        """For sources that have read on without finding an event."""
        if positions:
            with self.writing():
                self._store.notes.put_positions(positions)
            self.positions |= positions

    def set_note(self, key: str, value: str | None) -> None:
        with self.writing():
            self._store.notes.put_text(key, value)

    def set_receivers(self, channels: Sequence[Channel]) -> None:
        with self.writing():
            self._outbox.configure(channels)
            self._held = True  # so that the next commit tells a new receiver what is open

    def snapshot(self) -> None:
        self._require_writable()
        self._snapshot(self.writing)

    @property
    def snapshot_due(self) -> bool:
        """Soon enough for a quick restart, and seldom enough to cost little.

        Right after a slow entry it waits a little, so that requests are answered between the two."""
        live, now = self._live, time.monotonic()
        longest_replay = max(1, 3 * self._snapshot_cost) * (2 if now < self._slow_at + _SLOW_SECONDS else 1)
        return live.entries > 0 and (live.seconds > longest_replay or now - self._snapshot_at > _SNAPSHOT_SECONDS)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that leaves the engine alone."""
        self._require_writable()
        with self._commit([], engine_moved=False):
            yield

    def release(self) -> None:
        """Sends the decisions that were held and are still open, if the hold has ended since the last commit."""
        if self._held and not self.hold():
            with self.writing():
                pass  # every commit does it

    def prune(self, keep: RetentionSettings) -> None:
        """Deletes what is too old. It runs on a full disk too, since it may free enough space to go on."""
        db, engine = self._store.db, self.engine
        db.limit_size(open_reserve=self.error is not None)
        if self.error is None:
            with self.writing():
                self._store.prune(keep, engine.now or 0, engine.age)
            return
        with suppress(Unavailable):
            with db.transaction():
                self._store.prune(keep, engine.now or 0, engine.age)
            if self._live.entries:  # only what a snapshot covers can be pruned
                self._snapshot(db.transaction)
        db.limit_size()
        if db.can_write():
            log.info("the store can be written again")
            self.error = None

    def _require_writable(self) -> None:
        if self.error:
            raise Unavailable(self.error)

    def _snapshot(self, transaction: Callable[[], AbstractContextManager[None]]) -> None:
        began, live = time.thread_time(), self._live
        saved = SavedEngine(live.seq, snapshot.encode(self.engine))  # first, to keep the transaction short
        with transaction():
            self._store.journal.save_snapshot(saved, live.history, self.engine)
        self._live = LiveEngine(self.engine, live.seq)
        self._snapshot_at, self._snapshot_cost = time.monotonic(), time.thread_time() - began

    @contextmanager
    def _commit(self, decisions: Sequence[Decision], *, engine_moved: bool) -> Iterator[None]:
        store, engine = self._store, self.engine
        try:
            with store.transaction():
                yield
                store.decisions.add(decisions)
                store.outages.put(engine.take_outages(most=_OUTAGES_A_COMMIT))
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
        reached = Watermark(self._live.seq, engine.accepted.total(), engine.now or 0)
        store.db.committed(reached, has_decisions=bool(decisions))

    def _rebuild(self) -> None:
        try:
            self._live = recover(self._store, self.engine.topology) or self._live
        except Unavailable as error:  # an engine that is ahead of its store must not go on
            raise error if self._store.db.is_lost else Failure(f"cannot read {self._store.db.place}: {error}") from None

    def _record_in_halves(self, entry: Entry, crash: Exception) -> Rejected:
        """Finds and drops the event that crashed the engine, or the broker would deliver it after every restart."""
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
