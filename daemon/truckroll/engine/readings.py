"""The events that come in bulk: how each kind becomes arrays, and which detector takes those."""

from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from truckroll.engine import sessions
from truckroll.engine.gate import COUNTED, LATE, LATE_SECONDS, Columns, Keys
from truckroll.engine.network import LiveNetwork
from truckroll.events import Level, Ping, Presence, Reading, Session
from truckroll_models.arrays import Floats, Indices
from truckroll_models.fleet.detectors.base import ROUND_SECONDS, Missed
from truckroll_models.fleet.detectors.counts import POLLED

_INTERNET, _NOT_YET = 1, 255
_CAUSES = {None: sessions.OFF, "signal": sessions.NO_SIGNAL, "power": sessions.GASPED, "user": sessions.LEFT}


class Admitted(NamedTuple):
    nodes: Indices
    time: Floats
    values: Floats
    series: Keys
    events: Callable[[np.ndarray], list[Any]]  # at some of its places


class Kind(NamedTuple):
    # Two lists of numbers, and a third that tells the series apart, which may be empty.
    figures: Callable[[Any], tuple[list[Any], list[Any], list[int]]]
    deliver: Callable[[LiveNetwork, Admitted], None]
    # The time of the newest reading that each one's detector has of the same thing.
    newest: Callable[[LiveNetwork, Admitted], Floats]


def _ping_figures(run: list[Ping]) -> tuple[list[int], list[float], list[int]]:
    series = [0] * len(run)
    for i in [i for i, ping in enumerate(run) if ping.scope != "node" or ping.target or ping.prober]:
        ping = run[i]
        named = crc32(f"{ping.target}\n{ping.prober}".encode()) if ping.target or ping.prober else 0
        series[i] = named << 8 | (ping.scope == "internet")
    return [ping.sent for ping in run], [ping.lost for ping in run], series


def _pinged(network: LiveNetwork, run: Admitted) -> Indices:
    return np.where(run.series & np.uint64(_INTERNET), network.fleet.graph.region[run.nodes], run.nodes)


def _deliver_pings(network: LiveNetwork, run: Admitted) -> None:
    vertices = _pinged(network, run)
    (sent, lost), series, fleet = run.values, run.series >> np.uint64(8), network.fleet
    aside, missed = fleet.watch.pings.hear(vertices, run.time, sent, lost, series, float(fleet.now))
    _keep(network, vertices, missed)
    if aside.any():
        network.facts.hear_dead_series(run.events(aside), run.time[aside].tolist())


def _deliver_counts(network: LiveNetwork, run: Admitted) -> None:
    (online, unpowered), fleet = run.values, network.fleet
    _keep(network, run.nodes, fleet.watch.counts.hear(run.nodes, run.time, online, unpowered, POLLED, float(fleet.now)))


def _keep(network: LiveNetwork, vertices: Indices, missed: list[Missed]) -> None:
    """For the records, which take them at the end of the step."""
    for reading, start, end, offline in missed:
        if (vertex := vertices[reading]) < network.fleet.graph.nodes and not network.fleet.graph.is_cpe[vertex]:
            network.facts.missed.append((network.site_names[vertex], start, end, offline))


def _session_figures(run: list[Session]) -> tuple[list[int], list[int], list[int]]:
    names = [int.from_bytes(blake2b(str(one.subscriber).encode(), digest_size=7).digest()) << 8 for one in run]
    return [sessions.ON if one.up else _CAUSES[one.cause] for one in run], [0] * len(run), names


