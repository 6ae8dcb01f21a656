"""Waits for the lead among the daemons that share a PostgreSQL database."""

import asyncio
import socket
from functools import partial
from typing import TYPE_CHECKING

import structlog

from truckroll.service.tasks import in_thread
from truckroll.settings.store import StoreSettings
from truckroll.store import Store, Unavailable
from truckroll.store.database import candidate

if TYPE_CHECKING:
    from truckroll.store.leadership import Candidate

log = structlog.get_logger()

POLL_SECONDS, RETRY_SECONDS = 0.2, 1


class Standby:
    def __init__(self, settings: StoreSettings, port: int) -> None:
        self._settings = settings
        self._name = f"{socket.gethostname()[:57]}:{port}"  # PostgreSQL keeps 63 characters
        self._db: Candidate | None = None
        self.leader: str | None = None
        self.error: str | None = None  # why the database cannot be used
        self.deposed = asyncio.Event()

    async def try_to_lead(self) -> Store | None:
        """The store, if this daemon now leads. It leads until the store is closed or `deposed` is set."""
        before = self.leader
        try:
            db, self.error = await in_thread(self._try_the_lock), None
        except Unavailable as error:
            self.failed(error)
            return None
        if db is None:
            if self.leader and self.leader != before:
                log.info("standing by", leader=self.leader)
            return None
        self.leader, self.deposed = None, asyncio.Event()
        db.on_lost = partial(asyncio.get_running_loop().call_soon_threadsafe, self.deposed.set)
        return Store(db)

    def describe(self) -> str:
        """Why this daemon does not lead."""
        if self.leader:
            return f"this daemon is standing by, and {self.leader} leads"
        return "this daemon cannot use its database; its log says why" if self.error else "the lead is changing hands"

    def failed(self, error: Unavailable) -> None:
        if str(error) != self.error:
            log.warning("no database; trying again", database=str(self._settings), cause=str(error))
        self.leader, self.error = None, str(error)
        self.close()

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _try_the_lock(self) -> "Candidate | None":
        if (db := self._db) is None or db.is_lost:
            before, db = db, candidate(self._settings, self._name)
            self._db, db.watermark = db, (before or db).watermark
        if db.try_to_lead():
            return db
        self.leader = db.leader()
        return None
