"""The evidence of recent steps, compressed, to be filtered again under other models."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truckroll_models.fleet.filtering import Fleet, Layout, Posterior
from truckroll_models.fleet.model import Model
from truckroll_models.fleet.signals import EVIDENCE, Records

LONGEST_DAYS = 28


class Step(NamedTuple):
    end: float  # Unix time
    length: int  # more than 1 in a long silence
    evidence: Records


class Label(NamedTuple):
    """What a crew found at a node."""

    time: float
    node: int
    damaged: bool


class Tape:
    """Keeps the last `LONGEST_DAYS`. Nodes may be added at the end of a flat `layout` while it records."""

    def __init__(self, layout: Layout, minutes: float) -> None:
        self.layout, self.minutes = layout, minutes
        self.labels: deque[Label] = deque()
        self._steps: deque[tuple[float, int, bytes]] = deque()

    @property
    def span(self) -> tuple[float, float]:
        return (self._steps[0][0], self._steps[-1][0]) if self._steps else (0, 0)

    def record(self, step: Step) -> None:
        self._steps.append((step.end, step.length, zlib.compress(step.evidence.view(np.uint8).data, 1)))
        oldest = step.end - LONGEST_DAYS * 86_400
        while self._steps[0][0] <= oldest:
            self._steps.popleft()
        while self.labels and self.labels[0].time <= oldest:
            self.labels.popleft()

    def play(
        self, fleet: Fleet, rhythm: Callable[[Model, float], float], since: float, until: float
    ) -> Iterator[tuple[Step, Posterior]]:
        """Steps the fleet through the part of the tape between two times."""
        raw = fleet.evidence.view(np.uint8)
        for end, length, packed in self._steps:
            if not since < end <= until:
                continue
            recorded = zlib.decompress(packed)
            if missing := len(raw) - len(recorded):  # nodes that came later go before the one region
                recorded = recorded[: -EVIDENCE.itemsize] + bytes(missing) + recorded[-EVIDENCE.itemsize :]
            raw[:] = np.frombuffer(recorded, np.uint8)
            evidence = np.frombuffer(recorded, EVIDENCE)
            for node in np.flatnonzero(evidence["callers"]).tolist():
                fleet.evidence["callers"][node] = 0
                fleet.hear_callers(node, evidence["callers"][node])
            yield Step(end, length, evidence), fleet.step(rhythm(fleet.model, end - 60 * self.minutes), length)
