"""One pass up and one down the network, which takes all the chains through one step.

A vertex inherits a condition from its parent, makes it the worse of that and its own, and hands the result down, along
with its region's weather. Messages are therefore over (weather, condition). The pass multiplies the symbols'
likelihoods and knows nothing else of the detectors.

Indices are made unsigned in the inner loops, which spares Numba its test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from truckroll_models.arrays import Flags, Floats, Indices, Singles
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.states import CLEAR, CONDITIONS, LINE, STATES

# Thousands of children can outvote a state to below the smallest float, though the vertex's own ping requires it.
_FLOOR = 1e-150
# Nearly every vertex is healthy below a healthy parent. Leaving out what is rarer than these makes that case quick.
_DEAD, _RARE, _SURELY_CLEAR = 1e-11, 2e-3, 0.99
# Smaller numbers make single floats slow, and the last one keeps a sum of doubles above 0.
_LEAST_BELIEF, _LEAST_LIKELIHOOD, _TINY = 1e-25, 1e-30, 1e-300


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


class _Scratch(NamedTuple):
    """What is worked out for one vertex at a time."""

    tables: Indices  # those whose symbol was spoken,
    by_look: Singles  # and [table, look]: that symbol's likelihood
    fit: Floats  # [state]: the likelihood of all its symbols, under one inherited condition
    predicted: Singles  # [weather * STATES + state]
    joint: Floats  # [weather, state]
    likely: Indices  # states
    children: Floats  # [weather, condition that it hands down]: the likelihood of all that was seen below it
    inherits: Floats  # [weather, condition that it inherits]
    hands_down: Floats  # [weather, condition]: the posterior


@kernel
def step(tree: Tree, moves: Singles, slots: Indices, said: Likelihoods, beliefs: Posterior) -> float:
    """Predicts and conditions `beliefs` in place, but `storm` comes predicted. Returns the log-likelihood.

    `moves[slot, before]` has the next state in calm weather and, in the columns beside those, in a storm.
    """
    parent, order, sites, detached = tree
    state, line, storm, message = beliefs
    row, parents = np.zeros(len(parent), np.int32), 1  # row 0 is for all that have no children
    for v in range(len(parent)):
        if parent[v] >= 0 and not detached[v] and not row[parent[v]]:
            row[parent[v]], parents = parents, parents + 1
    # The product of a parent's messages from below is `products * exp(logs)`. Its posterior later takes that place.
    products, logs = np.empty((parents, 2, CONDITIONS)), np.empty((parents, 2, CONDITIONS))
    products[:], logs[:], up = 1, 0, np.empty((len(parent), 2, CONDITIONS))
    work, log_likelihood = _scratch(len(said.looks), said.chances.shape[1]), 0.0

    for place in range(len(order) - 1, -1, -1):
        v = order[place]
        _predict(state[v], moves[slots[v]], storm[v - sites] if v >= sites else -1.0, work.predicted)
        for s in range(STATES):  # the pass down finds the prediction here
            state[v, s], message[v, s] = work.predicted[s], work.predicted[STATES + s]
        if row[v]:
            log_likelihood += _rescale(products[row[v]], logs[row[v]])
        _copy(products, row[v], work.children)
        may_inherit = parent[v] < 0 or line[parent[v], CLEAR] < _SURELY_CLEAR
        log_likelihood += _send_up(work, said.looks, _list_spoken(said, v, work), may_inherit, v >= sites, up[v])
        if parent[v] < 0 or detached[v]:
            log_likelihood += np.log(up[v, 0, CLEAR])
        else:
            _multiply(products, logs, row[parent[v]], up[v])

    for v in order:
        _copy(products, row[v], work.children)
        _receive(work, products, 0 if parent[v] < 0 or detached[v] else row[parent[v]], up[v], v >= sites)
        _condition(work, said.looks, _list_spoken(said, v, work), up[v], state[v], message[v])
        for c in range(CONDITIONS):
            line[v, c] = max(_LEAST_BELIEF, work.hands_down[0, c] + work.hands_down[1, c])
            if row[v]:
                products[row[v], 0, c], products[row[v], 1, c] = work.hands_down[0, c], work.hands_down[1, c]
        if v >= sites:
            storm[v - sites] = _total(work.hands_down[1])
    return log_likelihood


@kernel
def _scratch(tables: int, looks: int) -> _Scratch:
    return _Scratch(
        np.empty(tables, np.int32),
        np.empty((tables, looks), np.float32),
        np.empty(STATES),
        np.empty(2 * STATES, np.float32),
        np.empty((2, STATES)),
        np.empty(STATES, np.int32),
        np.empty((2, CONDITIONS)),
        np.empty((2, CONDITIONS)),
        np.empty((2, CONDITIONS)),
    )


@inlined
def _predict(belief: Singles, moves: Singles, storm: float, out: Singles) -> None:
    """`storm` is negative for a site, whose prediction is for each weather by itself."""
    out[:] = 0
    for s in range(STATES):
        chance = belief[s]
        if chance > _DEAD:
            for column in range(len(out)):
                out[column] += chance * moves[s, column]
    if storm >= 0:
        for s in range(STATES):
            out[s] *= 1 - storm
            out[STATES + s] *= storm


@inlined
def _list_spoken(said: Likelihoods, v: int, work: _Scratch) -> int:
    """Fills `tables` and `by_look`, and returns how many tables there are."""
    count = 0
    for t in range(said.slots.shape[1]):
        if said.slots[v, t]:
            slot, symbol = np.uint32(said.slots[v, t]), np.uint32(said.symbols[v, t] - 1)
            for look in range(work.by_look.shape[1]):
                work.by_look[count, look] = said.chances[slot, look, symbol]
            work.tables[count], count = t, count + 1
    return count


@inlined
def _fit(work: _Scratch, looks: Indices, spoken: int, inherited: int) -> None:
    work.fit[:] = 1
    for i in range(spoken):
        picks = looks[work.tables[i], inherited]
        for s in range(STATES):
            work.fit[s] *= work.by_look[i, np.uint32(picks[s])]


@inlined
def _send_up(work: _Scratch, looks: Indices, spoken: int, may_inherit: bool, is_region: bool, up: Floats) -> float:
    """Writes `up[weather, inherited]`: P(all that was seen at and below the vertex). Returns the log of its scale."""
    predicted, joint, children, seen = work.predicted, work.joint, work.children, work.inherits
    _fit(work, looks, spoken, CLEAR)
    calm = stormy = likely_calm = likely_stormy = _TINY
    for s in range(STATES):
        joint[0, s] = predicted[s] * work.fit[s] * children[0, LINE[CLEAR, s]]
        joint[1, s] = predicted[STATES + s] * work.fit[s] * children[1, LINE[CLEAR, s]]
        calm, stormy = calm + joint[0, s], stormy + joint[1, s]
    seen[0, CLEAR], seen[1, CLEAR], likely = calm, stormy, 0
    for s in range(STATES):
        is_likely = joint[0, s] > _RARE * calm or joint[1, s] > _RARE * stormy
        if may_inherit or is_likely or predicted[s] + predicted[STATES + s] > 10 * _RARE:
            work.likely[likely], likely = s, likely + 1
            likely_calm, likely_stormy = likely_calm + joint[0, s], likely_stormy + joint[1, s]
    for inherited in range(1, CONDITIONS):
        in_calm = in_storm = 0.0
        for j in range(likely):
            state, fit = np.uint32(work.likely[j]), 1.0
            for i in range(spoken):
                fit *= work.by_look[i, np.uint32(looks[np.uint32(work.tables[i]), inherited, state])]
            in_calm += predicted[state] * fit * children[0, np.uint32(LINE[inherited, state])]
            in_storm += predicted[STATES + state] * fit * children[1, np.uint32(LINE[inherited, state])]
        seen[0, inherited], seen[1, inherited] = in_calm * (calm / likely_calm), in_storm * (stormy / likely_stormy)
    if is_region:
        _forget_the_weather(seen)
    scale = _largest(seen)
    for w in range(2):
        for c in range(CONDITIONS):
            up[w, c] = max(_FLOOR, seen[w, c] * (1 / scale))
    return float(np.log(scale))


@inlined
def _receive(work: _Scratch, posteriors: Floats, parent_row: int, up: Floats, is_region: bool) -> None:
    """Fills `inherits` with the parent's posterior, less what the vertex itself has told it."""
    for w in range(2):
        for c in range(CONDITIONS):
            handed = posteriors[parent_row, w, c] if parent_row else 1.0 * (c == CLEAR and w == 0)
            work.inherits[w, c] = handed / up[w, c]
    if is_region:
        _forget_the_weather(work.inherits)


