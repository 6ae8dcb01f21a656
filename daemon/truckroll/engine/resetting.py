"""Sets the engine's clock, far ahead or back, without costing an open job or an operator's entry.

Going back cuts the false stretch of time out of the engine's memory. What happened in it has happened just now, and
what was due after it is due as soon as it was. Times are known by their size, since no other figure comes near it.
"""

from datetime import datetime
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from truckroll.decisions import Decision, Forecast
from truckroll.engine.clock import DAY
from truckroll.engine.core import Engine
from truckroll.engine.following import FADED_SECONDS
from truckroll.engine.state import State
from truckroll.events import YEAR_2200, utc
from truckroll_models.arrays import Floats

# Whoever gave these times had a clock of their own.
_AS_GIVEN = {"span", "listed", "withdrawn", "keep_until", "muted_until", "shards"}


def set_clock(engine: Engine, now: float) -> list[Decision | Forecast]:
    was = engine.now or now
    if now < was:
        _set_back(engine, was, now)
    else:
        _prepare_leap(engine, now - was, now)
        engine.clock.leapt_from = was
    if now - was > DAY:  # beliefs have settled by then, and a month of steps would take a large network minutes
        engine.clock.advance(engine, was + DAY)
        engine.clock.step_end = max(engine.clock.step_end, now - now % engine.step_seconds)
    engine.clock.leapt += now - was
    engine.clock.advance(engine, now)
    return engine.deciders.ledger.take()


def _prepare_leap(engine: Engine, leap: float, now: float) -> None:
    """The leap may be false, so it does not count towards what is forgotten after a time."""
    versions = engine.network.facts.windows.versions
    versions |= {key: replace(each, keep_until=each.keep_until + leap) for key, each in versions.items()}
    for job in engine.deciders.dispatcher.jobs.values():
        if (job.unseen or not job.seen) and now - job.sent >= FADED_SECONDS:
            job.sent += leap
    # A leap that undoes a step back shows that to have been false, and takes along the mutes that it had moved.
    until, slow_by = engine.network.facts.muted_until, -engine.clock.leapt
    if slow_by > DAY and abs(leap - slow_by) < DAY:
        until |= {node: end + slow_by for node, end in until.items() if now - leap < end < now - leap / 2}


def _set_back(engine: Engine, was: float, now: float) -> None:
    def cut(times: Floats) -> Floats:
        return np.where((times > now) & (times <= YEAR_2200), np.maximum(now, times - (was - now)), times)

    def moved(value: Any) -> Any:
        match value:
            case float() if value > now:
                return float(cut(np.array(value)))
            case datetime():
                return utc(moved(value.timestamp()))
            case list() | tuple():
                return list(map(moved, value))
            case dict():
                return {key: each if key in _AS_GIVEN else moved(each) for key, each in value.items()}
        return value

    facts, told = engine.network.facts, dict(engine.deciders.ledger.open)
    for node, mute in facts.muted_by.items() if was - now > DAY else ():  # a smaller error only makes it last longer
        if now < mute.time.timestamp() < facts.muted_until.get(node, 0):
            facts.muted_until[node] -= was - now
    state, arrays = engine.export()
    for column in (rows[field] for rows in arrays.values() for field in rows.dtype.names or ()):
        if column.dtype == np.float64:
            column[...] = cut(column)
    del arrays["pings"], arrays["earlier_pings"]  # or readings of the time that comes again would pass for repeats
    typed = msgspec.convert(_plain(state), State)  # so that every time is a float
    engine.load(msgspec.convert(moved(_plain(typed)), State), arrays)
    engine.clock.step_end = now - now % engine.step_seconds + engine.step_seconds
    engine.network.facts.windows.next_change = 0
    ledger = engine.deciders.ledger
    ledger.set_time(now)
    for subject, decision in told.items():
        if ledger.open[subject] != decision:
            ledger.update(subject)


def _plain(state: State) -> Any:
    return msgspec.to_builtins(state, builtin_types=[datetime])
