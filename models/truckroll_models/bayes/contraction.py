"""The one operation of inference: multiply two tables, and sum or maximise over some of their axes.

Each function takes the tables' variables and returns the operation on arrays, so that a plan works out the axes once.
Axes after the variables' own are a batch, and broadcast.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from string import ascii_letters

import numpy as np
from numpy.typing import NDArray

from truckroll_models.bayes.errors import TooLarge

Array = NDArray[np.float64]
Scope = Sequence[Hashable]
Operation = Callable[[Array, Array], Array]

MAX_AXES = len(ascii_letters) - 1  # einsum has a letter for each, and one for the batch


def sum_product(left: Scope, right: Scope, kept: Scope, *, large: bool = False) -> Operation:
    """For `large` tables it pays to turn the job into a matrix product."""
    subscripts = "{}...,{}...->{}...".format(*_spell(left, right, kept))
    return partial(np.einsum, subscripts, optimize=True) if large else partial(np.einsum, subscripts)


def in_logs(left: Scope, right: Scope, kept: Scope, reduce: np.ufunc) -> Operation:
    """The same on logarithms, where `reduce` is `np.logaddexp` to sum and `np.maximum` to maximise."""
    dropped = [variable for variable in dict.fromkeys([*left, *right]) if variable not in kept]
    align_left, align_right = (_aligner(scope, [*dropped, *kept]) for scope in (left, right))
    axes = tuple(range(len(dropped)))
    return lambda a, b: reduce.reduce(align_left(a) + align_right(b), axis=axes)


def log(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)


def _aligner(scope: Scope, order: Scope) -> Callable[[Array], Array]:
    subscripts = "{}...->{}...".format(*_spell(scope, [variable for variable in order if variable in scope]))
    spread = tuple(slice(None) if variable in scope else None for variable in order)
    return lambda table: np.asarray(np.einsum(subscripts, table))[spread]


def _spell(*scopes: Scope) -> list[str]:
    variables = dict.fromkeys(variable for scope in scopes for variable in scope)
    if len(variables) > MAX_AXES:
        raise TooLarge(f"a table would span {len(variables)} variables, and the limit is {MAX_AXES}")
    letter = dict(zip(variables, ascii_letters, strict=False))
    return ["".join(letter[variable] for variable in scope) for scope in scopes]
