"""Delivers one receiver's queue. Each receiver has its own sender, so none waits for another.

When a receiver fails, its whole queue waits, which keeps the order. When it refuses one message, that message is set
aside and retried, and the others pass it. The latest message about an open decision is never given up.
"""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import structlog

from truckroll.backoff import Backoff
from truckroll.outputs.channel import Blame, Channel, Undelivered
from truckroll.outputs.groups import Groups
from truckroll.outputs.queue import Message, Queue, Stats
from truckroll.store.sql import DamagedState, Database, Unavailable

BACKOFF = Backoff(first=0.5, longest=30)
ATTEMPTS_BEFORE_BLAME = 8  # after about 90 s of failures, the message itself is taken to be at fault
REFUSAL_PAUSE_SECONDS = 0.05  # however many are set aside, a receiver is not flooded with them
MAX_WAITING = 100_000
SHORTEN_EVERY_SECONDS = 60
# Delivered messages are deleted in rounds, to save commits. A crash repeats one round at most.
ROUND_MESSAGES = 100
ROUND_SECONDS = 0.1
STORE_FAILED = "the outbox cannot use its database"

log = structlog.get_logger()


@dataclass(kw_only=True)
class Health(Stats):
    """How a receiver is doing. All of it is safe to show."""

    name: str
    kind: str
    waiting: int
    waiting_since: float | None


