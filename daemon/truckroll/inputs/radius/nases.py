"""Tells which NAS a record is from, though several can share a name, and one can change its address."""

from collections import deque
from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct, field

from truckroll.inputs.radius.detail import NasNames

if TYPE_CHECKING:
    from truckroll.inputs.radius.sessions import Login

_GAPS_KEPT = 15


class Nas(Struct, eq=False):
    names: NasNames
    arrived: float = -inf
    restarted: float = -inf
    live: dict["Login", None] = {}  # the longest unheard first
    dropped: deque["Login"] = field(default_factory=deque)  # those that have just ended as possible faults
    gaps: deque[float] = field(default_factory=lambda: deque(maxlen=_GAPS_KEPT))  # between interim updates
    is_silent: bool = False
    services: int = 0  # records of services, since the last one of a session


class Nases:
    """Neither name will do alone: routers are left with their maker's identifier, and servers with 127.0.0.1."""

    def __init__(self) -> None:
        self._by_names: dict[NasNames, Nas] = {}

    def __iter__(self) -> Iterator[Nas]:
        return iter(dict.fromkeys(self._by_names.values()))

    def sender(self, names: NasNames) -> Nas:
        if (nas := self._by_names.get(names)) is None:
            known = self.answering_to(names)
            nas = self._by_names[names] = known[0] if len(known) == 1 else Nas(names)
            nas.names = NasNames(*(new or old for new, old in zip(names, nas.names, strict=True)))
        return nas

    def answering_to(self, names: NasNames) -> list[Nas]:
        """Those that have one of the names and differ in none. Not every kind of packet carries all of them."""
        return [nas for nas in self if nas.names.overlap(names) and not nas.names.contradict(names)]

    def merge(self, old: Nas, new: Nas) -> None:
        """They have turned out to be one, which now goes by the names of `new`."""
        self._by_names = {names: new if nas is old else nas for names, nas in self._by_names.items()}
        for login in old.live:
            login.nas = new
        new.live = dict.fromkeys(sorted(old.live | new.live, key=lambda login: login.heard))
        new.dropped.extendleft(reversed(old.dropped))
        new.gaps += old.gaps
        new.restarted = max(old.restarted, new.restarted)
        old.live.clear()
