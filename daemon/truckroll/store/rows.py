"""Work on long tables, in pieces that never keep the daemon waiting."""

import sqlite3
from collections.abc import Iterator
from typing import Any

PRUNED_AT_ONCE = 2000
_PAGE = 64


def in_pages(db: sqlite3.Connection, select: str, after: int = 0) -> Iterator[tuple[Any, ...]]:
    """The rows in order of `seq`, their first column. One long read would let the write-ahead log grow meanwhile."""
    while rows := db.execute(f"{select} WHERE seq > ? ORDER BY seq LIMIT ?", (after, _PAGE)).fetchall():
        yield from rows
        after = rows[-1][0]
