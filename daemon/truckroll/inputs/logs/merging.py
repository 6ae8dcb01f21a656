"""Reads several logs of one server as one, since what a record means depends on those before it in the others."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from math import inf
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from truckroll.events import Event
from truckroll.inputs.common.parsed import Parsed, Problem
from truckroll.inputs.logs.folder import Block, Layout

_LONGEST_RUN = 2000  # records


class LogReader(Protocol):
    """Understands one program's logs."""

    @property
    def layout(self) -> Layout: ...

    @property
    def trouble(self) -> str | None:
        """What the records show to be wrong with the source itself."""

    def records(self, data: bytes, line: int = 1) -> list[Any]:
        """Each is a Problem, or has the time at which it `arrived`."""

    def absorb(self, records: list[Any], now: float | None = None) -> Parsed:
        """The events that follow from the next records, and from there being no more until `now`."""

    def present_state(self) -> list[Event]:
        """What is still true of all that has been absorbed."""


class Run(NamedTuple):
    """Records that follow each other in one file, all before the given time or all from it on."""

    path: Path
    offset: int  # from which their lines are counted
    is_history: bool
    arrived: float  # the last of them
    records: list[Any]


def in_order_of_arrival(
    reader: LogReader, files: Iterable[Iterator[Block]], history_ends: float = -inf
) -> Iterator[Run]:
    merged = heapq.merge(*(_dated(reader, blocks) for blocks in files), key=itemgetter(0))
    for ((path, offset), is_history), group in groupby(merged, lambda dated: (dated[1], dated[0] < history_ends)):
        while run := list(islice(group, _LONGEST_RUN)):
            yield Run(path, offset, is_history, run[-1][0], [record for _, _, record in run])


def _dated(reader: LogReader, blocks: Iterator[Block]) -> Iterator[tuple[float, tuple[Path, int], Any]]:
    """A problem takes the time of a record near it."""
    line, origin, arrived = 1, None, inf
    for block in blocks:
        origin = origin or (block.path, block.offset)
        records = reader.records(block.data, line)
        line += block.data.count(b"\n")
        arrived = next((record.arrived for record in records if not isinstance(record, Problem)), arrived)
        for record in records:
            arrived = arrived if isinstance(record, Problem) else record.arrived
            yield arrived, origin, record
