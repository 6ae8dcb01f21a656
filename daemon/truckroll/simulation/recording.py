"""A world as the events that its monitors would send."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import permutations, product
from typing import Any, NamedTuple

from truckroll.simulation.facts import PROBES, AccessReadings, World

_NODES_PER_MESSAGE = 500
_PING_SECONDS = 50  # a round of pings is spread over these, and all other events follow
_COUNT_SECOND, _LEVEL_SECOND, _OTHER_SECOND = 51, 52, 55


class Publication(NamedTuple):
    """One MQTT message: JSON Lines about one region, which is due at this `second` of the minute."""

    second: int
    region: str
    payload: str


class Recording:
    """`start` is the world's first midnight, in UTC. Four repairs in five are reported, or without `outcomes` none."""

    def __init__(self, world: World, start: datetime, *, outcomes: bool = True) -> None:
        self.world, self.start, self._outcomes = world, start, outcomes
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
            slice(first, min(first + _NODES_PER_MESSAGE, topology.end[region]))
            for region in topology.children(-1)
            for first in range(region, topology.end[region], _NODES_PER_MESSAGE)
        ]
        self._others: defaultdict[int, list[tuple[str, int, dict[str, object]]]] = defaultdict(list)
        self.refresh()

    def refresh(self) -> None:
        """Lists the events other than readings. Call it again after a repair has changed the world."""
        world = self.world
        self._others.clear()
        for kind, windows in (("alert", world.alerts), ("schedule", world.schedules)):
            for node, announced, begin, end in windows:
                self._others[announced].append((kind, node, {"start": self.stamp(begin), "end": self.stamp(end)}))
        for minute, node, caller in world.calls:
            self._others[minute].append(("call", node, {"caller": f"{self._names[node]}/{caller}"}))
        for number, damage in enumerate(world.damages):
            if self._outcomes and number % 5:
                self._others[damage.end].append(("outcome", damage.node, {"result": "repaired"}))
        for minute, node, mains in world.mains:
            self._others[minute].append(("power", node, {"mains": mains}))
        for cut in world.span_cuts:
            changes, ends = ((cut.start, False), (cut.end, True)), permutations((cut.node, cut.to))
            for (minute, up), (node, to) in product(changes, ends):
                self._others[minute].append(("link", node, {"to": self._names[to], "up": up}))

    def time(self, minute: int, second: int = 0) -> datetime:
        return self.start + timedelta(minutes=minute, seconds=second)

    def stamp(self, minute: int, second: int = 0) -> str:
        return f"{self.time(minute, second):%Y-%m-%dT%H:%M:%SZ}"

    def messages(self, minute: int) -> Iterator[Publication]:
        """One minute's events, in order of time. Readings skip `json.dumps`, since a history has millions."""
        head = '{"type":"ping","time":"' + self.stamp(minute)[:-3]
        column = self.world.lost[:, minute].tolist()
        for batch in self._batches:
            rows = zip(self._middles[batch], column[batch], self._ends[batch], strict=True)
            if payload := "".join([f"{head}{middle}{lost}{end}" for middle, lost, end in rows if lost >= 0]):
                yield Publication(self._seconds[batch.stop - 1], self._regions[batch.start], payload)
        if self.world.access:
            for second, lines in ((_COUNT_SECOND, self._counts), (_LEVEL_SECOND, self._levels)):
                for batch in self._batches:
                    if payload := "".join(lines(self.world.access, batch, minute, self.stamp(minute, second))):
                        yield Publication(second, self._regions[batch.start], payload)
        yield from self._other_messages(minute, minute)

    def earlier_windows(self, minute: int) -> Iterator[Publication]:
        """For a listener who joins at `minute`: the alerts and schedules that were announced before, again."""
        for announced in sorted({window.announced for window in self.world.alerts + self.world.schedules}):
            if announced < minute:
                yield from self._other_messages(announced, minute, ("alert", "schedule"))

    def truth(self) -> dict[str, list[dict[str, object]]]:
        """What really happened."""
        spelt: dict[str, Callable[[Any], str]] = {"start": self.stamp, "end": self.stamp}
        spelt["node"] = spelt["to"] = self._names.__getitem__
        return {
            name: [
                {key: spelt[key](value) if key in spelt else value for key, value in each._asdict().items()}
                for each in getattr(self.world, name)
            ]
            for name in ("damages", "span_cuts", "passing")
        }

    def _counts(self, readings: AccessReadings, batch: slice, minute: int, time: str) -> Iterator[str]:
        columns = readings.online[batch, minute].tolist(), readings.unpowered[batch, minute].tolist()
        for name, online, unpowered in zip(self._names[batch], *columns, strict=True):
            if online >= 0:
                gasps = f',"unpowered":{unpowered}' if unpowered >= 0 else ""
                yield f'{{"type":"presence","time":"{time}","node":"{name}","online":{online}{gasps}}}\n'

    def _levels(self, readings: AccessReadings, batch: slice, minute: int, time: str) -> Iterator[str]:
        for name, dbm in zip(self._names[batch], readings.dbm[batch, minute].tolist(), strict=True):
            if not math.isnan(dbm):
                yield f'{{"type":"level","time":"{time}","node":"{name}","dbm":{dbm:.1f}}}\n'

    def _other_messages(self, minute: int, sent: int, only: tuple[str, ...] = ()) -> Iterator[Publication]:
        for number, (kind, node, fields) in enumerate(self._others.get(minute, ())):
            if not only or kind in only:
                dated = {"time": self.stamp(sent, _OTHER_SECOND), "id": f"{self.stamp(minute)[:-3]}{number}"}
                event = {"type": kind, "node": self._names[node], **fields, **dated}
                yield Publication(_OTHER_SECOND, self._regions[node], json.dumps(event) + "\n")
