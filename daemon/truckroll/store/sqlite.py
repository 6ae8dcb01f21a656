"""The store in a SQLite file in the state folder: its lock, its checks and its write-ahead log.

SQLite takes a log that is damaged or gone for one that ends early, and says nothing. So a commit with decisions is
copied out of the log before they are sent, and a watermark beside the database shows how many events are missing.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from truckroll.errors import Failure
from truckroll.store import formats
from truckroll.store.disk_space import DiskSpace
from truckroll.store.files import DATABASE, LOCK, WATERMARK, older_files
from truckroll.store.sql import DamagedState, Database, NoState, Role, Rows, Unavailable, Values, Watermark

_FULL_CHECK_BYTES = 256 << 20  # a larger store would delay the start; its rows are checked as they are read
_WATERMARK = struct.Struct("<qqd")


class Sqlite(Database):
    _BEGIN = "BEGIN IMMEDIATE"

    def __init__(self, folder: Path, role: Role) -> None:
        """Raises Failure."""
        self.place, self._folder, self._file = str(folder), folder, folder.absolute() / DATABASE
        self._space = DiskSpace(self, self._file)
        with ExitStack() as opened, self._translating_errors():
            if role == "owner":
                opened.enter_context(lock(folder))
            elif not self._file.exists():
                raise NoState(folder)
            version = self._inspect(thoroughly=role == "owner")
            if role == "owner":
                self._file.touch(0o600)
            elif not all(step.keeps_records for step in formats.STEPS[version:]):
                raise Failure(f"the state in {folder} has an older format; `truckroll run` upgrades it")
            self._db = opened.enter_context(closing(connect(self._file, "ro" if role == "reader" else "rw")))
            self._db.execute("PRAGMA synchronous = FULL")
            if role == "owner":
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA secure_delete = FAST")  # some builds would write every pruned page as zeros
                formats.upgrade_database(self._db, folder)
                self.watermark = read_watermark(folder)
                self._mark = os.open(folder / WATERMARK, os.O_WRONLY | os.O_CREAT, 0o600)
                opened.callback(os.close, self._mark)
            self._opened = opened.pop_all()

    def execute(self, statement: str, values: Values = ()) -> Rows:
        try:
            rows = Rows(cursor := self._db.execute(statement, values))
        except sqlite3.OperationalError as error:
            raise Unavailable(str(error)) from None
        except sqlite3.DatabaseError as error:
            raise DamagedState(self.place, error) from None
        rows.rowcount = cursor.rowcount
        return rows

    def close(self) -> None:
        self._opened.close()

    def size(self) -> int:
        return sum(file.stat().st_size for file in self._folder.glob(f"{DATABASE}*"))

    def exceeds(self, limit: float) -> bool:
        return self._space.exceeds(limit)

    def limit_size(self, *, open_reserve: bool = False) -> None:
        self._space.limit_size(open_reserve)
        self.largest_commit = min(Database.largest_commit, self._space.reserve / 4)
        if open_reserve:
            self._checkpoint("RESTART")

    def can_write(self) -> bool:
        self._checkpoint("RESTART")  # which lets the log use its room again
        return super().can_write()

    def committed(self, reached: Watermark, *, has_decisions: bool) -> None:
        with suppress(OSError):  # it does not wait for the disk, so it may be behind the database, but never ahead
            os.pwrite(self._mark, _WATERMARK.pack(*reached), 0)
        if has_decisions:
            self._checkpoint("PASSIVE")

    def _checkpoint(self, mode: Literal["PASSIVE", "RESTART"]) -> None:
        with suppress(Unavailable):
            self.execute(f"PRAGMA wal_checkpoint({mode})")

    def _inspect(self, thoroughly: bool) -> int:
        """The store's format, found without writing to it."""
        if not self._file.exists():
            return self._expect_new(f"{DATABASE} is missing", also=f"{DATABASE}-wal")
        with closing(connect(self._file, "ro")) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != formats.APPLICATION_ID:
                if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise DamagedState(self.place, f"{DATABASE} belongs to another program")
                return self._expect_new(f"{DATABASE} is empty")  # as a first start leaves it, if it is killed
            if (version := formats.format_of(db)) > len(formats.STEPS):
                raise Failure(f"the state in {self.place} has format {version}, which needs a newer truckroll")
            if thoroughly and self._file.stat().st_size < _FULL_CHECK_BYTES and (fault := first_fault(db)):
                raise DamagedState(self.place, fault)
            self.is_copy = db.execute("PRAGMA journal_mode").fetchone()[0] != "wal"
        return version

    def _expect_new(self, fact: str, also: str = WATERMARK) -> int:
        """Returns format 0. The other files are made after the database, so with any of them it has been lost."""
        paths = {*older_files(self._folder), self._folder / WATERMARK, self._folder / also}
        if others := sorted(path.name for path in paths if path.exists()):
            raise DamagedState(self.place, f"{fact}, though the folder has been in use ({', '.join(others)})")
        return 0

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise Failure(f"another truckroll is running on the state folder {self.place}") from None
        except (OSError, sqlite3.OperationalError) as error:
            raise Failure(f"cannot use the state folder {self.place}: {error}") from None
        except (sqlite3.DatabaseError, ValueError) as error:
            raise DamagedState(self.place, error) from None


def lock(folder: Path) -> FileLock:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return FileLock(folder / LOCK, timeout=0, mode=0o600, thread_local=False)


def connect(file: Path, mode: Literal["ro", "rw"]) -> sqlite3.Connection:
    uri = f"{file.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def first_fault(db: sqlite3.Connection) -> str | None:
    [(verdict,)] = db.execute("PRAGMA quick_check(1)")
    return None if verdict == "ok" else " ".join(verdict.split())


def read_watermark(folder: Path) -> Watermark:
    with suppress(FileNotFoundError, struct.error):
        return Watermark(*_WATERMARK.unpack((folder / WATERMARK).read_bytes()))
    return Watermark()
