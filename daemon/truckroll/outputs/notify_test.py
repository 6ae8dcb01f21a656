"""A marked test decision, sent straight to receivers."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from truckroll.decisions import Decision, Dispatch, Notice, Staffing
from truckroll.outputs.channel import Channel, Group, Undelivered

REASON = "TEST from `truckroll notify-test`: nothing is wrong, and nobody needs to act"
_HARMLESS_FIRST = ("notice", "staffing", "dispatch")


class Answer(NamedTuple):
    delivered: bool
    text: str
    seconds: float


async def send_test(channels: Sequence[Channel], kind: str | None) -> list[Answer]:
    """One attempt at each receiver. Without a `kind`, each gets the most harmless one that it takes."""
    name, now = f"test-{secrets.token_hex(4)}", datetime.now(UTC)

    async def attempt(channel: Channel) -> Answer:
        chosen = kind or min(channel.kinds or _HARMLESS_FIRST, key=_HARMLESS_FIRST.index)
        message = channel.render(Group([_decision(chosen, name, now, channel.regions or ())]))
        assert message is not None  # a new group is always news
        body, _ = channel.batch([message])
        started = time.monotonic()
        try:
            return Answer(True, await channel.send(body), time.monotonic() - started)
        except Undelivered as failure:
            return Answer(False, failure.cause, time.monotonic() - started)
        finally:
            await channel.close()

    return await asyncio.gather(*map(attempt, channels))


def _decision(kind: str, name: str, now: datetime, regions: tuple[str, ...]) -> Decision:
    common: dict[str, Any] = {"id": name, "status": "open", "time": now, "reason": REASON}
    if kind == "staffing":
        return Staffing(**common, probability=0, expected_calls=0, agents=0)
    common |= {"node": "TEST", "regions": regions}
    if kind == "notice":
        return Notice(**common, topic="test")
    return Dispatch(**common, probability=0, threshold=0, subscribers=0, cost_per_hour=0, incident=name, since=now)
