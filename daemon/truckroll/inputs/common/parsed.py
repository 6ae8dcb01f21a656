"""What every parser returns: the events that it could read, and a problem for each that it could not."""

from collections.abc import Sequence
from typing import Literal

from msgspec import DecodeError, Struct

from truckroll.events import Event

Reason = Literal["malformed", "invalid", "too_large", "too_deep", "unmatched", "unmeasured"]

MAX_RECORDS = 200_000  # lines, metrics or alerts in one message of an outside format
BAD_JSON = (DecodeError, RecursionError, UnicodeError)  # all that msgspec raises at bad input


class Problem(Struct, frozen=True, gc=False):
    """Input that gave no event, and why. The text never quotes a caller."""

    reason: Reason
    where: str
    message: str
    name: str | None = None  # for `unmatched`: the host, zone, circuit or title that no node has

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


class Parsed(Struct, gc=False):
    events: list[Event] = []
    problems: list[Problem] = []
    left_out: tuple[str, ...] = ()  # what was understood and does not count, such as a fog warning
    positions: dict[str, bytes] | None = None  # the sources' positions, which are committed with the events


class Unreadable(ValueError):
    """A whole document is not in the format that it should be in."""


def shown(value: object, limit: int = 80) -> str:
    """An outside value as a message can quote it: short, and on one line."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def listed(names: Sequence[str], most: int | None = None) -> str:
    """For example: elm, oak and 3 more."""
    more = f" and {len(names) - most:,} more" if most and len(names) > most else ""
    return ", ".join(names[:most]) + more


def unmatched(where: str, name: str, column: str) -> Problem:
    return Problem("unmatched", where, f"no node has {shown(name)} in its `{column}`", name[:256])
