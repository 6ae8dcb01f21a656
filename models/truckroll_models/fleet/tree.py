"""One pass up and one down the network, which joins all the chains for one step.

A vertex is a node or a region. It inherits a line condition from its parent, makes it the worse of that and its own,
and hands the result down, along with its region's weather. Messages are therefore over (weather, condition).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.states import CLEAR, CONDITIONS, PING_PATTERN, WORST

Floats = NDArray[np.float64]

# The chance that a child escapes its parent's condition, because node tables are partly wrong.
LEAK = 1e-3
BYPASSED_LEAK = 0.9  # once it has been seen to
# Thousands of children can outvote a state to below the smallest float, though the vertex's own ping requires it.
_FLOOR = 1e-150


class Tree(NamedTuple):
    """Vertices `0:nodes` are the nodes, and the rest are regions. `order` lists parents before their children."""

    parent: NDArray[np.int32]
    order: NDArray[np.int32]
    nodes: int

    @classmethod
    def of(cls, parent: NDArray[np.int32], is_region: NDArray[np.bool_]) -> "Tree":
        """Puts a region above each marked node, and a last one above the parentless rest. Parents must come first."""
        nodes, heads = len(parent), np.flatnonzero(is_region)
        implicit = nodes + len(heads)
        above = np.concatenate([np.where(parent < 0, implicit, parent), parent[heads], [-1]])
        above[heads] = np.arange(nodes, implicit)
        order = np.argsort(np.concatenate([np.arange(nodes), heads - 0.5, [-1]]))
        return cls(above.astype(np.int32), order.astype(np.int32), nodes)

    def path_to(self, node: int) -> tuple[list[int], "Tree"]:
        """The vertices from `node` up, nodes first, and the tree that they form by themselves."""
        path = []
        while node >= 0:
            path.append(node)
            node = int(self.parent[node])
        vertices = sorted(path, key=lambda vertex: vertex >= self.nodes)
        place = {vertex: i for i, vertex in enumerate(vertices)}
        parent = np.array([place.get(self.parent[vertex], -1) for vertex in vertices], np.int32)
        order = np.array([place[vertex] for vertex in reversed(path)], np.int32)
        return vertices, Tree(parent, order, sum(vertex < self.nodes for vertex in path))

    def regions(self) -> NDArray[np.int32]:
        """The region of each vertex, counted from 0."""
        region = np.arange(len(self.parent), dtype=np.int32)
        while (climbing := region < self.nodes).any():
            region[climbing] = self.parent[region[climbing]]
        return region - np.int32(self.nodes)


@kernel
def join(
    parent: NDArray[np.int32],
    order: NDArray[np.int32],
    nodes: int,
    bypassed: NDArray[np.bool_],
    prior: Floats,
    pings: Floats,
    calls: Floats,
    message: Floats,
    line: Floats,
) -> float:
    """Returns the log-likelihood of the step's evidence, and fills `message` and `line`.

    prior[v, w, c]    P(own condition c | weather w) for a node, and P(w, c) for a region
    pings[v, p]       P(v's pings | ping pattern p); 1 for a region
    calls[v, c]       P(v's calls | line condition c); 1 for a region
    message[v, w, c]  what multiplies `prior` to give the posterior
    line[v, c]        the posterior of the line condition
    """
    below = np.zeros_like(prior)  # the children's word, as logs; then the vertex's own posterior
    up = np.empty_like(prior)
    log_likelihood = 0.0
    for v in order[::-1]:
        leak = BYPASSED_LEAK if bypassed[v] else LEAK
        log_likelihood += _exponentiate(below[v])
        for w in range(2):
            for inherited in range(CONDITIONS):
                total = 0.0
                for own in range(CONDITIONS):
                    c = WORST[inherited, own]
                    total += prior[v, w, own] * pings[v, PING_PATTERN[inherited, own]] * calls[v, c] * below[v, w, c]
                up[v, w, inherited] = total
        for inherited in range(CONDITIONS):
            if v >= nodes:  # a region's weather is its own
                up[v, 0, inherited] = up[v, 1, inherited] = up[v, 0, inherited] + up[v, 1, inherited]
            for w in range(2):
                up[v, w, inherited] += leak * (up[v, w, CLEAR] - up[v, w, inherited])
                if parent[v] >= 0:
                    below[parent[v], w, inherited] += np.log(up[v, w, inherited])
        if parent[v] < 0:
            log_likelihood += np.log(up[v, 0, CLEAR])

    above = np.empty((2, CONDITIONS))
    posterior = np.empty((2, CONDITIONS))
    for v in order:
        leak = BYPASSED_LEAK if bypassed[v] else LEAK
        for w in range(2):
            escaped = 0.0
            for c in range(CONDITIONS):
                handed = below[parent[v], w, c] if parent[v] >= 0 else 0.5 * (c == CLEAR)
                above[w, c] = (1 - leak) * handed / up[v, w, c]
                escaped += leak * handed / up[v, w, c]
            above[w, CLEAR] += escaped
        if v >= nodes:
            for c in range(CONDITIONS):
                above[0, c] = above[1, c] = above[0, c] + above[1, c]
        posterior[:] = 0
        for w in range(2):
            for own in range(CONDITIONS):
                total = 0.0
                for inherited in range(CONDITIONS):
                    c = WORST[inherited, own]
                    weight = above[w, inherited] * pings[v, PING_PATTERN[inherited, own]] * calls[v, c] * below[v, w, c]
                    total += weight
                    posterior[w, c] += weight * prior[v, w, own]
                message[v, w, own] = total
        for c in range(CONDITIONS):
            below[v, 0, c], below[v, 1, c] = posterior[0, c], posterior[1, c]
            line[v, c] = posterior[0, c] + posterior[1, c]
    return log_likelihood


@inlined
def _exponentiate(logs: Floats) -> float:
    """In place, scaled so that the largest is 1. Returns the log of the scale."""
    top = logs[0, 0]
    for w in range(2):
        for c in range(CONDITIONS):
            top = max(top, logs[w, c])
    for w in range(2):
        for c in range(CONDITIONS):
            logs[w, c] = 1.0 if logs[w, c] == top else max(_FLOOR, np.exp(logs[w, c] - top))
    return float(top)
