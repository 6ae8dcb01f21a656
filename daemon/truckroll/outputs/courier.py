"""Works off one receiver's queue. Each receiver has its own courier, so none waits for another.

A receiver that fails holds up its whole line, which keeps the order. A message that it refuses is set aside, so that
the others pass, and is offered again and again. The latest word on an open decision is never given up.
"""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import structlog

from truckroll.backoff import Backoff
from truckroll.outputs.channel import Blame, Channel, Undelivered
from truckroll.outputs.pages import Pages
from truckroll.outputs.queue import Message, Queue, Record
from truckroll.store.sql import DamagedState, Database, Unavailable

BACKOFF = Backoff(first=0.5, longest=30)
PATIENCE = 8  # attempts, about 90 s of them, before a message is taken to be at fault
REFUSAL_PAUSE_SECONDS = 0.05  # however many are set aside, a receiver is not flooded with them
MAX_WAITING = 100_000
SHORTEN_EVERY_SECONDS = 60
# Deliveries are struck off in rounds, to spare commits. A crash repeats one round at most.
ROUND_MESSAGES = 100
ROUND_SECONDS = 0.1
STORE_FAILED = "the outbox cannot use its database"

log = structlog.get_logger()


@dataclass(kw_only=True)
class Health(Record):
    """How a receiver is doing. All of it is safe to show."""

    name: str
    kind: str
    waiting: int
    waiting_since: float | None


