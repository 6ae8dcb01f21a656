"""The recent past of the sites that had something going on, for plots and explanations. Quiet steps leave no row."""

import numpy as np

from truckroll.engine.network import LiveNetwork, have_stopped
from truckroll_models.arrays import Flags, Floats, Indices, Records, Singles
from truckroll_models.compiling import kernel
from truckroll_models.fleet.detectors.counts import Counts
from truckroll_models.fleet.detectors.levels import Levels
from truckroll_models.fleet.detectors.pings import Pings
from truckroll_models.fleet.detectors.reports import Mains
from truckroll_models.fleet.signs import SIGNS, as_bytes
from truckroll_models.fleet.states import CLEAR, DARK, IN_OUTAGE, STATES

ROWS_A_NODE, FEWEST_ROWS, MOST_ROWS = 200, 20_000, 200_000
PLOTTED = [name for detector in (Pings, Counts, Levels, Mains) for name in detector.PLOTTED]

ROW = np.dtype(
    [
        ("name_hash", "u8"),
        ("time", "f8"),  # the step's end
        ("damage", "f4"),
        ("outage", "f4"),  # its own, or darkness that it inherits
        ("threshold", "f4"),
        ("storm", "f4"),
        ("plotted", "f4", len(PLOTTED)),
        ("message", "u2", STATES),  # a likelihood, as `_STEPS_A_NAT` times its negative logarithm
        ("signs", "u1", SIGNS.itemsize),
        ("sources", "u1"),
    ]
)
_STEPS_A_NAT = 900
_NOTABLE_TROUBLE = 0.05
_FADED_CALLER = 0.05  # of a fading count


def unpacked(likelihoods: np.ndarray) -> Floats:
    return np.asarray(np.exp(likelihoods / -_STEPS_A_NAT))


def _capacity(nodes: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, ROWS_A_NODE << max(0, nodes - 1).bit_length()))


class Trace:
    """A ring of rows, oldest overwritten first."""

    def __init__(self, nodes: int, rows: Records | None = None) -> None:
        self._ring = np.zeros(_capacity(nodes), ROW)
        kept = self._ring[:0] if rows is None else rows[-len(self._ring) :]
        self._written, self._places, self._kept = len(kept), np.zeros(0, np.intp), np.zeros(0, bool)
        self._ring["plotted"][: len(kept)] = np.nan
        for name in set(kept.dtype.names or ()) & set(ROW.names or ()):
            if kept.dtype[name] == ROW[name]:
                self._ring[name][: len(kept)] = kept[name]

    def resized(self, nodes: int) -> "Trace":
        return self if _capacity(nodes) == len(self._ring) else Trace(nodes, self.rows())

    def rows(self) -> Records:
        """All of them, oldest first."""
        head = self._written % len(self._ring)
        return self._ring[:head] if head == self._written else np.concatenate([self._ring[head:], self._ring[:head]])

    def complete_since(self) -> float | None:
        """The time of the oldest row, if older ones may have been overwritten."""
        return float(self._ring["time"][self._written % len(self._ring)]) if self._written >= len(self._ring) else None

    def rows_of(self, name_hash: np.uint64) -> Records:
        found = self._ring.compress(self._ring["name_hash"] == name_hash)
        return found.take(np.argsort(found["time"], kind="stable"))

    def begin(self, network: LiveNetwork, now: float) -> Indices:
        """Records the step. Returns the sites that have something going on."""
        fleet, least = network.fleet, min(0.01, network.policy.dispatch.threshold or 1)
        state, line, _, message = fleet.beliefs
        sites, self._kept = _notable(fleet.status, fleet.seen, line, fleet.graph.is_cpe, fleet.graph.sites, least, now)
        kept = sites[self._kept]
        self._places = (self._written + np.arange(len(kept))) % len(self._ring)
        if len(kept):
            known = (network.name_hash, as_bytes(fleet.signs), fleet.seen, fleet.status, state, line, message)
            _record(self._ring, self._places, now, kept, *known, _plotted(network, kept, now))
            self._written += len(kept)
        return sites

    def complete(self, thresholds: Floats) -> None:
        self._ring["threshold"][self._places] = thresholds[self._kept]


def _plotted(network: LiveNetwork, sites: Indices, now: float) -> Singles:
    figures, column = np.full((len(PLOTTED), len(sites)), np.nan, np.float32), 0
    for detector in network.fleet.watch.detectors:
        if detector.awake and detector.PLOTTED:
            figures[column : column + len(detector.PLOTTED)] = detector.plotted(sites, now)
        column += len(detector.PLOTTED)
    return figures


@kernel
def _notable(
    status: Records, seen: Records, line: Singles, is_cpe: Flags, sites: int, least: float, now: float
) -> tuple[Indices, Flags]:
    """The sites that have something going on, and which of them are worth a row.

    The belief in a site that says nothing drifts up, and thousands of those would crowd out the real faults."""
    found, is_kept, count = np.empty(sites, np.int32), np.zeros(sites, np.bool_), 0
    for v in range(sites):
        me = seen[v]
        troubled = (status[v].trouble > _NOTABLE_TROUBLE or line[v, CLEAR] < 0.5 or me.depth) and not is_cpe[v]
        if status[v].damage > least or troubled or me.callers:
            is_heard = me.heard_at > 0 and not have_stopped(me.heard_at, me.interval, now)
            shows = seen[me.owner].depth > 0 or me.no_mains_since > 0 or me.rang + me.callers > _FADED_CALLER
            found[count], is_kept[count], count = v, is_heard or shows, count + 1
    return found[:count], is_kept[:count]


@kernel
def _record(
    ring: Records,
    places: np.ndarray,
    now: float,
    sites: Indices,
    name_hash: np.ndarray,
    signs: np.ndarray,
    seen: Records,
    status: Records,
    state: Singles,
    line: Singles,
    message: Singles,
    plotted: Singles,
) -> None:
    for i, v in enumerate(sites):
        row, me = ring[places[i]], status[v]
        row.name_hash, row.time, row.storm, row.sources = name_hash[v], now, me.storm, seen[v].sources
        row.damage, row.outage = me.damage, max(0.0, line[v, DARK] - me.own_dark)
        for s in range(STATES):
            row.outage = min(1.0, row.outage + state[v, s] * IN_OUTAGE[s])
            row.message[s] = min(65_535.0, -np.log(message[v, s] + 1e-37) * _STEPS_A_NAT + 0.5)
        for column in range(signs.shape[1]):
            row.signs[column] = signs[v, column]
        for column in range(len(plotted)):
            row.plotted[column] = plotted[column, i]
