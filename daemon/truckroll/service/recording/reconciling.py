"""At a start, makes the engine agree with the receivers on what is open, and tells the operator of any lost state.

The record of decisions is what the receivers have been told, and it stands. The recovered engine usually agrees with
it. It may not after a kill and an upgrade, when other code has replayed the journal, and it does not after a restore.
"""

import time
from collections.abc import Iterator

import structlog
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Decision, Dispatch
from truckroll.engine import recovery
from truckroll.events import Feed, utc
from truckroll.outputs.outbox import Outbox
from truckroll.service.recording.recorder import Recorder
from truckroll.store import Store
from truckroll.store.backup import FINAL, RESTORED, Restored
from truckroll.store.changes import Agree
from truckroll.store.database import CALLER_KEY
from truckroll.store.journal import Entry

log = structlog.get_logger()

DOUBT_SECONDS = 2700  # long enough for the job at a healthy node to end by itself
_READINGS_SECONDS = 300  # the longest wait for readings that are newer than the backup
_NOTICE_SECONDS = 86_400  # how long the notice of a loss stays open
_PENDING = "owed"  # its key among the notes


class Pending(Struct):
    """The reconciling that is still to do. It is stored, so that a restart carries on with it."""

    since: float = 0  # the engine's time in the backup
    until: float | None = None  # what the restored engine decides up to this time has been decided before
    doubted: set[str] = set()  # open in the backup, and perhaps resolved since
    loss: str | None = None  # a loss that has no notice yet
    loss_told: float | None = None  # when the open notice of a loss began


