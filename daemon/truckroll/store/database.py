"""Opening the state folder: its lock, its checks and its format."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from truckroll.errors import Failure
from truckroll.store import formats
from truckroll.store.decisions import DecisionLog
from truckroll.store.files import DATABASE, KEY, LOCK, WITNESS, source_files, write_whole
from truckroll.store.journal import Journal
from truckroll.store.models import ModelShelf
from truckroll.store.outages import OutageLog
from truckroll.store.room import Room
from truckroll.store.witness import Witness

_FULL_CHECK_BYTES = 256 << 20  # a larger store would delay the start; its rows are checked as they are read
_KEY_BYTES = 32


class Unavailable(Exception):
    """Nothing can be committed just now. The sender should try again."""


class DamagedState(Failure):
    def __init__(self, folder: Path, cause: object) -> None:
        super().__init__(
            f"the state in {folder} is damaged: {cause}. It has been left as it is."
            " Put a backup in its place with `truckroll restore`, or move the folder aside to start afresh."
        )


class Store:
    """One connection, for one thread. Only the daemon is the `owner`; a `guest` may write, and a `reader` may not."""

    def __init__(self, folder: Path, role: Literal["owner", "guest", "reader"]) -> None:
        self.folder = folder
        self._file = folder.absolute() / DATABASE
        self.losses: list[str] = []  # what was missing at the opening, and has been done without
        self.is_copy = False  # it was a backup when it was opened
        with ExitStack() as opened:
            try:
                if role == "owner":
                    opened.enter_context(lock(folder))
                elif not self._file.exists():
                    raise Failure(f"{folder} holds no state; name the daemon's settings with --config")
                version = self._inspect(thoroughly=role == "owner")
                if role == "owner":
                    self._file.touch(0o600)
                elif not all(step.keeps_records for step in formats.STEPS[version:]):
                    raise Failure(f"the state in {folder} has an older format; `truckroll run` upgrades it")
                self.db = opened.enter_context(closing(connect(self._file, "ro" if role == "reader" else "rw")))
                self.db.execute("PRAGMA synchronous = FULL")
                if role == "owner":
                    self._upgrade()
                    self.witness = Witness(folder)
            except Timeout:
                raise Failure(f"another truckroll is running on the state folder {folder}") from None
            except (OSError, sqlite3.OperationalError) as error:
                raise Failure(f"cannot use the state folder {folder}: {error}") from None
            except (sqlite3.DatabaseError, ValueError) as error:
                raise DamagedState(folder, error) from None
            self.close = opened.pop_all().close
        self.journal = Journal(self.db)
        self.decisions, self.outages = DecisionLog(self.db), OutageLog(self.db)
        self.models = ModelShelf(self.db)
        self.room = Room(self.db, self._file)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Durable once the block ends. Raises sqlite3.OperationalError, with nothing changed, if the disk refuses."""
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def note(self, key: str) -> str | None:
        return next((value for (value,) in self.db.execute("SELECT value FROM notes WHERE key = ?", (key,))), None)

    def set_note(self, key: str, value: str | None) -> None:
        self.db.execute("REPLACE INTO notes VALUES (?, ?)", (key, value))

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob(f"{DATABASE}*"))

    def caller_key(self) -> bytes:
        """The key that callers are hashed with. It is kept out of the database, so that a copy of that reveals none."""
        file = self.folder / KEY
        try:
            if not file.exists():
                if self.journal.last:
                    self.losses.append(f"{KEY} is gone, so those who rang before count as new callers")
                write_whole(file, secrets.token_bytes(_KEY_BYTES))
            if len(stored := file.read_bytes()) != _KEY_BYTES:
                raise DamagedState(self.folder, f"{file.name} is not a key")
        except OSError as error:
            raise Failure(f"{file}: {error.strerror}") from None
        return stored

    def _inspect(self, thoroughly: bool) -> int:
        """The store's format, found without writing to it."""
        if not self._file.exists():
            return self._new(f"{DATABASE} is missing", also=f"{DATABASE}-wal")
        with closing(connect(self._file, "ro")) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != formats.APPLICATION_ID:
                if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise DamagedState(self.folder, f"{DATABASE} belongs to another program")
                return self._new(f"{DATABASE} is empty")  # as a first start leaves it, if it is killed
            if (version := formats.format_of(db)) > len(formats.STEPS):
                raise Failure(f"the state in {self.folder} has format {version}, which needs a newer truckroll")
            if thoroughly and self._file.stat().st_size < _FULL_CHECK_BYTES and (fault := first_fault(db)):
                raise DamagedState(self.folder, fault)
            self.is_copy = db.execute("PRAGMA journal_mode").fetchone()[0] != "wal"
        return version

    def _new(self, fact: str, also: str = KEY) -> int:
        """The other files come after the database, so with any of them this is no first start."""
        paths = {*source_files(self.folder), *(self.folder / name for name in (KEY, WITNESS, also))}
        if others := sorted(path.name for path in paths if path.exists()):
            raise DamagedState(self.folder, f"{fact}, though the folder has been in use ({', '.join(others)})")
        return 0

    def _upgrade(self) -> None:
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("PRAGMA secure_delete = FAST")  # some builds would write every pruned page again, as zeros
        formats.upgrade_database(self.db)
        formats.upgrade_sources(self.folder)


def lock(folder: Path) -> FileLock:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return FileLock(folder / LOCK, timeout=0, mode=0o600)


def connect(file: Path, mode: Literal["ro", "rw"]) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.absolute().as_uri()}?mode={mode}", uri=True, isolation_level=None)


def first_fault(db: sqlite3.Connection) -> str | None:
    [(verdict,)] = db.execute("PRAGMA quick_check(1)")
    return None if verdict == "ok" else " ".join(verdict.split())


@contextmanager
def visit(folder: Path, role: Literal["guest", "reader"]) -> Iterator[Store]:
    """The store of a daemon that may be running, with SQLite's errors turned into ours."""
    with closing(Store(folder, role)) as store:
        try:
            yield store
        except sqlite3.OperationalError as error:
            raise Failure(f"cannot use the state folder {folder}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise DamagedState(folder, error) from None
