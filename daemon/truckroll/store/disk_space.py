"""Keeps a SQLite database within its disk.

SQLite needs room even to delete, so a store that took the last byte of its disk could never recover. It is therefore
stopped some way short of that, and sheds its oldest rows earlier still.
"""

import math
import resource
import shutil
from pathlib import Path

import structlog

from truckroll.store.sql import Database

log = structlog.get_logger()

_RESERVE_BYTES = 16 << 20  # and room for a few snapshots
_CHECKPOINT_PAGES = 1000  # SQLite's default


class DiskSpace:
    def __init__(self, db: Database, file: Path) -> None:
        self._db, self._file = db, file
        self.reserve, self._limit = _RESERVE_BYTES, math.inf
        self._warned = False

    def limit_size(self, open_reserve: bool) -> None:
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

    def exceeds(self, limit: float) -> bool:
        used = (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")
        if used > self._limit and not self._warned:
            log.warning("the disk is nearly full, so the oldest of the journal, and then of the history, goes early")
            self._warned = True
        return used > min(limit, self._limit)

    def _pragma(self, text: str) -> int:
        return int(self._db.execute(f"PRAGMA {text}").value())
