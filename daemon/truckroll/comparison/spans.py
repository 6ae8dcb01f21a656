"""Sets of moments, as sorted lists of spans that do not overlap."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Span(NamedTuple):
    start: float
    end: float


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        elif span.start < span.end:
            merged.append(span)
    return merged


def inside(span: Span, spans: Sequence[Span]) -> Iterator[Span]:
    """The parts of `span` that `spans` cover."""
    for i in range(bisect_right(spans, span.start, key=lambda each: each.end), len(spans)):
        if spans[i].start >= span.end:
            return
        yield Span(max(span.start, spans[i].start), min(span.end, spans[i].end))


def outside(span: Span, spans: Sequence[Span]) -> list[Span]:
    """The parts of `span` that `spans` leave."""
    edges = [span.start, *(edge for part in inside(span, spans) for edge in part), span.end]
    return [Span(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
