"""Copies of the state, and putting one back. A backup is a folder with a SQLite file, wherever it came from.

A restore takes the engine back, but cannot take back what the receivers have been told. So the record of that is
carried over from the state that is replaced, if it can be read. The next start makes the engine agree with it.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import Timeout
from msgspec import Struct

from truckroll.errors import BadSetup, Failure
from truckroll.settings.store import StoreSettings
from truckroll.store import formats
from truckroll.store.database import CALLER_KEY, Location, Store, candidate, open_store
from truckroll.store.files import DATABASE, LOCK, WATERMARK, older_files, replacing
from truckroll.store.sql import Database, NoState, Unavailable, Watermark
from truckroll.store.sqlite import connect, first_fault, lock, read_watermark

RESTORED = "restored"
FINAL = "final backup of"  # the note names the kind of database, if the daemon was stopped at the backup
_OUTBOX = ("outbox_messages", "outbox_open", "outbox_pages", "outbox_receivers")
# The rows that say what the receivers have been told, as a condition for each table.
_TOLD = dict.fromkeys(("decisions", "jobs", "actions", *_OUTBOX), "TRUE")
_TOLD["positions"] = "source = 'broker'"  # which has the embedded broker's queues of decisions


class Restored(Struct):
    """A restore's note to the next start."""

    reached: Watermark = Watermark()  # by the state that was replaced, as far as that is known
    knows_what_was_told: bool = False


def back_up(state: Location, target: Path) -> None:
    """Replaces an earlier backup in `target`, but only with a whole one. The daemon may be running, or be older."""
    with _translating_errors(f"cannot back up {state} to {target}"):
        if any((target / name).exists() for name in (LOCK, WATERMARK, f"{DATABASE}-wal")):
            raise BadSetup(f"{target} is a daemon's state folder; name another folder")
        others = [path for path in target.glob("*") if path.is_file() and path.suffix != ".new"]
        if others and not (target / DATABASE).exists():
            raise BadSetup(f"{target} holds other files, such as {others[0].name}; name a new folder, or a backup")
        _copy(state, target)


def restore(backup: Path, state: Location, folder: Path) -> Path | None:
    """`folder` is the state folder. Returns where in it the replaced state has been put."""
    aside = folder / f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    with _translating_errors(f"cannot restore {backup} to {state}"), ExitStack() as stack:
        if not (backup / DATABASE).exists() or (isinstance(state, Path) and backup.resolve() == state.resolve()):
            raise BadSetup(f"{backup} is not a backup: name a folder that `truckroll backup` wrote")
        if isinstance(state, Path):
            stack.enter_context(lock(state))
            draft = Path(stack.enter_context(TemporaryDirectory(dir=state)))
            _prepare(backup, draft, state, _kind(state))
            _replace_files(draft, state, aside)
        else:
            db = stack.enter_context(closing(candidate(state)))
            if not db.try_to_lead():
                raise Failure(f"cannot restore to {state}: a daemon is running; stop it first, and every standby")
            if Store(db).journal.snapshot():
                _copy(state, aside)
            _prepare(backup, draft := Path(stack.enter_context(TemporaryDirectory())), aside, _kind(state))
            db.replace_all(stack.enter_context(closing(connect(draft / DATABASE, "ro"))))
    return aside if aside.exists() else None


def _kind(state: Location) -> str:
    return "SQLite" if isinstance(state, Path) else "PostgreSQL"


def _copy(source: Location, target: Path) -> None:
    if isinstance(source, Path) and not (source / DATABASE).exists():
        raise NoState(source)
    target.mkdir(0o700, parents=True, exist_ok=True)
    stale = older_files(target)
    with ExitStack() as whole:
        draft = whole.enter_context(replacing(target / DATABASE))
        is_final = _copy_files(source, draft, whole) if isinstance(source, Path) else _copy_tables(source, draft)
        with closing(connect(draft, "rw")) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != formats.APPLICATION_ID:
                raise sqlite3.DatabaseError(f"{DATABASE} is empty, or belongs to another program")
            if fault := first_fault(db):
                raise sqlite3.DatabaseError(fault)
            db.execute("INSERT OR IGNORE INTO notes VALUES (?, ?)", (FINAL, _kind(source) if is_final else None))
    for path in stale:
        if not (isinstance(source, Path) and (source / path.name).exists()):
            path.unlink()


