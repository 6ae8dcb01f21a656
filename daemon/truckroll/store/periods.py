"""Reads a table of records by period, the latest first."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from truckroll.events import YEAR_1990, YEAR_2200
from truckroll.store.sql import Database

Record = TypeVar("Record")
Wanted = str | Sequence[str] | None  # a column must have this value, or one of these; None allows any


class Period(NamedTuple):
    since: float = YEAR_1990
    until: float = YEAR_2200
    before: tuple[float, str] | None = None  # the time and the id of the last record on the page before


ALWAYS = Period()


class RecordTable(Generic[Record]):
    """`read` makes a record from a row's `columns`. Records are ordered by the column `time`, and then by `id`."""

    def __init__(
        self, db: Database, table: str, time: str, columns: str, read: Callable[..., Record], lasts: bool
    ) -> None:
        self._db, self._table, self._time, self._columns, self._read = db, table, time, columns, read
        self._lasts = lasts  # the table has a column `ended`

    def get(self, record_id: str | None) -> Record | None:
        return next(iter(self._select("id = ?", record_id)), None)

    def latest(self, period: Period = ALWAYS, limit: int = 1 << 30, **where: Wanted) -> list[Record]:
        """The records that began within the period, and then those that last into it. Each query has its index."""
        time, (since, until, before) = self._time, period
        tests, values = [f"({time}, id) < (?, ?)"], list[object](min(before or (until, ""), (until, "")))
        for column, wanted in where.items():
            if wanted is not None:
                values += (choice := [wanted] if isinstance(wanted, str) else wanted)
                tests.append(f"{column} IN ({', '.join('?' * len(choice))})")
        rest = f"{' AND '.join(tests)} ORDER BY {time} DESC, id DESC LIMIT ?"
        found = self._select(f"{time} >= ? AND {rest}", since, *values, limit)
        if self._lasts and len(found) < limit and since > YEAR_1990:
            earlier = f"SELECT id FROM {self._table} WHERE {time} < ? AND ended"
            lasting = f"id IN ({earlier} >= ? UNION ALL {earlier} IS NULL)"
            found += self._select(f"{lasting} AND {rest}", since, since, since, *values, limit - len(found))
        return found

    def count(self, **where: str) -> int:
        tests = " AND ".join(f"{column} = ?" for column in where)
        return int(self._db.execute(f"SELECT count(*) FROM {self._table} WHERE {tests}", [*where.values()]).value())

    def _select(self, condition: str, *values: object) -> list[Record]:
        rows = self._db.execute(f"SELECT {self._columns} FROM {self._table} WHERE {condition}", values)
        return [self._read(*row) for row in rows]
