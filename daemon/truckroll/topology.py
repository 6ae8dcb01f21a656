"""The network as a forest of nodes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.errors import BadSetup

DEFAULT_SUBSCRIBERS = 100
MAX_NODES = 1_000_000
MAX_DEPTH = 200


class Node(Struct, frozen=True, omit_defaults=True, gc=False):
    """One row of the node table."""

    name: str
    parent: str | None = None
    subscribers: int | None = None
    plant: str = ""
    role: Literal["", "region", "cpe"] = ""
    hosts: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    circuits: tuple[str, ...] = ()
    details: tuple[tuple[str, str], ...] = ()  # columns that are passed on in decisions
    backup: str | None = None  # a second node that it is linked to
    hourly_cost: float | None = None  # of an hour without service for those attached here
    shares: tuple[str, ...] = ()  # the cards, cables, ducts and power lines that it has in common with other nodes
    max_wait_minutes: float | None = None  # the longest that its outage may wait for a truck


class BadNode(BadSetup):
    """The nodes do not form a forest. `node` lets a reader add the line."""

    def __init__(self, node: str, cause: str) -> None:
        super().__init__(cause)
        self.node = node


class Topology:
    """Nodes numbered depth first, so that node `i` and all below it are the range `i:end[i]`.

    With no nodes it stands for "no node table", and the engine learns nodes from the events.
    """

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = _depth_first(list(nodes))
        self.names = [node.name for node in self.nodes]
        self.index = {name: i for i, name in enumerate(self.names)}
        parents = [-1 if node.parent is None else self.index[node.parent] for node in self.nodes]
        ends = list(range(1, len(parents) + 1))
        for i in reversed(range(len(parents))):
            if parents[i] >= 0:
                ends[parents[i]] = max(ends[parents[i]], ends[i])
        self.parent = np.array(parents, np.int32)
        self.end = np.array(ends, np.int32)
        self.is_leaf = self.end == np.arange(1, len(parents) + 1)
        self.is_cpe = np.array([node.role == "cpe" for node in self.nodes], bool)
        self.is_region = np.array([node.role == "region" for node in self.nodes], bool)
        self.is_region |= (self.parent < 0) & ~self.is_leaf
        stated = np.array([-1 if node.subscribers is None else node.subscribers for node in self.nodes], float)
        self.subscribers = np.where(stated >= 0, stated, np.where(self.is_cpe, 1, self.is_leaf * DEFAULT_SUBSCRIBERS))
        self.behind = self.total_below(self.subscribers)  # the subscribers at and below each node

    def __len__(self) -> int:
        return len(self.nodes)

    def below(self, node: int) -> slice:
        """The node and all below it."""
        return slice(node, int(self.end[node]))

    def children(self, node: int) -> Iterator[int]:
        """The nodes directly below `node`; for -1, those with no parent."""
        child, end = node + 1, len(self) if node < 0 else self.end[node]
        while child < end:
            yield child
            child = int(self.end[child])

    def lineage(self, node: int) -> list[int]:
        """The path from the top of the tree down to the node."""
        path = []
        while node >= 0:
            path.append(node)
            node = int(self.parent[node])
        return path[::-1]

    def total_below(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each node, the sum of `values` over it and all below it."""
        running = np.concatenate([[0.0], np.cumsum(values)])
        return np.asarray(running[self.end] - running[:-1])

    @cached_property
    def region(self) -> NDArray[np.int32]:
        """The nearest region at or above each node, or -1 for the implicit one."""
        region = np.full(len(self), -1, np.int32)
        for node in np.flatnonzero(self.is_region).tolist():
            region[self.below(node)] = node
        return region

    def regions_touched(self, node: int) -> tuple[str, ...]:
        """The names of the regions that the node is in or feeds."""
        above = [i for i in self.lineage(node)[:-1] if self.is_region[i]]
        fed = node + np.flatnonzero(self.is_region[self.below(node)])
        return tuple(self.names[i] for i in (*above, *fed))


def _depth_first(nodes: list[Node]) -> list[Node]:
    if len(nodes) > MAX_NODES:
        raise BadSetup(f"there are {len(nodes):,} nodes, and the limit is {MAX_NODES:,}")
    by_name = {node.name: node for node in nodes}
    if len(by_name) < len(nodes):
        [(name, count)] = Counter(node.name for node in nodes).most_common(1)
        raise BadNode(name, f"the node {name!r} is listed {count} times")
    children: dict[str | None, list[Node]] = {}
    for node in reversed(nodes):
        if node.parent is not None and node.parent not in by_name:
            raise BadNode(node.name, f"the node {node.name!r} has an unknown parent, {node.parent!r}")
        if node.backup is not None and (node.backup not in by_name or node.backup == node.name):
            raise BadNode(node.name, f"the backup of {node.name!r} must be another node of the table: {node.backup!r}")
        children.setdefault(node.parent, []).append(node)
    ordered = []
    stack = [(node, 1) for node in children.pop(None, [])]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise BadNode(node.name, f"the node {node.name!r} is more than {MAX_DEPTH} levels deep, which is the limit")
        ordered.append(node)
        if node.name in children:
            stack.extend((child, depth + 1) for child in children.pop(node.name))
    if children:
        cycle = _cycle_above(next(iter(children)), by_name)
        raise BadNode(cycle[0], f"the parents form a cycle: {' -> '.join(cycle[:20])}")
    return ordered


def _cycle_above(name: str | None, by_name: dict[str, Node]) -> list[str]:
    seen: dict[str, int] = {}
    while name is not None and name not in seen:
        seen[name] = len(seen)
        name = by_name[name].parent
    assert name is not None  # a node that no root reaches hangs from a cycle
    return [*list(seen)[seen[name] :], name]