def _copy_files(source: Path, draft: Path, whole: ExitStack) -> bool:
    """Returns whether the daemon has stopped. Older formats' files go first: a position may lag, but never lead."""
    has_stopped = not any(log.stat().st_size for log in source.glob(f"{DATABASE}-wal"))
    for path in older_files(source):
        shutil.copyfile(path, whole.enter_context(replacing(draft.parent / path.name)))
    with closing(connect(source / DATABASE, "ro")) as db:
        db.execute("VACUUM INTO ?", (str(draft.absolute()),))
    return has_stopped


def _copy_tables(source: StoreSettings, draft: Path) -> bool:
    with closing(candidate(source)) as db, closing(connect(draft, "rw")) as copy:
        if not db.has_state():
            raise NoState(source)
        db.copy_all(copy)
        return db.leader() is None


def _prepare(backup: Path, draft: Path, present: Path, kind: str) -> None:
    """Puts in `draft` the state that is to take the place of `present`."""
    _copy(backup, draft)
    with closing(Store(draft)) as store:
        # A daemon that was stopped to move it to another database has told the receivers nothing since.
        is_move = store.notes.text(FINAL) not in (None, kind)
        restored = Restored(read_watermark(present), is_move)
        with suppress(Failure, Unavailable):
            restored = _carry_over(present, store) or Restored(knows_what_was_told=is_move)
        store.notes.put(RESTORED, restored)
        store.notes.delete(FINAL)


def _carry_over(present: Path, store: Store) -> Restored | None:
    """Copies what the receivers were told, if `present` is a later state of the same daemon. Raises Failure."""
    with open_store(present, "reader") as later:
        (newest, time), last = _newest_decision(later.db), later.journal.last
        if later.notes.text(CALLER_KEY) not in (None, store.notes.text(CALLER_KEY)):
            return None
        if (newest, last) < (_newest_decision(store.db)[0], store.journal.last):
            return None
        earlier = later.notes.get(RESTORED, Restored) or Restored(knows_what_was_told=True)  # if it never started
    store.db.execute("ATTACH ? AS later", (f"{(present.absolute() / DATABASE).as_uri()}?mode=ro",))
    with store.transaction():
        for table, rows in _TOLD.items():
            store.db.execute(f"DELETE FROM main.{table} WHERE {rows}")
            store.db.execute(f"INSERT INTO main.{table} SELECT * FROM later.{table} WHERE {rows} ORDER BY rowid")
    reached = Watermark(last, read_watermark(present).events, time)
    return Restored(max(earlier.reached, reached), earlier.knows_what_was_told)


def _newest_decision(db: Database) -> tuple[int, float]:
    return db.execute("SELECT seq, time FROM decisions ORDER BY seq DESC LIMIT 1").fetchone() or (0, 0)


def _replace_files(draft: Path, state: Path, aside: Path) -> None:
    """The old database leaves first and the new one arrives last, so that a half-restored folder does not start."""
    if replaced := [*sorted(state.glob(f"{DATABASE}*")), *older_files(state)]:
        aside.mkdir(0o700)
    with replacing(state / DATABASE) as new:
        (draft / DATABASE).replace(new)
        (state / WATERMARK).touch(0o600)
        for path in replaced:
            if path != new:
                path.rename(aside / path.name)
        (state / WATERMARK).write_bytes(b"")
        if os.geteuid() == 0:  # the daemon seldom is root
            for path in (new, state / LOCK, state / WATERMARK):
                os.chown(path, state.stat().st_uid, state.stat().st_gid)


@contextmanager
def _translating_errors(what: str) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise Failure(f"{what}: the daemon is running; stop it first") from None
    except (OSError, sqlite3.Error, Unavailable) as error:
        raise Failure(f"{what}: {error}") from None