class Sender:
    def __init__(self, channel: Channel, db: Database, now: Callable[[], float], doubted: Set[str]) -> None:
        self.channel = channel
        self.queue, self.groups = Queue(db, channel.queue), Groups(db, channel.queue)
        self.stats = self.queue.read_stats()
        self.idle = asyncio.Event()  # set while there is nothing to send, or nothing can be sent
        self._db, self._now, self._doubted = db, now, doubted
        self._saved = replace(self.stats)
        self._woken = asyncio.Event()
        self._done: list[int] = []  # delivered messages that have yet to be deleted
        self._failures = 0  # of the receiver, in a row
        self._resend_at = self._shorten_at = 0.0
        # If the daemon crashed, the receiver may already have the first round.
        self.queue.mark_tried(message.number for message in self.queue.ready(ROUND_MESSAGES))

    def report(self) -> Health:
        waiting, since = self.queue.waiting()
        channel = self.channel
        return Health(name=channel.name, kind=channel.kind, waiting=waiting, waiting_since=since, **asdict(self.stats))

    def switch(self, channel: Channel) -> None:
        """Applies new settings after any delivery under way. They may mend a failure, so every wait ends."""
        self.channel = channel
        self._failures, self._resend_at = 0, 0.0
        self.queue.make_all_due()
        self.wake()

    def wake(self) -> None:
        self._woken.set()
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
        self._woken.clear()
        self._save()
        self._shorten(channel)
        if not (messages := self.queue.ready(ROUND_MESSAGES)):
            await self._when_idle(channel)
        round_ends = _loop_time() + ROUND_SECONDS
        while messages and _loop_time() <= round_ends:
            delivered = await self._deliver(channel, messages)
            messages = messages[delivered:] if delivered else []
            if pause := channel.pause_seconds or (not delivered and REFUSAL_PAUSE_SECONDS):
                self._save()
                await asyncio.sleep(pause)
                break

    async def _deliver(self, channel: Channel, messages: list[Message]) -> int:
        """Returns how many the receiver took, which is none if it refused the first. Raises Undelivered."""
        body, count = channel.batch([message.body for message in messages])
        first, numbers = messages[0], [message.number for message in messages[:count]]
        try:
            await channel.send(body)
        except Undelivered as failure:
            suspect = failure.blame is Blame.EITHER and (first.refusals or self._failures >= ATTEMPTS_BEFORE_BLAME)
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
        self.stats.delivered += count
        self.stats.last_delivery = self._now()
        self._note_success()
        return count

    def _set_aside(self, channel: Channel, message: Message, failure: Undelivered) -> None:
        if message.refusals >= ATTEMPTS_BEFORE_BLAME and self._is_dispensable(channel, message):
            self._done.append(message.number)
            self._give_up(1, f"it is refused again and again: {failure.cause}")
        else:
            self.queue.set_aside(message, until=_loop_time() + BACKOFF.seconds(message.refusals + 1))

    def _is_dispensable(self, channel: Channel, refused: Message) -> bool:
        later = self.queue.statuses_after(refused)
        match refused.status:
            case "open":
                return "resolved" in later
            case "updated":
                return bool(later)
            case "resolved":  # only if it is old, and the receiver has been taking others
                return bool(later) or refused.queued_at < self._oldest(channel) < (self.stats.last_delivery or 0)

    async def _when_idle(self, channel: Channel) -> None:
        """Retries, resends or waits. Only when no message is ready, since a resend must not overtake one."""
        subject, retry_at = self.queue.next_retry() or ("", None)
        if retry_at is not None and retry_at <= _loop_time():
            self.queue.make_ready(subject)
            return
        if channel.resend_seconds and self._resend_at <= _loop_time():
            self._resend_at = _loop_time() + channel.resend_seconds
            groups = [
                group for group in self.groups.read_all() if any(each.id not in self._doubted for each in group.open)
            ]
            try:
                if await channel.resend(groups):
                    self._note_success()
            except Undelivered as failure:
                if failure.blame is not Blame.MESSAGE:
                    self._resend_at = 0
                    raise
                self._note_failure(failure)
            return
        await self._wait(until=min(filter(None, (retry_at, self._resend_at)), default=None))

    def _shorten(self, channel: Channel) -> None:
        """Age counts only while the receiver fails, so that a working one loses nothing to the daemon's downtime."""
        if self._shorten_at <= _loop_time():
            oldest = self._oldest(channel) if self._failures else 0
            with self._db.transaction():
                count = self.queue.shorten(queued_before=oldest, keep=MAX_WAITING)
            self._shorten_at = _loop_time() + SHORTEN_EVERY_SECONDS
            if count:
                self._give_up(count, "they are out of date, and too old or too many")
                self._save()

    def _oldest(self, channel: Channel) -> float:
        return self._now() - channel.give_up_hours * 3600

    def _save(self) -> None:
        if self._done or self.stats != self._saved:
            with self._db.transaction():
                self.queue.remove(self._done)
                self.queue.write_stats(self.stats)
            self._done, self._saved = [], replace(self.stats)
        if self.stats.error == STORE_FAILED:
            self._note_success()

    async def _wait(self, until: float | None) -> None:
        if not self._woken.is_set():
            self.idle.set()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._woken.wait()

    async def _back_off(self, channel: Channel, failure: Undelivered) -> None:
        self._note_failure(failure)
        with suppress(Unavailable, DamagedState):
            if failure.cause != STORE_FAILED:
                self._save()
        self._failures += 1
        retry_at = _loop_time() + max(failure.retry_after, BACKOFF.seconds(self._failures))
        while channel is self.channel and _loop_time() < retry_at:  # new messages do not cut the wait short
            self._woken.clear()
            await self._wait(until=retry_at)

    def _note_failure(self, failure: Undelivered) -> None:
        stats = self.stats
        if failure.cause != stats.error:
            log.warning("delivery failed", receiver=self.channel.name, cause=failure.cause)
        stats.error, stats.gone = failure.cause, failure.gone
        stats.failing_since = stats.failing_since or self._now()
        stats.failed_attempts += 1

    def _note_success(self) -> None:
        self._failures = 0
        self.idle.clear()
        if self.stats.error is not None and self.queue.next_retry() is None:
            log.info("delivery works again", receiver=self.channel.name)
            self.stats.error, self.stats.failing_since, self.stats.gone = None, None, False

    def _give_up(self, count: int, cause: str) -> None:
        self.stats.given_up += count
        log.error("gave up on messages", receiver=self.channel.name, count=count, cause=cause)


def _loop_time() -> float:
    return asyncio.get_running_loop().time()
