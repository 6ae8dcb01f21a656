"""The engine's output. A decision opens once, is updated any number of times, and resolves once, under one id."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from truckroll.events import Result, Source

Status = Literal["open", "updated", "resolved"]
Severity = Literal["info", "warning", "critical"]
Crew = Literal["on_duty", "on_call", "none"]
Cause = Literal["damage", "power", "maintenance", "passing", "unknown"]
Deed = Literal[
    "acknowledge", "close", "report", "correct", "send", "lift", "merge", "retire", "mute", "unmute", "window",
    "cancel", "note",
]  # fmt: skip

ACTION_TOPIC = "action"  # of a notice that only carries an action
MERGED = "merged"  # begins the last reason of a job that another has taken in
CAUSE_FOUND: dict[str, Cause] = {
    "repaired": "damage",
    "power": "power",
    "generator_placed": "power",
    "upstream": "passing",
    "no_fault": "unknown",
}


class Action(Struct, tag_field="kind", tag="action", kw_only=True, omit_defaults=True, frozen=True):
    """What an operator did, or a calendar."""

    id: str
    time: datetime
    action: Deed
    text: str  # what was done, worded to follow the author's name
    by: str | None = None
    note: str | None = None
    ticket: str | None = None
    node: str | None = None
    to: str | None = None  # the other end, for a span
    incident: str | None = None
    decision: str | None = None
    into: str | None = None  # of a merge
    # Of a crew's report:
    result: Result | None = None
    outages: tuple[str, ...] = ()
    corrects: str | None = None
    # Of a window, and `end` of a mute too:
    window: str | None = None
    source: Source | None = None
    start: datetime | None = None
    end: datetime | None = None
    title: str | None = None


class _Decision(Struct, tag_field="kind", tag=str.lower, kw_only=True, omit_defaults=True, frozen=True):
    id: str
    status: Status
    time: datetime
    reason: str
    acknowledged: bool = False
    actions: tuple[Action, ...] = ()  # the latest that have an author, a note or a ticket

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
    until: datetime | None = None  # when the wait that it reports will end, if that is known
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
    cause: Cause
    incident: str
    to: str | None = None  # the other end, for a span
    course: list[tuple[datetime, int]] = []  # each change in the number who were out
    decisions: list[str] = []
    found: str | None = None  # by a crew
    partial: bool = False  # the node itself stayed up, so nobody below it was out
    cut_off: list[str] = []  # the nodes of rings that hung on it, which the node table does not tell
    withdrawn: bool = False  # it was part of a larger outage, or nobody was out after all


class Forecast(Struct, tag_field="kind", tag="forecast", frozen=True):
    """The calls expected in the 30 minutes from `time`. It is a reading, with no id or status."""

    time: datetime
    expected_calls: float


Decision = Dispatch | Staffing | Notice


def incident_of(decision: Decision) -> str:
    """A decision outside any incident is one of its own."""
    return decision.id if isinstance(decision, Staffing) else decision.incident or decision.id


def jobs_among(decision_ids: Iterable[str]) -> list[str]:
    return [each for each in decision_ids if each.startswith("dispatch-")]


def names_in(decision: Decision) -> tuple[str, ...]:
    """Its own node, a span's other end, and its members."""
    if isinstance(decision, Staffing):
        return ()
    return (*filter(None, (decision.node, getattr(decision, "to", None))), *decision.nodes)
