"""Sequences laid out for the kernels, and the results that are read from them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import kernels
from .arrays import Floats, Indices, Offsets, indices, log


class ImpossibleSequence(ValueError):
    """The model gives the observations probability 0, so nothing can be inferred from them."""

    def __init__(self, sequence: int, step: int) -> None:
        super().__init__(sequence, step)
        self.sequence, self.step = sequence, step

    def __str__(self) -> str:
        return f"sequence {self.sequence} is impossible: no path of states explains it as far as step {self.step}"


class Counts(NamedTuple):
    posteriors: Floats
    """[T, S]: the probability of each state at each step."""
    transitions: Floats
    """[K, S, S]: the expected number of moves from state to state under each input."""
    initial: Floats
    """[S]: the expected number of sequences that start in each state."""
    log_likelihood: float


class Decoded(NamedTuple):
    path: Any
    """An array of state numbers, or a list if the states have names."""
    log_probability: float
    """Of the path together with the observations."""


@dataclass(frozen=True)
class Trellis:
    """A model and the sequences that it is to explain, as `kernels` describes them."""

    initial: Floats
    matrices: Floats
    inputs: Indices | None
    table: Floats
    rows: Indices
    bounds: Offsets

    def log_likelihood(self) -> float:
        scores = kernels.score(self.initial, self.matrices, self.inputs, self.table, self.rows, self.bounds)
        for n in np.flatnonzero(np.isnan(scores)).tolist():
            scores[n] = self._sweep(n)[1].sum()
        return float(scores.sum())

    def counts(self, *, transitions: bool = True) -> Counts:
        """The posteriors come summed by row of `table`."""
        visits, starts, moves = np.zeros(self.table.shape), np.zeros(self.initial.shape), np.zeros(self.matrices.shape)
        priors = np.empty((self._longest(), len(self.initial) + 1))
        given = self.initial, self.matrices, self.inputs, self.table, self.rows, self.bounds
        scores = kernels.smooth(*given, priors, visits, starts, moves if transitions else None)
        moves *= self.matrices
        for n in np.flatnonzero(np.isnan(scores)).tolist():
            rows, inputs = self._sequence(n)
            priors, evidence = self._possible(n)
            weights = log(self.table[rows]) - evidence[:, None]
            ratios = weights + self._sweep(n, backwards=True)[0]
            ratios -= np.logaddexp.reduce(priors + ratios, axis=1, keepdims=True)
            posteriors = np.exp(priors + ratios)
            np.add.at(visits, rows, posteriors)
            starts += posteriors[0]
            if transitions:
                kernels.log_moves(priors + weights, log(self.matrices), inputs, ratios, moves)
            scores[n] = evidence.sum()
        return Counts(visits, moves, starts, float(scores.sum()))

    def posteriors(self) -> Floats:
        """For each step, even where steps share a row of `table`."""
        each = replace(self, table=self.table.take(self.rows, axis=0), rows=np.arange(len(self.rows), dtype=np.int32))
        return each.counts(transitions=False).posteriors

    def viterbi(self) -> Decoded:
        path, best = np.empty(len(self.rows), np.int32), np.empty((self._longest(), len(self.initial)))
        given = log(self.initial), log(self.matrices), self.inputs, log(self.table), self.rows, self.bounds
        scores = kernels.viterbi(*given, best, path)
        log_probability = float(scores.sum())
        if log_probability == -np.inf:
            self._possible(int(scores.argmin()))
        return Decoded(path, log_probability)

    def forward(self) -> Floats:
        tables = [np.empty((0, len(self.initial)))]
        for n in range(len(self.bounds) - 1):
            priors, evidence = self._sweep(n)
            tables.append(priors + log(self.table[self._sequence(n)[0]]) + _sums_before(evidence))
        return np.concatenate(tables)

    def backward(self) -> Floats:
        tables = [np.empty((0, len(self.initial)))]
        for n in range(len(self.bounds) - 1):
            futures, evidence = self._sweep(n, backwards=True)
            tables.append(futures + _sums_before(evidence[::-1])[::-1])
        return np.concatenate(tables)

    def _longest(self) -> int:
        return int((self.bounds[1:] - self.bounds[:-1]).max(initial=0))

    def _sequence(self, n: int) -> tuple[Indices, Indices]:
        steps = slice(self.bounds[n], self.bounds[n + 1])
        rows = self.rows[steps]
        return rows, np.zeros_like(rows) if self.inputs is None else self.inputs[steps]

    def _sweep(self, n: int, *, backwards: bool = False) -> tuple[Floats, Floats]:
        rows, inputs = self._sequence(n)
        if not backwards:
            return kernels.log_sweep(log(self.initial), log(self.matrices), inputs, log(self.table[rows]))
        # The backward pass is the forward pass of the chain turned round.
        turned = log(self.matrices.transpose(0, 2, 1).copy()), np.roll(inputs[::-1], 1), log(self.table[rows[::-1]])
        futures, evidence = kernels.log_sweep(np.zeros(len(self.initial)), *turned)
        return futures[::-1], evidence[::-1]

    def _possible(self, n: int) -> tuple[Floats, Floats]:
        priors, evidence = self._sweep(n)
        if evidence[-1] == -np.inf:
            raise ImpossibleSequence(n, int(evidence.argmin()))
        return priors, evidence


def _sums_before(evidence: Floats) -> Floats:
    return np.concatenate(([0.0], evidence.cumsum()))[:-1, None]


def sequence_bounds(lengths: ArrayLike | None, steps: int) -> Offsets:
    if lengths is None:
        return np.array([0, steps], np.int64)
    lengths = np.asarray(lengths)
    bounds = np.zeros(lengths.size + 1, np.int64)
    np.cumsum(indices("lengths", lengths, lengths.size, steps + 1), out=bounds[1:])
    if bounds[-1] != steps:
        raise ValueError(f"lengths add up to {bounds[-1]}, but there are {steps} steps")
    return bounds


def step_inputs(inputs: ArrayLike | None, steps: int, matrices: int) -> Indices | None:
    if inputs is None and matrices > 1:
        raise ValueError(f"there are {matrices} transition matrices, so inputs must pick among them")
    return None if inputs is None else indices("inputs", inputs, steps, matrices)
