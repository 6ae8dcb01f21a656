"""What the engine has been told and keeps by node name, so that it outlives a change of the node table."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from msgspec import Struct, field

from truckroll.decisions import Action
from truckroll.engine.gate import Recent
from truckroll.engine.windows import Windows
from truckroll.events import Ping

SAME_CALLER_SECONDS = 4 * 3600
CALLERS_KEPT_SECONDS = 7 * 86_400
_MOST_DEAD_SERIES = 10_000


class Callers(Struct):
    """When first-time callers rang about each node. One who rings five times is one piece of evidence."""

    by_node: dict[str, list[float]] = {}
    rang_lately: Recent = field(default_factory=lambda: Recent(SAME_CALLER_SECONDS))
    total: int = 0
    in_trouble: int = 0  # calls, repeats too, from nodes that had trouble or had just had it
    unplaced: int = 0  # calls that name no known node
    last: float = 0

    def add(self, name: str, caller: str | int | None, moment: float, now: float) -> bool:
        """Whether it is a new caller."""
        if caller is not None and not self.rang_lately.add(f"{name}\n{caller}", now):
            return False
        if now // 86_400 > self.last // 86_400:
            kept = {
                node: times[bisect_left(times, now - CALLERS_KEPT_SECONDS) :] for node, times in self.by_node.items()
            }
            self.by_node = {node: times for node, times in kept.items() if times}
        insort(self.by_node.setdefault(name, []), moment)
        self.total, self.last = self.total + 1, now
        return True

    def since(self, moment: float, names: Iterable[str]) -> list[float]:
        lists = (self.by_node[name] for name in names if name in self.by_node)
        return sorted(time for times in lists for time in times[bisect_left(times, moment) :])


class DeadSeries(Struct):
    """An address or a prober that gets no answer from a node that answers others."""

    node: str
    label: str
    since: float
    last: float


class Facts(Struct):
    windows: Windows = field(default_factory=Windows)
    callers: Callers = field(default_factory=Callers)
    muted_until: dict[str, float] = {}
    muted_by: dict[str, Action] = {}
    dead_series: dict[str, DeadSeries] = {}
    missed: list[tuple[str, float, float, float]] = []  # outages in this step's backlogs: node, start, end, offline
    retired: dict[str, float] = {}  # when each vertex left the table, in the order of the rows that are kept of them

    def hear_dead_series(self, pings: list[Ping], moments: list[float]) -> None:
        for ping, moment in zip(pings, moments, strict=True):
            label = " from ".join(filter(None, (ping.target or ping.node, ping.prober)))
            if known := self.dead_series.get(key := f"{ping.node}\n{label}"):
                known.last = moment
            elif len(self.dead_series) < _MOST_DEAD_SERIES:
                self.dead_series[key] = DeadSeries(ping.node, label, moment, moment)

    def rename(self, names: dict[str, str]) -> None:
        self.windows.rename(names)
        self.muted_until = {names.get(name, name): until for name, until in self.muted_until.items()}
        self.muted_by = {names.get(name, name): action for name, action in self.muted_by.items()}
        self.callers.by_node = {names.get(name, name): times for name, times in self.callers.by_node.items()}
