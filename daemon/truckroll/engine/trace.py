"""The recent past of the nodes that had something going on, for plots and explanations. Quiet steps leave no row."""

import numpy as np
from numpy.typing import NDArray

from truckroll_models.compiling import kernel
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.signals import Floats, Records
from truckroll_models.fleet.states import CLEAR, CONDITIONS, DARK, PING_PATTERNS

ROWS_A_NODE, FEWEST_ROWS, MOST_ROWS = 200, 20_000, 400_000

ROW = np.dtype(
    [
        ("name_hash", "u8"),
        ("time", "f8"),  # the step's end
        ("damage", "f4"),
        ("outage", "f4"),  # its own, or darkness that it inherits
        ("threshold", "f4"),
        ("sent", "f4"),
        ("lost", "f4"),
        ("callers", "f4"),
        ("storm", "f4"),
        ("inputs", "i4"),  # the node's context, without its plant
        # Likelihoods, each scaled so that the largest is 1.
        ("pings", "f4", PING_PATTERNS),
        ("calls", "f4", CONDITIONS),
        ("message", "f4", CONDITIONS),
    ]
)


def notable_nodes(after: Posterior, evidence: Records) -> NDArray[np.intp]:
    return _notable(after.damage, after.trouble, after.line, evidence)


@kernel
def _notable(damage: Floats, trouble: Floats, line: Floats, evidence: Records) -> NDArray[np.intp]:
    marked = np.empty(len(damage), np.bool_)
    for v in range(len(damage)):
        shares_trouble = line[v, DARK] > 0.5 or (evidence[v].lost > 0 and line[v, CLEAR] < 0.5)
        marked[v] = damage[v] > 0.01 or trouble[v] > 0.02 or evidence[v].callers > 0 or shares_trouble
    return np.flatnonzero(marked)


def _capacity(nodes: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, ROWS_A_NODE << max(0, nodes - 1).bit_length()))


class Trace:
    """A ring of rows, oldest overwritten first."""

    def __init__(self, nodes: int, rows: Records | None = None) -> None:
        self._ring = np.zeros(_capacity(nodes), ROW)
        kept = self._ring[:0] if rows is None else rows[-len(self._ring) :]
        self._ring[: len(kept)], self._written = kept, len(kept)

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

    def record(
        self,
        now: float,
        nodes: NDArray[np.intp],
        thresholds: Floats,
        after: Posterior,
        evidence: Records,
        name_hash: NDArray[np.uint64],
        region: NDArray[np.int32],
        contexts_a_plant: int,
    ) -> None:
        place = (self._ring, self._written, now, nodes, thresholds)
        _record(*place, evidence, name_hash, region, contexts_a_plant, after)
        self._written += len(nodes)


def row_so_far(now: float, threshold: float, present: Posterior, evidence: Records, contexts_a_plant: int) -> Records:
    """The row that the step under way would leave. `present` is from `Fleet.peek`, and `evidence` is the node's."""
    row, first = np.zeros(1, ROW), np.zeros(1, np.intp)
    unnamed, nearest_region = np.zeros(1, np.uint64), np.zeros(1, np.int32)
    _record(
        row, 0, float(now), first, np.array([threshold]), evidence, unnamed, nearest_region, contexts_a_plant, present
    )
    return row


@kernel
def _record(
    ring: Records,
    written: int,
    now: float,
    nodes: NDArray[np.intp],
    thresholds: Floats,
    evidence: Records,
    name_hash: NDArray[np.uint64],
    region: NDArray[np.int32],
    contexts_a_plant: int,
    after: Posterior,
) -> None:
    region_belief, pings, calls, message = after.region_belief, after.pings, after.calls, after.message
    for i, v in enumerate(nodes):
        row = ring[(written + i) % len(ring)]
        row.name_hash, row.time, row.threshold = name_hash[v], now, thresholds[i]
        row.damage, row.inputs = after.damage[v], after.context[v] % contexts_a_plant
        inherited = max(0.0, after.line[v, DARK] - after.dark[v])
        row.outage = min(1.0, after.outage[v] + inherited)
        row.sent, row.lost, row.callers = evidence[v].sent, evidence[v].lost, evidence[v].callers
        row.storm = region_belief[region[v], region_belief.shape[1] // 2 :].sum()
        for c in range(CONDITIONS):
            row.calls[c] = calls[v, c] / calls[v].max() if inherited < 0.5 else 1.0  # else they are about a node above
            row.message[c] = (message[v, 0, c] + message[v, 1, c]) / (2 * message[v].max())
        for pattern in range(PING_PATTERNS):
            row.pings[pattern] = pings[v, pattern] / pings[v].max()
