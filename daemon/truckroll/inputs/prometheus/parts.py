"""Joins the figures of several devices at one subject, once each has a new sample. Times are Unix milliseconds.

A sum over only some of the devices would look like an outage, so a subject has no event while one of them is missing.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from math import inf, isnan, nan
from statistics import median

import msgspec
import numpy as np

from truckroll.inputs.common.parsed import Problem
from truckroll.inputs.prometheus.api import Page, Samples, labels_of
from truckroll.inputs.prometheus.figures import MAX_SCRAPE_INTERVAL, Column, Grid
from truckroll.inputs.prometheus.memo import Memo
from truckroll.inputs.prometheus.subjects import Subject
from truckroll.settings.prometheus import Query

Name = str  # of a part: the labels that tell it from the others, as JSON
Rows = dict[Subject, dict[Name, int]]  # the row of the grids for each part of each subject

_TARGET = ("job", "instance", "module")
_MAX_WAIT = 2 * MAX_SCRAPE_INTERVAL  # a scrape may come that seldom, and take as long again
_MAX_WAIT_WITHOUT_UP = 86_400_000  # nothing tells whether such a device has failed or was removed


def _ignoring_nan(pick: Callable[[list[float]], float]) -> Callable[[Sequence[float]], float]:
    return lambda values: pick([value for value in values if not isnan(value)] or [nan])


_JOINS: dict[str, Callable[[Sequence[float]], float]] = {
    "online": sum,
    "unpowered": sum,
    "dbm": lambda values: nan if any(map(isnan, values)) else median(values),
    "up": _ignoring_nan(max),
    "mains": _ignoring_nan(min),
    "battery_minutes": _ignoring_nan(min),
}


@dataclass(slots=True)
class _Part:
    values: Sequence[float] = ()  # the latest value of each figure
    time: float = -inf
    is_new: bool = False  # since the subject's last event
    waited: float = 0  # counted only while other parts have samples, so an outage of Prometheus adds nothing
    waited_until: float = inf
    waited_at_failure: float = 0  # how much of the wait had passed when its scrape last failed


class Parts:
    """The parts of each subject of one query."""

    def __init__(self, query: Query) -> None:
        self.labels = (*_TARGET, *query.device)
        self.name, self._labels_of = Memo(self._name), Memo(labels_of)
        self._problems: list[Problem] = []
        self._joins = [_JOINS[figure] for figure in query.figures if figure in _JOINS]
        self._is_boolean = query.type in ("link", "power")
        self._subjects: dict[Subject, dict[Name, _Part]] = {}

    @property
    def shared(self) -> dict[str, list[Name]]:
        """The subjects with several parts. A restart must not forget a device that is failing."""
        return {subject.decode(): list(parts) for subject, parts in self._subjects.items() if len(parts) > 1}

    def expect(self, shared: dict[str, list[Name]]) -> None:
        self._subjects |= {subject.encode(): {name: _Part() for name in names} for subject, names in shared.items()}

    def end_page(self) -> list[Problem]:
        """Forgets the series that have ended, and returns the page's problems."""
        self.name.end_page()
        self._labels_of.end_page()
        problems, self._problems = self._problems, []
        return problems

    def _name(self, series: bytes) -> Name:
        """A series that names no device is a part of its own."""
        labels = labels_of(series)
        own = {label: labels[label] for label in self.labels if label in labels}
        return msgspec.json.encode(own if own.keys() - {"job"} else labels, order="sorted").decode()

    def join(self, rows: Rows, columns: list[Column], failing: Samples, page: Page) -> None:
        """Changes the columns, which have a row for each part. A subject's first row gets its joined figures."""
        targets = [_target(self._labels_of(series)) for series in failing.labels]
        steps = ((failing.time - page.start) // page.step).tolist()
        failures = {(targets[series], step) for series, step in zip(failing.series.tolist(), steps, strict=True)}
        time = columns[0].time
        for subject, own in rows.items():
            if not self._subjects.get(subject):
                self._subjects[subject] = {name: _Part() for name in _initial_parts(own, time)}
            if len(own.keys() | self._subjects[subject].keys()) == 1:
                continue
            at = list(own.values())
            times, values = time[at].T.tolist(), np.array([column.value[at] for column in columns]).T.tolist()
            for column in columns:
                column.value[at] = nan
            for step in range(page.steps):
                if self._update(subject, zip(own, times[step], values[step], strict=True)):
                    time[at[0], step] = now = max(part.time for part in self._subjects[subject].values())
                    self._expire(subject, now, step, failures)
                    for column, value in zip(columns, self._figures(self._subjects[subject].values()), strict=False):
                        column.value[at[0], step] = value

    def _update(self, subject: Subject, samples: Iterable[tuple[Name, float, list[float]]]) -> bool:
        """Stores each part's sample, and returns whether any was new. A poll reads the last few steps again."""
        parts = self._subjects[subject]
        updated = {
            name: _Part(values, time, is_new=True)
            for name, time, values in samples
            if time > (parts[name].time if name in parts else -inf)
        }
        parts |= updated
        return bool(updated)

    def _expire(self, subject: Subject, now: float, step: int, failures: set[tuple[tuple[str, ...], int]]) -> None:
        """Drops the parts that have been missing for too long. A part is kept for as long as its `up` is 0."""
        parts = self._subjects[subject]
        for name, part in list(parts.items()):
            part.is_new &= part.time >= now - MAX_SCRAPE_INTERVAL
            if part.is_new:
                continue
            before, labels = part.waited, self._labels_of(name.encode())
            part.waited += min(max(now - part.waited_until, 0), MAX_SCRAPE_INTERVAL)
            part.waited_until = now
            if (_target(labels), step) in failures:
                part.waited_at_failure = part.waited
            has_up = "instance" in labels and labels.keys() <= {*_TARGET}
            if part.waited - part.waited_at_failure > (_MAX_WAIT if has_up else _MAX_WAIT_WITHOUT_UP):
                del parts[name]
            elif before <= _MAX_WAIT < part.waited:
                node = labels_of(subject + b"}")["node"]
                cause = f"a part of the figure for {node!r} is missing: {name}"
                self._problems.append(Problem("unmeasured", "", cause))

    def _figures(self, parts: Collection[_Part]) -> list[float]:
        """The joined figures, or none if a part that matters has no new sample."""
        new, missing = [part for part in parts if part.is_new], [part for part in parts if not part.is_new]
        figures = [join([part.values[i] for part in new]) for i, join in enumerate(self._joins)]
        if not all(self._can_skip(part, figures[0]) for part in missing):
            return []
        for part in new:
            part.is_new = False
        return figures

    def _can_skip(self, missing: _Part, figure: float) -> bool:
        """Whether a missing part need not be waited for. A silent UPS must not hide that another is on battery."""
        if not self._is_boolean:
            return False
        return self._joins[0]([figure, missing.values[0]]) == figure if missing.values else missing.waited > _MAX_WAIT


def _target(labels: dict[str, str]) -> tuple[str, ...]:
    return labels.get("job", ""), labels.get("instance", "")


def _initial_parts(rows: dict[Name, int], time: Grid) -> list[Name]:
    """The parts whose first sample came within a scrape interval of the earliest."""
    firsts = np.fmin.reduce(time[list(rows.values())], axis=1)
    return list(compress(rows, firsts <= np.fmin.reduce(firsts) + MAX_SCRAPE_INTERVAL))
