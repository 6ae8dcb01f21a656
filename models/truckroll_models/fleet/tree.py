"""One pass up and one down the network, which takes all the chains through one step.

A vertex inherits a condition from its parent, makes it the worse of that and its own, and hands the result down, along
with its region's weather. Messages are therefore over (weather, condition). The pass multiplies the symbols'
likelihoods and knows nothing else of the detectors.
"""

from typing import NamedTuple

import numpy as np

from truckroll_models.arrays import Flags, Floats, Indices, Singles
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.states import CLEAR, CONDITIONS, LINE, STATES

# Thousands of children can outvote a state to below the smallest float, though the vertex's own ping requires it.
_FLOOR = 1e-150
# Nearly every vertex is healthy below a healthy parent. Leaving out what is rarer than these makes that case quick.
_DEAD, _RARE = 1e-11, 2e-3


class Tree(NamedTuple):
    """Vertices `0:sites` can be damaged. The rest are regions, and last the root. `order` has parents first."""

    parent: Indices
    order: Indices
    sites: int
    detached: Flags  # these inherit nothing

    def path_to(self, vertex: int) -> list[int]:
        """The vertices from this one up."""
        path = []
        while vertex >= 0:
            path.append(vertex)
            vertex = int(self.parent[vertex])
        return path


class Likelihoods(NamedTuple):
    chances: Singles  # [slot, look, symbol]
    slots: Indices  # [vertex, table]; 0 where nothing was said
    symbols: np.ndarray  # [vertex, table], counting from 1; these are the first columns of the signs
    looks: Indices  # [table, inherited condition, state]


class Posterior(NamedTuple):
    state: Singles  # [vertex, state]
    line: Singles  # [vertex, condition]: what it hands down
    storm: Floats  # [vertex - sites]
    message: Singles  # [vertex, state]: all that the last step said of the vertex, as a likelihood


@inlined
def _predict(belief: Singles, moves: Singles, storm: float, out: Singles) -> None:
    """`storm` is negative for a site, whose prediction is for each weather by itself."""
    out[:] = 0
    for s in range(STATES):
        if belief[s] > _DEAD:
            for column in range(len(out)):
                out[column] += belief[s] * moves[s, column]
    if storm >= 0:
        for s in range(STATES):
            out[s] *= 1 - storm
            out[STATES + s] *= storm


@inlined
def _speaking(said: Likelihoods, v: int, tables: Indices, by_look: Singles) -> int:
    """Lists the tables whose symbol was spoken, each with its likelihood by look."""
    count = 0
    for t in range(said.slots.shape[1]):
        if said.slots[v, t]:
            for look in range(by_look.shape[1]):
                by_look[count, look] = said.chances[said.slots[v, t], look, said.symbols[v, t] - 1]
            tables[count], count = t, count + 1
    return count


@inlined
def _fit_all(by_look: Singles, looks: Indices, speaking: Indices, count: int, inherited: int, out: Floats) -> None:
    out[:] = 1
    for i in range(count):
        picks = looks[speaking[i], inherited]
        for s in range(STATES):
            out[s] *= by_look[i, np.uint32(picks[s])]


