"""What the outbox needs to know of a receiver."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from truckroll.decisions import Decision, Notice, Severity, Staffing
from truckroll.outputs.wording import SEVERITIES, severity


class Group(NamedTuple):
    """Decisions that share each message to a receiver, in the order they joined. Most groups have one."""

    decisions: Sequence[Decision]
    announced: Sequence[Decision] = ()  # what `Channel.announced` gave at the change before

    @property
    def open(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.status != "resolved"]


class Blame(Enum):
    RECEIVER = auto()  # no other message would fare better
    MESSAGE = auto()  # the receiver objects to this very one
    EITHER = auto()  # only trying another would tell


@dataclass
class Undelivered(Exception):
    """An attempt failed. `cause` is safe to show: it holds no URL, host or secret."""

    cause: str
    blame: Blame = Blame.RECEIVER
    retry_after: float = 0
    gone: bool = False  # the receiver says that it is closed for good


class Channel(ABC):
    """Formats decisions for one receiver, and sends them. By default, a message is one decision as JSON."""

    kind: str
    pause_seconds = 0.0  # after each message
    resend_seconds: float | None = None
    give_up_hours = 24.0
    kinds: tuple[str, ...] | None = None
    regions: tuple[str, ...] | None = None
    topics: tuple[str, ...] | None = None
    least_severity: Severity = "info"

    def __init__(self, name: str, queue: str) -> None:
        self.name = name
        self.queue = queue  # what its messages are stored under

    def wants(self, decision: Decision) -> bool:
        if self.kinds is not None and decision.kind not in self.kinds:
            return False
        if isinstance(decision, Notice):
            is_mild = SEVERITIES.index(severity(decision)) < SEVERITIES.index(self.least_severity)
            if is_mild or (self.topics is not None and decision.topic not in self.topics):
                return False
        if self.regions is None or isinstance(decision, Staffing) or not (decision.node or decision.regions):
            return True
        return any(region in self.regions for region in decision.regions)

    def subjects(self, decisions: Sequence[Decision]) -> list[str]:
        """A subject for each of some decisions that come at once. Those with the same subject share a group."""
        return [decision.id for decision in decisions]

    def announced(self, group: Group) -> Sequence[Decision]:
        """What an open group's next change is to be compared with. Small changes can then add up to news."""
        return group.decisions

    def render(self, group: Group) -> bytes | None:
        """The message for a group that has changed, if it needs one. It must make all earlier ones needless."""
        [decision] = group.decisions
        return msgspec.json.encode(decision)

    def batch(self, messages: Sequence[bytes]) -> tuple[bytes, int]:
        """What to send next, and how many of the waiting messages it stands for."""
        return messages[0], 1

    @abstractmethod
    async def send(self, body: bytes) -> str:
        """Makes one attempt. Returns the receiver's answer in a few words, or raises Undelivered."""

    async def resend(self, groups: Iterable[Group]) -> bool:
        """Reminds the receiver of the groups that are still open. Returns whether there was anything to send."""
        return False

    async def close(self) -> None:  # noqa: B027  # not every channel holds a connection
        """Lets go of its connections."""
