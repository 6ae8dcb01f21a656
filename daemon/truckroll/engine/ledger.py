"""The open decisions. Every change to one goes through here, so each opens once and resolves once."""

from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Decision, Forecast, Notice
from truckroll.events import utc

MOST_NAMED = 100  # nodes in one notice
_BLINDING = ("feed", "receiver", "broker", "store", "clock", "no_pings", "no_counts")  # trouble might go untold


def short_id(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=7).hexdigest()


class Ledger(Struct):
    """Decisions are filed under a *subject*, such as `dispatch/hub-1`, which has at most one open at a time."""

    now: float = 0
    open: dict[str, Decision] = {}
    unsent: list[Decision | Forecast] = []
    closed_just_now: dict[str, int] = {}  # a subject can open again at the same instant, and needs a new id

    def set_time(self, now: float) -> None:
        if now != self.now:
            self.now = now
            self.closed_just_now.clear()

    def begin(self, subject: str, kind: type[Decision], **fields: Any) -> None:
        name = f"{kind.__name__.lower()}-{short_id(subject, self.now, self.closed_just_now.get(subject, 0))}"
        self.open[subject] = kind(id=name, status="open", time=utc(self.now), **fields)
        self.unsent.append(self.open[subject])

    def tell(self, subject: str, until: float | None = None, **fields: Any) -> None:
        """Opens or updates the notice `topic/key`."""
        if subject in self.open:
            self.update(subject, until=until and utc(until), **fields)
        else:
            topic = subject.partition("/")[0]
            fields.setdefault("severity", "warning" if topic in _BLINDING else "info")
            self.begin(subject, Notice, topic=topic, until=until and utc(until), **fields)

    def notice(self, topic: str, key: str, reason: str) -> None:
        """Opens the notice, unless it is open."""
        if f"{topic}/{key}" not in self.open:
            self.tell(f"{topic}/{key}", reason=reason)

    def update(self, subject: str, **changes: Any) -> None:
        self.open[subject] = replace(self.open[subject], status="updated", time=utc(self.now), **changes)
        self.unsent.append(self.open[subject])

    def resolve(self, subject: str, reason: str, **changes: Any) -> None:
        """Does nothing if the subject has no open decision."""
        if decision := self.open.pop(subject, None):
            self.unsent.append(replace(decision, status="resolved", time=utc(self.now), reason=reason, **changes))
            self.closed_just_now[subject] = self.closed_just_now.get(subject, 0) + 1

    def amend(self, decision: Decision, told: int, **changes: Any) -> None:
        """Changes what `unsent[told:]` says of the decision, so that receivers get one message, or else updates it."""
        places = [i for i, each in enumerate(self.unsent[told:], told) if getattr(each, "id", None) == decision.id]
        for place in places:
            self.unsent[place] = replace(self.unsent[place], **changes)
        for subject in [subject for subject, each in self.open.items() if each.id == decision.id]:
            if places:
                self.open[subject] = replace(self.open[subject], **changes)
            else:
                self.update(subject, **changes)

    def keys(self, topic: str) -> list[str]:
        """The keys of the open subjects `topic/key`."""
        prefix = f"{topic}/"
        return [subject.removeprefix(prefix) for subject in self.open if subject.startswith(prefix)]

    def acknowledge(self, decision_id: str) -> str | None:
        """Its subject, if that decision is open."""
        for subject, decision in self.open.items():
            if decision.id == decision_id:
                if not decision.acknowledged:
                    self.update(subject, acknowledged=True)
                return subject
        return None

    def take(self) -> list[Decision | Forecast]:
        taken, self.unsent = self.unsent, []
        return taken
