"""Sets of moments, with the operators of sets, for the rules that the benchmarks tune."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Interval(NamedTuple):
    start: float
    end: float


class Intervals:
    """In order, and none touching the next. `&` and `-` search their right side, so put the larger set there."""

    __slots__ = ("_parts",)

    def __init__(self, intervals: Iterable[tuple[float, float]] = ()) -> None:
        self._parts: list[Interval] = []
        for start, end in sorted(intervals):
            if self._parts and start <= self._parts[-1].end:
                self._parts[-1] = Interval(self._parts[-1].start, max(self._parts[-1].end, end))
            elif start < end:
                self._parts.append(Interval(start, end))

    def __iter__(self) -> Iterator[Interval]:
        return iter(self._parts)

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals([*self, *other]) if self and other else self or other

    def __and__(self, other: "Intervals") -> "Intervals":
        return Intervals(part for interval in self for part in other.within(*interval))

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not (self and other):
            return self
        edges: list[float] = []
        for start, end in self:
            edges += start, *(edge for part in other.within(start, end) for edge in part), end
        return Intervals(zip(edges[::2], edges[1::2], strict=True))

    @property
    def hull(self) -> Interval:
        """From the first moment to the last."""
        return Interval(self._parts[0].start, self._parts[-1].end)

    def touching(self, start: float, end: float) -> Iterator[Interval]:
        """Those that have a moment between `start` and `end`, whole."""
        for i in range(bisect_right(self._parts, start, key=lambda part: part.end), len(self._parts)):
            if self._parts[i].start >= end:
                return
            yield self._parts[i]

    def within(self, start: float, end: float) -> "Intervals":
        return Intervals((max(start, part.start), min(end, part.end)) for part in self.touching(start, end))

    def extended(self, by: float) -> "Intervals":
        return Intervals((start, end + by) for start, end in self)


NEVER = Intervals()
