"""The whole network at a glance: each node's state, the worst first, as a list and as a map."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.engine import Engine
from truckroll.web.console.asking import Page, Paging
from truckroll.web.console.sharing import Shared
from truckroll_models.fleet.states import DAMAGE_OF, Damage, Sched

Nodes = NDArray[np.intp]

SUSPECT_FROM = 0.1  # P(Damage)
MOST_TILES = 60

_DAMAGED = (DAMAGE_OF != Damage.NONE).astype(float)


class State(IntEnum):
    """From harmless to worst."""

    UNWATCHED = 0  # no ping has ever been answered
    HEALTHY = 1
    STALE = 2  # its ping results have stopped
    LOSSY = 3
    SUSPECT = 4  # its pings are clean, yet it may be damaged
    DARK = 5
    DISPATCHED = 6


_STATE_NAMES = [state.name.lower() for state in State]


class NodeRow(Struct, omit_defaults=True):
    node: str
    state: str
    damage_probability: float
    subscribers: int
    parent: str | None = None
    below: int = 0
    troubled_below: int = 0
    flags: list[str] = []


class Group(Struct):
    """A node and the leaves that hang from it. Leaves without a parent form a group without a head."""

    head: NodeRow | None
    leaves: Page[NodeRow]


class _Beliefs(NamedTuple):
    damage: NDArray[np.float64]
    state: NDArray[np.uint8]
    own_trouble: Nodes  # the most at stake first
    subscribers_dark: int


def _read_beliefs(engine: Engine) -> _Beliefs:
    network, topology = engine.network, engine.topology
    nodes = slice(len(topology))
    memory, damage = network.fleet.memory[nodes], np.minimum(1, network.fleet.belief @ _DAMAGED)
    impaired, unanswered, suspect = memory["clear"] < 0.5, memory["dark_for"] > 0, damage >= SUSPECT_FROM
    dark = impaired & (unanswered | (memory["echo"] > 0.99))
    state = np.full(len(topology), State.HEALTHY, np.uint8)
    state[(memory["unheard"] == np.inf) | (unanswered & ~memory["answered"])] = State.UNWATCHED
    state[suspect] = State.SUSPECT
    state[impaired] = State.LOSSY
    state[dark] = State.DARK
    state[network.is_stale(nodes)] = State.STALE
    own = np.flatnonzero((suspect | (memory["trouble_for"] > 0)) & (state != State.STALE))
    own = own[np.argsort(-damage[own] * topology.behind[own], kind="stable")]
    return _Beliefs(damage, state, own, round(topology.subscribers[state == State.DARK].sum()))


def _search_texts(engine: Engine) -> list[str]:
    nodes = engine.topology.nodes
    return ["\n".join((n.name, *n.hosts, *n.circuits, *(text for _, text in n.details))).casefold() for n in nodes]


class Survey:
    """Beliefs as of the last step, and dispatches as of now."""

    def __init__(self, engine: Engine, shared: Shared) -> None:
        self._engine, self._shared, self._topology = engine, shared, engine.topology
        self._beliefs = shared.each_step(engine, _read_beliefs)
        self._state = self._beliefs.state.copy()
        self._state[engine.network.locate(engine.deciders.dispatcher.trucks)] = State.DISPATCHED
        self._troubled = np.flatnonzero(self._state > State.HEALTHY)
        stake = self._beliefs.damage[self._troubled] * self._topology.behind[self._troubled]
        self._severity = self._state[self._troubled] + stake / (1 + stake)  # by state, then by the subscribers at stake
        self.subscribers_dark = self._beliefs.subscribers_dark

    def counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self._state == state)) for state, name in enumerate(_STATE_NAMES)}

    def without_a_truck(self) -> Nodes:
        """Those with trouble of their own, the most at stake first."""
        own = self._beliefs.own_trouble
        return own.compress(self._state[own] != State.DISPATCHED)

    def children(self, parent: int, paging: Paging) -> Page[NodeRow]:
        """For -1, the nodes with no parent."""
        return self._page(self._worst_first(self._children(parent)), paging)

    def search(self, text: str, paging: Paging) -> Page[NodeRow]:
        wanted, texts = text.strip().casefold(), self._shared.each_table(self._engine, _search_texts)
        found = self._worst_first(np.array([i for i, known in enumerate(texts) if wanted in known], np.intp))
        exact = found == self._topology.index.get(text.strip(), -1)
        return self._page(np.concatenate([found[exact], found[~exact]]), paging)

    def map(self, top: int, paging: Paging) -> Page[Group]:
        """The worst groups get on the page, and their worst leaves into them. There, all keep the table's order."""
        topology, troubled = self._topology, self._troubled
        worst = np.full(len(topology) + 1, -1.0)  # by head; the last place stands for no head
        worst[topology.parent[topology.is_leaf]] = 0
        np.maximum.at(worst, np.where(topology.is_leaf[troubled], topology.parent[troubled], troubled), self._severity)
        scope = slice(0, None) if top < 0 else topology.below(top)
        heads = scope.start + np.flatnonzero(worst[scope] >= 0)
        chosen = np.sort(heads[np.argsort(-worst[heads], kind="stable")][paging.span]).tolist()
        tiles = MOST_TILES if len(heads) > 1 else 10 * MOST_TILES
        return Page(len(heads), [self._group(head if head < len(topology) else -1, tiles) for head in chosen])

    def rows(self, nodes: Nodes) -> list[NodeRow]:
        topology, fleet, facts = self._topology, self._engine.network.fleet, self._engine.network.facts
        now, evidence, ends = self._engine.now or 0, fleet.evidence[nodes], topology.end[nodes]
        troubled = np.searchsorted(self._troubled, ends) - np.searchsorted(self._troubled, nodes, "right")
        any_muted = any(until > now for until in facts.muted_until.values())
        marks = np.column_stack([evidence["sched"] != Sched.NONE, evidence["alert"] > 0])
        columns = (
            nodes,
            self._state[nodes],
            self._beliefs.damage[nodes],
            topology.behind[nodes],
            ends,
            troubled,
            marks,
        )
        rows = []
        for i, state, damage, behind, end, below, (work, alert) in zip(*(c.tolist() for c in columns), strict=True):
            node = topology.nodes[i]
            muted = any_muted and self._engine.network.muted_until(i, now)
            no_mains = node.name in facts.mains_lost or facts.reported.get(node.name) == "power"
            flags = {"maintenance": work, "alert": alert, "no_mains": no_mains, "muted": muted}
            raised = [flag for flag, holds in flags.items() if holds]
            figures = (round(damage, 4), round(behind), node.parent, end - i - 1, below)
            rows.append(NodeRow(node.name, _STATE_NAMES[state], *figures, raised))
        return rows

    def _group(self, head: int, tiles: int) -> Group:
        children = self._children(head)
        leaves = children[self._topology.is_leaf[children]]
        shown = self.rows(np.sort(self._worst_first(leaves)[:tiles]))
        return Group(self.rows(np.array([head]))[0] if head >= 0 else None, Page(len(leaves), shown))

    def _page(self, nodes: Nodes, paging: Paging) -> Page[NodeRow]:
        return Page(len(nodes), self.rows(nodes[paging.span]))

    def _children(self, parent: int) -> Nodes:
        below = slice(0, None) if parent < 0 else self._topology.below(parent)
        return np.asarray(below.start + np.flatnonzero(self._topology.parent[below] == parent))

    def _worst_first(self, nodes: Nodes) -> Nodes:
        """By the worst at or below each. The untroubled keep their order."""
        spans = np.searchsorted(self._troubled, np.column_stack([nodes, self._topology.end[nodes]]))
        marked = spans[:, 1] > spans[:, 0]
        if not marked.any():
            return nodes
        first, last = spans[marked].min(), spans[marked].max()
        worst = np.maximum.reduceat(np.append(self._severity[first:last], 0), spans[marked].ravel() - first)[::2]
        return np.concatenate([nodes[marked][np.argsort(-worst, kind="stable")], nodes[~marked]])
