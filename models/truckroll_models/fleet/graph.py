"""The vertices of a network, and the tree that joins them just now."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from truckroll_models.arrays import Flags, Floats, Indices
from truckroll_models.compiling import kernel
from truckroll_models.fleet.rings import TOP, find_rings
from truckroll_models.fleet.tree import Tree


class Layout(NamedTuple):
    """A node table, with parents before their children."""

    names: Sequence[str]
    parent: Indices
    backup: Indices  # -1 for none
    is_region: Flags
    is_cpe: Flags
    subscribers: Floats
    plants: Sequence[str]
    shares: Mapping[str, Sequence[int]] = {}  # the nodes that have each card, cable or duct in common


class Graph:
    """Its vertices: the nodes, the spans of rings, a region above each marked node, one for the rest, the root."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.nodes = layout, len(layout.parent)
        self.spans, self.rings = find_rings(layout.parent, layout.backup)
        self.sites, self.heads = self.nodes + len(self.spans), np.flatnonzero(layout.is_region)
        self.root = self.sites + len(self.heads) + 1
        self.vertices = self.root + 1
        self.sharing = {name: nodes for name, nodes in layout.shares.items() if len(nodes) > 1}
        self.ring_members = np.array([member for ring in self.rings for member in ring.members], np.intp)
        self.subscribers, self.is_cpe = self.padded(layout.subscribers), self.padded(layout.is_cpe)

        # A node's place in the tree is taken by its region, if it has one.
        self._place = np.arange(self.vertices, dtype=np.int32)
        self._place[self.heads] = np.arange(self.sites, self.root - 1)
        parent = np.full(self.vertices, self.root, np.int32)
        parent[self.root], parent[self.heads] = -1, self._place[self.heads]
        self._hang(parent, np.arange(self.nodes), layout.parent)
        parent[self.nodes : self.sites] = [upper for upper, _ in self.spans]
        self.listed_parent = parent.copy()
        self.region = np.arange(self.vertices, dtype=np.int32)  # the vertex of each one's region
        while (climbing := self.region < self.sites).any():
            self.region[climbing] = parent[self.region[climbing]]
        # A subscriber's device speaks for its parent through the count of those online, and not through the tree.
        self.tree = Tree(parent, parent, self.sites, self.is_cpe)
        self._failed: list[dict[int, float] | None] = [None] * len(self.rings)
        self.rewire({}, always=True)

    def padded(self, by_node: np.ndarray) -> np.ndarray:
        """The same by vertex."""
        return np.concatenate([by_node, np.zeros(self.vertices - self.nodes, by_node.dtype)])

    def rewire(self, failed_since: Mapping[int, float], always: bool = False) -> None:
        """Hangs the members of rings where these failures leave them."""
        parent = self.tree.parent
        for i, ring in enumerate(self.rings):
            failed = {member: failed_since[member] for member in failed_since.keys() & ring.links.keys()}
            if failed != self._failed[i]:
                self._failed[i], wiring, always = failed, ring.wire(failed), True
                self._hang(parent, np.array(list(wiring)), np.array(list(wiring.values())))
        if always:
            depth = _depths(parent)
            self.tree = self.tree._replace(order=np.argsort(depth, kind="stable").astype(np.int32))
            self.behind = self.total_below(self.subscribers)

    def total_below(self, values: Floats) -> Floats:
        """For each vertex, the sum over it and all that it alone connects."""
        return _total_below(self.tree.parent, self.tree.order, values.astype(float))

    def _hang(self, parent: Indices, sites: np.ndarray, above: np.ndarray) -> None:
        places = self._place[sites]
        parent[places] = np.where(above != TOP, above, np.where(places == sites, self.root - 1, self.root))


def _depths(parent: Indices) -> Indices:
    depth, ancestor = (parent >= 0).astype(np.int32), np.where(parent >= 0, parent, np.arange(len(parent)))
    while depth[ancestor].any():  # each round doubles the stride
        depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
    return depth


@kernel
def _total_below(parent: Indices, order: Indices, total: Floats) -> Floats:
    for place in range(len(order) - 1, 0, -1):
        total[parent[order[place]]] += total[order[place]]
    return total
