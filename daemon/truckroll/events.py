"""What the engine can be told. Every input is turned into these types, and the journal stores them."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_WINDOW_DAYS = 92
YEAR_1990 = 631_152_000
YEAR_2200 = 7_258_118_400

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Text = Annotated[str, Meta(max_length=1024)]
Count = Annotated[int, Meta(ge=0, le=10_000_000)]
Result = Literal["repaired", "no_fault", "power", "upstream", "generator_placed"]
Source = Literal["person", "calendar", "program"]
Moment = Annotated[datetime, Meta(tz=True)] | Annotated[float, Meta(ge=YEAR_1990, le=YEAR_2200)]


def seconds(moment: Moment) -> float:
    """Unix time."""
    return moment.timestamp() if isinstance(moment, datetime) else moment


def utc(unix_seconds: float) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)


class _Event(
    Struct, tag_field="type", tag=str.lower, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    time: Moment | None = None
    id: Text | int | None = None


class _Signed(_Event, kw_only=True):
    """What an operator does."""

    by: Text | None = None
    note: Text | None = None
    ticket: Text | int | None = None


class Ping(_Event, kw_only=True):
    """One round of probes into a node, or with the scope `internet` from its region outwards."""

    node: Name
    sent: Annotated[int, Meta(ge=1, le=1_000_000)]
    lost: Annotated[float, Meta(ge=0)]  # round-robin databases report fractions
    scope: Literal["node", "internet"] = "node"
    target: Name | None = None  # these two tell apart several series for one node
    prober: Name | None = None

    def __post_init__(self) -> None:
        if self.lost > self.sent:
            raise ValueError(f"more packets lost ({self.lost:g}) than sent ({self.sent})")


class Presence(_Event, kw_only=True):
    """How many of the node's own subscribers are online, and how many are offline after a dying gasp."""

    node: Name
    online: Count
    unpowered: Count | None = None


class Session(_Event, kw_only=True):
    """One subscriber came or went. Without a node, the subscriber table gives it."""

    subscriber: Name | int
    up: bool
    node: Name | None = None
    cause: Literal["power", "signal", "user"] | None = None


class Level(_Event, kw_only=True):
    """The optical or radio level that the node, or its subscribers' median, receives."""

    node: Name
    dbm: Annotated[float, Meta(ge=-200, le=100)]


class Link(_Event, kw_only=True):
    """The state of the span between two linked nodes, as `node` sees it."""

    node: Name
    to: Name
    up: bool


class Window(_Event, kw_only=True):
    """A span of time that covers a node and all below it. A cancellation needs only the `id`."""

    node: Name | None = None
    start: Moment | None = None
    end: Moment | None = None
    cancelled: bool = False
    title: Text | None = None

    def __post_init__(self) -> None:
        if self.cancelled and self.id is not None:
            return
        if self.node is None or self.start is None or self.end is None:
            raise ValueError("a window needs `node`, `start` and `end`, or `cancelled` and `id`")
        days = (seconds(self.end) - seconds(self.start)) / 86_400
        if days < 0:
            raise ValueError("the window ends before it starts")
        if days > MAX_WINDOW_DAYS:
            raise ValueError(f"the window lasts {days:.0f} days, and the limit is {MAX_WINDOW_DAYS}")


class Alert(Window):
    """A weather warning."""


class Schedule(Window, kw_only=True):
    """Planned maintenance."""

    by: Text | None = None
    note: Text | None = None
    ticket: Text | int | None = None
    made_by: Source | None = None

    @property
    def source(self) -> Source:
        """Unless it says, its id tells: a calendar's entry has one window at each node, named `UID@node`."""
        unsigned: Source = "calendar" if str(self.id).endswith(f"@{self.node}") else "program"
        return self.made_by or ("person" if self.by else unsigned)


class Call(_Event, kw_only=True):
    """A subscriber rang. Without a node it counts for staffing only."""

    node: Name | None = None
    caller: Text | int | None = None


class Outcome(_Signed, kw_only=True):
    """What a crew found."""

    node: Name
    result: Result
    corrects: Name | None = None  # the action whose result it replaces; it then closes no job


class Power(_Event, kw_only=True):
    """Mains was lost, or is back."""

    node: Name
    mains: bool
    battery_minutes: Annotated[float, Meta(ge=0, le=1e6)] | None = None


class Mute(_Signed, kw_only=True):
    """An operator holds back trucks to a node and all below it. A time in the past lifts the hold."""

    node: Name
    until: Moment


class Override(_Signed, kw_only=True):
    """An operator lifts the hold that follows a crew's report, sends a truck now whatever the odds, merges the node's
    job into that of another, or retires a node: what it and those below it showed is forgotten, and what they show
    next is their usual."""

    node: Name
    action: Literal["lift", "send", "merge", "retire"]
    into: Name | None = None

    def __post_init__(self) -> None:
        if (self.action == "merge") != (self.into is not None):
            raise ValueError("the action `merge` needs `into`, a node of the job that stays, and no other takes it")


class Acknowledge(_Signed, kw_only=True):
    """An operator has taken on an open decision."""

    decision: Name


class Note(_Signed, kw_only=True):
    """An operator's words on an incident, which may be over. `node` says which part of it they are about."""

    incident: Name
    node: Name | None = None

    def __post_init__(self) -> None:
        if not (self.note or self.ticket):
            raise ValueError("a note needs `note` or `ticket`")


class Feed(_Event, kw_only=True):
    """Something that the daemon relies on has failed, for the reason in `error`, or works again."""

    name: Name
    error: Text | None = None
    part: Literal["feed", "receiver", "broker", "store", "clock"] = "feed"


class Shard(_Event, kw_only=True):
    """Another instance's call forecast: the next 30 minutes first, then each coming hour."""

    name: Name
    mean: Annotated[list[Annotated[float, Meta(ge=0, le=1e9)]], Meta(min_length=1, max_length=25)]
    variance: list[Annotated[float, Meta(ge=0, le=1e18)]]
    usual: list[Annotated[float, Meta(ge=0, le=1e9)]] = []  # the calls of an ordinary day in the same periods

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.variance) or len(self.usual) not in (0, len(self.mean)):
            raise ValueError("`mean`, `variance` and `usual` differ in length")


Reading = Ping | Presence | Level | Session  # these come in bulk, and say nothing once they are old
Signed = Schedule | Outcome | Mute | Override | Acknowledge | Note
Event = Reading | Signed | Alert | Call | Power | Link | Feed | Shard
