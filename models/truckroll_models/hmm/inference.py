"""Inference on arrays of likelihoods, so that any emission model fits. All the functions take the same arguments.

initial[S]          the distribution of the first state
transitions         [S, S] from row to column, or [K, S, S]
likelihoods[T, C]   the probability or density of each step's observation; a row of ones for a missing one
inputs[T]           which of the K matrices leads into each step; that of a sequence's first step is not used
lengths             of the sequences, if several lie end to end
columns[S]          the column of `likelihoods` that each state reads, if states share them
"""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, indices, weights
from .trellis import Counts, Decoded, Trellis, sequence_bounds, step_inputs


def log_likelihood(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    columns: ArrayLike | None = None,
) -> float:
    """log P(observations), which is -inf if they are impossible."""
    return _trellis(initial, transitions, likelihoods, inputs, lengths, columns).log_likelihood()


def forward(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    columns: ArrayLike | None = None,
) -> Floats:
    """[T, S]: log P(observations up to t, state at t)."""
    return _trellis(initial, transitions, likelihoods, inputs, lengths, columns).forward()


def backward(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    columns: ArrayLike | None = None,
) -> Floats:
    """[T, S]: log P(observations after t | state at t)."""
    return _trellis(initial, transitions, likelihoods, inputs, lengths, columns).backward()


def smooth(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    columns: ArrayLike | None = None,
) -> Floats:
    """[T, S]: P(state at t | all observations)."""
    return _trellis(initial, transitions, likelihoods, inputs, lengths, columns).counts(transitions=False).posteriors


def expected_counts(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    columns: ArrayLike | None = None,
) -> Counts:
    """The E step of Baum-Welch."""
    return _trellis(initial, transitions, likelihoods, inputs, lengths, columns).counts()


def viterbi(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    columns: ArrayLike | None = None,
) -> Decoded:
    """The likeliest path of states."""
    return _trellis(initial, transitions, likelihoods, inputs, lengths, columns).viterbi()


def _trellis(
    initial: ArrayLike,
    transitions: ArrayLike,
    likelihoods: ArrayLike,
    inputs: ArrayLike | None,
    lengths: ArrayLike | None,
    columns: ArrayLike | None,
) -> Trellis:
    initial, matrices = weights("initial", initial, 1), weights("transitions", transitions, 2, 3)
    table, states = weights("likelihoods", likelihoods, 2), len(initial)
    if matrices.shape[-2:] != (states, states) or not matrices.size:
        raise ValueError(f"initial has {states} states, but transitions has shape {matrices.shape}")
    if columns is not None:
        table = table.take(indices("columns", columns, states, table.shape[1]), axis=1)
    if table.shape[1] != states:
        raise ValueError(f"initial has {states} states, but likelihoods has {table.shape[1]} columns")
    matrices, steps = matrices.reshape(-1, states, states), len(table)
    picks = step_inputs(inputs, steps, len(matrices))
    return Trellis(initial, matrices, picks, table, np.arange(steps, dtype=np.int32), sequence_bounds(lengths, steps))
