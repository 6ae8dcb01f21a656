"""Format 3: records of outages, jobs and actions, and an engine that keeps the seen apart from the believed.

The key for callers and the sources' positions move into the database, and the journal gains entries for changes. The
queue log's position is a time, like that of the other logs, with a bookmark for the offset that it used to be.
"""

import json
import sqlite3
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from truckroll.errors import Failure
from truckroll.store.files import KEY, SOURCES
from truckroll.store.formats import snapshot, v3_engine

_OVERLAP_SECONDS = 5  # that a follower reads before its position

# Times are Unix seconds. `far_end` is the other end of a span.
TABLES = """
-- `node` is the highest that was out. `ended` is null while it lasts.
CREATE TABLE outages (
    id TEXT PRIMARY KEY, node TEXT NOT NULL, far_end TEXT, started REAL NOT NULL, ended REAL,
    subscribers INTEGER NOT NULL, subscriber_minutes INTEGER NOT NULL, cause TEXT NOT NULL, found TEXT,
    incident TEXT NOT NULL, body BLOB NOT NULL
);
CREATE INDEX outages_by_node ON outages (node, started);
CREATE INDEX outages_by_start ON outages (started, id);
CREATE INDEX outages_by_end ON outages (ended, started);
CREATE INDEX outages_by_incident ON outages (incident);
-- A row for each dispatch, under its id.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, node TEXT NOT NULL, far_end TEXT, incident TEXT NOT NULL, job TEXT NOT NULL,
    subscribers INTEGER NOT NULL, probability REAL NOT NULL, reason TEXT NOT NULL, since REAL NOT NULL,
    opened REAL NOT NULL, acknowledged REAL, ended REAL, acknowledged_by TEXT, ending TEXT, found TEXT
);
CREATE INDEX jobs_by_opening ON jobs (opened, id);
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE INDEX jobs_by_incident ON jobs (incident);
CREATE TABLE actions (
    id TEXT PRIMARY KEY, time REAL NOT NULL, action TEXT NOT NULL, author TEXT, note TEXT, ticket TEXT, node TEXT,
    incident TEXT, decision TEXT, result TEXT, corrects TEXT, window_id TEXT, source TEXT, body BLOB NOT NULL
);
CREATE INDEX actions_by_time ON actions (time, id);
CREATE INDEX actions_by_node ON actions (node, time);
CREATE INDEX actions_by_incident ON actions (incident);
CREATE INDEX actions_by_decision ON actions (decision);
ALTER TABLE decisions ADD nodes TEXT;
CREATE INDEX decisions_of_several ON decisions (seq) WHERE latest AND nodes IS NOT NULL;

CREATE TABLE positions (source TEXT PRIMARY KEY, body BLOB NOT NULL);
-- `age` is the engine's time less all leaps of the clock. Retention goes by it, or by `time` where it is null.
ALTER TABLE journal ADD age REAL;
ALTER TABLE history ADD age REAL;
DROP TABLE checkpoints;
DELETE FROM notes WHERE key IN ('unconfirmed from', 'retention reached', 'broker faults', 'receiver faults');
UPDATE notes SET key = 'owed', value = json_object('loss_told', CAST(value AS REAL))
    WHERE key = 'loss told' AND value > '';
"""

# Earlier formats had what a crew found only as the last words of a dispatch.
_FINDINGS = {
    "repaired it": "repaired",
    "found no fault": "no_fault",
    "found a power cut": "power",
    "found the fault to be upstream": "upstream",
}


def upgrade_rows(db: sqlite3.Connection) -> None:
    for (blob,) in db.execute("SELECT engine FROM snapshot").fetchall():
        db.execute("UPDATE snapshot SET engine = ?", (snapshot.write(v3_engine.upgraded(snapshot.read(blob))),))
    several = """SELECT seq, body FROM decisions WHERE latest AND (instr(body, '"nodes":') OR instr(body, '"to":'))"""
    for seq, body in db.execute(several).fetchall():
        with suppress(ValueError):
            it = json.loads(body)
            names = "\n".join(["", *filter(None, [it.get("to")]), *it.get("nodes", ()), ""])
            db.execute("UPDATE decisions SET nodes = ? WHERE seq = ?", (names, seq))
    for time, body in db.execute("SELECT time, body FROM decisions WHERE kind = 'dispatch' ORDER BY seq"):
        with suppress(ValueError, KeyError):  # a damaged row is reported when it is read
            _add_to_jobs(db, time, json.loads(body))


def _add_to_jobs(db: sqlite3.Connection, time: float, it: dict[str, Any]) -> None:
    what = (it["id"], it["node"], it.get("to"), it["incident"], it.get("job", "repair"), it["subscribers"])
    row = (*what, it["probability"], it["reason"], datetime.fromisoformat(it["since"]).timestamp(), time)
    db.execute(f"INSERT INTO jobs VALUES ({'?, ' * 10}NULL, NULL, NULL, NULL, NULL) ON CONFLICT DO NOTHING", row)
    if it.get("acknowledged"):
        db.execute("UPDATE jobs SET acknowledged = coalesce(acknowledged, ?) WHERE id = ?", (time, it["id"]))
    if it["status"] == "resolved":
        found = next((result for words, result in _FINDINGS.items() if it["reason"].endswith(words)), None)
        query = "UPDATE jobs SET ended = ?, ending = ?, found = ? WHERE id = ?"
        db.execute(query, (time, it["reason"], found, it["id"]))


def take_in_files(db: sqlite3.Connection, folder: Path) -> None:
    """Up to format 2, the key for callers and the sources' positions were files beside the database."""
    if (folder / KEY).exists():
        if len(key := (folder / KEY).read_bytes()) != 32:
            raise ValueError(f"{KEY} is not a key")
        db.execute("REPLACE INTO notes VALUES ('caller key', ?)", (key.hex(),))
    for path in filter(Path.exists, (folder / f"{name}.json" for name in SOURCES)):
        try:
            state = upgrade_source(path.name, json.loads(path.read_bytes())["state"])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Failure(f"{path} cannot be read ({error}); move it away to start without it") from None
        db.execute("INSERT INTO positions VALUES (?, ?)", (path.stem, json.dumps(state).encode()))


def upgrade_source(file_name: str, state: Any) -> Any:
    """The queue log's position was an offset in a file, which was known by the time and call id of its first line."""
    if file_name != "queue-log.json":
        return state
    opening = state.get("opening", "")
    began = opening.partition("|")[0]
    return {
        "arrived": float(began) + _OVERLAP_SECONDS if began.isdecimal() else None,
        "bookmark": {"opening": opening, "offset": state.get("offset", 0)} if opening else None,
        "error": state.get("error"),
    }
