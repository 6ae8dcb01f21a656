"""Which troubles share an incident: outages that began in company, and mains that fails at once."""

import numpy as np
from msgspec import Struct

from truckroll.engine.ledger import short_id
from truckroll.engine.network import LiveNetwork
from truckroll_models.arrays import Flags
from truckroll_models.fleet.detectors.company import NETWORK

_TOGETHER_SECONDS = 600
_ACROSS_REGIONS = 4  # the value of the symbol `company` for four or more others


class Group(Struct):
    since: float
    region: str
    last_seen: float
    wide: bool = False  # it has reached past its region


def in_company(network: LiveNetwork, sites: np.ndarray) -> Flags:
    fleet = network.fleet
    company = fleet.watch.company[sites]
    is_near = (company["kin"] != NETWORK) | (company["company"] >= _ACROSS_REGIONS)
    return np.asarray(((fleet.seen["circle"][sites] >= 0) & is_near) | (fleet.watch.mains.lost_since[sites] > 0))


def name_of(number: int) -> str:
    return f"incident-{number:014x}"


def number_of(name: str) -> int:
    return int(name.removeprefix("incident-"), 16)


class Incidents(Struct):
    """A site keeps the incident that it was first given for as long as its trouble lasts."""

    groups: dict[str, Group] = {}

    def of(self, network: LiveNetwork, site: int, now: float) -> str:
        return name_of(int(self.numbers(network, np.array([site]), now)[0]))

    def numbers(self, network: LiveNetwork, sites: np.ndarray, now: float) -> np.ndarray:
        marks, fleet = network.marks["incident"], network.fleet
        new = sites[marks[sites] == 0]
        if len(shared := new[in_company(network, new)]):
            marks[shared] = self._shared(network, shared, now)
        for site in new[marks[new] == 0].tolist():
            began = fleet.seen["out_since"][site] or fleet.seen["began"][site] or fleet.status["onset"][site] or now
            marks[site] = int(short_id(network.site_names[site], float(began)), 16)
        return np.asarray(marks[sites])

    def _shared(self, network: LiveNetwork, sites: np.ndarray, now: float) -> np.ndarray:
        fleet, lost = network.fleet, network.fleet.watch.mains.lost_since[sites]
        began = np.where(lost > 0, lost, fleet.seen["out_since"][sites]) // 60 * 60
        keys = np.column_stack([began, fleet.graph.region[sites], fleet.seen["circle"][sites] >= fleet.graph.root])
        distinct, picks = np.unique(keys, axis=0, return_inverse=True)
        self.groups = {name: group for name, group in self.groups.items() if group.last_seen > now - 86_400}
        # The first of a group may have been given an incident while it was still alone.
        numbers, firsts = [], np.flatnonzero(network.marks["incident"])
        firsts = firsts[in_company(network, firsts)]
        for since, region, anywhere in distinct.tolist():
            place = "" if (head := network.node_of(int(region))) is None else network.site_names[head]
            fits = (
                name
                for name, it in self.groups.items()
                if abs(it.since - since) <= _TOGETHER_SECONDS and (anywhere or it.wide or it.region == place)
            )
            name = next(fits, "") or self._of_the_first(network, firsts, since, int(region), bool(anywhere))
            name = name or f"incident-{short_id(place, since)}"
            group = self.groups.setdefault(name, Group(since, place, now))
            group.last_seen, group.wide = now, group.wide or group.region != place
            numbers.append(number_of(name))
        return np.array(numbers, np.uint64)[picks.ravel()]

    def _of_the_first(self, network: LiveNetwork, sites: np.ndarray, since: float, region: int, anywhere: bool) -> str:
        fleet, marks = network.fleet, network.marks["incident"]
        is_near = np.abs(fleet.seen["out_since"][sites] - since) <= _TOGETHER_SECONDS
        sites = sites[is_near & (anywhere | (fleet.graph.region[sites] == region))]
        return next((name for name in map(name_of, marks[sites].tolist()) if name not in self.groups), "")