@inlined
def _condition(work: _Scratch, looks: Indices, spoken: int, up: Floats, state: Singles, message: Singles) -> None:
    """`state` and `message` come with the predictions for calm and storm. Also fills `hands_down`."""
    above, children, hands_down = work.inherits, work.children, work.hands_down
    belief, likelihood = work.joint[0], work.joint[1]
    work.joint[:] = hands_down[:] = 0
    for inherited in range(CONDITIONS):
        if (
            inherited == CLEAR
            or above[0, inherited] * up[0, inherited] + above[1, inherited] * up[1, inherited] > _RARE
        ):
            _fit(work, looks, spoken, inherited)
            for s in range(STATES):
                line = np.uint32(LINE[inherited, s])
                calm = above[0, inherited] * children[0, line] * work.fit[s]
                stormy = above[1, inherited] * children[1, line] * work.fit[s]
                likelihood[s] += calm + stormy
                belief[s] += calm * state[s] + stormy * message[s]
                hands_down[0, line] += calm * state[s]
                hands_down[1, line] += stormy * message[s]
    total = _total(hands_down[0]) + _total(hands_down[1])
    if not 0 < total < np.inf:  # the impossible was seen, and teaches nothing
        hands_down[:], message[:] = 0, 1
        hands_down[0, CLEAR] = 1
        return
    largest = 0.0
    for s in range(STATES):
        largest = max(largest, likelihood[s])
    for s in range(STATES):
        chance, weight = belief[s] * (1 / total), likelihood[s] * (1 / largest)
        state[s], message[s] = chance if chance > _LEAST_BELIEF else 0, weight if weight > _LEAST_LIKELIHOOD else 0
    for c in range(CONDITIONS):
        hands_down[0, c], hands_down[1, c] = hands_down[0, c] * (1 / total), hands_down[1, c] * (1 / total)


