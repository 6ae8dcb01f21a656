"""The signs of recent steps, compressed, to be filtered again under other models. No model changes what is seen."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import zstandard

from truckroll_models.arrays import Records
from truckroll_models.fleet.filtering import Beliefs
from truckroll_models.fleet.graph import Graph, Layout
from truckroll_models.fleet.parameters import Parameters
from truckroll_models.fleet.signs import SIGNS, as_bytes
from truckroll_models.fleet.tree import Tree
from truckroll_models.fleet.watch import Watch

LONGEST_DAYS = 28
_WHOLE_EVERY = 360  # steps; the others are kept as what has changed


class _Recorded(NamedTuple):
    end: float
    steps: int
    tree: Tree | None  # where it has rings, which failures wire anew
    is_whole: bool
    packed: bytes


class EvidenceLog:
    """Keeps the last `LONGEST_DAYS`. Nodes may be added at the end of a flat `layout` while it records."""

    def __init__(self, layout: Layout, minutes: float) -> None:
        self.layout, self.minutes = layout, minutes
        self._steps: deque[_Recorded] = deque()
        self._compressor, self._last, self._since_whole = zstandard.ZstdCompressor(1), np.zeros((0, 0), np.uint8), 0
        self._tree: tuple[object, Tree | None] = None, None

    @property
    def span(self) -> tuple[float, float]:
        return (self._steps[0].end, self._steps[-1].end) if self._steps else (0, 0)

    def record(self, signs: Records, graph: Graph, end: float, minutes: float) -> None:
        columns = as_bytes(signs).copy()
        is_whole = columns.shape != self._last.shape or self._since_whole >= _WHOLE_EVERY
        packed = self._compressor.compress((columns if is_whole else columns ^ self._last).data)
        self._last, self._since_whole = columns, 0 if is_whole else self._since_whole + 1
        if graph.rings and graph.tree is not self._tree[0]:
            self._tree = graph.tree, graph.tree._replace(parent=graph.tree.parent.copy())
        steps = max(1, round(minutes / self.minutes))
        self._steps.append(_Recorded(end, steps, self._tree[1], is_whole, bytes(memoryview(packed))))
        while self._steps[0].end <= end - LONGEST_DAYS * 86_400 and len(self._steps) > 2 * _WHOLE_EVERY:
            self._steps.popleft()
            while not self._steps[0].is_whole:
                self._steps.popleft()

    def play(
        self, parameters: Parameters, since: float, until: float
    ) -> Iterator[tuple[float, Records, Beliefs, float]]:
        """Filters the part between two times. Yields each step's end, signs, beliefs and log-likelihood."""
        graph, decompressor = Graph(self.layout), zstandard.ZstdDecompressor()
        signs, beliefs = Watch(graph, parameters.plants).signs, Beliefs(graph, parameters)
        plants, columns, recorded = signs["plant"].copy(), as_bytes(signs), np.zeros((0, 0), np.uint8)
        for step in self._steps:
            if step.end > until:
                return
            raw = np.frombuffer(decompressor.decompress(step.packed), np.uint8).reshape(-1, SIGNS.itemsize)
            recorded = raw if step.is_whole else recorded ^ raw
            if step.end > since:
                columns[: len(raw) - 2], columns[-2:] = recorded[:-2], recorded[-2:]  # later nodes go before these two
                signs["plant"] = plants
                yield step.end, signs, beliefs, beliefs.step(signs, step.tree or graph.tree, step.steps)

    def log_likelihood(self, parameters: Parameters, since: float) -> float:
        """Of the symbols from then on. The filter starts some hours sooner, so that it knows what is under way."""
        return sum(fit for end, _, _, fit in self.play(parameters, since - 6 * 3600, np.inf) if end > since)
