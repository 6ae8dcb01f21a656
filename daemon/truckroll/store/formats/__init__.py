"""Each format that a release has stored, and the one chain of upgrades that leads through them.

A module `vN` defines format N and how to reach it from the one before. Once released it never changes: a change to any
stored form adds a module to `STEPS`. The tests compare every form with its record, and open a folder of each format.
"""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from truckroll.store.files import older_files
from truckroll.store.formats import v1, v2, v3
from truckroll_models.fleet import Model

APPLICATION_ID = int.from_bytes(b"TrkR")


class Upgrade(NamedTuple):
    tables: str  # SQL
    rows: Callable[[sqlite3.Connection], None] = lambda db: None  # what SQL cannot do, in the same transaction
    keeps_records: bool = False  # `export` and `models` can read the format before it as it is


STEPS = [
    Upgrade(v1.TABLES),
    Upgrade(v2.TABLES, v2.upgrade_rows, keeps_records=True),
    Upgrade(v3.TABLES, v3.upgrade_rows, keeps_records=True),
]
FORMAT = len(STEPS)


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def upgrade_database(db: sqlite3.Connection, folder: Path | None = None) -> None:
    """Also makes the tables of a new one. A step that fails changes nothing. Raises ValueError on damaged rows."""
    found = format_of(db)
    for reached, step in enumerate(STEPS[found:], found + 1):
        with db:
            db.executescript(f"BEGIN IMMEDIATE; {step.tables}")
            step.rows(db)
            if reached == 3 and found and folder:
                v3.take_in_files(db, folder)
            if reached == len(STEPS):
                _upgrade_models(db)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {reached}")
    for path in older_files(folder) if folder else ():
        path.unlink()


def _upgrade_models(db: sqlite3.Connection) -> None:
    """Rewrites the stored models in the newest form, or the file in the settings would differ and pass for new."""
    for version, body in db.execute("SELECT version, body FROM models").fetchall():
        with suppress(ValueError):  # it is reported if it is ever chosen
            db.execute("UPDATE models SET body = ? WHERE version = ?", (Model.from_json(body).to_json(), version))
