"""The whole network at a glance: each node's state, the worst first, as a list and as a map."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.decisions import Dispatch, Notice
from truckroll.engine.view import State, View
from truckroll.web.cache import Cache
from truckroll.web.console.paging import Page, Paging
from truckroll.web.console.search import Index

Nodes = NDArray[np.intp]

TILES_A_GROUP, TILES_ALONE = 60, 600

_SHARED_CAUSES = ("common_cause", "mains", "storm")
_SCHEDULED, _DISPATCHED = max(State) + 1, max(State) + 2
_STATE_NAMES = [*(state.name.lower() for state in State), "scheduled", "dispatched"]


class NodeRow(Struct, omit_defaults=True):
    node: str
    state: str
    damage_probability: float
    subscribers: int
    parent: str | None = None
    below: int = 0
    troubled_below: int = 0
    flags: list[str] = []
    host: str | None = None  # the first of its hosts
    matched: list[str] = []  # in a search, the cells that have a word of it
    exact: bool = False


class Group(Struct):
    """A node and the leaves that hang from it. Leaves without a parent form a group without a head."""

    head: NodeRow | None
    leaves: Page[NodeRow]


class NodeStates:
    """Beliefs as of the last step, and dispatches as of now."""

    def __init__(self, view: View, cache: Cache) -> None:
        self._view, self._cache, self._topology = view, cache, view.topology
        self._beliefs = cache.per_step(view, View.beliefs)
        self._state = self._beliefs.state.copy()
        jobs = [each for each in view.open_decisions() if isinstance(each, Dispatch) and each.to is None]
        served = [(node, job.urgency) for job in jobs for node in (job.node, *job.nodes)]
        self._state[self._numbers(node for node, _ in served)] = _SCHEDULED
        self._state[self._numbers(node for node, urgency in served if urgency != "scheduled")] = _DISPATCHED
        self._troubled = np.flatnonzero(self._state > State.HEALTHY)
        stake = self._beliefs.damage[self._troubled] * self._topology.behind[self._troubled]
        self._severity = self._state[self._troubled] + stake / (1 + stake)  # by state, then by the subscribers at stake
        self.subscribers_dark = round(self._beliefs.subscribers_dark.sum())
        self.last_seen_dark = round(self._beliefs.subscribers_dark[self._beliefs.state == State.LAST_SEEN_DARK].sum())

    def counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self._state == state)) for state, name in enumerate(_STATE_NAMES)}

    def without_a_truck(self) -> tuple[Nodes, int]:
        """The nodes that wait with trouble of their own, worst first, and how many more are in a shared notice."""
        waiting = self._beliefs.own_trouble & (self._state < _SCHEDULED) & (self._state > State.HEALTHY)
        in_all = np.count_nonzero(waiting)
        for notice in self._view.open_decisions():
            if isinstance(notice, Notice) and notice.topic in _SHARED_CAUSES:
                waiting[self._numbers(notice.nodes)] = False
        own = np.flatnonzero(waiting)
        stakes = self._beliefs.damage[own] * self._topology.behind[own]
        return own[np.argsort(-stakes, kind="stable")], int(in_all) - len(own)

    def children(self, parent: int, paging: Paging) -> Page[NodeRow]:
        """For -1, the nodes with no parent."""
        return self._page(self._worst_first(self._children(parent)), paging)

    def search(self, text: str, paging: Paging) -> Page[NodeRow]:
        """Exact matches first."""
        index = self._cache.per_table(self._view, Index)
        found, exact = self._worst_first(np.array(index.containing(text), np.intp)), set(index.exactly(text))
        first = np.isin(found, list(exact))
        page = self._page(np.concatenate([found[first], found[~first]]), paging)
        for row in page.items:
            node = self._topology.index[row.node]
            row.matched, row.exact = index.matched(node, text), node in exact
        return page

    def map(self, top: int, paging: Paging) -> Page[Group]:
        """The groups by their worst state, each with its worst leaves. Equals keep the table's order."""
        topology, troubled = self._topology, self._troubled
        worst = np.full(len(topology) + 1, -1.0)  # by head; the last entry stands for no head
        worst[topology.parent[topology.is_leaf]] = 0
        np.maximum.at(worst, np.where(topology.is_leaf[troubled], topology.parent[troubled], troubled), self._severity)
        scope = slice(0, None) if top < 0 else topology.below(top)
        heads = scope.start + np.flatnonzero(worst[scope] >= 0)
        page = np.sort(heads[np.argsort(-worst[heads], kind="stable")][paging.indices])
        chosen = page[np.argsort(-worst[page].astype(int), kind="stable")].tolist()
        tiles = slice(TILES_A_GROUP if len(heads) > 1 else TILES_ALONE)
        return Page(len(heads), [self.group(head if head < len(topology) else -1, tiles) for head in chosen])

    def rows(self, nodes: Nodes) -> list[NodeRow]:
        topology, beliefs, ends = self._topology, self._beliefs, self._topology.end[nodes]
        troubled = np.searchsorted(self._troubled, ends) - np.searchsorted(self._troubled, nodes, "right")
        return [
            NodeRow(
                node=topology.names[node],
                state=_STATE_NAMES[self._state[node]],
                damage_probability=round(float(beliefs.damage[node]), 4),
                subscribers=round(topology.behind[node]),
                parent=topology.nodes[node].parent,
                below=end - node - 1,
                troubled_below=below,
                host=next(iter(topology.nodes[node].hosts), None),
                flags=[flag for flag, raised in self._flags.items() if raised[node]],
            )
            for node, end, below in zip(nodes.tolist(), ends.tolist(), troubled.tolist(), strict=True)
        ]

    @cached_property
    def _flags(self) -> dict[str, NDArray[np.bool_]]:
        muted, held = np.zeros((2, len(self._topology)), bool)
        for hold in self._view.holds():
            node = self._topology.index[hold.node]
            if hold.kind == "mute":
                muted[self._topology.below(node)] = True
            else:
                held[node] = True
        return self._beliefs.flags | {"muted": muted, "held": held}

    def group(self, head: int, tiles: slice) -> Group:
        children = self._children(head)
        leaves = children[self._topology.is_leaf[children]]
        shown = self.rows(np.sort(self._worst_first(leaves)[tiles]))
        return Group(self.rows(np.array([head]))[0] if head >= 0 else None, Page(len(leaves), shown))

    def _numbers(self, names: Iterable[str]) -> list[int]:
        """Skips unknown names, since a decision can stay open after its node has left the table."""
        return [self._topology.index[name] for name in names if name in self._topology.index]

    def _page(self, nodes: Nodes, paging: Paging) -> Page[NodeRow]:
        return Page(len(nodes), self.rows(nodes[paging.indices]))

    def _children(self, parent: int) -> Nodes:
        below = slice(0, None) if parent < 0 else self._topology.below(parent)
        return np.asarray(below.start + np.flatnonzero(self._topology.parent[below] == parent))

    def _worst_first(self, nodes: Nodes) -> Nodes:
        """Sorts the nodes by the worst state at or below each. Those with no trouble keep their order."""
        spans = np.searchsorted(self._troubled, np.column_stack([nodes, self._topology.end[nodes]]))
        marked = spans[:, 1] > spans[:, 0]
        if not marked.any():
            return nodes
        first, last = spans[marked].min(), spans[marked].max()
        worst = np.maximum.reduceat(np.append(self._severity[first:last], 0), spans[marked].ravel() - first)[::2]
        return np.concatenate([nodes[marked][np.argsort(-worst, kind="stable")], nodes[~marked]])
