"""Works off one receiver's queue, in order. Each receiver has its own courier, so none waits for another."""

import asyncio
import math
import random
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

import structlog

from truckroll.outputs.channel import Channel, Undelivered
from truckroll.outputs.tables import Message, Queue

MAX_WAITING = 100_000
FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
MAX_REFUSALS = 3
# Deliveries are struck off in rounds, to spare commits. A crash repeats one round at most.
ROUND_MESSAGES = 100
ROUND_SECONDS = 0.1
STORE_FAILED = "the outbox cannot use its database"

log = structlog.get_logger()


@dataclass
class Health:
    """How a receiver is doing. All of it is safe to show. The counts start at 0 with the process."""

    name: str
    kind: str
    waiting: int = 0
    waiting_since: float | None = None  # when the oldest waiting message was queued, in Unix seconds
    delivered: int = 0
    failed_attempts: int = 0
    given_up: int = 0
    last_delivery: float | None = None
    error: str | None = None  # why the last attempt failed; None once one has succeeded


class Courier:
    def __init__(self, channel: Channel, db: sqlite3.Connection) -> None:
        self.channel = channel
        self._health = Health(channel.name, channel.kind)
        self.idle = asyncio.Event()  # set while there is nothing to send, or nothing can be sent
        self.queue = Queue(db, channel.queue)
        self._wake = asyncio.Event()
        self._done_through: int | None = None
        self._failures = self._refusals = 0
        self._resend_at = 0.0

    def accept(self, messages: list[bytes]) -> None:
        """Adds messages to the queue, inside the caller's transaction."""
        self.queue.append(messages, time.time())
        numbers = self.queue.numbers()
        if len(numbers) > MAX_WAITING:
            dropped = self.queue.remove_through(numbers[-MAX_WAITING] - 1)
            self._give_up(dropped, f"more than {MAX_WAITING:,} were waiting")
        self._rouse()

    def report(self) -> Health:
        since = next((message.queued_at for message in self.queue.front(1)), None)
        return replace(self._health, name=self.channel.name, waiting=len(self.queue.numbers()), waiting_since=since)

    def switch(self, channel: Channel) -> None:
        """Takes up new settings, without breaking off a delivery."""
        self.channel = channel
        self._failures = 0
        self._resend_at = 0.0
        self._rouse()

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
                except sqlite3.Error:
                    # On a full disk, say. What was sent is remembered, and is not sent again meanwhile.
                    await self._back_off(channel, Undelivered(STORE_FAILED))
        finally:
            with suppress(sqlite3.Error):
                self._strike_off_and_read()
            await channel.close()

    def _rouse(self) -> None:
        self._wake.set()
        if self._health.error is None:
            self.idle.clear()

    async def _round(self, channel: Channel) -> None:
        self._wake.clear()
        messages = self._strike_off_and_read()
        if not messages:
            # Only with an empty queue, or a reminder would overtake the messages that it repeats.
            if channel.resend_seconds and time.monotonic() >= self._resend_at:
                await self._resend(channel, channel.resend_seconds)
            await self._rest(self._resend_at - time.monotonic() if channel.resend_seconds else None)
        round_ends = time.monotonic() + ROUND_SECONDS
        for message in messages:
            await self._deliver(channel, message)
            if channel.pause_seconds:
                self._strike_off_and_read()
                await asyncio.sleep(channel.pause_seconds)
            if channel.pause_seconds or time.monotonic() > round_ends:
                break

    def _strike_off_and_read(self) -> list[Message]:
        if self._done_through is not None:
            self.queue.remove_through(self._done_through)
            self._done_through = None
        if self._health.error == STORE_FAILED:
            self._succeed()
        return self.queue.front(ROUND_MESSAGES)

    async def _deliver(self, channel: Channel, message: Message) -> None:
        try:
            await channel.send(message.body)
        except Undelivered as failure:
            self._refusals += failure.refused
            if self._refusals < MAX_REFUSALS:
                self._expire(channel, failure)
                raise
            self._note(failure)
            self._give_up(1, f"refused {MAX_REFUSALS} times: {failure.cause}")
            self._failures = 0
        else:
            self._health.delivered += 1
            self._health.last_delivery = time.time()
            self._succeed()
        self._refusals = 0
        self._done_through = message.number

    def _expire(self, channel: Channel, failure: Undelivered) -> None:
        """Age counts only after a failure, so neither downtime nor a jump of the clock costs a working receiver."""
        oldest = time.time() - channel.give_up_hours * 3600
        expired = 0
        while stale := list(takewhile(lambda message: message.queued_at < oldest, self._strike_off_and_read())):
            self._done_through = stale[-1].number
            expired += len(stale)
        if expired:
            self._refusals = 0
            self._give_up(expired, f"undelivered for {channel.give_up_hours:g} h: {failure.cause}")

    async def _resend(self, channel: Channel, interval: float) -> None:
        if await channel.resend(self.queue.pages()):
            self._succeed()
        self._resend_at = time.monotonic() + interval

    async def _rest(self, seconds: float | None) -> None:
        if not self._wake.is_set():
            self.idle.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._wake.wait()

    async def _back_off(self, channel: Channel, failure: Undelivered) -> None:
        self._note(failure)
        self._failures += 1
        seconds = max(failure.retry_after, backoff(self._failures) * random.uniform(0.8, 1))
        retry_at = time.monotonic() + seconds
        # New messages do not cut the wait short. New settings do, as they may be the cure.
        while channel is self.channel and (left := retry_at - time.monotonic()) > 0:
            self._wake.clear()
            await self._rest(left)

    def _note(self, failure: Undelivered) -> None:
        if failure.cause != self._health.error:
            log.warning("delivery failed", receiver=self.channel.name, cause=failure.cause)
        self._health.error = failure.cause
        self._health.failed_attempts += 1

    def _succeed(self) -> None:
        if self._health.error is not None:
            log.info("delivery works again", receiver=self.channel.name)
            self.idle.clear()
        self._health.error = None
        self._failures = 0

    def _give_up(self, count: int, cause: str) -> None:
        self._health.given_up += count
        log.error("gave up on messages", receiver=self.channel.name, count=count, cause=cause)


def backoff(failures: int) -> float:
    """The longest wait after so many failures in a row."""
    return min(math.ldexp(FIRST_BACKOFF_SECONDS, min(failures, 32) - 1), MAX_BACKOFF_SECONDS)
