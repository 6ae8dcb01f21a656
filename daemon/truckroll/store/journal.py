"""All that moves the engine, the snapshot that sums it up, and the thinner history that training reads.

Rows are added and, once they are old, deleted. None is ever changed.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec
from msgspec.structs import replace

from truckroll.engine import Engine
from truckroll.events import Event, seconds
from truckroll.store import changes
from truckroll.store.blobs import pack, unpack
from truckroll.store.changes import Change
from truckroll.store.notes import Notes
from truckroll.store.rows import PRUNED_AT_ONCE, OnDamage, read_rows, refuse
from truckroll.store.sql import Database

_HISTORY_PRUNED_AT_ONCE = 8  # its rows are large
_SET_BACKS = "set backs"

encode_events = msgspec.json.Encoder().encode_lines
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class Entry(NamedTuple):
    """One call of the engine: `events` that arrived at `received`, a `change`, or with neither a tick of the clock."""

    events: list[Event]
    received: float | None = None
    change: Change | None = None

    def dated(self, label: object) -> list[Event]:
        """The events as a file must hold them: arrival times written in, and ids that keep equal ones apart."""
        if self.received is None:
            return self.events
        return [
            event
            if event.time is not None
            else replace(event, time=self.received, id=f"{label}.{i}" if event.id is None else event.id)
            for i, event in enumerate(self.events)
        ]


class SavedEngine(NamedTuple):
    """The engine after the journal's entries up to `seq`."""

    seq: int
    engine: bytes


class SetBack(msgspec.Struct):
    """The clock was corrected after this `row` of the history. From `since` on it was `fast`, or slow if negative."""

    row: int
    since: float
    fast: float

    def correct(self, event: Event) -> Event:
        if event.time is None or (time := seconds(event.time)) <= self.since:
            return event
        return replace(event, time=time - self.fast)


class Journal:
    def __init__(self, db: Database) -> None:
        self._db, self._notes = db, Notes(db)

    def append(self, seq: int, entry: Entry, engine: Engine) -> None:
        body = changes.encode(entry.change) if entry.change else encode_events(entry.events)
        row = (seq, engine.now or 0, engine.age, entry.received, pack(body))
        self._db.execute("INSERT INTO journal (seq, time, age, received, events) VALUES (?, ?, ?, ?, ?)", row)

    @property
    def last(self) -> int:
        [row] = self._db.execute("SELECT (SELECT max(seq) FROM journal), (SELECT seq FROM snapshot)")
        return max(each or 0 for each in row)

    def entries(self, after: int = 0, on_damage: OnDamage = refuse) -> Iterator[tuple[int, Entry]]:
        def read(seq: int, received: float | None, blob: bytes) -> tuple[int, Entry]:
            if (body := unpack(blob)).startswith(changes.OPENING):
                return seq, Entry([], change=changes.decode(body))
            return seq, Entry(_decode(body, f"row {seq} of the journal", on_damage), received)

        return read_rows(self._db, "journal", "received, events", read, on_damage, after)

    def history(self, on_damage: OnDamage = refuse) -> Iterator[list[Event]]:
        """Times from a wrong clock are corrected as they are read, or all later events would seem late."""
        set_backs = self._set_backs()

        def read(seq: int, blob: bytes) -> list[Event]:
            events = _decode(unpack(blob), f"row {seq} of the history", on_damage)
            for each in set_backs:
                events = list(map(each.correct, events)) if seq <= each.row else events
            return events

        return read_rows(self._db, "history", "events", read, on_damage)

    def note_set_back(self, since: float, fast: float) -> None:
        """The history must be up to date."""
        [(row,)] = self._db.execute("SELECT coalesce(max(seq), 0) FROM history")
        self._notes.put(_SET_BACKS, [*self._set_backs(), SetBack(row, since, fast)])

    def snapshot(self) -> SavedEngine | None:
        row = self._db.execute("SELECT seq, engine FROM snapshot").fetchone()
        return SavedEngine(*row) if row else None

    def save_snapshot(self, saved: SavedEngine, history: bytearray, engine: Engine) -> None:
        """`history` is what training keeps of the entries since the last snapshot."""
        self._db.execute("DELETE FROM snapshot")
        self._db.execute("INSERT INTO snapshot (seq, engine) VALUES (?, ?)", saved)
        if history:
            row = (engine.now or 0, engine.age, pack(history))
            self._db.execute("INSERT INTO history (time, age, events) VALUES (?, ?, ?)", row)

    def prune(self, age: float) -> int:
        """Deletes some of the entries up to that age of the engine, but none that recovery needs. Returns how many."""
        return self._prune("journal", PRUNED_AT_ONCE, age, " AND seq <= (SELECT seq FROM snapshot)")

    def prune_history(self, age: float) -> None:
        if self._prune("history", _HISTORY_PRUNED_AT_ONCE, age) and (set_backs := self._set_backs()):
            [(first,)] = self._db.execute("SELECT min(seq) FROM history")
            self._notes.put(_SET_BACKS, [each for each in set_backs if first and first <= each.row])

    def _prune(self, table: str, most: int, age: float, also: str = "") -> int:
        oldest = f"seq BETWEEN 0 AND (SELECT min(seq) FROM {table}) + ?"
        query = f"DELETE FROM {table} WHERE {oldest} AND coalesce(age, time) <= ?{also}"
        return self._db.execute(query, (most - 1, age)).rowcount

    def _set_backs(self) -> list[SetBack]:
        return self._notes.get(_SET_BACKS, list[SetBack]) or []


def _decode(lines: bytes, row: str, on_damage: OnDamage) -> list[Event]:
    with suppress(msgspec.ValidationError):
        return _decoder.decode_lines(lines)
    events = []
    for number, line in enumerate(lines.splitlines(), 1):
        try:
            events.append(_without_limits(msgspec.json.decode(line)))
        except (KeyError, TypeError, ValueError) as error:
            on_damage(f"event {number} in {row} is unreadable ({error!r})")
    return events


def _without_limits(fields: dict[str, Any]) -> Event:
    """Decodes without the limits on input, since a stored event may be older than they are, or built in code."""
    kind, types = _plain_types()[fields.pop("type")]
    event: Event = kind(**{name: msgspec.convert(value, types[name]) for name, value in fields.items()})
    return event


@cache
def _plain_types() -> dict[str, tuple[Any, dict[str, Any]]]:
    return {kind.__struct_config__.tag: (kind, get_type_hints(kind)) for kind in get_args(Event)}
