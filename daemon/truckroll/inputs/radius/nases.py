"""Tells which NAS a record is from, though several can share a name, and one can change its address."""

from collections import deque
from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct, field

from truckroll.inputs.radius.detail import NasNames

if TYPE_CHECKING:
    from truckroll.inputs.radius.sessions import NasSession

_INTERVALS_KEPT = 15


class Nas(Struct, eq=False):
    names: NasNames
    arrived: float = -inf
    restarted: float = -inf
    live: dict["NasSession", None] = {}  # an ordered set, the least recently seen first
    dropped: deque["NasSession"] = field(default_factory=deque)  # those that have just ended as possible faults
    intervals: deque[float] = field(default_factory=lambda: deque(maxlen=_INTERVALS_KEPT))  # between interim updates
    is_silent: bool = False
    services: int = 0  # records of services, since the last one of a session


class Nases:
    """A NAS is known by all its names together: many keep their maker's identifier, or report 127.0.0.1."""

    def __init__(self) -> None:
        self._by_names: dict[NasNames, Nas] = {}

    def __iter__(self) -> Iterator[Nas]:
        return iter(dict.fromkeys(self._by_names.values()))

    def sender(self, names: NasNames) -> Nas:
        if (nas := self._by_names.get(names)) is None:
            known = self.matching(names)
            nas = self._by_names[names] = known[0] if len(known) == 1 else Nas(names)
            nas.names = NasNames(*(new or old for new, old in zip(names, nas.names, strict=True)))
        return nas

    def matching(self, names: NasNames) -> list[Nas]:
        """The NASes that share one of these names and differ in none. Not every packet carries all of a NAS's names."""
        return [nas for nas in self if nas.names.overlap(names) and not nas.names.contradict(names)]

    def merge(self, old: Nas, new: Nas) -> None:
        """Joins two entries that have turned out to be one NAS, under the names of `new`."""
        self._by_names = {names: new if nas is old else nas for names, nas in self._by_names.items()}
        for session in old.live:
            session.nas = new
        new.live = dict.fromkeys(sorted(old.live | new.live, key=lambda session: session.last_seen))
        new.dropped.extendleft(reversed(old.dropped))
        new.intervals += old.intervals
        new.restarted = max(old.restarted, new.restarted)
        old.live.clear()
