"""Numbered versions of the model, of which one is chosen, and the record of trainings."""

from typing import Literal, NamedTuple

from truckroll.errors import Failure
from truckroll.store.sql import Database

TrainingResult = Literal["replaced", "kept", "failed"]


class ModelVersion(NamedTuple):
    version: int
    created: float
    source: Literal["default", "file", "training"]
    score: float | None  # on the history that the latest training held out
    changes: str  # a line for each change
    chosen: bool


class TrainingRun(NamedTuple):
    finished: float
    seconds: float
    result: TrainingResult
    detail: str


class ModelRegistry:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, model: bytes, created: float, source: str, score: float | None = None, changes: str = "") -> None:
        """Adds a version and chooses it."""
        row = (created, source, score, changes, model)
        self._db.execute("INSERT INTO models (created, source, score, changes, body) VALUES (?, ?, ?, ?, ?)", row)
        self.choose(self.versions()[-1].version)

    def choose(self, version: int) -> None:
        self.body(version)  # fails if there is no such version
        self._db.execute("UPDATE models SET chosen = (version = ?)", (version,))

    def rescore(self, version: int, score: float | None) -> None:
        self._db.execute("UPDATE models SET score = ? WHERE version = ?", (score, version))

    def body(self, version: int) -> bytes:
        if (body := self._db.execute("SELECT body FROM models WHERE version = ?", (version,)).value()) is None:
            raise Failure(f"there is no model {version}; `truckroll models` lists them")
        return bytes(body)

    def newest_from(self, source: str) -> bytes | None:
        query = "SELECT body FROM models WHERE source = ? ORDER BY version DESC LIMIT 1"
        row = self._db.execute(query, (source,)).fetchone()
        return bytes(row[0]) if row else None

    def versions(self) -> list[ModelVersion]:
        """Oldest first."""
        rows = self._db.execute("SELECT version, created, source, score, changes, chosen FROM models ORDER BY version")
        return [ModelVersion._make((*row[:-1], bool(row[-1]))) for row in rows]

    def chosen(self) -> ModelVersion | None:
        return next((version for version in self.versions() if version.chosen), None)

    def add_training(self, run: TrainingRun) -> None:
        self._db.execute("INSERT INTO trainings VALUES (?, ?, ?, ?)", run)

    def last_training(self) -> TrainingRun | None:
        query = f"SELECT {', '.join(TrainingRun._fields)} FROM trainings ORDER BY rowid DESC LIMIT 1"
        row = self._db.execute(query).fetchone()
        return TrainingRun(*row) if row else None

    def prune(self, keep: int) -> None:
        """The newest version from a file stays, since it is how a restart knows that the file is not new."""
        self._db.execute(
            "DELETE FROM models WHERE NOT chosen AND version <= (SELECT max(version) FROM models) - ?"
            " AND version <> (SELECT coalesce(max(version), 0) FROM models WHERE source = 'file')",
            (keep,),
        )
        self._db.execute("DELETE FROM trainings WHERE rowid <= (SELECT max(rowid) FROM trainings) - ?", (keep,))
