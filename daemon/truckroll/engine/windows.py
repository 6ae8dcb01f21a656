"""Weather alerts and maintenance, and which nodes they cover."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from truckroll.engine.intake import REPEAT_SECONDS
from truckroll.events import Alert, Window, seconds

MAX_WINDOWS = 500_000

Kind = Literal["alert", "schedule"]


class Span(Struct, frozen=True):
    kind: Kind
    node: str
    start: float
    end: float
    title: str | None


class _Version(Struct, frozen=True):
    span: Span | None  # None once cancelled
    issued: float
    keep_until: float


class Windows(Struct):
    """The latest version of each window."""

    versions: dict[str, _Version] = {}
    next_change: float = 0  # no window begins or ends before this

    def put(self, event: Window, issued: float, now: float) -> str | None:
        """Returns why the event changes nothing, if so."""
        kind: Kind = "alert" if isinstance(event, Alert) else "schedule"
        span = None
        if event.node is not None and event.start is not None and event.end is not None:
            span = Span(kind, event.node, seconds(event.start), seconds(event.end), event.title)
        key = (
            f"{kind}/{event.id}"
            if span is None or event.id is not None
            else f"{kind} {span.node} {span.start} {span.end}"
        )
        span = None if event.cancelled else span
        old = self.versions.get(key)
        if old is None and len(self.versions) >= MAX_WINDOWS:
            return "too_many_windows"
        if old is not None and (issued < old.issued or old.span == span):
            return None if event.id is None and event.time is None else "duplicate"
        self.versions[key] = _Version(span, issued, max(now, span.end if span else 0) + REPEAT_SECONDS)
        for changed in filter(None, (span, old.span if old else None)):
            self.next_change = min(self.next_change, changed.start)
        return None

    def between(self, start: float, end: float) -> Iterator[Span]:
        spans = (version.span for version in self.versions.values())
        return (span for span in spans if span is not None and span.start < end and span.end > start)

    def in_force(self, start: float, end: float) -> list[Span]:
        """Those of the step from `start` to `end`. Also forgets old ones, and notes when to ask again."""
        self.versions = {key: version for key, version in self.versions.items() if version.keep_until > start}
        ahead = list(self.between(start, float("inf")))
        changes = (span.end if span.start < end else span.start for span in ahead)
        self.next_change = min(changes, default=start + REPEAT_SECONDS)
        return [span for span in ahead if span.start < end]
