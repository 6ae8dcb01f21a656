"""The trucks that each side sends."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from truckroll.comparison.history import NodeHistory
from truckroll.comparison.spans import Span, outside
from truckroll.decisions import Dispatch
from truckroll.topology import Topology


class Truck(NamedTuple):
    time: float
    node: int
    until: float  # while its ticket is open, it answers for a new fault at the node too


def dispatched(dispatches: Iterable[Dispatch], topology: Topology) -> list[Truck]:
    trucks: dict[str, Truck] = {}
    for dispatch in dispatches:
        if dispatch.status == "open":
            trucks[dispatch.id] = Truck(dispatch.time.timestamp(), topology.index[dispatch.node], math.inf)
        elif dispatch.status == "resolved":
            trucks[dispatch.id] = trucks[dispatch.id]._replace(until=dispatch.time.timestamp())
    return list(trucks.values())


def by_rule(wait: float, nodes: Sequence[NodeHistory], topology: Topology) -> list[Truck]:
    """One truck for each time that a node has been dark for `wait` seconds.

    As in Alertmanager, the alert is held while maintenance or a mute covers the node or a node above it is dark, and
    goes out if it outlasts them.
    """
    trucks = []
    for number, node in enumerate(nodes):
        for start, end in () if topology.is_cpe[number] else node.dark:
            firing = [Span(start + wait, end)] if start + wait < end else []
            for held in (node.dark_above, node.planned, node.muted):
                firing = [part for span in firing for part in outside(span, held)]
            if firing:
                trucks.append(Truck(firing[0].start, number, end))
    return trucks
