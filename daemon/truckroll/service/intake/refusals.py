"""Counts, logs and lists the input that was refused."""

from collections import Counter, deque
from math import inf
from typing import NamedTuple

import structlog
from msgspec import Struct

from truckroll.events import Event, utc
from truckroll.inputs.common.directory import Directory, circuit, zone
from truckroll.inputs.common.parsed import Problem, shown
from truckroll.logs import Throttle

log = structlog.get_logger()

_NAMES_KEPT, _LATEST_KEPT = 1000, 200
_LEAST_SILENCE_SECONDS, _MOST_SILENCE_SECONDS, _MISSED_INTERVALS = 900, 86_400, 5


class Unmatched(Struct):
    """A name that no node has."""

    name: str
    count: int
    last_seen: float
    longest_gap: float = 0

    def has_stopped(self, now: float) -> bool:
        """Whether it has been absent for several of its usual intervals, or for a day if it has none."""
        silence = max(_LEAST_SILENCE_SECONDS, _MISSED_INTERVALS * self.longest_gap) if self.longest_gap else inf
        return now - self.last_seen > min(silence, _MOST_SILENCE_SECONDS)


class Refusal(NamedTuple):
    time: float
    source: str
    reason: str
    cause: str


class Refusals:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # since the start; the engine counts its own
        self.unmatched: dict[str, Unmatched] = {}  # the latest last
        self.latest: deque[Refusal] = deque(maxlen=_LATEST_KEPT)
        self._throttle = Throttle()

    def add_problem(self, problem: Problem, source: str, now: float) -> None:
        self.counts[problem.reason] += 1
        self.latest.append(Refusal(now, source, problem.reason, str(problem)))
        if problem.name is not None:
            self._add_unmatched(problem.name, now)
        if self._throttle.allows(problem.reason):
            log.warning("bad event", source=source, reason=problem.reason, where=problem.where, cause=problem.message)

    def add_event(self, event: Event, reason: str, source: str, now: float) -> None:
        node = getattr(event, "node", None)
        if reason in ("retained", "crashed"):
            self.counts[reason] += 1
        if reason in ("unknown_node", "too_many_nodes") and node is not None:
            self._add_unmatched(node, now)
        if reason == "duplicate":
            return
        what = f"{type(event).__name__.lower()}{f' for {shown(node)}' if node else ''}"
        dated = utc(event.time) if isinstance(event.time, int | float) else event.time
        self.latest.append(Refusal(now, source, reason, f"{what}, dated {dated}" if dated else what))
        if self._throttle.allows(reason):
            log.warning("event ignored", reason=reason, type=type(event).__name__.lower(), node=node, time=event.time)

    def still_unmatched(self, now: float) -> list[Unmatched]:
        return [each for each in self.unmatched.values() if not each.has_stopped(now)]

    def forget_matched(self, directory: Directory) -> None:
        """For a new node table. A name may be a host, a list of zones, a circuit or a calendar entry's title."""
        for name in list(self.unmatched):
            places = [circuit(name), *map(zone, name.replace(",", " ").split())]
            if directory.with_host(name) or any(map(directory.at, places)) or directory.mentioned_in(name):
                del self.unmatched[name]

    def _add_unmatched(self, name: str, now: float) -> None:
        earlier = self.unmatched.pop(name, None) or Unmatched(name, 0, now)
        gap = now - earlier.last_seen  # a gap within one burst is no interval
        self.unmatched[name] = Unmatched(name, earlier.count + 1, now, max(earlier.longest_gap, gap * (gap >= 1)))
        if len(self.unmatched) > _NAMES_KEPT:
            del self.unmatched[next(iter(self.unmatched))]