@kernel
def step(tree: Tree, moves: Singles, slots: Indices, said: Likelihoods, beliefs: Posterior) -> float:
    """Predicts and conditions `beliefs` in place, but `storm` comes predicted. Returns the log-likelihood.

    `moves[slot, before]` has the next state in calm weather and, in the columns beside those, in a storm.
    """
    parent, order, sites, detached = tree
    looks, (state, line, storm, message) = said.looks, beliefs
    below = np.zeros((len(parent), 2, CONDITIONS))  # the children's word, as logs; then the vertex's own posterior
    up, inner = np.empty((len(parent), 2, CONDITIONS)), np.zeros(len(parent), np.bool_)
    predicted, speaking = np.empty(2 * STATES, np.float32), np.empty(len(looks), np.int32)
    fit, word, live = np.empty(STATES), np.empty((2, CONDITIONS)), np.empty(STATES, np.int32)
    share, by_look = np.empty((2, STATES)), np.empty((len(looks), said.chances.shape[1]), np.float32)
    log_likelihood = 0.0

    for place in range(len(order) - 1, -1, -1):
        v = order[place]
        _predict(state[v], moves[slots[v]], storm[v - sites] if v >= sites else -1.0, predicted)
        count = _speaking(said, v, speaking, by_look)
        if inner[v]:
            log_likelihood += _exponentiate(below[v])
        for w in range(2):
            for c in range(CONDITIONS):
                word[w, c] = below[v, w, c] if inner[v] else 1.0
        _fit_all(by_look, looks, speaking, count, CLEAR, fit)
        calm = stormy = 1e-300
        for s in range(STATES):
            share[0, s] = predicted[s] * fit[s] * word[0, LINE[CLEAR, s]]
            share[1, s] = predicted[STATES + s] * fit[s] * word[1, LINE[CLEAR, s]]
            calm, stormy = calm + share[0, s], stormy + share[1, s]

        everything, lives = parent[v] < 0 or line[parent[v], CLEAR] < 0.99, 0
        live_calm = live_stormy = 1e-300
        for s in range(STATES):
            likely = share[0, s] > _RARE * calm or share[1, s] > _RARE * stormy
            if everything or likely or predicted[s] + predicted[STATES + s] > 10 * _RARE:
                live[lives], lives = s, lives + 1
                live_calm, live_stormy = live_calm + share[0, s], live_stormy + share[1, s]
        up[v, 0, CLEAR], up[v, 1, CLEAR] = calm, stormy
        for inherited in range(1, CONDITIONS):
            in_calm = in_storm = 0.0
            for j in range(lives):
                s, product = live[j], 1.0
                for i in range(count):
                    product *= by_look[i, np.uint32(looks[speaking[i], inherited, s])]
                in_calm += predicted[s] * product * word[0, LINE[inherited, s]]
                in_storm += predicted[STATES + s] * product * word[1, LINE[inherited, s]]
            up[v, 0, inherited], up[v, 1, inherited] = in_calm * calm / live_calm, in_storm * stormy / live_stormy

        if v >= sites:  # a region's weather is its own
            for inherited in range(CONDITIONS):
                up[v, 0, inherited] = up[v, 1, inherited] = up[v, 0, inherited] + up[v, 1, inherited]
        if parent[v] < 0 or detached[v]:
            log_likelihood += np.log(up[v, 0, CLEAR])
        else:
            inner[parent[v]] = True
            for w in range(2):
                for inherited in range(CONDITIONS):
                    below[parent[v], w, inherited] += np.log(up[v, w, inherited] + 1e-305)

    above, posterior, heard = np.empty((2, CONDITIONS)), np.empty((2, CONDITIONS)), np.empty(STATES)
    for v in order:
        for w in range(2):
            for c in range(CONDITIONS):
                handed = 1.0 * (c == CLEAR and w == 0) if parent[v] < 0 or detached[v] else below[parent[v], w, c]
                above[w, c] = handed / (up[v, w, c] + 1e-305)
                word[w, c], posterior[w, c] = below[v, w, c] if inner[v] else 1.0, 0.0
        if v >= sites:
            for c in range(CONDITIONS):
                above[0, c] = above[1, c] = above[0, c] + above[1, c]
        _predict(state[v], moves[slots[v]], storm[v - sites] if v >= sites else -1.0, predicted)
        count = _speaking(said, v, speaking, by_look)
        heard[:] = share[0] = 0
        for inherited in range(CONDITIONS):
            weight = above[0, inherited] * up[v, 0, inherited] + above[1, inherited] * up[v, 1, inherited]
            if inherited == CLEAR or weight > _RARE:
                _fit_all(by_look, looks, speaking, count, inherited, fit)
                for s in range(STATES):
                    c = LINE[inherited, s]
                    calm, stormy = above[0, inherited] * word[0, c], above[1, inherited] * word[1, c]
                    heard[s] += fit[s] * (calm + stormy)
                    calm, stormy = calm * fit[s] * predicted[s], stormy * fit[s] * predicted[STATES + s]
                    share[0, s] += calm + stormy
                    posterior[0, c] += calm
                    posterior[1, c] += stormy
        total = stormy = loudest = 0.0
        for c in range(CONDITIONS):
            total, stormy = total + posterior[0, c] + posterior[1, c], stormy + posterior[1, c]
        if not 0 < total < np.inf:  # the impossible was seen, and teaches nothing
            posterior[:] = 0
            posterior[0, CLEAR] = total = 1
            heard[:] = 1
            for s in range(STATES):
                share[0, s] = state[v, s]
        for s in range(STATES):
            loudest = max(loudest, heard[s])
        scale, volume = 1 / total, 1 / loudest
        for s in range(STATES):
            belief, word_on_it = share[0, s] * scale, heard[s] * volume
            state[v, s], message[v, s] = belief if belief > 1e-25 else 0, word_on_it if word_on_it > 1e-30 else 0
        for c in range(CONDITIONS):
            line[v, c] = max(1e-25, (posterior[0, c] + posterior[1, c]) * scale)
            if inner[v]:
                below[v, 0, c], below[v, 1, c] = posterior[0, c] * scale, posterior[1, c] * scale
        if v >= sites:
            storm[v - sites] = stormy * scale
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
            logs[w, c] = max(_FLOOR, np.exp(logs[w, c] - top))
    return float(top)
