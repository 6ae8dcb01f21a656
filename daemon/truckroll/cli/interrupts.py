"""Makes Ctrl-C work while Numba compiles.

LLVM calls back into Python through ctypes, which prints an exception and drops it. A KeyboardInterrupt that is raised
there is lost, or leaves Numba with half a kernel.
"""

import signal
from threading import Timer
from traceback import walk_stack
from types import FrameType

_RETRY_SECONDS = 0.02


def defer_ctrl_c_in_llvm() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores the signal
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if not any(each.f_globals.get("__package__") == "llvmlite.binding" for each, _ in walk_stack(frame)):
        raise KeyboardInterrupt
    Timer(_RETRY_SECONDS, signal.raise_signal, [number]).start()
