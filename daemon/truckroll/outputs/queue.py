"""The messages that wait for one receiver, and how it has been doing.

A message is *ready*, or else *set aside* until `retry_at`. All messages of one subject are set aside together, so that
they stay in order. That time is on the event loop's clock, which means nothing after a restart.
"""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from truckroll.decisions import Status
from truckroll.store.sql import Database, Rows

_NEEDLESS = """
WITH stale AS (
    SELECT number, subject, status, refusals,
           number < (SELECT max(number) FROM outbox_messages WHERE queue = :queue AND subject = m.subject) AS replaced
    FROM outbox_messages AS m WHERE queue = :queue AND (queued_at < :queued_before OR number <= :excess)
), ended AS (
    SELECT * FROM stale WHERE status = 'resolved' AND NOT replaced
), unheard AS (
    SELECT subject FROM ended WHERE (
        SELECT status = 'open' AND NOT tried FROM outbox_messages
        WHERE queue = :queue AND subject = ended.subject ORDER BY number LIMIT 1
    )
)
SELECT number FROM stale
WHERE (status = 'updated' AND replaced)
   OR subject IN (SELECT subject FROM unheard)
   OR subject IN (SELECT subject FROM ended WHERE refusals > 0 AND number <= :excess)
"""


class Draft(NamedTuple):
    subject: str
    status: Status  # of its group
    body: bytes


class Message(NamedTuple):
    number: int
    subject: str
    status: Status
    body: bytes
    queued_at: float
    refusals: int


@dataclass
class Stats:
    """How deliveries to a receiver have gone. It outlasts a restart. Times are Unix seconds."""

    delivered: int = 0
    failed_attempts: int = 0
    given_up: int = 0
    last_delivery: float | None = None
    error: str | None = None  # None once an attempt has succeeded and no refused message waits
    failing_since: float | None = None
    gone: bool = False


def remove_other_queues(db: Database, keep: Collection[str]) -> int:
    """Returns the number of messages that were lost with them."""
    others = " AND ".join(["TRUE", *["queue <> ?"] * len(keep)])
    for table in ("outbox_pages", "outbox_receivers"):
        db.execute(f"DELETE FROM {table} WHERE {others}", tuple(keep))
    return db.execute(f"DELETE FROM outbox_messages WHERE {others}", tuple(keep)).rowcount


class Queue:
    """Nothing here begins or commits a transaction."""

    def __init__(self, db: Database, name: str) -> None:
        self._db, self._name = db, name

    def append(self, drafts: Iterable[Draft], now: float) -> None:
        [(last,)] = self._run("SELECT coalesce(max(number), 0) FROM outbox_messages WHERE queue = :queue")
        for number, draft in enumerate(drafts, last + 1):
            self._run(
                """INSERT INTO outbox_messages (queue, number, subject, status, body, queued_at, retry_at)
                   VALUES (:queue, :number, :subject, :status, :body, :now,
                           (SELECT retry_at FROM outbox_messages WHERE queue = :queue AND subject = :subject
                            LIMIT 1))""",
                number=number,
                now=now,
                **draft._asdict(),
            )

    def ready(self, count: int) -> list[Message]:
        query = f"""SELECT {", ".join(Message._fields)} FROM outbox_messages
                    WHERE queue = :queue AND retry_at IS NULL ORDER BY number LIMIT :count"""
        return [Message(*row) for row in self._run(query, count=count)]

    def waiting(self) -> tuple[int, float | None]:
        """How many messages there are, and when the first was queued."""
        [(count, since)] = self._run(
            """SELECT count(*), (SELECT queued_at FROM outbox_messages WHERE queue = :queue ORDER BY number LIMIT 1)
               FROM outbox_messages WHERE queue = :queue"""
        )
        return count, since

    def statuses_after(self, message: Message) -> set[Status]:
        query = "SELECT status FROM outbox_messages WHERE queue = :queue AND subject = :subject AND number > :number"
        return {status for (status,) in self._run(query, **message._asdict())}

    def remove(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._run("DELETE FROM outbox_messages WHERE queue = :queue AND number = :number", number=number)

    def mark_tried(self, numbers: Iterable[int]) -> None:
        """The receiver may have these, though it has not said so."""
        query = "UPDATE outbox_messages SET tried = TRUE WHERE queue = :queue AND number = :number"
        for number in numbers:
            self._run(query, number=number)

    def set_aside(self, message: Message, until: float) -> None:
        self._run(
            """UPDATE outbox_messages SET retry_at = :until, refusals = refusals + CAST(number = :number AS INTEGER)
               WHERE queue = :queue AND subject = :subject""",
            until=until,
            **message._asdict(),
        )

    def next_retry(self) -> tuple[str, float] | None:
        """The subject that is due first, and when."""
        query = """SELECT subject, retry_at FROM outbox_messages
                   WHERE queue = :queue AND retry_at IS NOT NULL ORDER BY retry_at, number LIMIT 1"""
        return next(iter(self._run(query)), None)

    def make_ready(self, subject: str) -> None:
        query = "UPDATE outbox_messages SET retry_at = NULL WHERE queue = :queue AND subject = :subject"
        self._run(query, subject=subject)

    def make_all_due(self) -> None:
        self._run("UPDATE outbox_messages SET retry_at = 0 WHERE queue = :queue AND retry_at IS NOT NULL")

    def shorten(self, *, queued_before: float, keep: int) -> int:
        """Of the messages that are too old or too many, removes those that the receiver does not need.

        They are the updates that a later message replaces, and all of a subject that was over before the receiver
        heard of it. If there are too many, a subject whose resolution it refuses goes too. Returns how many.
        """
        query = "SELECT number FROM outbox_messages WHERE queue = :queue ORDER BY number DESC LIMIT 1 OFFSET :keep"
        excess = self._run(query, keep=keep).value() or -1  # the newest of those that are too many
        needless = self._run(_NEEDLESS, queued_before=queued_before, excess=excess)
        self.remove(number for (number,) in needless)
        return len(needless)

    def read_stats(self) -> Stats:
        query = f"SELECT {', '.join(asdict(Stats()))} FROM outbox_receivers WHERE queue = :queue"
        return Stats(*self._run(query).fetchone() or ())

    def write_stats(self, stats: Stats) -> None:
        names = ["queue", *asdict(stats)]
        self._run("DELETE FROM outbox_receivers WHERE queue = :queue")
        self._run(f"INSERT INTO outbox_receivers ({', '.join(names)}) VALUES (:{', :'.join(names)})", **asdict(stats))

    def _run(self, statement: str, **values: object) -> Rows:
        return self._db.execute(statement, {"queue": self._name, **values})
