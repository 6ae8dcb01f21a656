"""Format 3: outage records, and an engine whose detectors keep what was seen apart from what is believed.

The sources' files gain the embedded broker's sessions and the parts of Prometheus figures, which start empty. The queue
log's old place is read as a bookmark.
"""

import sqlite3

from truckroll.store.formats import snapshot, v3_engine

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
