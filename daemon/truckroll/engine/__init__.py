"""Events and time in, decisions out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from truckroll.engine.core import Engine

__all__ = ["Engine"]


def __getattr__(name: str) -> object:
    # Reading the settings imports `policy` from here, and should not wait for Numba.
    if name == "Engine":
        from truckroll.engine.core import Engine

        return Engine
    raise AttributeError(name)
