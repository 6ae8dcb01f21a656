"""Format 3: outage records, and an engine whose detectors keep what was seen apart from what is believed.

The sources' files gain the embedded broker's sessions and the parts of Prometheus figures, which start empty. The queue
log's place is a time, like that of the other logs, with a bookmark for the offset that it used to be.
"""

import sqlite3
from typing import Any

from truckroll.store.formats import snapshot, v3_engine

_OVERLAP_SECONDS = 5  # that a follower reads before its place

TABLES = """
-- `node` is the highest that was out. `ended` is null while it lasts.
CREATE TABLE outages (
    id TEXT PRIMARY KEY, node TEXT NOT NULL, started REAL NOT NULL, ended REAL, subscribers INTEGER NOT NULL,
    subscriber_minutes INTEGER NOT NULL, cause TEXT NOT NULL, body BLOB NOT NULL
);
CREATE INDEX outages_by_node ON outages (node, started);
CREATE INDEX outages_by_start ON outages (started);
CREATE INDEX decisions_of_several ON decisions (seq) WHERE latest AND instr(body, '"nodes":');
"""


def upgrade_rows(db: sqlite3.Connection) -> None:
    for table in ("snapshot", "checkpoints"):
        for row, blob in db.execute(f"SELECT rowid, engine FROM {table}").fetchall():
            new = snapshot.write(v3_engine.upgraded(snapshot.read(blob)))
            db.execute(f"UPDATE {table} SET engine = ? WHERE rowid = ?", (new, row))


def upgrade_source(file_name: str, state: Any) -> Any:
    """The queue log's place was an offset in a file, which was known by the time and call id of its first line."""
    if file_name != "queue-log.json":
        return state
    opening = state.get("opening", "")
    began = opening.partition("|")[0]
    return {
        "arrived": float(began) + _OVERLAP_SECONDS if began.isdecimal() else None,
        "bookmark": {"opening": opening, "offset": state.get("offset", 0)} if opening else None,
        "error": state.get("error"),
    }
