"""When an event counts, and whether it has counted before."""

from collections.abc import Sequence
from datetime import datetime
from math import nan
from typing import cast
from zlib import crc32

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.events import Ping
from truckroll_models.compiling import inlined, kernel

Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]

LATE_SECONDS = 900  # pings and calls that are later than this say nothing about the present
AHEAD_SECONDS = 3600  # how far a sender's clock may run ahead of the daemon's
REPEAT_SECONDS = 86_400  # how long other events are remembered, and how late they may be

COUNTED, DUPLICATE, LATE, UNKNOWN_NODE = range(4)
REJECTIONS = {DUPLICATE: "duplicate", LATE: "late", UNKNOWN_NODE: "unknown_node"}

_FULLEST = 0.75


@kernel
def date(time: float, received: float, now: float) -> float:
    """The moment at which an event counts, or NaN if it is too far ahead. NaN also stands for a missing argument."""
    if np.isnan(received):
        return now if np.isnan(time) else time
    if time > received + AHEAD_SECONDS:
        return nan
    moment = time if time < received else received
    # A live event that overtakes a backlog must not pull the clock with it, or the backlog would be too late.
    overtakes = moment > now + LATE_SECONDS and moment > received - LATE_SECONDS
    return now if overtakes else moment


class PingColumns:
    """A run of pings as arrays."""

    def __init__(self, pings: Sequence[Ping]) -> None:
        times = [ping.time for ping in pings]
        try:
            self.time = np.fromiter(map(datetime.timestamp, cast(list[datetime], times)), np.float64, len(times))
        except TypeError:  # Unix seconds, or no time
            self.time = np.array([time.timestamp() if isinstance(time, datetime) else time for time in times], float)
        self.sent = np.array([ping.sent for ping in pings], float)
        self.lost = np.array([ping.lost for ping in pings], float)
        # The lowest bit says that the ping goes to the Internet, and the rest is a hash of its id.
        self.marks = np.zeros(len(pings), np.uint64)
        for i in [i for i, ping in enumerate(pings) if ping.id is not None or ping.scope != "node"]:
            named = 0 if pings[i].id is None else crc32(str(pings[i].id).encode()) + 1
            self.marks[i] = 2 * named + (pings[i].scope == "internet")
        self.verdict = np.zeros(len(pings), np.uint8)


class PingGate:
    """Counts each ping once. Their fingerprints are kept in two hash tables, of which the older is dropped in turn."""

    def __init__(self, current: Keys | None = None, previous: Keys | None = None) -> None:
        self.current = np.zeros(1024, np.uint64) if current is None else current
        self.previous = np.zeros(1024, np.uint64) if previous is None else previous
        self._used = int(np.count_nonzero(self.current))

    def rotate(self) -> None:
        size = max(1024, 1 << int(self._used / _FULLEST).bit_length())
        self.previous, self.current, self._used = self.current, np.zeros(size, np.uint64), 0

    def admit(
        self,
        pings: PingColumns,
        nodes: NDArray[np.int32],
        span: range,
        times: tuple[float, float, float, float],
        targets: tuple[Keys, NDArray[np.int32], Floats, NDArray[np.void]],
        learning: bool,
    ) -> tuple[int, float]:
        """Adds pings to the evidence, up to one that ends the step or needs other care.

        `times` is (received, now, the step's end, its length), and `targets` is (each node's name hash, its region's
        vertex, each vertex's newest ping, the evidence). Returns where it stopped, and the clock.
        """
        position, (received, now, step_end, step) = span.start, times
        columns = (pings.time, pings.sent, pings.lost, pings.marks, nodes, pings.verdict)
        while True:
            room = int(_FULLEST * len(self.current)) - self._used
            stop = min(span.stop, position + room)
            tables, clock = (self.current, self.previous), (received, now, step_end, step)
            position, now, added = _admit(columns, targets, tables, clock, position, stop, learning)
            self._used += added
            if position < stop or stop == span.stop:
                return position, now
            if added == room:
                self.current = _grown(self.current)


@inlined
def _slot(table: Keys, key: np.uint64) -> int:
    """Where the key is, or the empty place where it belongs."""
    slot = np.int64(key >> np.uint64(8)) & (len(table) - 1)
    while table[slot] != 0 and table[slot] != key:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@inlined
def _mix(key: np.uint64, value: np.uint64) -> np.uint64:
    key = (key ^ value) * np.uint64(0x9E3779B97F4A7C15)
    return key ^ (key >> np.uint64(29))


@kernel
def _grown(table: Keys) -> Keys:
    larger = np.zeros(2 * len(table), np.uint64)
    for key in table:
        if key:
            larger[_slot(larger, key)] = key
    return larger


@kernel
def _admit(
    columns: tuple[Floats, Floats, Floats, Keys, NDArray[np.int32], NDArray[np.uint8]],
    targets: tuple[Keys, NDArray[np.int32], Floats, NDArray[np.void]],
    tables: tuple[Keys, Keys],
    clock: tuple[float, float, float, float],
    start: int,
    stop: int,
    learning: bool,
) -> tuple[int, float, int]:
    time, sent, lost, marks, nodes, verdict = columns
    name_hash, region_vertex, newest, evidence = targets
    (current, previous), (received, now, step_end, step) = tables, clock
    added = 0
    for i in range(start, stop):
        moment, node = date(time[i], received, now), nodes[i]
        if not moment < step_end or (node < 0 and learning):
            return i, now, added
        now = max(now, moment)
        if node < 0 or moment < now - LATE_SECONDS:
            verdict[i] = UNKNOWN_NODE if node < 0 else LATE
            continue
        named = marks[i] > 1
        if named or not np.isnan(time[i]):
            key = _mix(name_hash[node], marks[i])
            if not named:
                key = _mix(_mix(key, np.uint64(time[i] * 1e6)), np.uint64(sent[i] * 2**32 + lost[i] * 2**10))
            key |= np.uint64(1)
            slot = _slot(current, key)
            if current[slot] or previous[_slot(previous, key)]:
                verdict[i] = DUPLICATE
                continue
            current[slot] = key
            added += 1
        vertex = region_vertex[node] if marks[i] & np.uint64(1) else node
        if moment > newest[vertex] - step:  # else a newer result has overtaken it
            newest[vertex] = max(newest[vertex], moment)
            evidence[vertex].sent += sent[i]
            evidence[vertex].lost += lost[i]
    return stop, now, added


class Recent(Struct):
    """Keys that are forgotten after `horizon` seconds, and sooner if there are more than `limit`."""

    horizon: float
    limit: int = 2_000_000
    current: set[str] = set()
    previous: set[str] = set()
    rotated: float = 0

    def add(self, key: str, now: float) -> bool:
        """Whether the key is new."""
        if now >= self.rotated + self.horizon or len(self.current) >= self.limit:
            self.previous = self.current if now < self.rotated + 2 * self.horizon else set()
            self.current, self.rotated = set(), now
        if key in self.current or key in self.previous:
            return False
        self.current.add(key)
        return True
