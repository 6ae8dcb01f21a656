"""The compiled recursions. They check no bounds: their callers do.

They share one file because Numba's cache does not notice a change to a callee in another.

Sequences lie end to end, and sequence n is steps `bounds[n]` to `bounds[n + 1]`. Step t is entered through
`matrices[inputs[t]]` and has the likelihoods `table[rows[t]]`, so that symbols need no table as long as the data.
"""

from typing import Any

import numpy as np

from truckroll_models.compiling import inlined, kernel

from .arrays import Floats, Indices, Offsets
from .lanes import WIDTH, load, spread, store, total, where_greater

# The forward pass rescales only when its total leaves this range, which keeps a division out of most steps.
SMALL, LARGE = 1e-30, 1e30
# A prediction below FAINT is rounded. While a step's total is above FAINT_TOTAL, whatever underflows is below that.
FAINT, FAINT_TOTAL = 1e-120, 1e-180


@inlined
def _propagate(vectors: Floats, row: int, matrices: Floats, which: int, column: int) -> Any:
    """Lanes of `vectors[row] @ matrices[which]`, from `column` on."""
    states = matrices.shape[1]
    even, odd = load(matrices, (which, 0, column)) * vectors[row, 0], spread(0.0)
    for i in range(1, states - 1, 2):  # two sums, so that neither waits for the other
        odd = odd + load(matrices, (which, i, column)) * vectors[row, np.uint64(i)]
        even = even + load(matrices, (which, i + 1, column)) * vectors[row, np.uint64(i + 1)]
    if states % 2 == 0:
        odd = odd + load(matrices, (which, states - 1, column)) * vectors[row, np.uint64(states - 1)]
    return even + odd


