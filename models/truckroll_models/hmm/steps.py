"""One step of filtering, for a batch of chains.

These run in inner loops, so they check shapes and indices but trust the numbers. A chain's result does not depend on
the batch that it is in, down to the last bit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import kernels
from .arrays import Floats, Indices, indices


class Conditioned(NamedTuple):
    beliefs: Floats
    evidence: Floats
    """The probability of what each chain observed."""


def predict(
    beliefs: ArrayLike, transitions: ArrayLike, inputs: ArrayLike | None = None, out: Floats | None = None
) -> Floats:
    """Moves `beliefs[N, S]` through `transitions[S, S']`, or through the one of `[K, S, S']` that `inputs[N]` picks."""
    beliefs = np.ascontiguousarray(beliefs, np.float64)
    given = np.ascontiguousarray(transitions, np.float64)
    matrices = given[None] if given.ndim == 2 else given
    if beliefs.ndim != 2 or matrices.ndim != 3 or beliefs.shape[1] != matrices.shape[1] or not matrices.size:
        raise ValueError(f"beliefs of shape {beliefs.shape} do not fit transitions of shape {given.shape}")
    if inputs is None and len(matrices) > 1:
        raise ValueError(f"there are {len(matrices)} transition matrices, so inputs must pick among them")
    if out is not None and np.may_share_memory(out, beliefs):
        beliefs = beliefs.copy()
    out = _output(out, (len(beliefs), matrices.shape[2]))
    picks = None if inputs is None else _picks("inputs", inputs, len(beliefs), len(matrices))
    if not kernels.predict(beliefs, matrices, picks, out):
        raise ValueError(f"inputs must be from 0 to {len(matrices) - 1}")
    return out


def condition(
    priors: ArrayLike, likelihoods: ArrayLike, columns: ArrayLike | None = None, out: Floats | None = None
) -> Conditioned:
    """Weighs `priors[N, S]` by `likelihoods[N, C]`, where state s reads column `columns[s]`, and normalises.

    `out` may be `priors`. A chain that observed the impossible keeps its prior, and has evidence 0.
    """
    priors = np.ascontiguousarray(priors, np.float64)
    likelihoods = np.ascontiguousarray(likelihoods, np.float64)
    fits = priors.ndim == likelihoods.ndim == 2 and len(priors) == len(likelihoods)
    if not fits or (columns is None and priors.shape != likelihoods.shape):
        raise ValueError(f"priors of shape {priors.shape} do not fit likelihoods of shape {likelihoods.shape}")
    out, evidence = _output(out, priors.shape), np.empty(len(priors))
    picks = None if columns is None else _picks("columns", columns, priors.shape[1], likelihoods.shape[1])
    if not kernels.condition(priors, likelihoods, picks, out, evidence):
        raise ValueError(f"columns must be from 0 to {likelihoods.shape[1] - 1}")
    return Conditioned(out, evidence)


def _output(out: Floats | None, shape: tuple[int, ...]) -> Floats:
    if out is None:
        return np.empty(shape)
    if out.shape != shape or out.dtype != np.float64 or not out.flags.carray:
        raise ValueError(f"out must be a writable, contiguous float64 array of shape {shape}")
    return out


def _picks(name: str, values: ArrayLike, count: int, limit: int) -> Indices:
    """`indices`, but the range of an array that is ready for the kernel is left to the kernel, which is quicker."""
    if isinstance(values, np.ndarray) and values.dtype == np.int32 and values.shape == (count,):
        return values
    return indices(name, values, count, limit)
