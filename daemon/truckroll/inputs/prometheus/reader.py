"""Reads queries forward through time, a page at a time, so that each sample counts once."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import compress
from math import ceil
from typing import NamedTuple

import aiohttp
import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from truckroll.inputs.common.http import TooLarge
from truckroll.inputs.common.parsed import Problem, Unreadable, shown
from truckroll.inputs.prometheus import figures, lines, promql
from truckroll.inputs.prometheus.api import Api, Page, Samples, labels_of
from truckroll.inputs.prometheus.figures import MAX_SCRAPE_INTERVAL, Column, Events
from truckroll.inputs.prometheus.memo import Memo
from truckroll.inputs.prometheus.parts import Name, Parts, Rows
from truckroll.inputs.prometheus.subjects import Subject, Subjects
from truckroll.inputs.translator import Translator
from truckroll.settings.prometheus import USUAL_PINGS, PrometheusSettings, Query

_FIRST_PAGE_STEPS = 8
_MAX_PAGE_STEPS = 360
_SAMPLES_A_PAGE = 200_000
_NOTHING = Samples([], np.empty(0, np.intp), np.empty(0, np.int64), np.empty(0))
_NOT_MEASURED = "some targets could not be probed, which is not loss; may the exporter ping, and do the names resolve?"
_NO_DEVICE = (
    "a count has no label `instance`, so a router that fails its scrape would look like subscribers gone;"
    " keep `job` and `instance` in the result, and the routers are added up here"
)


class Reader:
    """One query of one server. It has read up to `position`, in Unix milliseconds."""

    def __init__(self, server: str, query: Query, api: Api, subjects: Subjects, probes: int) -> None:
        self.server, self.query, self._api, self._subjects, self._probes = server, query, api, subjects, probes
        self.parts = Parts(query)
        self.position = 0
        self.error: str | None = None  # of the last page, which is then still to be read
        self.warning: str | None = None  # if the last answer was partial; that page is not read again
        self.problems: list[Problem] = []
        self.has_results = False  # in any page so far
        self.size = 0  # of the last page, in samples
        self._last_sample_at: dict[Subject, int] = {}  # the time of each subject's last sample
        self._identity = Memo(lambda series: msgspec.json.encode(labels_of(series), order="sorted"))
        self._reported: set[str] = set()
        self._figures, self._may_hide_devices = query.figures, False
        self._are_stored = all(map(promql.is_selector, self._figures.values()))
        if query.online:
            split = {name: promql.split_total(text, self.parts.labels) for name, text in query.figures.items()}
            self._figures = {name: split[name] or text for name, text in query.figures.items()}
            if self._are_stored:
                self._may_hide_devices = promql.is_recording_rule(query.online)
            else:  # the result of an `or vector(0)` has no instance, and hides no device
                self._may_hide_devices = not (split["online"] and "vector" in query.online)

    @property
    def title(self) -> str:
        return f"the {self.query.type} query {shown(' '.join(next(iter(self.query.figures.values())).split()), 50)}"

    async def fetch(self, page: Page) -> dict[str, Samples]:
        """Raises Unreadable."""
        query, (first, *others) = self.query, self._figures
        before = MAX_SCRAPE_INTERVAL if first == "sent" else 0  # a counter needs the sample before
        fetched = dict.fromkeys([*self._figures, "unless", "ignore", "failing"], _NOTHING)
        fetched[first] = await self._samples(self._figures[first], self._are_stored, page, before)
        if fetched[first].labels:
            for figure in others:
                fetched[figure] = await self._samples(self._figures[figure], self._are_stored, page, before)
            if query.unless:
                fetched["unless"] = await self._samples(query.unless, False, page)
            if query.ignore:
                fetched["ignore"] = await self._samples(query.ignore, promql.is_selector(query.ignore), page)
            if query.type != "ping":
                fetched["failing"] = await self._api.evaluate(promql.FAILING, page)
        self.warning = next(filter(None, (samples.warning for samples in fetched.values())), None)
        # A count over some of the data would look like subscribers gone.
        is_safe = self._are_stored and query.type == "ping"
        return fetched if is_safe or not self.warning else dict.fromkeys(fetched, _NOTHING)

    async def _samples(self, text: str, are_stored: bool, page: Page, before: int = 0) -> Samples:
        if are_stored:
            return await self._api.raw_samples(text, page.start - before, page.end)
        # A counter that is repeated between scrapes has not grown, and gives no event anyway.
        scraped = text if before else promql.only_if_scraped(text, page.width / 1000)
        return await self._api.evaluate(scraped, page, ceil(before / page.step))

    def to_events(self, fetched: dict[str, Samples], page: Page) -> Events:
        """The page's events, less those that an earlier page gave."""
        kind, first = self.query.type, next(iter(self._figures))
        wanted = self._without(fetched[first], fetched["ignore"])
        self._subjects.keep_apart(wanted.labels)
        rows, subjects = self._rows(wanted.labels)
        columns = {
            figure: self._column(figure, wanted if figure == first else fetched[figure], rows, page)
            for figure in self._figures
        }
        self._apply_unless(columns[first], fetched["unless"], rows, page)
        if kind != "ping":
            self.parts.join(rows, list(columns.values()), fetched["failing"], page)
        if self._may_hide_devices and any(b'"instance"' not in each for each in wanted.labels):
            self._report_once("instance", Problem("invalid", "", _NO_DEVICE))
        events = figures.as_events(kind, columns, subjects, self.query.count or self._probes)
        self._remember(events, page)
        self.problems += self._subjects.end_page() + self.parts.end_page()
        self._identity.end_page()
        self.position, self.has_results = page.end, self.has_results or len(events.time) > 0
        self.size = sum(max(len(each.time), len(each.labels) * page.steps) for each in fetched.values())
        return events

    def _rows(self, all_series: list[bytes]) -> tuple[Rows, list[Subject]]:
        """Gives each part of each subject a row of the grids. Also returns the subject of each row."""
        rows: Rows = {}
        subjects: list[Subject] = []
        for series in all_series:
            part = self._part_of(series)
            for subject in self._subjects.of(series):
                if part not in rows.setdefault(subject, {}):
                    rows[subject][part] = len(subjects)
                    subjects.append(subject)
        return rows, subjects

    def _part_of(self, series: bytes) -> Name:
        """Pings have no parts, since each prober's result counts by itself."""
        return "" if self.query.type == "ping" else self.parts.name(series)

    def _column(self, figure: str, samples: Samples, rows: Rows, page: Page) -> Column:
        kind, floor = self.query.type, max(page.start, self.position) - 1
        found = list(map(self._subjects.of, samples.labels))
        members: list[list[int]] = [[] for parts in rows.values() for _ in parts]
        for number, subjects in enumerate(found):
            for parts in filter(None, map(rows.get, subjects)):
                row = parts.get(self._part_of(samples.labels[number])) if len(parts) > 1 else min(parts.values())
                if row is not None:
                    members[row].append(number)
        read_up_to = [self._last_sample_at.get(subjects[0], floor) if subjects else page.end for subjects in found]
        column = figures.by_series(kind, figure, samples, page, np.maximum(np.array(read_up_to, np.int64), floor))
        self._check_range(figure, samples)
        return figures.by_subject(kind, figure, column, members)

    def _apply_unless(self, column: Column, unless: Samples, rows: Rows, page: Page) -> None:
        """Blanks the steps for which the query's `unless` has a result."""
        steps = figures.by_series(self.query.type, "unless", unless, page, np.full(len(unless.labels), page.start - 1))
        for series, unmeasured in zip(unless.labels, steps.samples > 0, strict=True):
            for whole in self._subjects.of(series):
                for subject in [whole] if whole in rows else self._subjects.within(whole):
                    for row in rows.get(subject, {}).values():
                        column.value[row, unmeasured] = np.nan
                        if self.query.type == "ping" and unmeasured.any():
                            self._report_once("unless", Problem("unmeasured", "", _NOT_MEASURED))

    def _remember(self, events: Events, page: Page) -> None:
        last, oldest = np.flatnonzero(np.diff(events.subject, append=-1)), page.start - 2 * MAX_SCRAPE_INTERVAL
        self._last_sample_at = {subject: time for subject, time in self._last_sample_at.items() if time >= oldest}
        subjects = [events.subjects[i] for i in events.subject[last]]
        self._last_sample_at |= zip(subjects, events.time[last].tolist(), strict=True)

    def _check_range(self, figure: str, samples: Samples) -> None:
        if len(wrong := samples.value[figures.out_of_range(figure, samples)]):
            cause = f"`{figure}` is {wrong[0]:g}, and only values {figures.range_of(figure)} are read"
            self._report_once(figure, Problem("invalid", "", cause))

    def _report_once(self, subject: str, problem: Problem) -> None:
        if subject not in self._reported:
            self._reported.add(subject)
            self.problems.append(problem)

    def _without(self, samples: Samples, others: Samples) -> Samples:
        """Leaves out the series that have the same labels as one of the others."""
        if not others.labels:
            return samples
        unwanted = set(map(self._identity, others.labels))
        wanted = np.array([self._identity(series) not in unwanted for series in samples.labels])
        kept, numbers = wanted[samples.series], wanted.cumsum() - 1
        labels = list(compress(samples.labels, wanted))
        return Samples(labels, numbers[samples.series[kept]], samples.time[kept], samples.value[kept])


