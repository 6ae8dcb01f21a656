"""What the engine says. A decision opens once, is updated any number of times, and resolves once, under one id."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Status = Literal["open", "updated", "resolved"]
Severity = Literal["info", "warning", "critical"]
Crew = Literal["on_duty", "on_call", "none"]


class _Decision(Struct, tag_field="kind", tag=str.lower, kw_only=True, omit_defaults=True, frozen=True):
    id: str
    status: Status
    time: datetime
    reason: str
    acknowledged: bool = False

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()


class Dispatch(_Decision, kw_only=True, frozen=True):
    """Send a truck to `node`."""

    node: str
    probability: float
    threshold: float
    subscribers: int
    cost_per_hour: float
    incident: str
    since: datetime
    regions: tuple[str, ...] = ()  # those that the node is in or feeds
    stale: bool = False  # its pings have stopped
    details: dict[str, str] = {}
    job: Literal["repair", "generator"] | None = None  # None only in those that release 0.1.0 made, which are repairs
    to: str | None = None  # the other end, for a span
    urgency: Literal["now", "scheduled"] | None = None  # only with crews in the settings
    start: datetime | None = None  # when a scheduled job is expected to begin
    latest: str | None = None  # what has changed since it was sent; `reason` stays as it was
    nodes: tuple[str, ...] = ()  # all those that it is for, if one cut explains several
    deadline: datetime | None = None  # of a generator job: when the battery will be empty
    crew: Crew | None = None  # who was free when it became a job for now; one on call must be woken
    reminders: int = 0  # how often it has been sent again, since nobody acknowledged it


class Shift(Struct, frozen=True):
    """One coming hour of a staffing plan."""

    start: datetime
    expected_calls: float
    agents: int


class Staffing(_Decision, kw_only=True, frozen=True):
    """Have `agents` on the phones."""

    probability: float
    expected_calls: float
    agents: int
    hours: tuple[Shift, ...] = ()


class Notice(_Decision, kw_only=True, frozen=True):
    """Something to know that needs no truck yet."""

    topic: str
    node: str | None = None
    incident: str | None = None
    nodes: tuple[str, ...] = ()  # the first 100, if it is about several
    until: datetime | None = None  # when the wait that it tells of ends, where that is known
    subscribers: int | None = None
    regions: tuple[str, ...] = ()
    severity: Severity | None = None  # None only in those that earlier releases made
    probability: float | None = None  # of damage, at the largest of its nodes
    threshold: float | None = None


class Outage(Struct, tag_field="kind", tag="outage", kw_only=True, omit_defaults=True):
    """One time that subscribers were seen to lose service, at the highest node that was out."""

    id: str
    node: str
    start: datetime  # of the first reading that showed it
    end: datetime | None = None  # and of the first that showed it over
    subscribers: int  # at the most
    subscriber_minutes: int
    cause: Literal["damage", "power", "maintenance", "passing", "unknown"]
    incident: str
    to: str | None = None  # the other end, for a span
    course: list[tuple[datetime, int]] = []  # each change in the number who were out
    decisions: list[str] = []
    found: str | None = None  # by a crew
    withdrawn: bool = False  # it was part of a larger outage, or nobody was out after all


class Forecast(Struct, tag_field="kind", tag="forecast", frozen=True):
    """The calls expected in the 30 minutes from `time`. It is a reading, with no id or status."""

    time: datetime
    expected_calls: float


Decision = Dispatch | Staffing | Notice
