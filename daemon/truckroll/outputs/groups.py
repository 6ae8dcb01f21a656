"""The open decisions, and what each receiver has been told of them. Nothing here begins or commits a transaction."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

import msgspec

from truckroll.decisions import Decision
from truckroll.outputs.channel import Group
from truckroll.store.sql import Database

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder[Decision](Decision).decode


class OpenDecisions:
    """One that is *held* has yet to be offered to the receivers."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def record(self, decisions: Iterable[Decision], held: bool) -> None:
        for decision in decisions:
            if decision.status == "resolved":
                self._db.execute("DELETE FROM outbox_open WHERE id = ?", (decision.id,))
            else:
                self._db.execute(
                    "INSERT INTO outbox_open VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                    (decision.id, _encode(decision), held),
                )

    def hold_all(self) -> None:
        self._db.execute("UPDATE outbox_open SET held = TRUE")

    def release(self) -> list[Decision]:
        """The held decisions, in the order they opened. They are held no longer."""
        rows = sorted(self._db.execute("SELECT rowid, body FROM outbox_open WHERE held"))
        if rows:
            self._db.execute("UPDATE outbox_open SET held = FALSE WHERE held")
        return [_decode(body) for _, body in rows]


class Groups:
    """One receiver's open groups. Their table is `outbox_pages`."""

    def __init__(self, db: Database, queue: str) -> None:
        self._db, self._queue = db, queue

    def subject_of(self, decision: Decision) -> str | None:
        """The group that the decision is in, if the receiver has it."""
        query = "SELECT subject FROM outbox_pages WHERE queue = ? AND id = ?"
        subject: str | None = self._db.execute(query, (self._queue, decision.id)).value()
        return subject

    def put(self, subject: str, decision: Decision) -> None:
        self._db.execute(
            "INSERT INTO outbox_pages VALUES (?, ?, ?, ?, NULL)"
            " ON CONFLICT (queue, id) DO UPDATE SET body = excluded.body",
            (self._queue, decision.id, subject, _encode(decision)),
        )

    def read(self, subject: str) -> Group:
        query = "SELECT subject, body, announced FROM outbox_pages WHERE queue = ? AND subject = ? ORDER BY rowid"
        return _group(self._db.execute(query, (self._queue, subject)))

    def read_all(self) -> list[Group]:
        query = "SELECT subject, body, announced FROM outbox_pages WHERE queue = ? ORDER BY subject, rowid"
        return [_group(list(rows)) for _, rows in groupby(self._db.execute(query, (self._queue,)), itemgetter(0))]

    def set_announced(self, decisions: Iterable[Decision]) -> None:
        query = "UPDATE outbox_pages SET announced = ? WHERE queue = ? AND id = ?"
        for decision in decisions:
            self._db.execute(query, (_encode(decision), self._queue, decision.id))

    def remove(self, subject: str) -> None:
        self._db.execute("DELETE FROM outbox_pages WHERE queue = ? AND subject = ?", (self._queue, subject))


def _group(rows: list[tuple[str, bytes, bytes | None]]) -> Group:
    return Group([_decode(body) for _, body, _ in rows], [_decode(body) for _, _, body in rows if body])
