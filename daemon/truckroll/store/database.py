"""The store: its records, in whichever database the settings name."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from truckroll.errors import BadSetup, Failure
from truckroll.settings.daemon import RetentionSettings
from truckroll.settings.store import StoreSettings
from truckroll.store.audit import AuditLog
from truckroll.store.decisions import DecisionLog
from truckroll.store.jobs import JobLog
from truckroll.store.journal import Journal
from truckroll.store.models import ModelRegistry
from truckroll.store.notes import Notes
from truckroll.store.outages import OutageLog
from truckroll.store.sql import Database, NoState, Role, Unavailable
from truckroll.store.sqlite import Sqlite

if TYPE_CHECKING:
    from truckroll.store.leadership import Candidate

Location = Path | StoreSettings  # a state folder, or PostgreSQL

CALLER_KEY = "caller key"
_KEY_BYTES = 32
_DAY = 86_400


class Store:
    def __init__(self, source: Location | Database, role: Role = "owner") -> None:
        """Raises Failure, or Unavailable. In PostgreSQL, the owner is a `candidate` that leads."""
        self.db = db = source if isinstance(source, Database) else _open(source, role)
        self.transaction, self.close = db.transaction, db.close
        self.journal, self.notes, self.models = Journal(db), Notes(db), ModelRegistry(db)
        self.decisions, self.outages, self.jobs, self.audit = DecisionLog(db), OutageLog(db), JobLog(db), AuditLog(db)

    def caller_key(self) -> bytes:
        """The key that callers are hashed with. The first call makes it."""
        if (key := self.notes.text(CALLER_KEY)) is None:
            self.notes.put_text(CALLER_KEY, key := secrets.token_hex(_KEY_BYTES))
        return bytes.fromhex(key)

    def prune(self, keep: RetentionSettings, now: float, age: float) -> None:
        """Deletes some of what is too old, or does not fit. `age` is the engine's. It needs a transaction."""
        self.journal.prune(age - keep.journal_hours * 3600)
        self.journal.prune_history(age - keep.history_days * _DAY)
        for records in (self.decisions, self.outages):
            records.prune(min(now, age) - keep.decision_days * _DAY)
        self.models.prune(keep.models)
        if self.db.exceeds(keep.max_gigabytes * 1e9) and not self.journal.prune(inf):
            self.journal.prune_history(inf)


@contextmanager
def open_store(location: Location, role: Role) -> Iterator[Store]:
    """The store of a daemon that may be running. Raises Failure."""
    try:
        with closing(Store(location, role)) as store:
            yield store
    except Unavailable as error:
        raise Failure(f"cannot use the state in {location}: {error}") from None


def candidate(settings: StoreSettings, name: str | None = None) -> "Candidate":
    """A connection to PostgreSQL that may come to lead. Raises Unavailable."""
    if find_spec("psycopg") is None:
        raise BadSetup("store.url needs PostgreSQL's driver: install truckroll with the extra `postgres`")
    from truckroll.store.leadership import Candidate

    return Candidate(settings, name)


def _open(location: Location, role: Role) -> Database:
    if isinstance(location, Path):
        return Sqlite(location, role)
    with ExitStack() as opened:
        db = opened.enter_context(closing(candidate(location)))
        if not db.has_state():
            raise NoState(location)
        if role == "reader":
            db.execute("SET default_transaction_read_only = on")
        opened.pop_all()
    return db
