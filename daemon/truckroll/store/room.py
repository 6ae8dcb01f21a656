"""Keeps the database within its retention, and within its disk.

SQLite needs room even to delete, so a store that took the last byte of its disk could never recover. It is therefore
stopped some way short of that, and sheds its oldest rows earlier still.
"""

import math
import resource
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

import structlog

from truckroll.settings.daemon import RetentionSettings
from truckroll.store.decisions import DecisionLog
from truckroll.store.journal import Journal
from truckroll.store.models import ModelShelf
from truckroll.store.outages import OutageLog

log = structlog.get_logger()

_DAY = 86_400
_RESERVE_BYTES = 16 << 20  # and room for a few snapshots
_PROBE_BYTES = 1 << 20
_CHECKPOINT_PAGES = 1000  # SQLite's default


class Room:
    def __init__(self, db: sqlite3.Connection, file: Path) -> None:
        self._db, self._file = db, file
        self.reserve, self._limit = _RESERVE_BYTES, math.inf
        self._warned = False

    @property
    def crowded(self) -> bool:
        """Whether the store itself has nearly filled the disk."""
        return self._used_bytes() > self._limit

    def measure(self, *, open_reserve: bool = False) -> None:
        """Sets how large the database may grow. `open_reserve` lends it half of what is kept free, to tidy up."""
        size, page = self._file.stat().st_size, self._pragma("page_size")
        free = shutil.disk_usage(self._file.parent).free
        if (largest := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
            free = max(0, min(free, largest - size))
        [(snapshot,)] = self._db.execute("SELECT total(length(engine)) FROM snapshot")
        self.reserve = reserve = int(min(_RESERVE_BYTES + 4 * snapshot, (size + free) / 4))
        # If the reserve is gone, something else has filled the disk, and that is no reason to give up the history.
        self._limit = size + free - 2 * reserve if free > reserve / 4 else math.inf
        spare = free - (reserve // 2 if open_reserve else reserve)
        ceiling = size + spare // 2  # a new page takes room in the log and then in the database
        self._pragma(f"max_page_count = {min(max(1, ceiling // page), 1 << 30)}")
        self._pragma(f"journal_size_limit = {reserve // 2}")
        self._pragma(f"wal_autocheckpoint = {min(max(1, reserve // 4 // page), _CHECKPOINT_PAGES)}")

    def prune(self, keep: RetentionSettings, reached: float) -> None:
        """Deletes some of what is too old at that engine time, or does not fit. It needs a transaction."""
        journal = Journal(self._db)
        journal.prune(reached - keep.journal_hours * 3600)
        journal.prune_history(reached - keep.history_days * _DAY)
        DecisionLog(self._db).prune(reached - keep.decision_days * _DAY)
        OutageLog(self._db).prune(reached - keep.decision_days * _DAY)
        ModelShelf(self._db).prune(keep.models)
        if self.crowded and not self._warned:
            log.warning("the disk is nearly full, so the oldest of the journal, and then of the history, goes early")
            self._warned = True
        if self._used_bytes() > min(self._limit, keep.max_gigabytes * 1e9) and not journal.prune(math.inf):
            journal.prune_history(math.inf)

    def empty_the_log(self) -> None:
        """Lets the write-ahead log use its room again."""
        with suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA wal_checkpoint(RESTART)")

    def can_write(self) -> bool:
        self.empty_the_log()
        try:
            self._db.execute("INSERT INTO probe VALUES (zeroblob(?))", (min(_PROBE_BYTES, self.reserve // 2),))
            self._db.execute("DELETE FROM probe")
        except sqlite3.OperationalError:
            return False
        return True

    def _used_bytes(self) -> int:
        """Without the room that deleted rows have left."""
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _pragma(self, text: str) -> int:
        return int(self._db.execute(f"PRAGMA {text}").fetchone()[0])