@inlined
def _forget_the_weather(message: Floats) -> None:
    """A region's weather is its own, so it neither hears of its parent's nor tells of its own."""
    for c in range(CONDITIONS):
        message[0, c] = message[1, c] = message[0, c] + message[1, c]


@inlined
def _multiply(products: Floats, logs: Floats, row: int, message: Floats) -> None:
    """Logarithms are slow, so one is taken only when a product is about to underflow."""
    for w in range(2):
        for c in range(CONDITIONS):
            products[row, w, c] *= message[w, c]
            if products[row, w, c] < _FLOOR:
                logs[row, w, c], products[row, w, c] = logs[row, w, c] + np.log(products[row, w, c]), 1


@inlined
def _rescale(product: Floats, logs: Floats) -> float:
    """Takes the logs into the product, scaled so that the largest is 1. Returns the log of the scale."""
    for w in range(2):
        for c in range(CONDITIONS):
            logs[w, c] += np.log(product[w, c])
    top = _largest(logs)
    for w in range(2):
        for c in range(CONDITIONS):
            product[w, c] = max(_FLOOR, np.exp(logs[w, c] - top))
    return top


@inlined
def _copy(products: Floats, row: int, out: Floats) -> None:
    for w in range(2):
        for c in range(CONDITIONS):
            out[w, c] = products[row, w, c]


@inlined
def _largest(message: Floats) -> float:
    found = message[0, 0]
    for c in range(CONDITIONS):
        found = max(found, message[0, c], message[1, c])
    return float(found)


@inlined
def _total(by_condition: Floats) -> float:
    found = 0.0
    for c in range(CONDITIONS):
        found += by_condition[c]
    return found
