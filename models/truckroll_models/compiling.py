"""How inner loops are compiled. The decorators keep a function's type."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compiles a function at its first call, and keeps the result on disk."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A part of a kernel. It cannot allocate, and in return counts no references, which would double its time."""
    return cast(_Function, numba.njit(forceinline=True, _nrt=False, error_model="numpy")(function))
