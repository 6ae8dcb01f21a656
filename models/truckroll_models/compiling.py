"""How inner loops are compiled. The decorators keep a function's type."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compiles a function at its first call, and keeps the result on disk."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A part of a kernel. It cannot allocate, and in return counts no references, which would double its time."""
    return cast(_Function, numba.njit(forceinline=True, _nrt=False, error_model="numpy")(function))


@contextmanager
def on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Calls back whenever this thread is about to compile one of our functions, as it found none on disk."""
    thread = threading.get_ident()

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, compiling: Any) -> None:
            if threading.get_ident() == thread and compiling.data["dispatcher"].__module__.startswith("truckroll"):
                callback()

        def on_end(self, compiling: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
