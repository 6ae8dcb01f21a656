"""Runs the detectors over one simulated ISP, and counts each table's symbols and moves beside the true causes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from counting.isps import DAY, Climate, Dice, draw_isp
from counting.labels import label
from counting.readings import Readings
from counting.troubles import Troubles
from truckroll_models.arrays import Indices
from truckroll_models.compiling import kernel
from truckroll_models.fleet import Model
from truckroll_models.fleet.detectors.base import Step
from truckroll_models.fleet.dynamics import MOVES, WEATHER
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER, TABLES
from truckroll_models.fleet.signs import COLUMN, as_bytes
from truckroll_models.fleet.states import STATES
from truckroll_models.fleet.tables import Keys, total
from truckroll_models.fleet.watch import Watch

COUNTED = (*TABLES, MOVES, WEATHER)


class Tally(NamedTuple):
    """For one table: each case that occurred."""

    keys: np.ndarray  # of its contexts
    cells: np.ndarray  # its row and symbol
    counts: np.ndarray
    contexts: np.ndarray  # [case, context]


_MONDAY = 1_799_625_600.0
_AILMENT = np.array(
    [{"loss": 0, "more_loss": 0, "count": 1, "callers": 2, "gasps": 3}.get(table.name, -1) for table in TABLES]
)
_GASPS, _SHORTFALL, _NO_MAINS_LOOK = NUMBER["gasps"], NUMBER["shortfall"], 1
_KEYS, _CELLS, _ROOM = Keys.of(COUNTED), MOVES.rows * STATES, 1 << 20


def tally(seed: int, days: int) -> list[Tally]:
    """For each of `COUNTED`, at the ISP of this seed."""
    dice = Dice(seed)
    climate = Climate.draw(dice)
    troubles = Troubles(dice, climate, draw_isp(dice, climate), days)
    readings, graph = Readings(troubles), troubles.isp.graph
    watch, counted = Watch(graph), np.zeros((_ROOM, 4), np.int64)
    examples, used = np.empty((_ROOM, len(COLUMN)), np.uint8), 0
    truths = (troubles.cause, readings.struck, troubles.storm, troubles.rain > 0.5, troubles.cut)
    cause, struck, storm, rain, cut = (array.T.copy() for array in truths)
    labels, lines, unseen_and_stale = (
        np.zeros((2, graph.vertices), np.uint8),
        np.zeros(graph.vertices, np.uint8),
        np.zeros((2, graph.vertices)),
    )
    lossy = (readings.delivered < 0.97) | readings.unreached | readings.blind
    short = (troubles.gone + troubles.unpowered + troubles.moved > 0.02) | readings.dark | readings.miscounted
    upset = readings.dark | (troubles.gone + troubles.upset > 0.02)
    columns, ailing = as_bytes(watch.signs), np.stack([lossy.T, short.T, upset.T, troubles.unpowered.T > 0], axis=1)
    for minute in play(readings, watch):
        before, after, tree = labels[minute % 2], labels[1 - minute % 2], graph.tree
        truth = (cause[minute], struck[minute], rain[minute], cut[minute])
        label(
            watch.seen,
            watch.signs,
            *truth,
            tree.parent,
            tree.order,
            tree.detached,
            tree.sites,
            unseen_and_stale,
            before,
            after,
            lines,
        )
        used = _count(
            columns,
            _KEYS,
            LOOKS,
            before,
            after,
            lines,
            storm[max(0, minute - 1)],
            storm[minute],
            ailing[minute],
            tree.sites,
            counted,
            examples,
            used,
        )
    found, cases = [], counted[counted[:, 2] > 0]
    for number, table in enumerate(COUNTED):
        keys, cells, counts, firsts = cases[cases[:, 1] // _CELLS == number].T.copy()
        found.append(
            Tally(keys, cells % _CELLS, counts, examples[firsts][:, [COLUMN[name] for name in table.contexts]])
        )
    return found


def play(readings: Readings, watch: Watch) -> Iterator[int]:
    """Takes the detectors through each minute, and yields it."""
    troubles, rhythm, told = readings.troubles, Model().rhythm, defaultdict[int, list[Any]](list)
    for minute, node, mains, battery in troubles.mains:
        told[minute].append((watch.mains.hear, node, mains, battery))
    for minute, site, finding in troubles.findings:
        told[minute].append((watch.findings.hear, site, finding))
    for minute, site, up in readings.links:
        told[minute].append((watch.links.hear, site, up))
    window, warned, callers = (array.T.copy() for array in (troubles.window, troubles.warned, readings.callers))
    rang, signs = callers.sum(axis=1).tolist(), watch.signs
    windows, alerts, heard, feed = (
        signs["window"],
        signs["warned"],
        watch.calls.memory["heard"],
        watch.calls.feed["heard"],
    )
    sent, series = np.full(len(signs), float(readings.packets)), np.zeros(len(signs), np.uint64)
    counters = np.unique(readings.counter[troubles.isp.counted]).tolist()
    counted = [np.where((readings.counter == counter)[:, None], readings.online, np.nan) for counter in counters]
    gasped = np.nan_to_num(readings.unpowered, nan=-1)
    sources = zip(
        _by_minute(readings.lost),
        _by_minute(readings.dbm),
        *(_by_minute(each, gasped) for each in counted),
        strict=True,
    )
    for minute, (pings, levels, *counts) in enumerate(sources):
        if len(pings[0]):
            watch.pings.hear(pings[0], pings[1], sent, pings[2], series)
        if len(levels[0]):
            watch.levels.hear(*levels)
        for counter, (nodes, times, online, unpowered) in zip(counters, counts, strict=True):
            watch.counts.hear(nodes, times, online, unpowered, counter)
        for hear, site, *what in told.get(minute, ()):
            hear(site, _MONDAY + 60 * minute + 30, *what)
        if rang[minute]:
            watch.calls.awake, heard[:], feed[0] = True, callers[minute], rang[minute]
            np.add.at(heard, watch.graph.listed_parent[watch.graph.is_cpe], callers[minute, watch.graph.is_cpe])
        if minute in troubles.withdrawn:
            watch.seen["withdrawn"][troubles.withdrawn[minute]] = window[minute, troubles.withdrawn[minute]] == 0
        windows[:], alerts[:] = window[minute], warned[minute]
        watch.look(Step(_MONDAY + 60 * (minute + 1), 1.0, rhythm[minute % DAY // 30], minute % DAY / 60))
        yield minute


def _by_minute(values: np.ndarray, *more: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For each minute: the vertices that have a reading, its time, and their values."""
    minutes, vertices = np.nonzero(~np.isnan(values.T))
    columns = (
        vertices.astype(np.int32),
        _MONDAY + 60 * minutes + 20,
        *(a[vertices, minutes].astype(float) for a in (values, *more)),
    )
    edges = np.searchsorted(minutes, np.arange(values.shape[1] + 1)).tolist()
    for start, stop in pairwise(edges):
        yield tuple(column[start:stop] for column in columns)


