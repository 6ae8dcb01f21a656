"""Aggregates samples to one event for each subject and step. Grids are indexed by row and then by step."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truckroll.inputs.ping.matching import MAX_SENT
from truckroll.inputs.prometheus.api import Page, Samples
from truckroll.inputs.prometheus.subjects import Subject

Grid = NDArray[np.float64]  # NaN where there is no result

MAX_SCRAPE_INTERVAL = 300_000  # Prometheus itself takes a series for stale after five minutes

_RANGES = {
    "up": (0, 1),
    "loss": (0, 1),
    "sent": (0, inf),
    "received": (0, inf),
    "online": (0, 1e7),
    "unpowered": (0, 1e7),
    "dbm": (-200, 100),
    "mains": (0, 1),
    "battery_minutes": (0, 1e6),
    "unless": (-inf, inf),
}


class Column(NamedTuple):
    """One figure of the events."""

    value: Grid
    samples: Grid  # how many samples the value rests on
    time: Grid  # of the last of those samples


class Events(NamedTuple):
    """Parallel arrays with an entry for each event. `subject` is an index into `subjects`."""

    subjects: list[Subject]
    time: NDArray[np.int64]
    figures: dict[str, NDArray[np.float64]]
    subject: NDArray[np.intp]


def out_of_range(figure: str, samples: Samples) -> NDArray[np.bool_]:
    least, most = _RANGES[figure]
    return (samples.value < least) | (samples.value > most)


def range_of(figure: str) -> str:
    return "from {:,.0f} to {:,.0f}".format(*_RANGES[figure])


def by_series(kind: str, figure: str, samples: Samples, page: Page, after: NDArray[np.int64]) -> Column:
    """A row for each series, from its samples after `after`. Pings add up in a step; otherwise the last one counts."""
    series, time, value = samples.series, samples.time, samples.value
    usable = (time > after[series]) & (time < page.end)
    if figure == "online":  # NaN is kept, since a sum without this port would look like subscribers gone
        value = np.where(out_of_range(figure, samples), np.nan, value)
    else:
        usable &= ~np.isnan(value) & ~out_of_range(figure, samples)
    if figure in ("sent", "received"):
        value = np.diff(value, prepend=np.nan)
        usable[1:] &= (series[1:] == series[:-1]) & (np.diff(time) <= MAX_SCRAPE_INTERVAL * 1.1)
        usable[:1] = False
        value[value < 0] = np.nan  # a counter reset: the prober has restarted, so the step has no result
    if not usable.all():
        series, time, value = series[usable], time[usable], value[usable]
    cell = series * page.steps + (time - page.start) // page.step
    last = np.flatnonzero(np.diff(cell, append=-1))
    column = Column(*np.full((3, len(samples.labels) * page.steps), np.nan))
    count, filled = np.diff(last, prepend=-1), cell[last]
    column.value[filled] = np.add.reduceat(value, last - count + 1) if kind == "ping" else value[last]
    column.samples[filled], column.time[filled] = count, time[last]
    return Column(*(grid.reshape(-1, page.steps) for grid in column))


def by_subject(kind: str, figure: str, column: Column, members: list[list[int]]) -> Column:
    """Joins the rows of one device that are `members` of each subject: an OLT's ports, or the links of a bundle."""
    nothing = np.full((1, column.value.shape[1]), np.nan)
    first = [rows[0] if rows else -1 for rows in members]
    joined = Column(*(np.concatenate([grid, nothing])[first] for grid in column))
    join = _total if kind in ("ping", "presence") else _JOINS.get(figure, _total)
    for subject, rows in enumerate(members):
        if len(rows) > 1:
            joined.value[subject], joined.samples[subject] = join(column.value[rows]), _total(column.samples[rows])
            joined.time[subject] = np.fmax.reduce(column.time[rows])
            joined.value[subject, (np.isnan(column.value[rows]) & (column.samples[rows] > 0)).any(axis=0)] = np.nan
    return joined


def _total(rows: Grid) -> Grid:
    return np.where(np.isnan(rows).all(axis=0), np.nan, np.nansum(rows, axis=0))


def _median(rows: Grid) -> Grid:
    median, known = np.full(rows.shape[1], np.nan), ~np.isnan(rows).all(axis=0)
    median[known] = np.nanmedian(rows[:, known], axis=0)
    return median


_JOINS: dict[str, Callable[[Grid], Grid]] = {
    "dbm": _median,
    "up": np.fmax.reduce,
    "mains": np.fmin.reduce,
    "battery_minutes": np.fmin.reduce,
}


def as_events(kind: str, columns: dict[str, Column], subjects: list[Subject], probes: int) -> Events:
    """`probes` is the number of packets that a `loss` ratio stands for."""
    figures = _pings(columns, probes) if kind == "ping" else {name: each.value for name, each in columns.items()}
    measured = ~np.isnan(next(iter(figures.values())))
    time = next(iter(columns.values())).time[measured].astype(np.int64)
    return Events(subjects, time, {name: grid[measured] for name, grid in figures.items()}, measured.nonzero()[0])


def _pings(columns: dict[str, Column], probes: int) -> dict[str, Grid]:
    if up := columns.get("up"):
        sent, lost = up.samples, up.samples - up.value
    elif loss := columns.get("loss"):  # successive samples cover much the same probes, so these count once a step
        sent, lost = np.full_like(loss.samples, probes), probes * loss.value / loss.samples
    else:
        requests, replies = columns["sent"], columns["received"]
        # The counters are fetched one after the other, and a scrape between the two requests would look like loss.
        sent = np.where(requests.time == replies.time, np.rint(requests.value), np.nan)
        lost = requests.value - replies.value
    sent = np.where((sent >= 1) & (sent <= MAX_SENT) & ~np.isnan(lost), sent, np.nan)
    return {"sent": sent, "lost": np.clip(lost, 0, sent)}
