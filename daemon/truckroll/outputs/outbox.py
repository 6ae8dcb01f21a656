"""The durable outbox: every receiver ends up knowing the present state of each decision that it takes."""

import asyncio
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

import structlog

from truckroll.decisions import Decision, Notice
from truckroll.outputs.channel import Channel
from truckroll.outputs.groups import OpenDecisions
from truckroll.outputs.queue import remove_other_queues
from truckroll.outputs.routing import Router
from truckroll.outputs.sender import Health, Sender
from truckroll.store.sql import Database

FAILING_SECONDS = 120  # a receiver's restart is no news
_NEVER_HELD = ("store", "clock")  # these notices may be about the very reason for a hold

log = structlog.get_logger()


class Outbox:
    """Keeps its tables (`outbox_*`) in the service's database, and shares its connection, on the event loop's thread.

    The connection is in autocommit mode, and nobody awaits while a transaction is open on it. So the outbox never sees
    what may yet be rolled back. The service drives it like this:

        outbox = Outbox(db)
        outbox.configure(open_channels(settings, topology, publish))  # at the start, and at each reload
        task = asyncio.create_task(outbox.run())                      # delivers until cancelled
        outbox.add(decisions, hold=catching_up)                       # inside each of its own transactions
        await outbox.drain(seconds=2)                                 # before it cancels the task
    """

    def __init__(self, db: Database, now: Callable[[], float] = time.time) -> None:
        self._db, self._now = db, now
        self._open = OpenDecisions(db)
        self._senders: dict[str, Sender] = {}
        self._changed = asyncio.Event()
        self.is_live: Callable[[], bool] = lambda: True  # False while the engine works through a backlog
        self.doubted: set[str] = set()  # ids of open decisions that may have ended, and so are not resent

    def configure(self, channels: Sequence[Channel]) -> None:
        """Sets the receivers. One that stays keeps its queue; a new one learns what is open at the next `add`."""
        lost = remove_other_queues(self._db, [channel.queue for channel in channels])
        if lost:
            log.error("gave up on messages", count=lost, cause="their receiver is no longer in the settings")
        self._open.hold_all()
        self._senders = {
            channel.queue: self._senders.get(channel.queue) or Sender(channel, self._db, self._now, self.doubted)
            for channel in channels
        }
        for channel in channels:
            self._senders[channel.queue].switch(channel)
        self._changed.set()

    def add(self, decisions: Sequence[Decision], *, hold: bool = False, ordered: Container[str | None] = ()) -> None:
        """Queues decisions in the caller's transaction. Delivery begins by itself at the caller's next `await`.

        With `hold`, decisions that open are kept back, and those that also resolve are never sent. The first call
        without it, even with no decisions, sends those that are still open, as they stand by then. The ids in
        `ordered` are of trucks that an operator has sent, which wait only for a backlog.
        """
        self._open.record(decisions, hold)
        last = {decision.id: decision for decision in decisions}
        urgent = [last[each.id] for each in decisions if each.status == "open" and self._passes_hold(each, ordered)]
        released = [each for each in urgent if each.status != "resolved"] if hold else self._open.release()
        if not decisions and not released:
            return
        for sender in self._senders.values():
            router = Router(sender.channel, sender.groups)
            router.route(decisions, hold)
            router.introduce(released)
            if router.drafts:
                sender.queue.append(router.drafts, self._now())
                sender.wake()

    def _passes_hold(self, decision: Decision, ordered: Container[str | None]) -> bool:
        if isinstance(decision, Notice):
            return decision.topic in _NEVER_HELD
        return decision.id in ordered and self.is_live()

    async def run(self) -> None:
        """Delivers until it is cancelled."""
        tasks: dict[Sender, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                for sender in tasks.keys() - self._senders.values():
                    tasks.pop(sender).cancel()
                for sender in self._senders.values() - tasks.keys():
                    tasks[sender] = group.create_task(sender.run())
                await self._changed.wait()

    async def drain(self, seconds: float) -> None:
        """Waits, for so long at most, until the receivers that work have all that is queued."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for sender in self._senders.values():
                    await sender.idle.wait()

    def health(self) -> list[Health]:
        return [sender.report() for sender in self._senders.values()]

    def faults(self) -> dict[str, str]:
        """By name, the receivers that an operator should hear of, and why."""
        faults = {}
        for sender in self._senders.values():
            stats = sender.stats
            if stats.error and stats.gone:
                faults[sender.channel.name] = f"{stats.error}; give it a new URL, or remove it"
            elif stats.error and self._now() - (stats.failing_since or 0) >= FAILING_SECONDS:
                faults[sender.channel.name] = stats.error
        return faults