class Reconciler:
    """Make it before the first commit, which would move the watermark."""

    def __init__(self, store: Store, recorder: Recorder, outbox: Outbox, latest: float) -> None:
        """`latest` is the latest time at which anything can have been decided."""
        self._store, self._recorder, self._outbox = store, recorder, outbox
        self._pending = pending = store.notes.get(_PENDING, Pending) or Pending()
        self._started, now = time.monotonic(), recorder.engine.now or 0
        restored = store.notes.get(RESTORED, Restored) or (Restored(store.db.watermark) if store.db.is_copy else None)
        if loss := "; ".join([*self._losses(restored), *recorder.unreadable[:1]]):
            log.error("part of the state is missing", what=loss)
            pending.loss = loss[:1000]
        if restored:
            pending.since = now
            pending.until = min(latest, restored.reached.time) if restored.reached.time >= now else None
            if not restored.knows_what_was_told:
                pending.doubted |= {each.id for each in store.decisions.still_open()}
        outbox.doubted |= pending.doubted
        with recorder.writing():
            store.notes.put(_PENDING, pending)
            store.notes.delete(RESTORED)
            store.notes.delete(FINAL)

    @property
    def holding(self) -> bool:
        """The engine is going through a time that the receivers already know, so its decisions must wait."""
        return self._pending.until is not None

    def _is_behind(self) -> bool:
        """True until a step has weighed readings from after the lost time, or the wait for those is over."""
        engine, until = self._recorder.engine, self._pending.until
        if until is None:
            return False
        is_stale = 0 < engine.network.fleet.seen["heard_at"].max() <= until + engine.step_seconds
        return (engine.now or 0) <= until or bool(is_stale and time.monotonic() - self._started < _READINGS_SECONDS)

    def agree(self) -> None:
        """Call once the outbox has its receivers. Raises Unavailable."""
        told, ours = self._store.decisions.still_open(), self._recorder.engine.open_decisions()
        known = {each.id: each for each in told}
        if self._pending.until is not None or known != {each.id: each for each in ours}:
            ended = [each.id for each in ours if each.id not in known and self._store.decisions.timeline(each.id)]
            self._recorder.record(Entry([], change=Agree(told, ended, list(self._finished()), self._is_behind())))

    def screen(self, decisions: list[Decision]) -> list[Decision]:
        """The decisions that may be recorded and sent. One in doubt waits for new readings or an operator."""
        if doubted := self._outbox.doubted:
            doubted -= {it.id for it in self._recorder.engine.open_decisions() if it.id in doubted and self._stands(it)}
            decisions = [each for each in decisions if each.id not in doubted or each.status == "resolved"]
            doubted -= {each.id for each in decisions}
        return decisions if self._pending.until is None else list(self._in_order(decisions))

    def _stands(self, decision: Decision) -> bool:
        """Whether an operator has acknowledged it since the restore, or new readings show its fault."""
        if decision.acknowledged and not self._store.decisions.timeline(decision.id)[-1].acknowledged:
            return True
        engine = self._recorder.engine
        since = self._pending.since + 2 * engine.step_seconds  # the backup's last readings were weighed by then
        return self._outbox.is_live() and recovery.is_borne_out(engine.network, decision, since)

    def follow_up(self) -> None:
        """Ends the hold and the doubts when their time is up, and reports a loss. Raises Unavailable."""
        pending, now = replace(self._pending), self._recorder.engine.now
        if pending.until is not None and not self._is_behind():
            self.agree()
            pending.until = None
        if time.monotonic() - self._started > DOUBT_SECONDS:
            self._outbox.doubted.clear()
        pending.doubted = set(self._outbox.doubted)
        if now is not None:
            self._report_loss(pending, now)
        if pending != self._pending:
            with self._recorder.writing():
                self._store.notes.put(_PENDING, pending)
            self._pending = pending

    def _report_loss(self, pending: Pending, now: float) -> None:
        has_expired = pending.loss_told and abs(now - pending.loss_told) > _NOTICE_SECONDS
        if not (pending.loss or has_expired):
            return
        errors: list[str | None] = [None] if pending.loss_told else []  # None resolves the notice that is open
        errors += [pending.loss] if pending.loss else []
        self._recorder.record(Entry([Feed(name="state", part="store", error=error) for error in errors]))
        pending.loss, pending.loss_told = None, now if pending.loss else None

    def _in_order(self, decisions: list[Decision]) -> Iterator[Decision]:
        """Leaves out whatever would open a decision twice, is older than its last update, or follows its end."""
        latest: dict[str, list[Decision]] = {}
        for each in decisions:
            known = latest.get(each.id) or self._store.decisions.timeline(each.id)[-1:]
            if not known:
                is_news = each.status == "open"
            elif each.status == "resolved":
                is_news, each = known[0].status != "resolved", replace(each, time=max(each.time, known[0].time))
            else:
                is_news = each.status == "updated" and known[0].status != "resolved" and each.time >= known[0].time
            if is_news:
                latest[each.id] = [each]
                yield each

    def _finished(self) -> Iterator[recovery.Finished]:
        """The jobs that ended in the time that the restored engine has missed."""
        if self._pending.until is not None:
            for job in self._store.jobs.ended_between(self._pending.since, self._pending.until):
                for last in self._store.decisions.timeline(job.id)[-1:]:
                    assert isinstance(last, Dispatch)
                    yield recovery.Finished(last, job.found)

    def _losses(self, restored: Restored | None) -> Iterator[str]:
        engine, reached = self._recorder.engine, restored.reached if restored else self._store.db.watermark
        end = "its first start" if engine.now is None else f"{utc(engine.now):%F %R} UTC"
        if self._store.notes.text(CALLER_KEY) is None and self._store.journal.last:
            yield "the key for callers is gone, so those who rang before count as new callers"
        if reached.entry > self._store.journal.last:
            cause = "it was restored from a backup" if restored else "its write-ahead log was damaged or removed"
            count = f" {missing:,}" if (missing := reached.events - engine.accepted.total()) > 0 else ""
            if missing > 0 or not reached.events:
                yield f"the database lacks the{count} events that were acknowledged after {end}: {cause}"
        if restored and not restored.knows_what_was_told:
            yield (
                f"the database was restored from a backup that ends at {end}, and no later decision is known:"
                " close by hand any that opened after that; a fault that lasts gets a new one"
            )