@kernel
def _scratch(rows: int, states: int) -> Floats:
    return np.zeros((rows, -(-states // WIDTH) * WIDTH))


@inlined
def _outside(values: Any, limit: int) -> bool:
    found = False
    for i in range(len(values)):
        found |= (values[i] < 0) | (values[i] >= limit)
    return found


@kernel
def predict(beliefs: Floats, matrices: Floats, inputs: Indices | None, out: Floats) -> bool:
    """False if an input is out of range."""
    if inputs is not None and _outside(inputs, len(matrices)):
        return False
    for chain in range(len(beliefs)):
        which = 0 if inputs is None else inputs[chain]
        for j in range(0, out.shape[1], WIDTH):
            store(out, (chain, j), _propagate(beliefs, chain, matrices, which, j))
    return True


@kernel
def condition(priors: Floats, likelihoods: Floats, columns: Indices | None, out: Floats, evidence: Floats) -> bool:
    """False if a column is out of range."""
    if columns is not None and _outside(columns, likelihoods.shape[1]):
        return False
    states = priors.shape[1]
    own = _scratch(1, states)
    for chain in range(len(priors)):
        for j in range(states):
            own[0, j] = likelihoods[chain, np.uint32(j if columns is None else columns[j])]
        sums = spread(0.0)
        for j in range(0, states, WIDTH):
            sums = sums + load(priors, (chain, j)) * load(own, (0, j))
        evidence[chain] = mass = total(sums)
        for j in range(0, states, WIDTH):
            prior = load(priors, (chain, j))
            store(out, (chain, j), prior * load(own, (0, j)) / mass if mass > 0 else prior)
    return True


@inlined
def _forward(
    initial: Floats,
    matrices: Floats,
    inputs: Indices | None,
    table: Floats,
    rows: Indices,
    start: int,
    stop: int,
    work: Floats,
    priors: Floats | None,
) -> float:
    """The log-likelihood of one sequence, or NaN if floats lack the range to be sure of it.

    `priors[t - start]` is left with the prediction for step t, and then the factor that rescaled the step.

    A state can fade beyond the range of floats and yet come back. So if any was faint, the pass is made with faint
    predictions rounded up and again with them rounded down. The truth lies between, and is known if the two agree.
    """
    states, upper = len(initial), np.nan
    for floor in (FAINT, 0.0):
        log_scale, mass, faint = 0.0, 1.0, spread(0.0)
        for t in range(start, stop):
            which, row, now, sums = 0 if inputs is None else inputs[t], rows[t], t & 1, spread(0.0)
            for j in range(0, states, WIDTH):
                prior = load(initial, (j,)) if t == start else _propagate(work, 1 - now, matrices, which, j)
                likelihood = load(table, (row, j))
                faint = where_greater(prior, FAINT, faint, faint + likelihood)
                prior = where_greater(prior, FAINT, prior, floor)
                joint = prior * likelihood
                store(work, (now, j), joint)
                if priors is not None:
                    store(priors, (t - start, j), prior)
                sums = sums + joint
            mass, factor = total(sums), 1.0
            if not SMALL < mass < LARGE:
                if not FAINT_TOTAL < mass < 1 / FAINT_TOTAL:
                    return np.nan
                log_scale, factor, mass = log_scale + np.log(mass), 1 / mass, 1.0
                for j in range(0, states, WIDTH):
                    store(work, (now, j), load(work, (now, j)) * factor)
            if priors is not None:
                priors[t - start, states] = factor
        result = float(log_scale + np.log(mass))
        if total(faint) == 0 or result == upper:
            return result
        upper = result
    return np.nan


@kernel
def score(
    initial: Floats, matrices: Floats, inputs: Indices | None, table: Floats, rows: Indices, bounds: Offsets
) -> Floats:
    """`_forward` for each sequence."""
    scores, work = np.empty(len(bounds) - 1), _scratch(2, len(initial))
    for n in range(len(scores)):
        scores[n] = _forward(initial, matrices, inputs, table, rows, bounds[n], bounds[n + 1], work, None)
    return scores


@kernel
def smooth(
    initial: Floats,
    matrices: Floats,
    inputs: Indices | None,
    table: Floats,
    rows: Indices,
    bounds: Offsets,
    priors: Floats,
    visits: Floats,
    starts: Floats,
    moves: Floats | None,
) -> Floats:
    """`score`, which also adds each step's posterior to `visits[rows[t]]`, and each first step's to `starts`.

    `moves` gathers the transition counts divided by `matrices`. A sequence that scores NaN adds nothing.
    The backward message is the ratio of posterior to prediction, which needs no scaling of its own.
    """
    states = len(initial)
    scores, work = np.empty(len(bounds) - 1), _scratch(3, states)
    backwards = np.ascontiguousarray(matrices.transpose(0, 2, 1))
    for n in range(len(scores)):
        start, stop = bounds[n], bounds[n + 1]
        scores[n] = _forward(initial, matrices, inputs, table, rows, start, stop, work, priors)
        if start == stop or np.isnan(scores[n]):
            continue
        last = 1 / work[(stop - 1) & 1].sum()
        for t in range(stop - 1, start - 1, -1):
            row, now, factor = rows[t], t & 1, priors[t - start, states]
            which = 0 if inputs is None or t == stop - 1 else inputs[t + 1]
            for j in range(0, states, WIDTH):
                prior = load(priors, (t - start, j))
                weight = where_greater(prior, 0.0, load(table, (row, j)) * factor, 0.0)
                future = spread(last) if t == stop - 1 else _propagate(work, 1 - now, backwards, which, j)
                ratio = weight * future
                store(work, (now, j), ratio)
                store(work, (2, j), prior * weight)
                store(visits, (row, j), load(visits, (row, j)) + prior * ratio)
                if t == start:
                    store(starts, (j,), load(starts, (j,)) + prior * ratio)
            if moves is not None and t < stop - 1:
                for j in range(0, states, WIDTH):
                    ratio = load(work, (1 - now, j))
                    for i in range(states):
                        store(moves, (which, i, j), load(moves, (which, i, j)) + ratio * work[2, i])
    return scores


@kernel
def viterbi(
    initial: Floats,
    matrices: Floats,
    inputs: Indices | None,
    table: Floats,
    rows: Indices,
    bounds: Offsets,
    best: Floats,
    path: Indices,
) -> Floats:
    """Fills `path`, and returns each sequence's log-probability with it. All parameters are logarithms."""
    states = len(initial)
    scores, work = np.zeros(len(bounds) - 1), _scratch(2, states)
    for n in range(len(scores)):
        start, stop = bounds[n], bounds[n + 1]
        if start == stop:
            continue
        for t in range(start, stop):
            which, now = 0 if inputs is None else inputs[t], t & 1
            for j in range(0, states, WIDTH):
                if t == start:
                    top = load(initial, (j,))
                else:
                    top = load(matrices, (which, 0, j)) + work[1 - now, 0]
                    for i in range(1, states):
                        rival = load(matrices, (which, i, j)) + work[1 - now, i]
                        top = where_greater(rival, top, rival, top)
                top = top + load(table, (rows[t], j))
                store(work, (now, j), top)
                store(best, (t - start, j), top)
        # Finding again the one predecessor that matters is cheaper than noting every state's on the way.
        # Ties go the way they do in hmmlearn.
        state: Any = np.argmax(best[stop - 1 - start])
        scores[n], path[stop - 1] = best[stop - 1 - start, state], state
        for t in range(stop - 1, start, -1):
            which, after, peak = 0 if inputs is None else inputs[t], np.uint64(state), -np.inf
            for i in range(states):
                value = best[t - 1 - start, i] + matrices[which, i, after]
                state, peak = (i, value) if value >= peak else (state, peak)
            path[t - 1] = state
    return scores


@kernel
def log_sweep(first: Floats, matrices: Floats, inputs: Indices, likelihoods: Floats) -> tuple[Floats, Floats]:
    """The forward pass in logarithms: slow, but no state is ever too unlikely for it.

    Returns each step's prediction and evidence. Both are -inf once the sequence has become impossible.
    """
    steps, states = likelihoods.shape
    priors, evidence = np.full((steps, states), -np.inf), np.full(steps, -np.inf)
    belief = np.empty(states)
    for t in range(steps):
        if t:
            log_predict(belief, matrices[inputs[t]], priors[t])
        else:
            for j in range(states):
                priors[0, j] = first[j]
        evidence[t] = log_condition(priors[t], likelihoods[t], belief)
        if evidence[t] == -np.inf:
            break
    return priors, evidence


@kernel
def log_predict(belief: Floats, matrix: Floats, prior: Floats) -> None:
    for j in range(len(prior)):
        prior[j] = _log_dot(belief, matrix[:, j])


@kernel
def log_condition(prior: Floats, likelihood: Floats, belief: Floats) -> float:
    evidence = _log_dot(prior, likelihood)
    for j in range(len(prior)):
        belief[j] = prior[j] + likelihood[j] - evidence
    return evidence


@inlined
def _log_dot(left: Floats, right: Floats) -> float:
    peak, mass = -np.inf, 0.0
    for i in range(len(left)):
        peak = max(peak, left[i] + right[i])
    for i in range(len(left)):
        gap = left[i] + right[i] - peak
        if gap > -40:  # smaller terms are below the rounding error
            mass += np.exp(gap)
    return float(peak + np.log(max(mass, 1.0)))


@kernel
def log_moves(before: Floats, matrices: Floats, inputs: Indices, after: Floats, moves: Floats) -> None:
    """Adds up transition counts from log beliefs and log ratios of posterior to prediction."""
    for t in range(1, len(before)):
        for i in range(before.shape[1]):
            for j in range(before.shape[1]):
                moves[inputs[t], i, j] += np.exp(before[t - 1, i] + matrices[inputs[t], i, j] + after[t, j])


@kernel
def walk(initial: Floats, matrices: Floats, inputs: Indices | None, emissions: Floats, draws: Floats) -> Indices:
    """States and symbols for uniform `draws[T, 2]`. The distributions are cumulative, and end at exactly 1."""
    chosen = np.empty((2, len(draws)), np.int32)
    for t in range(len(draws)):
        chances = matrices[0 if inputs is None else inputs[t], chosen[0, t - 1]] if t else initial
        chosen[0, t] = np.searchsorted(chances, draws[t, 0], side="right")
        chosen[1, t] = np.searchsorted(emissions[chosen[0, t]], draws[t, 1], side="right")
    return chosen