KINDS: dict[type, Kind] = {
    Ping: Kind(
        _ping_figures,
        _deliver_pings,
        lambda network, run: network.fleet.watch.pings.newest[_pinged(network, run)],
    ),
    Presence: Kind(
        lambda run: ([one.online for one in run], [-1 if one.unpowered is None else one.unpowered for one in run], []),
        _deliver_counts,
        lambda network, run: network.fleet.watch.counts.newest[run.nodes],
    ),
    Level: Kind(
        lambda run: ([one.dbm for one in run], [0] * len(run), []),
        lambda network, run: network.fleet.watch.levels.hear(run.nodes, run.time, run.values[0]),
        lambda network, run: network.fleet.watch.levels.newest[run.nodes],
    ),
    Session: Kind(
        _session_figures,
        lambda network, run: network.sessions.hear(run.series, run.nodes, run.time, run.values[0]),
        lambda network, run: network.sessions.newest(run.series),
    ),
}
_NUMBERS = {kind: number for number, kind in enumerate(KINDS)}


class Run:
    """Readings of any kinds that have come in a row."""

    def __init__(self, groups: Sequence[list[Reading]]) -> None:
        """Each group is of one kind."""
        self.events = groups[0] if len(groups) == 1 else [event for group in groups for event in group]
        count, times = len(self.events), [event.time for event in self.events]
        to_seconds: Callable[[Any], float] = datetime.timestamp if isinstance(times[0], datetime) else float
        try:
            time = np.fromiter(map(to_seconds, times), np.float64, count)
        except TypeError:  # they are not all of one kind, or have no time
            time = np.array([one.timestamp() if isinstance(one, datetime) else one for one in times], float)
        ids = np.zeros(count, np.uint64)
        for i in [i for i, event in enumerate(self.events) if event.id is not None]:
            ids[i] = crc32(str(self.events[i].id).encode()) + 1
        values, series = np.empty((2, count)), np.zeros(count, np.uint64)
        self.columns = Columns(time, values, series, ids, np.full(count, _NOT_YET, np.uint8))

        by_kind: dict[type, list[Reading]] = {}
        for group in groups:
            by_kind.setdefault(type(group[0]), []).extend(group)
        self._kinds = list(by_kind)
        self._numbers = np.repeat([_NUMBERS[type(group[0])] for group in groups], [len(group) for group in groups])
        for kind, events in by_kind.items():
            places = slice(None) if len(by_kind) == 1 else self._numbers == _NUMBERS[kind]
            values[0, places], values[1, places], names = KINDS[kind].figures(events)
            series[places] = np.array(names or 0, np.uint64) + np.uint64(2 * _NUMBERS[kind])

    def deliver(
        self, network: LiveNetwork, nodes: Indices, places: range, now: float, accepted: dict[str, int]
    ) -> None:
        """Hands those at these places that the gate has admitted to their detectors."""
        span = slice(places.start, places.stop)
        counted = self.columns.verdict[span] == COUNTED
        for kind in self._kinds:
            mine = counted if len(self._kinds) == 1 else counted & (self._numbers[span] == _NUMBERS[kind])
            if not len(at := places.start + mine.nonzero()[0]):
                continue
            admitted = self._at(at, nodes)
            # The gate has forgotten readings so old. One that a newer reading has overtaken may be a repeat, and
            # would change nothing.
            if admitted.time.min() < now - LATE_SECONDS:
                oldest = np.minimum(now - LATE_SECONDS, KINDS[kind].newest(network, admitted) - ROUND_SECONDS)
                self.columns.verdict[at[admitted.time < oldest]] = LATE
                admitted = self._at(at[admitted.time >= oldest], nodes)
            if len(admitted.time):
                accepted[kind.__name__.lower()] += len(admitted.time)
                KINDS[kind].deliver(network, admitted)

    def _at(self, at: np.ndarray, nodes: Indices) -> Admitted:
        def events(chosen: np.ndarray) -> list[Reading]:
            return [self.events[i] for i in at[chosen].tolist()]

        columns = self.columns
        return Admitted(nodes[at], columns.time[at], columns.values.take(at, 1), columns.series[at], events)

    def refused(self) -> list[tuple[Reading, int]]:
        verdict = self.columns.verdict
        return [(self.events[i], verdict[i]) for i in np.flatnonzero(verdict % _NOT_YET).tolist()]
