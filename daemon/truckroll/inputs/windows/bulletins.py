"""Follows each outside alert or maintenance notice through its updates, so that it stays one window at each node.

A *bulletin* is one message, and it makes a *statement* about each of its windows. A *thread* is one storm or one piece
of work, over all the bulletins about it. A thread has a *claim* for each zone or circuit: what the latest bulletin said
of it. The `Noticeboard` holds the threads.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from truckroll.events import MAX_WINDOW_DAYS, YEAR_1990, YEAR_2200, Alert, Schedule, utc
from truckroll.inputs.common.directory import Directory, named
from truckroll.inputs.common.parsed import Problem

Kind = Literal["alert", "schedule"]
Window = Alert | Schedule

_EVENT: dict[Kind, type[Window]] = {"alert": Alert, "schedule": Schedule}
_PLACES: dict[Kind, str] = {"alert": "zone:", "schedule": "circuit:"}
_LONGEST = MAX_WINDOW_DAYS * 86_400
_REMEMBERED_FOR = 7 * 86_400
_MAX_BLANKET_NODES = 1000


class Interval(Struct, frozen=True, array_like=True):
    start: float
    end: float
    title: str

    def __post_init__(self) -> None:
        if not (YEAR_1990 <= self.start <= YEAR_2200):
            raise ValueError("it does not start between 1990 and 2200")
        if self.end < self.start:
            raise ValueError("it ends before it starts")
        if self.end - self.start > _LONGEST:
            days = (self.end - self.start) / 86_400
            raise ValueError(f"it lasts {days:.0f} days, and the limit is {MAX_WINDOW_DAYS}")


def _hull(first: Interval | None, second: Interval | None) -> Interval | None:
    """The shortest interval that covers both."""
    if first is None or second is None:
        return first or second
    start = min(first.start, second.start)
    return Interval(start, min(max(first.end, second.end), start + _LONGEST), first.title)


class Version(Struct, frozen=True, array_like=True):
    sent: float
    sequence: int | None = None

    def is_before(self, other: "Version") -> bool:
        if self.sequence is None or other.sequence is None or self.sequence == other.sequence:
            return self.sent < other.sent
        return self.sequence < other.sequence


class Statement(Struct, frozen=True):
    """What a bulletin says of one window. With no `span`, the window is called off."""

    places: list[str] | None  # None: wherever it was before
    span: Interval | None
    thread: str | None = None  # None: the id of the first message that this one replaces
    ends_series: bool = False  # the later occurrences, whose threads are named SERIES/START, are called off too


class Bulletin(Struct, frozen=True):
    """One message from outside. It withdraws the messages that it `replaces`, which are listed oldest first."""

    kind: Kind
    message: str
    version: Version
    replaces: list[str]
    statements: list[Statement]


class _Claim(Struct, array_like=True):
    message: str
    version: Version
    span: Interval | None


class _Thread(Struct):
    kind: Kind
    claims: dict[str, _Claim] = {}  # by place

    def withdraw_replaced(self, bulletin: Bulletin) -> None:
        for place, claim in self.claims.items():
            if claim.message in bulletin.replaces and not bulletin.version.is_before(claim.version):
                self.claims[place] = _Claim(bulletin.message, bulletin.version, None)


class _Message(Struct):
    threads: list[str] = []
    replaced_by: Version | None = None
    keep_until: float = 0


class Noticeboard(Struct):
    """Threads and messages, as plain data that can be stored. Entering a bulletin twice gives the same events."""

    threads: dict[str, _Thread] = {}
    messages: dict[str, _Message] = {}

    def enter(self, bulletins: Iterable[Bulletin], directory: Directory, now: float) -> list[Window]:
        """The windows that the bulletins open, change or cancel. They have no `time`."""
        touched: dict[str, set[str]] = {}
        for bulletin in sorted(bulletins, key=lambda bulletin: bulletin.version.sent):
            for name in self._enter(bulletin, directory, now):
                claims = self.threads[name].claims
                touched.setdefault(name, set()).update(p for p in claims if claims[p].message == bulletin.message)
        return [window for name, places in touched.items() for window in self._windows(name, places, directory)]

    def withdraw_all(self) -> None:
        """Forgets all claims, but not which messages belong to one thread."""
        self.threads.clear()
        for message in self.messages.values():
            message.replaced_by = None

    def forget_old(self, now: float) -> None:
        self.messages = {name: message for name, message in self.messages.items() if message.keep_until > now}
        named = {name for message in self.messages.values() for name in message.threads}
        self.threads = {name: thread for name, thread in self.threads.items() if name in named}

    def _enter(self, bulletin: Bulletin, directory: Directory, now: float) -> list[str]:
        """Returns the names of the threads that the bulletin is about."""
        own = self.messages.get(bulletin.message, _Message())
        earlier = [name for message in bulletin.replaces for name in self.messages.get(message, _Message()).threads]
        root = (own.threads or earlier or bulletin.replaces or [bulletin.message])[0]
        outdated = own.replaced_by is not None and bulletin.version.is_before(own.replaced_by)
        names = dict.fromkeys(name for name in earlier if name in self.threads)
        for name in names:
            self.threads[name].withdraw_replaced(bulletin)
        for statement in () if outdated else [*bulletin.statements, *self._later_occurrences(bulletin)]:
            name = statement.thread or root
            if places := self._places(statement, name, bulletin.kind, directory, is_known=bool(earlier)):
                names[name] = None
                claims = self.threads.setdefault(name, _Thread(bulletin.kind)).claims
                for place in places:
                    claims[place] = _latest(claims.get(place), bulletin, statement.span)
        if names:
            ends = (statement.span.end for statement in bulletin.statements if statement.span)
            self._remember(bulletin, list(names), max([now, *ends]) + _REMEMBERED_FOR)
        return list(names)

    def _later_occurrences(self, bulletin: Bulletin) -> list[Statement]:
        ends = [statement.thread for statement in bulletin.statements if statement.ends_series and statement.thread]
        series = f"{bulletin.message}/"
        later = (name for end in ends for name in self.threads if name.startswith(series) and name > end)
        return [Statement(None, None, name) for name in later]

    def _places(self, statement: Statement, name: str, kind: Kind, directory: Directory, is_known: bool) -> list[str]:
        if statement.places is not None:
            return statement.places
        if name in self.threads:
            return list(self.threads[name].claims)
        if statement.span or is_known:
            return []
        # This cancels an unknown message, perhaps one from another file, and names no place. So cancel it everywhere.
        places = [place for place in directory.places if place.startswith(_PLACES[kind])]
        return places if len({node for place in places for node in directory.at(place)}) <= _MAX_BLANKET_NODES else []

    def _remember(self, bulletin: Bulletin, threads: list[str], keep_until: float) -> None:
        for name in (bulletin.message, *bulletin.replaces):
            message = self.messages.setdefault(name, _Message())
            message.threads = list(dict.fromkeys(message.threads + threads))
            message.keep_until = max(message.keep_until, keep_until)
            is_later = message.replaced_by is None or message.replaced_by.is_before(bulletin.version)
            if is_later and name in bulletin.replaces:
                message.replaced_by = bulletin.version

    def _windows(self, name: str, places: set[str], directory: Directory) -> Iterable[Window]:
        """A node in two zones has one window, for as long as either zone has."""
        thread = self.threads[name]
        spans: dict[str, Interval | None] = {node: None for place in sorted(places) for node in directory.at(place)}
        for place, claim in thread.claims.items():
            # A node that has been renamed since may still have the window.
            is_gone = place.startswith(named("")) and not directory.at(place)
            if is_gone and place in places and claim.span is None:
                spans[place.removeprefix(named(""))] = None
            for node in directory.at(place):
                if node in spans:
                    spans[node] = _hull(spans[node], claim.span)
        event = _EVENT[thread.kind]
        prefix = name if len(name) <= 512 else sha256(name.encode()).hexdigest()
        for node, span in spans.items():
            if span is None:
                yield event(id=f"{prefix}@{node}", node=node, cancelled=True)
            else:
                title = " ".join(span.title.split())[:200] or None
                yield event(id=f"{prefix}@{node}", node=node, start=utc(span.start), end=utc(span.end), title=title)


def _latest(old: _Claim | None, bulletin: Bulletin, span: Interval | None) -> _Claim:
    if old and bulletin.version.is_before(old.version):
        return old
    if old and bulletin.kind == "alert" and old.version == bulletin.version:
        span = _hull(old.span, span)  # two halves of one announcement
    return _Claim(bulletin.message, bulletin.version, span)


class Document(Struct):
    """What a file of alerts or a calendar says."""

    bulletins: list[Bulletin] = []
    problems: list[Problem] = []
    left_out: list[str] = []

    @property
    def faults(self) -> list[Problem]:
        """The entries that cannot be read. One about someone else's zone or circuit is no fault."""
        return [problem for problem in self.problems if problem.reason != "unmatched"]
