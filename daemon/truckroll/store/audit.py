"""The record of operators' actions."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from truckroll.decisions import Action
from truckroll.store.decisions import DecisionLog
from truckroll.store.jobs import JobLog
from truckroll.store.outages import OutageLog
from truckroll.store.periods import ALWAYS, RecordTable, Wanted
from truckroll.store.sql import Database

_COLUMNS = "id, time, action, author, note, ticket, node, incident, decision, result, corrects, window_id, source, body"


class AuditLog(RecordTable[Action]):
    def __init__(self, db: Database) -> None:
        super().__init__(db, "actions", "time", "body", msgspec.json.Decoder(Action).decode, lasts=False)
        self._jobs = JobLog(db)

    def add(self, actions: Iterable[Action]) -> None:
        """Call it after their decisions and outages are stored. A recovery adds the last ones again, to no effect."""
        for it in map(self._completed, actions):
            what = (it.id, it.time.timestamp(), it.action, it.by, it.note, it.ticket, it.node, it.incident, it.decision)
            self._db.execute(
                f"INSERT INTO actions ({_COLUMNS}) VALUES ({', '.join('?' * 14)}) ON CONFLICT (id) DO NOTHING",
                (*what, it.result, it.corrects, it.window, it.source, msgspec.json.encode(it)),
            )
            if it.result and it.decision:
                self._jobs.set_finding(it.decision, it.result)
            if it.result and it.corrects:
                DecisionLog(self._db).correct(it)
                OutageLog(self._db).correct(it.outages, it.result)

    def last(self, **where: Wanted) -> Action | None:
        return next(iter(self.latest(ALWAYS, 1, **where)), None)

    def _completed(self, action: Action) -> Action:
        """Fills in the job and the outages from the records, since the engine forgets them once they are over."""
        if first := action.corrects and self.get(action.corrects):
            about = ("node", "to", "decision", "incident", "outages")
            return replace(action, **{name: getattr(first, name) for name in about})
        if action.action == "report" and not action.decision and (job := self._jobs.awaiting_report(action)):
            return replace(action, decision=job.id, incident=job.incident)
        return action
