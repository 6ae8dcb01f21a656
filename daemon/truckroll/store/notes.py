"""Small things that are kept by name: the daemon's notes to its next start, and how far each source has been read."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from truckroll.store.sql import Database

T = TypeVar("T")


class Notes:
    def __init__(self, db: Database) -> None:
        self._db = db

    def text(self, key: str) -> str | None:
        text: str | None = self._db.execute("SELECT value FROM notes WHERE key = ?", (key,)).value()
        return text

    def put_text(self, key: str, value: str | None) -> None:
        query = "INSERT INTO notes VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        self._db.execute(query, (key, value))

    def get(self, key: str, kind: type[T]) -> T | None:
        return msgspec.json.decode(text, type=kind) if (text := self.text(key)) else None

    def put(self, key: str, value: object) -> None:
        self.put_text(key, msgspec.json.encode(value).decode())

    def delete(self, key: str) -> None:
        self._db.execute("DELETE FROM notes WHERE key = ?", (key,))

    def positions(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT source, body FROM positions"))

    def put_positions(self, positions: Mapping[str, bytes]) -> None:
        query = "INSERT INTO positions VALUES (?, ?) ON CONFLICT (source) DO UPDATE SET body = excluded.body"
        for row in positions.items():
            self._db.execute(query, row)