def open_readers(server: PrometheusSettings, translator: Translator, http: aiohttp.ClientSession) -> list[Reader]:
    api, settings = Api(server, http), translator.settings
    prefix = server.name if len(settings.prometheus) > 1 else ""
    return [
        Reader(server.name, query, api, Subjects(query, translator, prefix), settings.ping.count)
        for query in server.all_queries
    ]


class Progress(NamedTuple):
    """What one page gave."""

    lines: Iterable[bytes]  # chunks of JSON Lines, in time order
    times: NDArray[np.int64]
    problems: list[Problem]
    reached: int


async def read_until(
    readers: Sequence[Reader], end: int, step: int, origin: int = 0, *, together: bool = False
) -> AsyncIterator[Progress]:
    """Reads pages up to `end`, in steps aligned to `origin`. A reader that fails stops; with `together`, all do."""
    steps, most_steps = _FIRST_PAGE_STEPS, _MAX_PAGE_STEPS
    for reader in readers:
        reader.error = None
    while going := [reader for reader in readers if reader.position < end and not reader.error]:
        page = _next_page(min(reader.position for reader in going), end, step, origin, steps)
        due = [reader for reader in going if reader.position < page.end]
        answers = dict(zip(due, await asyncio.gather(*(_attempt(reader, page) for reader in due)), strict=True))
        if page.steps > 1 and any(isinstance(answer, TooLarge) for answer in answers.values()):
            steps = most_steps = page.steps // 2
            continue
        fetched = {reader: answer for reader, answer in answers.items() if not isinstance(answer, Unreadable)}
        for reader in answers.keys() - fetched.keys():
            reader.error = str(answers[reader])
        if together and len(fetched) < len(due):
            return
        yield await asyncio.to_thread(_page_progress, fetched, page)
        # The next page aims at _SAMPLES_A_PAGE, and grows at most fourfold.
        size = sum(reader.size for reader in fetched)
        steps = max(1, min(most_steps, 4 * steps, steps * _SAMPLES_A_PAGE // (size + 1)))


def _next_page(position: int, end: int, step: int, origin: int, most_steps: int) -> Page:
    start = position - (position - origin) % step
    whole_steps = min(most_steps, (end - start) // step)
    return Page(start, start + whole_steps * step if whole_steps else end, step)


async def _attempt(reader: Reader, page: Page) -> dict[str, Samples] | Unreadable:
    try:
        return await reader.fetch(page)
    except Unreadable as error:
        return error


def _page_progress(fetched: dict[Reader, dict[str, Samples]], page: Page) -> Progress:
    batches = [reader.to_events(samples, page) for reader, samples in fetched.items()]
    problems = []
    for reader in fetched:
        problems += [replace(each, where=f"{reader.server}, {reader.title}") for each in reader.problems]
        reader.problems.clear()
    times = np.concatenate([_NOTHING.time, *(batch.time for batch in batches)])
    return Progress(lines.in_time_order(batches), times, problems, page.end)


def server_error(readers: Sequence[Reader]) -> str | None:
    """What is wrong with the readers of one server. A query is named unless all have the same fault."""
    faults = [reader.error or (reader.warning and f"its answer is partial: {reader.warning}") for reader in readers]
    if len(set(faults)) == 1:
        return faults[0] and faults[0][:500]
    return next(f"{reader.title}: {fault}"[:500] for reader, fault in zip(readers, faults, strict=True) if fault)


def no_results_message(readers: Sequence[Reader]) -> str | None:
    """A message if a query has had no result, since Prometheus takes a misspelt metric for an empty one.

    The default queries for the usual exporters may be empty, because most networks run only one of those.
    """
    if not any(reader.has_results for reader in readers):
        return "no query has a result for any node; are the targets being probed, and in the node table's `hosts`?"
    idle = (reader for reader in readers if not reader.has_results and reader.query not in USUAL_PINGS)
    return next((f"{reader.title} has no result for any node" for reader in idle), None)
