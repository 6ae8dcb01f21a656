"""Nodes that fail together, through a cause that the node table does not show."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.special import pdtrc

from truckroll.engine import reasons
from truckroll.engine.ledger import Ledger, short_id
from truckroll.engine.network import Network
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.outlook import lasting_onsets
from truckroll_models.fleet.states import CLEAR, STORM_OF, Sched

Nodes = NDArray[np.intp]

# Nodes have a common cause when enough fail together, that is this many times the usual, and chance is this small.
TIMES_THE_USUAL, BY_CHANCE = 5, 1e-8
# These are for dark nodes (True) and for lossy ones.
SMALLEST_GROUP = {True: 6, False: 4}
TOGETHER = {True: 10, False: 120}  # minutes within which they must begin; loss builds up slowly
LONGEST_GROUP = {True: 72 * 3600, False: 8 * 3600}  # seconds; congestion is over by the morning
GROUP_OVER_AT = 0.3  # share of the members still in trouble; those have faults of their own
_USUAL_ONSETS_MINUTES = 360


class Group(Struct):
    """Nodes that failed together. They wait, except for the `scout`, whose truck can find the cause."""

    dark: bool
    since: float
    region: str | None  # None for the whole network
    scout: str | None
    members: list[str] = []
    repairs: int = 0


class Groups(Struct):
    by_incident: dict[str, Group] = {}
    onsets_a_minute: float = 0  # of darkness, as seen of late, in case the model expects too few

    def count_onsets(self, onsets: int, minutes: float) -> None:
        usual = self.onsets_a_minute * minutes
        self.onsets_a_minute += (min(onsets, 1 + 10 * usual) - usual) / _USUAL_ONSETS_MINUTES  # a burst is not usual

    def review(self, network: Network, ledger: Ledger, after: Posterior) -> None:
        """Ends the groups that are over, and replaces scouts that have recovered."""
        index, trouble_for = network.topology.index, network.fleet.memory["trouble_for"]
        for incident, group in list(self.by_incident.items()):
            # A member that a dark parent hides has not recovered.
            left = np.count_nonzero(after.line[network.locate(group.members), CLEAR] < 0.5)
            if left <= GROUP_OVER_AT * len(group.members):
                recovered = len(group.members) - left
                self._disband(network, ledger, incident, f"{recovered:,} of the {len(group.members):,} nodes are back")
            elif ledger.now - group.since > LONGEST_GROUP[group.dark]:
                self._disband(network, ledger, incident, "it has lasted too long; each node is now judged by itself")
            elif group.scout is not None and (group.scout not in index or trouble_for[index[group.scout]] == 0):
                still_dark = [index[name] for name in group.members if trouble_for[index[name]] > 0]
                group.scout = _largest(network, still_dark) if still_dark else group.scout
                if network.facts.in_group.pop(group.scout, None):
                    network.explain_darkness(index[group.scout])

    def gather(self, network: Network, ledger: Ledger, after: Posterior, nodes: Nodes, dark: bool) -> None:
        """Adds these dark, or lossy, nodes to the groups that they belong to, and founds new ones."""
        fleet, names = network.fleet, network.topology.names
        memory = fleet.memory[nodes]
        nodes = nodes[memory["abrupt"] & (memory["trouble_for"] > settling_minutes(network, nodes))]
        nodes = nodes[fleet.evidence["sched"][nodes] == Sched.NONE]
        if not dark:  # in bad weather lines are more likely damaged than busy
            stormy = (after.region_belief @ STORM_OF)[fleet.region[nodes]] > 0.3
            nodes = nodes[~stormy & (fleet.evidence["alert"][nodes] == 0)]
        taken = {name for group in self.by_incident.values() for name in group.members}
        free = [i for i in nodes.tolist() if names[i] not in taken and f"dispatch/{names[i]}" not in ledger.open]
        regions = network.region_names()
        for incident, group in self.by_incident.items():
            if group.dark == dark:
                latest = group.since + 90 * TOGETHER[dark]
                late = [
                    i
                    for i in free
                    if group.since - 60 * TOGETHER[dark] <= network.trouble_since(i, ledger.now) <= latest
                ]
                joining = [i for i in late if group.region in (None, regions[fleet.region[i]])]
                if joining:
                    self._enlist(network, ledger, incident, joining)
                    free = sorted(set(free) - set(joining))
        if len(free) < SMALLEST_GROUP[dark]:
            return
        nodes = np.array(free)
        crowded = np.flatnonzero(np.bincount(fleet.region[nodes]) >= SMALLEST_GROUP[dark]).tolist()
        for region in (None, *crowded):
            in_scope = nodes if region is None else nodes[fleet.region[nodes] == region]
            if cohort := self._cohort(network, after, in_scope, region, dark):
                self._found(network, ledger, cohort, None if region is None else regions[region], dark)
                if region is None:
                    return

    def _cohort(self, network: Network, after: Posterior, nodes: Nodes, region: int | None, dark: bool) -> list[int]:
        """The most nodes that began together, if chance does not explain them."""
        fleet = network.fleet
        ages = fleet.memory["trouble_for"][nodes]
        nodes, ages = nodes[np.argsort(ages, kind="stable")], np.sort(ages)
        ends = np.searchsorted(ages, ages + TOGETHER[dark])
        sizes = ends - np.arange(len(ages))
        first = int(sizes.argmax())
        if sizes[first] < SMALLEST_GROUP[dark]:
            return []
        span = float(ages[ends[first] - 1] - ages[first]) + fleet.minutes
        expected = lasting_onsets(fleet, after, region, dark, float(ages[first]), span, dark * self.onsets_a_minute)
        if sizes[first] < TIMES_THE_USUAL * expected or pdtrc(sizes[first] - 1, expected) > BY_CHANCE:
            return []
        return list(nodes[first : ends[first]].tolist())

    def _found(self, network: Network, ledger: Ledger, nodes: list[int], region: str | None, dark: bool) -> None:
        topology = network.topology
        names = [topology.names[node] for node in nodes]
        since = min(network.trouble_since(node, ledger.now) for node in nodes)
        known = (network.facts.incident_of[name][0] for name in names if name in network.facts.incident_of)
        incident = next(
            (one for one in known if one not in self.by_incident), f"incident-{short_id(min(names), since)}"
        )
        # Loss that many share is congestion on a link that the table lacks, and a power cut needs no truck of ours.
        no_truck = not dark or any(name in network.facts.mains_lost for name in names)
        scout = None if no_truck else _largest(network, nodes)
        self.by_incident[incident] = Group(dark, since, region, scout)
        self._enlist(network, ledger, incident, nodes)

    def _enlist(self, network: Network, ledger: Ledger, incident: str, nodes: list[int]) -> None:
        group, topology = self.by_incident[incident], network.topology
        for node in nodes:
            name = topology.names[node]
            group.members.append(name)
            network.facts.incident_of[name] = incident, group.since
            ledger.resolve(f"outage/{name}", f"{name} is one of many that failed together")
            if name != group.scout:
                network.facts.in_group[name] = incident
                network.explain_darkness(node)
        members = network.locate(group.members)
        subscribers = round(topology.behind[members].sum())
        symptom = "went dark" if group.dark else "began to lose packets"
        suspect = "a power cut or a shared link" if group.dark else "congestion on a shared link"
        reason = (
            f"{len(members):,} nodes with {reasons.count(subscribers, 'subscriber')} {symptom} together "
            f"({reasons.some(group.members)}): probably {suspect}, so they get no truck each"
        )
        regions = tuple(sorted({name for node in members.tolist() for name in topology.regions_touched(node)}))
        fields = {"subscribers": subscribers, "regions": regions}
        if f"common_cause/{incident}" in ledger.open:
            ledger.update(f"common_cause/{incident}", reason=reason, **fields)
        else:
            ledger.notice("common_cause", incident, reason, incident=incident, **fields)

    def _disband(self, network: Network, ledger: Ledger, incident: str, reason: str) -> None:
        """Members that are still in trouble are judged afresh, each by itself."""
        for name in self.by_incident.pop(incident).members:
            if network.facts.in_group.pop(name, None):
                network.explain_darkness(network.topology.index[name])
        ledger.resolve(f"common_cause/{incident}", reason)

    def hear_repair(self, network: Network, ledger: Ledger, name: str) -> None:
        """One repair that leaves the others dark may be chance. A second shows that they have a fault each."""
        for incident, group in list(self.by_incident.items()):
            group.repairs += group.scout == name
            if group.repairs == 2:
                self._disband(network, ledger, incident, "two repairs have not brought the others back")

    def drop_unknown(self, network: Network) -> None:
        for group in self.by_incident.values():
            group.members = [name for name in group.members if name in network.topology.index]


def _largest(network: Network, nodes: list[int]) -> str:
    return network.topology.names[max(nodes, key=lambda node: (network.topology.behind[node], -node))]


def settling_minutes(network: Network, nodes: int | Nodes) -> NDArray[np.float64]:
    """Until everything has been pinged again, a dying hub looks like many dying children."""
    return np.asarray(1.5 * np.maximum(network.fleet.memory["interval"][nodes], network.fleet.minutes))
