"""Boils a stream of events down to what a rule and a judge need: when nodes were dark, and why."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from truckroll.comparison.spans import Span, inside, union
from truckroll.events import Event, Mute, Outcome, Ping, Power, Schedule, seconds
from truckroll.topology import Topology

# A node's pings may see its return this long after those of the node above it.
PING_LAG = 300
# After a longer silence, nobody knows when a dark node came back.
_LONGEST_GAP = 1800


@dataclass
class NodeHistory:
    dark: list[Span] = field(default_factory=list)
    unfinished: set[float] = field(default_factory=set)  # the ends of dark spans where only the record ends
    dark_above: list[Span] = field(default_factory=list)
    planned: list[Span] = field(default_factory=list)
    muted: list[Span] = field(default_factory=list)
    unpowered: list[Span] = field(default_factory=list)
    outcomes: list[tuple[float, bool]] = field(default_factory=list)  # when, and whether damage was repaired


class Recorder:
    """Its memory grows with the outages and not with the pings."""

    def __init__(self) -> None:
        self._nodes: defaultdict[str, NodeHistory] = defaultdict(NodeHistory)
        self._dark: dict[str, Span] = {}  # from the first to the latest ping with no answer
        self._pinged: dict[str, float] = {}
        self._windows: dict[object, tuple[str, Span]] = {}
        self._now = -math.inf

    def feed(self, events: Iterable[Event]) -> None:
        pinged, dark = self._pinged, self._dark
        for event in events:
            if event.time is not None:
                self._now = seconds(event.time)
            now = self._now
            if not isinstance(event, Ping):
                self._note(event, now)
            elif event.scope == "node" and now > pinged.get(event.node, -math.inf):
                pinged[event.node] = now
                if event.lost >= event.sent:
                    dark[event.node] = Span(dark[event.node].start if event.node in dark else now, now)
                elif event.node in dark:
                    self._end_darkness(event.node, now)

    def finish(self, topology: Topology) -> list[NodeHistory]:
        """By node number."""
        for name in list(self._dark):
            self._end_darkness(name, math.inf)
        for name, window in self._windows.values():
            self._nodes[name].planned.append(window)
        nodes = [self._nodes[name] for name in topology.names]
        self._infer_unpinged(nodes, topology)
        for node, parent in zip(nodes, topology.parent.tolist(), strict=True):
            above = nodes[parent] if parent >= 0 else NodeHistory()
            lagging = [Span(start, end + PING_LAG) for start, end in above.dark]
            node.dark_above = _joined(lagging, above.dark_above)
            node.planned = _joined(node.planned, above.planned)
            node.muted = _joined(node.muted, above.muted)
            node.unpowered = union(node.unpowered)
            node.outcomes = sorted(set(node.outcomes))
        return nodes

    def _note(self, event: Event, now: float) -> None:
        match event:
            case Schedule(cancelled=True):
                key = _window_key(event)
                if key in self._windows:
                    name, (start, end) = self._windows[key]
                    self._windows[key] = name, Span(start, min(end, now))
            case Schedule(node=str(name)) if event.start is not None and event.end is not None:
                self._windows[_window_key(event)] = name, Span(seconds(event.start), seconds(event.end))
            case Outcome():
                self._nodes[event.node].outcomes.append((now, event.result == "repaired"))
            case Mute():
                _supersede(self._nodes[event.node].muted, Span(now, seconds(event.until)))
            case Power():
                _supersede(self._nodes[event.node].unpowered, Span(now, now if event.mains else math.inf))

    def _end_darkness(self, name: str, answered: float) -> None:
        (start, latest), node = self._dark.pop(name), self._nodes[name]
        if answered - latest > _LONGEST_GAP:
            answered = latest + 1
            node.unfinished.add(answered)
        node.dark.append(Span(start, answered))
        # Many monitors report the loss of mains and never its return.
        if node.unpowered and node.unpowered[-1].end == math.inf:
            _supersede(node.unpowered, Span(answered, answered))

    def _infer_unpinged(self, nodes: list[NodeHistory], topology: Topology) -> None:
        """A node that is never pinged is dark while all of two or more watched nodes below it are."""
        watched = [name in self._pinged for name in topology.names]
        for i in reversed(range(len(nodes))):
            children = [nodes[child] for child in topology.children(i) if watched[child]]
            if not watched[i] and len(children) > 1:
                watched[i], dark = True, children[0].dark
                for child in children[1:]:
                    dark = [part for span in dark for part in inside(span, child.dark)]
                nodes[i].dark, nodes[i].unfinished = dark, set().union(*(child.unfinished for child in children))


def _window_key(window: Schedule) -> object:
    return (window.node, window.start, window.end) if window.id is None else window.id


def _supersede(spans: list[Span], latest: Span) -> None:
    if spans:
        spans[-1] = Span(spans[-1].start, min(spans[-1].end, latest.start))
    spans.append(latest)


def _joined(own: list[Span], inherited: list[Span]) -> list[Span]:
    return union(own + inherited) if own else inherited