@kernel
def _count(
    signs: np.ndarray,
    keys: Keys,
    looks: Indices,
    before: np.ndarray,
    after: np.ndarray,
    inherited: np.ndarray,
    was_stormy: np.ndarray,
    stormy: np.ndarray,
    ailing: np.ndarray,
    sites: int,
    counted: np.ndarray,
    examples: np.ndarray,
    used: int,
) -> int:
    """`counted` is a hash table of cases, each with the place of its signs among the `examples` that are `used`.

    `ailing` is where packets, subscribers or mains are missing, or people are upset.
    """
    for v in range(len(signs)):
        for t in range(len(looks) + 1 + (v >= sites)):
            if t == len(looks):
                row, symbol = 2 * before[v] + stormy[v], int(after[v])
            elif t > len(looks):
                row, symbol = int(was_stormy[v]), int(stormy[v])
            elif signs[v, t]:
                row, symbol = looks[t, inherited[v], after[v]], signs[v, t] - 1
                # One cause can hide another, whose readings must not be counted as those of health.
                is_unexplained = row != _NO_MAINS_LOOK if t == _GASPS else row == 0
                is_ailing = symbol == 0 if t == _SHORTFALL else _AILMENT[t] >= 0 and ailing[_AILMENT[t], v]
                if is_unexplained and is_ailing:
                    continue
            else:
                continue
            contexts, cell = total(keys.terms, t, signs, v), t * _CELLS + row * STATES + symbol
            place = ((contexts + 7919 * cell) * 0x2545F4914F6CDD1D >> 32) % _ROOM
            while counted[place, 2] and (counted[place, 0] != contexts or counted[place, 1] != cell):
                place = (place + 1) % _ROOM
            if not counted[place, 2]:
                counted[place, 0], counted[place, 1], counted[place, 3] = contexts, cell, used
                examples[used], used = signs[v], used + 1
            counted[place, 2] += 1
    return used
