"""A world as the events that its monitors would send."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from truckroll.simulation.world import PROBES, World

_PINGS_PER_MESSAGE = 500
_PING_SECONDS = 50  # a round of pings is spread over these, and all other events follow
_OTHER_SECOND = 55


class Message(NamedTuple):
    """JSON Lines about one region, all known by this `second` of the minute."""

    second: int
    region: str
    payload: str


class Recording:
    """`start` is the world's first midnight, in UTC. Unless `tidy`, one repair in five is never reported."""

    def __init__(self, world: World, start: datetime, *, tidy: bool = False) -> None:
        self.world, self.start = world, start
        topology = world.network.topology
        self._names = topology.names
        self._regions = [topology.names[region] for region in topology.region]
        self._seconds = [node * _PING_SECONDS // len(topology) for node in range(len(topology))]
        self._middles = [
            f'{second:02}Z","node":"{name}","sent":{PROBES},"lost":'
            for second, name in zip(self._seconds, self._names, strict=True)
        ]
        self._ends = [',"scope":"internet"}\n' if is_region else "}\n" for is_region in topology.is_region]
        self._batches = [
            slice(first, min(first + _PINGS_PER_MESSAGE, topology.end[region]))
            for region in topology.children(-1)
            for first in range(region, topology.end[region], _PINGS_PER_MESSAGE)
        ]
        self._others: defaultdict[int, list[tuple[str, int, dict[str, str]]]] = defaultdict(list)
        for kind, windows in (("alert", world.alerts), ("schedule", world.schedules)):
            for node, announced, begin, end in windows:
                self._others[announced].append((kind, node, {"start": self.stamp(begin), "end": self.stamp(end)}))
        for minute, node, caller in world.calls:
            self._others[minute].append(("call", node, {"caller": f"{self._names[node]}/{caller}"}))
        for number, damage in enumerate(world.damages):
            if tidy or number % 5:
                self._others[damage.end].append(("outcome", damage.node, {"result": "repaired"}))

    def time(self, minute: int, second: int = 0) -> datetime:
        return self.start + timedelta(minutes=minute, seconds=second)

    def stamp(self, minute: int, second: int = 0) -> str:
        return f"{self.time(minute, second):%Y-%m-%dT%H:%M:%SZ}"

    def messages(self, minute: int) -> Iterator[Message]:
        """One minute's events, in order of time. Pings are spelt by hand, since a history has millions."""
        head = '{"type":"ping","time":"' + self.stamp(minute)[:-3]
        column = self.world.lost[:, minute].tolist()
        for batch in self._batches:
            rows = zip(self._middles[batch], column[batch], self._ends[batch], strict=True)
            if payload := "".join([f"{head}{middle}{lost}{end}" for middle, lost, end in rows if lost >= 0]):
                yield Message(self._seconds[batch.stop - 1], self._regions[batch.start], payload)
        yield from self._other_messages(minute, minute)

    def earlier_windows(self, minute: int) -> Iterator[Message]:
        """For a listener who joins at `minute`: the alerts and schedules that were announced before, again."""
        for announced in sorted({window.announced for window in self.world.alerts + self.world.schedules}):
            if announced < minute:
                yield from self._other_messages(announced, minute, ("alert", "schedule"))

    def truth(self) -> dict[str, list[dict[str, object]]]:
        """What really happened."""
        return {
            name: [
                each._asdict()
                | {"node": self._names[each.node], "start": self.stamp(each.start), "end": self.stamp(each.end)}
                for each in happenings
            ]
            for name, happenings in (("damages", self.world.damages), ("passing", self.world.passing))
        }

    def _other_messages(self, minute: int, sent: int, only: tuple[str, ...] = ()) -> Iterator[Message]:
        for number, (kind, node, fields) in enumerate(self._others.get(minute, ())):
            if not only or kind in only:
                dated = {"time": self.stamp(sent, _OTHER_SECOND), "id": f"{self.stamp(minute)[:-3]}{number}"}
                event = {"type": kind, "node": self._names[node], **fields, **dated}
                yield Message(_OTHER_SECOND, self._regions[node], json.dumps(event) + "\n")
