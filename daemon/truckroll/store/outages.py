"""The outage records."""

import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from truckroll.decisions import CAUSE_FOUND, Outage
from truckroll.events import YEAR_2200
from truckroll.store.periods import Record, RecordTable
from truckroll.store.rows import PRUNED_AT_ONCE
from truckroll.store.sql import Database

_COLUMNS = ("node", "far_end", "started", "ended", "subscribers", "subscriber_minutes", "cause", "found", "incident")
_PUT = f"""INSERT INTO outages (id, {", ".join(_COLUMNS)}, body) VALUES ({", ".join("?" * 11)})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in (*_COLUMNS, "body"))}"""


class OutageLog(RecordTable[Outage]):
    def __init__(self, db: Database) -> None:
        super().__init__(db, "outages", "started", "body", msgspec.json.Decoder(Outage).decode, lasts=True)

    def read_as(self, shape: type[Record]) -> RecordTable[Record]:
        """With only the fields that `shape` has, which is much quicker for a long period."""
        return RecordTable(self._db, "outages", "started", "body", msgspec.json.Decoder(shape).decode, lasts=True)

    def put(self, outages: Iterable[Outage]) -> None:
        for it in outages:
            if it.withdrawn:
                self._db.execute("DELETE FROM outages WHERE id = ?", (it.id,))
            else:
                where = (it.id, it.node, it.to, it.start.timestamp(), it.end and it.end.timestamp())
                what = (it.subscribers, it.subscriber_minutes, it.cause, it.found, it.incident)
                self._db.execute(_PUT, (*where, *what, msgspec.json.encode(it)))

    def correct(self, ids: Iterable[str], found: str) -> None:
        self.put(replace(it, found=found, cause=CAUSE_FOUND[found]) for it in map(self.get, ids) if it)

    def begin(self, moment: float) -> None:
        """Notes when the records began, unless that is known. Before then, outages went unrecorded."""
        self._db.execute("INSERT INTO notes VALUES ('outages_since', ?) ON CONFLICT (key) DO NOTHING", (str(moment),))

    def on_record(self) -> tuple[float, float]:
        """From when to when the records are complete."""
        [(began, first, last)] = self._db.execute(
            """SELECT (SELECT value FROM notes WHERE key = 'outages_since'), (SELECT min(started) FROM outages),
                      (SELECT time FROM journal ORDER BY seq DESC LIMIT 1)"""
        )
        return float(began or first or YEAR_2200), last or time.time()

    def prune(self, before: float) -> None:
        """Operators' actions are kept as long as the outages are."""
        for table, column in (("outages", "ended"), ("actions", "time")):
            old = f"SELECT id FROM {table} WHERE {column} < ? LIMIT ?"
            if self._db.execute(f"DELETE FROM {table} WHERE id IN ({old})", (before, PRUNED_AT_ONCE)).rowcount:
                self._db.execute("UPDATE notes SET value = ? WHERE key = 'outages_since'", (str(before),))
