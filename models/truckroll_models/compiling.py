"""How inner loops are compiled. The decorators keep a function's type."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compiles a function at its first call, and keeps the result on disk."""
    return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """A part of a kernel. It cannot allocate, and in return counts no references, which would double its time.

    It gets no entry point for Python, since those take a fifth of the time of compiling."""
    return cast(_Function, register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function))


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