class Courier:
    def __init__(self, channel: Channel, db: Database, now: Callable[[], float], doubted: Set[str]) -> None:
        self.channel = channel
        self.queue, self.pages = Queue(db, channel.queue), Pages(db, channel.queue)
        self.record = self.queue.read_record()
        self.idle = asyncio.Event()  # set while there is nothing to send, or nothing can be sent
        self._db, self._now, self._doubted = db, now, doubted
        self._saved = replace(self.record)
        self._wake = asyncio.Event()
        self._done: list[int] = []  # messages that have yet to be struck off
        self._failures = 0  # of the receiver, in a row
        self._resend_at = self._shorten_at = 0.0
        self.queue.mark_tried(message.number for message in self.queue.front(ROUND_MESSAGES))  # before a crash

    def report(self) -> Health:
        waiting, since = self.queue.waiting()
        channel = self.channel
        return Health(name=channel.name, kind=channel.kind, waiting=waiting, waiting_since=since, **asdict(self.record))

    def switch(self, channel: Channel) -> None:
        """Takes up new settings, without breaking off a delivery. They may be the cure, so every wait ends."""
        self.channel = channel
        self._failures, self._resend_at = 0, 0.0
        self.queue.make_all_due()
        self.rouse()

    def rouse(self) -> None:
        self._wake.set()
        if not self._failures:
            self.idle.clear()

    async def run(self) -> None:
        channel = self.channel
        try:
            while True:
                if channel is not self.channel:
                    await channel.close()
                    channel = self.channel
                try:
                    await self._round(channel)
                except Undelivered as failure:
                    await self._back_off(channel, failure)
                except (Unavailable, DamagedState):
                    # On a full disk, say. What was sent is remembered, and is not sent again meanwhile.
                    await self._back_off(channel, Undelivered(STORE_FAILED))
        finally:
            with suppress(Unavailable, DamagedState):
                self._save()
            await channel.close()

    async def _round(self, channel: Channel) -> None:
        self._wake.clear()
        self._save()
        self._shorten(channel)
        if not (messages := self.queue.front(ROUND_MESSAGES)):
            await self._between_messages(channel)
        round_ends = _moment() + ROUND_SECONDS
        while messages and _moment() <= round_ends:
            delivered = await self._deliver(channel, messages)
            messages = messages[delivered:] if delivered else []
            if pause := channel.pause_seconds or (not delivered and REFUSAL_PAUSE_SECONDS):
                self._save()
                await asyncio.sleep(pause)
                break

    async def _deliver(self, channel: Channel, messages: list[Message]) -> int:
        """Returns how many the receiver took, which is none if it refused the first. Raises Undelivered."""
        body, count = channel.gather([message.body for message in messages])
        first, numbers = messages[0], [message.number for message in messages[:count]]
        try:
            await channel.send(body)
        except Undelivered as failure:
            suspect = failure.blame is Blame.EITHER and (first.refusals or self._failures >= PATIENCE)
            with self._db.transaction():
                self.queue.mark_tried(numbers)
                if failure.blame is Blame.MESSAGE or suspect:
                    self._set_aside(channel, first, failure)
            if failure.blame is not Blame.MESSAGE or failure.retry_after:
                raise
            self._note_failure(failure)
            self._failures = 0
            return 0
        self._done += numbers
        self.record.delivered += count
        self.record.last_delivery = self._now()
        self._note_success()
        return count

    def _set_aside(self, channel: Channel, message: Message, failure: Undelivered) -> None:
        if message.refusals >= PATIENCE and self._is_dispensable(channel, message):
            self._done.append(message.number)
            self._give_up(1, f"it is refused again and again: {failure.cause}")
        else:
            self.queue.set_aside(message, until=_moment() + BACKOFF.seconds(message.refusals + 1))

    def _is_dispensable(self, channel: Channel, refused: Message) -> bool:
        later = self.queue.statuses_after(refused)
        match refused.status:
            case "open":
                return "resolved" in later
            case "updated":
                return bool(later)
            case "resolved":  # only if it is old, and the receiver has been taking others
                return bool(later) or refused.queued_at < self._oldest(channel) < (self.record.last_delivery or 0)

    async def _between_messages(self, channel: Channel) -> None:
        """With nobody in line, since a reminder must not overtake the messages that it repeats."""
        subject, retry_at = self.queue.next_retry() or ("", None)
        if retry_at is not None and retry_at <= _moment():
            self.queue.put_in_line(subject)
            return
        if channel.resend_seconds and self._resend_at <= _moment():
            self._resend_at = _moment() + channel.resend_seconds
            pages = [page for page in self.pages.read_all() if any(each.id not in self._doubted for each in page.open)]
            try:
                if await channel.resend(pages):
                    self._note_success()
            except Undelivered as failure:
                if failure.blame is not Blame.MESSAGE:
                    self._resend_at = 0
                    raise
                self._note_failure(failure)
            return
        await self._rest(until=min(filter(None, (retry_at, self._resend_at)), default=None))

    def _shorten(self, channel: Channel) -> None:
        """Age counts only while the receiver fails, so that downtime costs a working one nothing."""
        if self._shorten_at <= _moment():
            oldest = self._oldest(channel) if self._failures else 0
            with self._db.transaction():
                count = self.queue.shorten(queued_before=oldest, keep=MAX_WAITING)
            self._shorten_at = _moment() + SHORTEN_EVERY_SECONDS
            if count:
                self._give_up(count, "they are out of date, and too old or too many")
                self._save()

    def _oldest(self, channel: Channel) -> float:
        return self._now() - channel.give_up_hours * 3600

    def _save(self) -> None:
        if self._done or self.record != self._saved:
            with self._db.transaction():
                self.queue.remove(self._done)
                self.queue.write_record(self.record)
            self._done, self._saved = [], replace(self.record)
        if self.record.error == STORE_FAILED:
            self._note_success()

    async def _rest(self, until: float | None) -> None:
        if not self._wake.is_set():
            self.idle.set()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._wake.wait()

    async def _back_off(self, channel: Channel, failure: Undelivered) -> None:
        self._note_failure(failure)
        with suppress(Unavailable, DamagedState):
            if failure.cause != STORE_FAILED:
                self._save()
        self._failures += 1
        retry_at = _moment() + max(failure.retry_after, BACKOFF.seconds(self._failures))
        while channel is self.channel and _moment() < retry_at:  # new messages do not cut the wait short
            self._wake.clear()
            await self._rest(until=retry_at)

    def _note_failure(self, failure: Undelivered) -> None:
        record = self.record
        if failure.cause != record.error:
            log.warning("delivery failed", receiver=self.channel.name, cause=failure.cause)
        record.error, record.gone = failure.cause, failure.gone
        record.failing_since = record.failing_since or self._now()
        record.failed_attempts += 1

    def _note_success(self) -> None:
        self._failures = 0
        self.idle.clear()
        if self.record.error is not None and self.queue.next_retry() is None:
            log.info("delivery works again", receiver=self.channel.name)
            self.record.error, self.record.failing_since, self.record.gone = None, None, False

    def _give_up(self, count: int, cause: str) -> None:
        self.record.given_up += count
        log.error("gave up on messages", receiver=self.channel.name, count=count, cause=cause)


def _moment() -> float:
    return asyncio.get_running_loop().time()
