"""When an event counts, and whether it has counted before."""

from math import nan
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll_models.arrays import Floats, Indices
from truckroll_models.compiling import inlined, kernel

Keys = NDArray[np.uint64]

LATE_SECONDS = 900  # calls that are later than this say nothing about the present, and pings only set a node's state
AHEAD_SECONDS = 3600  # how far a sender's clock may run ahead of the daemon's
REPEAT_SECONDS = 86_400  # how late all other events may be, and how long those that are no readings are remembered

COUNTED, DUPLICATE, LATE, UNKNOWN_NODE = range(4)
REJECTIONS = {DUPLICATE: "duplicate", LATE: "late", UNKNOWN_NODE: "unknown_node"}
NOWHERE, UNNAMED = -1, -2  # in place of a node's number

FULLEST = 0.75  # of a hash table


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


class Columns(NamedTuple):
    """A run of readings as arrays."""

    time: Floats  # NaN for none; once admitted, the moment at which it counts
    values: Floats  # [2, reading]
    series: Keys  # what tells it from other readings of its node: a hash, whose lowest byte is the kind's
    ids: Keys  # a hash; 0 for none
    verdict: NDArray[np.uint8]


class Gate:
    """Counts each reading once. Fingerprints are kept in two hash tables, of which the older is dropped in turn."""

    def __init__(self, current: Keys | None = None, previous: Keys | None = None) -> None:
        self.current = np.zeros(1024, np.uint64) if current is None else current
        self.previous = np.zeros(1024, np.uint64) if previous is None else previous
        self._used = int(np.count_nonzero(self.current))

    def rotate(self) -> None:
        size = max(1024, 1 << int(self._used / FULLEST).bit_length())
        self.previous, self.current, self._used = self.current, np.zeros(size, np.uint64), 0

    def admit(
        self,
        readings: Columns,
        nodes: Indices,
        name_hash: Keys,
        span: range,
        clock: tuple[float, float, float],
        learning: bool,
    ) -> tuple[int, float]:
        """Gives verdicts, up to a reading that ends the step or needs other care.

        `clock` is (received, now, the step's end). Returns where it stopped, and the new `now`.
        """
        position, (received, now, step_end) = span.start, clock
        while True:
            room = int(FULLEST * len(self.current)) - self._used
            stop, tables = min(span.stop, position + room), (self.current, self.previous)
            position, now, added = _admit(
                *readings, nodes, name_hash, *tables, received, now, step_end, position, stop, learning
            )
            self._used += added
            if position < stop or stop == span.stop:
                return position, now
            if added == room:
                self.current = _grown(self.current)


@inlined
def slot_of(table: Keys, key: np.uint64) -> int:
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
            larger[slot_of(larger, key)] = key
    return larger


@kernel
def _admit(
    time: Floats,
    values: Floats,
    series: Keys,
    ids: Keys,
    verdict: NDArray[np.uint8],
    nodes: Indices,
    name_hash: Keys,
    current: Keys,
    previous: Keys,
    received: float,
    now: float,
    step_end: float,
    start: int,
    stop: int,
    learning: bool,
) -> tuple[int, float, int]:
    added = 0
    for i in range(start, stop):
        moment, node = date(time[i], received, now), nodes[i]
        if not moment < step_end or (node == NOWHERE and learning):
            return i, now, added
        now = max(now, moment)
        if node < 0 or moment < now - REPEAT_SECONDS:
            verdict[i] = UNKNOWN_NODE if node < 0 else LATE
            continue
        if ids[i] or not np.isnan(time[i]):
            key = _mix(name_hash[node], series[i] + np.uint64(2) * ids[i])
            if not ids[i]:
                figures = np.uint64(abs(values[0, i]) * 2**32 + abs(values[1, i]) * 2**10)
                key = _mix(_mix(key, np.uint64(time[i] * 1e6)), figures)
            key |= np.uint64(1)
            slot = slot_of(current, key)
            if current[slot] or previous[slot_of(previous, key)]:
                verdict[i] = DUPLICATE
                continue
            current[slot] = key
            added += 1
        time[i], verdict[i] = moment, COUNTED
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
