"""Merges several logs by time, since the meaning of a record depends on earlier records in the other files."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from math import inf
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from truckroll.events import Event
from truckroll.inputs.common.parsed import Parsed, Problem
from truckroll.inputs.logs.folder import Block, Layout

_LONGEST_RUN = 2000  # records


class LogReader(ABC):
    """Parses one program's logs."""

    layout: Layout

    @property
    def error(self) -> str | None:
        """A fault of the source itself that the records show, such as a silent NAS."""
        return None

    @abstractmethod
    def records(self, data: bytes, line: int = 1) -> list[Any]:
        """Parses whole records. Each result is a Problem, or has the attribute `arrived`, a Unix time."""

    @abstractmethod
    def to_events(self, records: list[Any], now: float | None = None) -> Parsed:
        """The events for the next records, and for whatever has timed out by `now`."""

    def present_state(self) -> list[Event]:
        """Events that give the state after all records so far, such as who is online."""
        return []


class Run(NamedTuple):
    """Consecutive records of one file. History is what was written too long ago to give events."""

    path: Path
    offset: int  # from which their lines are counted
    is_history: bool
    arrived: float  # the time of the last record
    records: list[Any]


def in_order_of_arrival(
    reader: LogReader, files: Iterable[Iterator[Block]], history_ends: float = -inf
) -> Iterator[Run]:
    merged = heapq.merge(*(_with_times(reader, blocks) for blocks in files), key=itemgetter(0))
    for ((path, offset), is_history), group in groupby(merged, lambda dated: (dated[1], dated[0] < history_ends)):
        while run := list(islice(group, _LONGEST_RUN)):
            yield Run(path, offset, is_history, run[-1][0], [record for _, _, record in run])


def _with_times(reader: LogReader, blocks: Iterator[Block]) -> Iterator[tuple[float, tuple[Path, int], Any]]:
    """Each record with its time and its file. A problem has no time, so it takes that of a record near it."""
    line, origin, arrived = 1, None, inf
    for block in blocks:
        origin = origin or (block.path, block.offset)
        records = reader.records(block.data, line)
        line += block.data.count(b"\n")
        arrived = next((record.arrived for record in records if not isinstance(record, Problem)), arrived)
        for record in records:
            arrived = arrived if isinstance(record, Problem) else record.arrived
            yield arrived, origin, record
