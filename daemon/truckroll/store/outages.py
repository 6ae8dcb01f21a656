"""The outage records."""

import sqlite3
from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

import msgspec

from truckroll.decisions import Outage
from truckroll.store.rows import PRUNED_AT_ONCE

_decoder = msgspec.json.Decoder(Outage)


class Page(NamedTuple):
    outages: list[Outage]
    before: str | None  # gives the next page, if there is one


class OutageLog:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def put(self, outages: Iterable[Outage]) -> None:
        for it in outages:
            if it.withdrawn:
                self._db.execute("DELETE FROM outages WHERE id = ?", (it.id,))
            else:
                times, figures = (
                    (it.start.timestamp(), it.end and it.end.timestamp()),
                    (it.subscribers, it.subscriber_minutes),
                )
                row = (it.id, it.node, *times, *figures, it.cause, msgspec.json.encode(it))
                self._db.execute("INSERT OR REPLACE INTO outages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def page(
        self,
        nodes: Sequence[str] = (),
        since: float = 0,
        until: float = inf,
        before: str | None = None,
        limit: int = 100,
    ) -> Page:
        """Those at any of these nodes, or anywhere, that touch the time. The latest comes first."""
        tests = [
            "started < ? AND (ended IS NULL OR ended >= ?)",
            *[f"node IN ({', '.join('?' * len(nodes))})"] * bool(nodes),
        ]
        tests += ["(started, id) < (SELECT started, id FROM outages WHERE id = ?)"] * bool(before)
        query = f"SELECT body FROM outages WHERE {' AND '.join(tests)} ORDER BY started DESC, id DESC LIMIT ?"
        rows = self._db.execute(query, (until, since, *nodes, *filter(None, [before]), limit + 1))
        found = [_decoder.decode(body) for (body,) in rows]
        return Page(found[:limit], found[limit - 1].id if found[limit:] else None)

    def prune(self, before: float) -> None:
        old = "SELECT id FROM outages WHERE started < ?1 AND ended < ?1 LIMIT ?2"
        self._db.execute(f"DELETE FROM outages WHERE id IN ({old})", (before, PRUNED_AT_ONCE))
