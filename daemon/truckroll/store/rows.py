"""Work on long tables, in pieces that never keep the daemon waiting."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from truckroll.store.sql import DamagedState, Database

T = TypeVar("T")
OnDamage = Callable[[str], None]  # is called for each row that cannot be read, and the reading goes on

PRUNED_AT_ONCE = 2000
_PAGE = 64


def refuse(damage: str) -> None:
    raise ValueError(damage)


def read_rows(
    db: Database, table: str, columns: str, read: Callable[..., T], on_damage: OnDamage, after: int = 0
) -> Iterator[T]:
    """`read(seq, *columns)` of each row, in order. One long query would let the write-ahead log grow meanwhile."""

    def rows(first: int, last: int) -> list[Any]:
        try:
            query = f"SELECT seq, {columns} FROM {table} WHERE seq BETWEEN ? AND ? ORDER BY seq"
            return db.execute(query, (first, last))
        except DamagedState as error:
            if first < last:
                return rows(first, middle := (first + last) // 2) + rows(middle + 1, last)
            on_damage(f"row {first} of the {table} is unreadable ({error.cause})")
            return []

    while page := db.execute(f"SELECT seq FROM {table} WHERE seq > ? ORDER BY seq LIMIT ?", (after, _PAGE)):
        for row in rows(page[0][0], after := page[-1][0]):
            try:
                yield read(*row)
            except ValueError as error:
                on_damage(f"row {row[0]} of the {table} is unreadable ({error})")
