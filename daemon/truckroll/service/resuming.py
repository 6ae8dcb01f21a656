"""What a start owes to the receivers and the operator: agreement on what is open, and word of what was lost.

The record of decisions is what the receivers have been told, and it stands. The recovered engine usually agrees with
it. It may not after a kill and an upgrade, when other code has replayed the journal, and it does not after a restore.
"""

import time
from collections.abc import Iterator
from math import inf

import structlog
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Decision, Dispatch
from truckroll.engine import adopting
from truckroll.events import Feed, utc
from truckroll.outputs.outbox import Outbox
from truckroll.service.recorder import Recorder
from truckroll.store import Store
from truckroll.store.backup import FINAL, RESTORED, Restored
from truckroll.store.changes import Agree
from truckroll.store.database import CALLER_KEY
from truckroll.store.journal import Entry

log = structlog.get_logger()

DOUBT_SECONDS = 2700  # longer than a node that is well takes to end its job
_READINGS_SECONDS = 300
_NOTICE_SECONDS = 86_400
_OWED = "owed"


class Owed(Struct):
    """It outlasts a restart."""

    since: float = 0  # the engine's time in the backup
    until: float | None = None  # what the restored engine decides up to this time has been decided before
    doubted: set[str] = set()  # open in the backup, and perhaps resolved since
    loss: str | None = None  # that has yet to be told
    loss_told: float | None = None


class Resumption:
    """Make it before the first commit, which would move the watermark."""

    def __init__(self, store: Store, recorder: Recorder, outbox: Outbox, latest: float = inf) -> None:
        """Nothing was truly decided after `latest`."""
        self._store, self._recorder, self._outbox = store, recorder, outbox
        self._owed = owed = store.notes.get(_OWED, Owed) or Owed()
        self._started, now = time.monotonic(), recorder.engine.now or 0
        restored = store.notes.get(RESTORED, Restored) or (Restored(store.db.watermark) if store.db.is_copy else None)
        if loss := "; ".join([*self._losses(restored), *recorder.unreadable[:1]]):
            log.error("part of the state is missing", what=loss)
            owed.loss = loss[:1000]
        if restored:
            owed.since, owed.until = now, min(latest, restored.reached.time) if restored.reached.time >= now else None
            owed.doubted |= set() if restored.knows_what_was_told else {d.id for d in store.decisions.still_open()}
        outbox.doubted |= owed.doubted
        with recorder.writing():
            store.notes.put(_OWED, owed)
            store.db.execute("DELETE FROM notes WHERE key IN (?, ?)", (RESTORED, FINAL))

    @property
    def holding(self) -> bool:
        """What the engine decides is about a time that the receivers have heard of, and may be long over."""
        return self._owed.until is not None

    def _is_behind(self) -> bool:
        """Until a step has weighed newer readings, or they have had time to come."""
        engine, until = self._recorder.engine, self._owed.until
        if until is None:
            return False
        is_stale = 0 < engine.network.fleet.seen["heard_at"].max() <= until + engine.step_seconds
        return (engine.now or 0) <= until or bool(is_stale and time.monotonic() - self._started < _READINGS_SECONDS)

    def agree(self) -> None:
        """Call once the outbox has its receivers. Raises Unavailable."""
        told, ours = self._store.decisions.still_open(), self._recorder.engine.open_decisions()
        known = {each.id: each for each in told}
        if self._owed.until is not None or known != {each.id: each for each in ours}:
            ended = [each.id for each in ours if each.id not in known and self._store.decisions.timeline(each.id)]
            self._recorder.record(Entry([], change=Agree(told, ended, list(self._finished()), self._is_behind())))

    def screen(self, decisions: list[Decision]) -> list[Decision]:
        """Those that may be recorded and sent."""
        if doubted := self._outbox.doubted:
            engine = self._recorder.engine
            since = self._owed.since + 2 * engine.step_seconds  # the backup's last readings were weighed by then
            for each in [each for each in engine.open_decisions() if each.id in doubted]:
                is_taken_on = each.acknowledged and not self._store.decisions.timeline(each.id)[-1].acknowledged
                if is_taken_on or (self._outbox.is_live() and adopting.is_borne_out(engine.network, each, since)):
                    doubted.discard(each.id)
            decisions = [each for each in decisions if each.id not in doubted or each.status == "resolved"]
            doubted -= {each.id for each in decisions}
        return decisions if self._owed.until is None else list(self._in_order(decisions))

    def follow_up(self) -> None:
        """Call often. Raises Unavailable."""
        owed, now = replace(self._owed), self._recorder.engine.now
        if owed.until is not None and not self._is_behind():
            self.agree()
            owed.until = None
        if time.monotonic() - self._started > DOUBT_SECONDS:
            self._outbox.doubted.clear()
        owed.doubted = set(self._outbox.doubted)
        if now is not None and (owed.loss or abs(now - (owed.loss_told or now)) > _NOTICE_SECONDS):
            errors = dict.fromkeys([None, owed.loss] if owed.loss_told else [owed.loss])
            self._recorder.record(Entry([Feed(name="state", part="store", error=error) for error in errors]))
            owed.loss, owed.loss_told = None, now if owed.loss else None
        if owed != self._owed:
            with self._recorder.writing():
                self._store.notes.put(_OWED, owed)
            self._owed = owed

    def _in_order(self, decisions: list[Decision]) -> Iterator[Decision]:
        """Leaves out whatever would open a decision twice, go back in its story, or follow its end."""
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

    def _finished(self) -> Iterator[adopting.Finished]:
        if self._owed.until is not None:
            for job in self._store.jobs.ended_between(self._owed.since, self._owed.until):
                for last in self._store.decisions.timeline(job.id)[-1:]:
                    assert isinstance(last, Dispatch)
                    yield adopting.Finished(last, job.found)

    def _losses(self, restored: Restored | None) -> Iterator[str]:
        engine, reached = self._recorder.engine, restored.reached if restored else self._store.db.watermark
        end = "its first start" if engine.now is None else f"{utc(engine.now):%F %R} UTC"
        if self._store.note(CALLER_KEY) is None and self._store.journal.last:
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
