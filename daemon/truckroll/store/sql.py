"""What the store asks of a database. Its logic is written once, in SQL that SQLite and PostgreSQL both take."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from truckroll.errors import Failure

Role = Literal["owner", "guest", "reader"]  # only the daemon is the owner; a guest may write, and a reader may not
Values = Sequence[Any] | Mapping[str, Any]  # for `?`, or for `:name`


class Unavailable(Exception):
    """Nothing can be committed just now. The sender should try again."""


class NoState(Failure):
    def __init__(self, place: object) -> None:
        super().__init__(f"{place} holds no state; name the daemon's settings with --config")


class DamagedState(Failure):
    def __init__(self, place: object, cause: object) -> None:
        self.cause = str(cause)
        super().__init__(
            f"the state in {place} is damaged: {cause}. It has been left as it is."
            " Put a backup in its place with `truckroll restore`, or move it aside to start afresh."
        )


class Rows(list[Any]):
    rowcount = 0  # how many rows the statement has changed

    def fetchone(self) -> Any:
        return self[0] if self else None

    def value(self) -> Any:
        """The first column of the first row, or None."""
        return self[0][0] if self else None


class Watermark(NamedTuple):
    """How far the commits have come."""

    entry: int = 0  # the journal's last
    events: int = 0
    time: float = 0  # the engine's


class Database(ABC):
    """One connection, for one thread at a time. Outside a transaction, each statement is committed by itself."""

    place: str  # for messages; it holds no secret
    is_lost = False  # the connection is gone for good, and with it the right to write
    is_copy = False  # it was a backup when it was opened
    largest_commit: float = 8 << 20  # bytes
    watermark = Watermark()  # kept outside the database, which can lose commits without knowing it
    _BEGIN = "BEGIN"

    @abstractmethod
    def execute(self, statement: str, values: Values = ()) -> Rows:
        """Raises Unavailable, or DamagedState."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def size(self) -> int:
        """Bytes on disk."""

    @abstractmethod
    def exceeds(self, limit: float) -> bool:
        """Whether its rows take more bytes than that, or than its disk can spare."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Durable once the block ends."""
        self.execute(self._BEGIN)
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Unavailable):  # the failure may have ended the transaction already
                self.execute("ROLLBACK")
            raise

    def can_write(self) -> bool:
        try:
            self.execute("INSERT INTO probe VALUES (?)", (bytes(int(min(1 << 20, 2 * self.largest_commit))),))
            self.execute("DELETE FROM probe")
        except Unavailable:
            return False
        return True

    def limit_size(self, *, open_reserve: bool = False) -> None:  # noqa: B027 - a server looks after its own disk
        """Sets how large it may grow. `open_reserve` lends it some of the space that is kept free, for pruning."""

    def committed(self, reached: Watermark, *, has_decisions: bool) -> None:
        """The owner calls this after each commit, before anything in it is sent."""
        self.watermark = reached
