"""A `for:` rule, as Prometheus and Alertmanager run one. It reads what the engine's detectors saw, and no belief."""

import numpy as np

from truckroll.engine.holds import operators_hold
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.learning.bill import Truck
from truckroll_models.fleet.detectors.base import CHILDREN, DARK, Step

_INHIBITED_SECONDS = 300  # a node's alert stays inhibited for so long after a node above it is back


class Rule:
    """Sends one truck each time that a node has been dark for `wait` seconds, once nothing inhibits or mutes it."""

    def __init__(self, wait: float) -> None:
        self._wait = wait
        self._ticketed: set[str] = set()
        self.trucks: list[Truck] = []

    def review(self, network: LiveNetwork, step: Step) -> None:
        seen, names = network.fleet.seen[: len(network.topology)], network.topology.names
        # Unlike the engine, a rule takes unanswered pings for darkness even while the subscribers stay online.
        since = np.where(seen["depth"] == DARK, seen["since"], seen["unanswered_since"]) * ~network.topology.is_cpe
        # A node with no source of its own and one child only repeats that child, which has its own alert.
        dark = np.flatnonzero(since * ((seen["sources"] != CHILDREN) | (seen["children_alike"] > 1)))
        self._ticketed.intersection_update(names[node] for node in dark.tolist())
        is_firing = (since[dark] + self._wait <= step.end) & ~is_stale(seen[dark], step.end)
        for node in dark[is_firing & (seen["covered_at"][dark] + _INHIBITED_SECONDS <= step.end)].tolist():
            if names[node] not in self._ticketed and not operators_hold(network, node, step.end):
                time = max(float(since[node]) + self._wait, step.end - 60 * step.minutes)
                self._ticketed.add(names[node])
                self.trucks.append(Truck(time, (names[node],), step.end + 1))
