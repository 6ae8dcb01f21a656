"""What the outbox needs to know of a receiver."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from truckroll.decisions import Decision, Staffing

Page = Sequence[Decision]
"""The decisions that a receiver hears of as one matter: the latest state of each, in the order they joined."""


@dataclass
class Undelivered(Exception):
    """An attempt failed. `cause` is safe to show: it holds no URL, host or secret."""

    cause: str
    retry_after: float = 0
    refused: bool = False  # the receiver objects to this very message, so waiting will not help


class Channel(ABC):
    """Words decisions for one receiver, and sends them. As it stands, a message is one decision as JSON."""

    kind: str
    pages_people = False  # decisions of one moment and one subject become one message
    pause_seconds = 0.0  # after each message
    resend_seconds: float | None = None
    give_up_hours = 24.0
    kinds: tuple[str, ...] | None = None
    regions: tuple[str, ...] | None = None

    def __init__(self, name: str, queue: str) -> None:
        self.name = name
        self.queue = queue  # what its messages are stored under

    def wants(self, decision: Decision) -> bool:
        if self.kinds is not None and decision.kind not in self.kinds:
            return False
        if self.regions is None or isinstance(decision, Staffing) or not (decision.node or decision.regions):
            return True
        return any(region in self.regions for region in decision.regions)

    def subject(self, decision: Decision) -> str:
        """Decisions with the same subject share a page."""
        return decision.id

    def render(self, page: Page, announced: Page) -> bytes | None:
        """The message for a page that has changed since it was `announced`, or None if that is no news."""
        [decision] = page
        return msgspec.json.encode(decision if announced else msgspec.structs.replace(decision, status="open"))

    @abstractmethod
    async def send(self, message: bytes) -> str:
        """Makes one attempt. Returns the receiver's answer in a few words, or raises Undelivered."""

    async def resend(self, pages: Iterable[Page]) -> bool:
        """Reminds the receiver of the pages that are still open. Returns whether there was anything to send."""
        return False

    async def close(self) -> None:  # noqa: B027  # not every channel holds a connection
        """Lets go of its connections."""
