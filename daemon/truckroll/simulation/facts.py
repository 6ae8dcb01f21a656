"""What happened to a made-up ISP, and what its monitors saw of it. All times are minutes from a midnight."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truckroll.simulation.network import SimulatedNetwork

DAY = 1440
PROBES = 10
NO_RESULT = -1

Mode = Literal["silent", "degraded", "cut"]
MODES: tuple[Mode, ...] = ("silent", "degraded", "cut")


class TrueDamage(NamedTuple):
    """A fault that needs a truck. `affected` subscribers feel it. A silent one is on a branch that no ping crosses."""

    node: int
    start: int
    end: int
    mode: Mode
    affected: float


class SpanCut(NamedTuple):
    """A cut between two sites of a ring, which darkens nobody."""

    node: int
    start: int
    end: int
    to: int


class Passing(NamedTuple):
    """Trouble that ends by itself."""

    node: int
    start: int
    end: int
    kind: Literal["outage", "maintenance", "congestion", "storm", "mains"]


class Announcement(NamedTuple):
    node: int
    announced: int
    start: int
    end: int


class PhoneCall(NamedTuple):
    minute: int
    node: int
    caller: int


class MainsReport(NamedTuple):
    minute: int
    node: int
    mains: bool


class AccessReadings(NamedTuple):
    """By node and minute. Where none arrived, the counts are NO_RESULT and the level is NaN."""

    online: NDArray[np.int16]
    unpowered: NDArray[np.int16]
    dbm: NDArray[np.float32]


@dataclass
class World:
    """`lost[node, minute]` counts probes, or is NO_RESULT. A region's row is its ping to the Internet."""

    network: SimulatedNetwork
    lost: NDArray[np.int8]
    access: AccessReadings | None = None
    mains: list[MainsReport] = field(default_factory=list)
    calls: list[PhoneCall] = field(default_factory=list)
    alerts: list[Announcement] = field(default_factory=list)
    schedules: list[Announcement] = field(default_factory=list)
    damages: list[TrueDamage] = field(default_factory=list)
    span_cuts: list[SpanCut] = field(default_factory=list)
    passing: list[Passing] = field(default_factory=list)

    @property
    def minutes(self) -> int:
        return int(self.lost.shape[1])
