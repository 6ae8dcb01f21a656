"""The whole network at a glance: each node's state, the worst first, as a list and as a map."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.decisions import Dispatch, Notice, names_in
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


class Troubles:
    """Each node's state, from the beliefs as of the last step and the decisions as of now."""

    def __init__(self, view: View) -> None:
        topology, decisions, beliefs = view.topology, view.open_decisions(), view.beliefs()

        def numbers(names: Iterable[str]) -> list[int]:
            """Skips unknown names, since a decision can stay open after its node has left the table."""
            return [topology.index[name] for name in names if name in topology.index]

        jobs = [each for each in decisions if isinstance(each, Dispatch) and each.to is None]
        state, stakes = beliefs.state.copy(), beliefs.damage * topology.behind
        state[numbers(name for job in jobs for name in names_in(job))] = _SCHEDULED
        state[numbers(name for job in jobs if job.urgency != "scheduled" for name in names_in(job))] = _DISPATCHED
        self.beliefs, self.state, self.nodes = beliefs, state, np.flatnonzero(state > State.HEALTHY)
        self.severity = (state + stakes / (1 + stakes))[self.nodes]  # by state, then by the subscribers at stake
        self.counts = dict(zip(_STATE_NAMES, np.bincount(state, minlength=len(_STATE_NAMES)).tolist(), strict=True))
        self.subscribers_dark = round(beliefs.subscribers_dark.sum())
        self.last_seen_dark = round(beliefs.subscribers_dark[beliefs.state == State.LAST_SEEN_DARK].sum())

        without_a_truck = np.flatnonzero(beliefs.own_trouble & (state < _SCHEDULED) & (state > State.HEALTHY))
        shared = (each for each in decisions if isinstance(each, Notice) and each.topic in _SHARED_CAUSES)
        alone = without_a_truck[~np.isin(without_a_truck, numbers(name for each in shared for name in each.nodes))]
        self.waiting_alone: Nodes = alone[np.argsort(-stakes[alone], kind="stable")]  # the worst first
        self.waiting_together = len(without_a_truck) - len(alone)


class NodeStates:
    def __init__(self, view: View, cache: Cache) -> None:
        self._view, self._cache, self._topology = view, cache, view.topology
        troubles = cache.per_decision(view, Troubles)
        self._beliefs, self._state = troubles.beliefs, troubles.state
        self._troubled, self._severity = troubles.nodes, troubles.severity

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
