"""Compiles every kernel before the daemon is ready, so that the event loop never waits for the compiler."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from subprocess import DEVNULL, Popen
from typing import TypeVar

import numpy as np

from truckroll.engine import Engine, candidates
from truckroll.engine.view import View
from truckroll.events import Call, Event, Level, Link, Outcome, Ping, Power, Presence, Schedule, Session
from truckroll.settings.policy import Policy
from truckroll.topology import Node, Topology
from truckroll_models.compiling import on_compile
from truckroll_models.fleet import Model
from truckroll_models.fleet.filtering import Beliefs
from truckroll_models.fleet.signs import SIZES

T = TypeVar("T")

_START = 1_800_000_000.0
_NODES = (Node("hub"), Node("a", "hub", 5000), Node("b", "hub"), Node("c", "hub", backup="b"))


def _pings(time: float, bad: bool) -> Iterable[Event]:
    return [Ping(time=time, node=node.name, sent=10, lost=10 * (bad and node.name in "ab")) for node in _NODES]


def _calls(time: float, bad: bool) -> Iterable[Event]:
    many = (Ping(time=time, id=f"{time}/{n}", node="hub", sent=1, lost=0) for n in range(60))  # the gate has to grow
    return [*_pings(time, bad), *many, Call(time=time, node="a", caller=int(time))]


def _counts(time: float, bad: bool) -> Iterable[Event]:
    counts = (Presence(time=time, node=name, online=0 if bad else 90) for name in "bc")
    return [*counts, Session(time=time, node="a", subscriber=1, up=not bad)]


def _levels(time: float, bad: bool) -> Iterable[Event]:
    return [Level(time=time, node=name, dbm=-20 - 6 * bad) for name in "abc"]


def _facts(time: float, bad: bool) -> Iterable[Event]:
    work = Schedule(time=time, id=1, node="b", start=_START, end=_START + 600)
    reports = Power(time=time, node="a", mains=not bad), Link(node="b", to="c", up=not bad)
    return [*_pings(time, bad), work, *reports, *[Outcome(time=time, node="b", result="no_fault")] * bad]


@cache
def warm_up() -> None:
    """Plays an outage with each kind of event, and asks what the console asks."""
    from truckroll.store import snapshot  # `replay` imports this module too, and needs no store

    for scene in (_calls, _counts, _levels, _facts):
        engine = Engine(Topology(_NODES), Policy(), Model())
        for minute in range(30):
            time = _START + 60 * minute
            engine.feed(list(scene(time, 5 < minute < 25)), time)
            if minute == 15:  # what was stored has floats for whole numbers, and each mix of types is compiled apart
                engine = snapshot.decode(snapshot.encode(engine))
            if minute == 20:
                view, node = View(engine), engine.topology.index["a"]
                view.report(node), view.explain(node), view.outlook()
    # A table's distributions are worked out as their contexts occur, and it takes many to make their store grow.
    signs = np.random.default_rng(0).integers(list(SIZES.values()), size=(1000, len(SIZES)), dtype=np.uint8)
    engine.network.fleet.parameters.moves.slots(signs)


def compile_the_second_half() -> None:
    """A step's kernels from the filter on. They take about as long to compile as the detectors' that come before."""
    engine = Engine(Topology(_NODES), Policy(), Model())
    network, fleet = engine.network, engine.network.fleet
    Beliefs(fleet.graph, fleet.parameters).step(fleet.signs, fleet.graph.tree)
    engine.deciders.desk.calls.end_step(network, _START, 60.0)
    engine.deciders.desk.forecast(network, _START)
    candidates.for_site(network, 0, fleet.beliefs.state[0])


@contextmanager
def compiling_on_two_cores() -> Iterator[None]:
    """Numba compiles one kernel at a time. Once this thread misses one on disk, a second process works ahead of it."""

    @cache
    def start_helper() -> None:
        program = f"from {__name__} import compile_the_second_half as work; work()"
        helper = Popen([sys.executable, "-P", "-c", program], stdout=DEVNULL, stderr=DEVNULL)
        stack.callback(stack.enter_context(helper).kill)

    with ExitStack() as stack, on_compile(start_helper):
        yield


async def run_compiling(work: Callable[[], T], progress: Callable[[int], None]) -> T:
    """Runs `work` in a thread, and tells how many kernels it has begun to compile.

    A thread cannot be cancelled, so a cancellation ends it at its next kernel. A stop then takes seconds at most.
    """
    loop, cancelled, count = asyncio.get_running_loop(), threading.Event(), 0

    def next_kernel() -> None:
        nonlocal count
        if cancelled.is_set():
            raise asyncio.CancelledError
        loop.call_soon_threadsafe(progress, count := count + 1)

    def run() -> T:
        with on_compile(next_kernel), compiling_on_two_cores():
            return work()

    try:
        return await asyncio.to_thread(run)
    finally:
        cancelled.set()
