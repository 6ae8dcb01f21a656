"""Which troubles belong together: nodes that fail at once, a prober that is cut off, and large outages."""

from itertools import islice

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.special import pdtrc

from truckroll.engine import reasons
from truckroll.engine.ledger import Ledger, short_id
from truckroll.engine.network import Network
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.outlook import lasting_onsets
from truckroll_models.fleet.states import CLEAR, Damage, Sched

Nodes = NDArray[np.intp]

# Nodes have a common cause when enough fail together, that is this many times the usual, and chance is this small.
TIMES_THE_USUAL, BY_CHANCE = 5, 1e-5
# These are for dark nodes (True) and for lossy ones.
SMALLEST_GROUP = {True: 5, False: 3}
TOGETHER = {True: 10, False: 120}  # minutes within which they must begin; loss builds up slowly
LONGEST_GROUP = {True: 72 * 3600, False: 8 * 3600}  # seconds; congestion is over by the morning
GROUP_OVER_AT = 0.3  # share of the members still in trouble; those have faults of their own
_LATEST_TROUBLES = 100
_SAME_INCIDENT_SECONDS = 180
_USUAL_ONSETS_MINUTES = 360


class Group(Struct):
    """Nodes that failed together. They wait, except for the `scout`, whose truck can find the cause."""

    dark: bool
    since: float
    region: str | None  # None for the whole network
    scout: str | None
    members: list[str] = []
    repairs: int = 0


class Incidents(Struct):
    of_node: dict[str, tuple[str, float]] = {}  # incident and start, for as long as the trouble lasts
    groups: dict[str, Group] = {}
    onsets_a_minute: float = 0  # as seen of late, in case the model expects too few
    unplaced_calls_a_minute: float = 0  # likewise
    unplaced_excess: float = 0  # beyond four times that, since the prober seemed to be cut off
    callers_confirm: bool = False  # that the whole network is really down

    def incident_of(self, network: Network, node: int, since: float, visible: bool = True) -> str:
        """Troubles that begin at once share an incident. Where that often happens by chance, only within a region."""
        name = network.topology.names[node]
        if not visible:
            return f"incident-{short_id(name, since)}"
        if name not in self.of_node:
            region, index = network.fleet.region, network.topology.index
            rare = self.onsets_a_minute * _SAME_INCIDENT_SECONDS / 60 < 0.1
            alongside = (
                incident
                for other, (incident, began) in islice(reversed(self.of_node.items()), _LATEST_TROUBLES)
                if abs(began - since) <= _SAME_INCIDENT_SECONDS and (rare or region[index[other]] == region[node])
            )
            self.of_node[name] = next(alongside, f"incident-{short_id(name, since)}"), since
        return self.of_node[name][0]

    def review(self, network: Network, ledger: Ledger, after: Posterior, notable: Nodes) -> None:
        memory = network.fleet.memory
        troubled = notable[memory["trouble_for"][notable] > 0]
        self.onsets_a_minute *= 1 - network.fleet.minutes / _USUAL_ONSETS_MINUTES
        self._count_unplaced_calls(network)
        if self.of_node or self.groups:
            self._review_known(network, ledger, after)
        if not len(troubled) and network.facts.blind_since is None:
            self.callers_confirm = False
            return
        troubled = troubled[~network.topology.is_cpe[troubled]]
        dark = troubled[after.dark[troubled] > 0.5 * after.trouble[troubled]]
        ages = memory["trouble_for"][dark]
        onsets = int(np.count_nonzero(ages == network.fleet.minutes))
        usual_at_most = 1 + 10 * self.onsets_a_minute * network.fleet.minutes  # a burst is not the usual
        self.onsets_a_minute += min(onsets, usual_at_most) / _USUAL_ONSETS_MINUTES
        if self._review_prober(network, ledger, dark):
            return
        if len(troubled) >= SMALLEST_GROUP[False] or self.groups:
            self._gather(network, ledger, after, dark, dark=True)
            self._gather(network, ledger, after, np.setdiff1d(troubled, dark), dark=False)
        for node in dark[network.topology.behind[dark] >= network.policy.dispatch.notice_subscribers].tolist():
            self._announce(network, ledger, node, ages)

    def _count_unplaced_calls(self, network: Network) -> None:
        facts, minutes = network.facts, network.fleet.minutes
        if facts.blind_since is None:
            self.unplaced_excess = 0
            self.unplaced_calls_a_minute += (facts.unplaced_calls - self.unplaced_calls_a_minute * minutes) / 60
        else:
            self.unplaced_excess += facts.unplaced_calls - 4 * self.unplaced_calls_a_minute * minutes
        facts.unplaced_calls = 0

    def _review_known(self, network: Network, ledger: Ledger, after: Posterior) -> None:
        index, trouble_for = network.topology.index, network.fleet.memory["trouble_for"]
        for incident, group in list(self.groups.items()):
            # A member that a dark parent hides has not recovered.
            left = np.count_nonzero(after.line[network.locate(group.members), CLEAR] < 0.5)
            if left <= GROUP_OVER_AT * len(group.members):
                recovered = len(group.members) - left
                self.disband(network, ledger, incident, f"{recovered:,} of the {len(group.members):,} nodes are back")
            elif ledger.now - group.since > LONGEST_GROUP[group.dark]:
                self.disband(network, ledger, incident, "it has lasted too long; each node is now judged by itself")
            elif group.scout is not None and (group.scout not in index or trouble_for[index[group.scout]] == 0):
                still_dark = [index[name] for name in group.members if trouble_for[index[name]] > 0]
                group.scout = _largest(network, still_dark) if still_dark else group.scout
                if network.facts.in_group.pop(group.scout, None):
                    network.explain_darkness(index[group.scout])
        for name in [name for name in self.of_node if trouble_for[index[name]] == 0]:
            if f"outage/{name}" in ledger.open:
                if network.is_stale(index[name]):
                    continue
                hidden = after.line[index[name], CLEAR] < 0.5 and network.fleet.memory["echo"][index[name]] > 0.9
                ledger.resolve(f"outage/{name}", f"{name} is {'part of a larger outage' if hidden else 'back'}")
            if name not in network.facts.mains_lost:
                del self.of_node[name]

    def _announce(self, network: Network, ledger: Ledger, node: int, ages: NDArray[np.float64]) -> None:
        """A large outage is news at once, long before anyone knows whether it needs a truck."""
        name, facts, memory = network.topology.names[node], network.facts, network.fleet.memory
        if name in self.of_node or name in facts.mains_lost or f"dispatch/{name}" in ledger.open:
            return
        if network.fleet.evidence["sched"][node] != Sched.NONE or network.muted_until(node, ledger.now):
            return
        # Unless much else has just failed too: the next round of pings may show a single cause.
        settling = _settling_minutes(network, node)
        widespread = np.count_nonzero(ages <= settling) >= SMALLEST_GROUP[True] or not _prober_works(network, node)
        widespread |= any(group.dark for group in self.groups.values())
        if widespread and memory["trouble_for"][node] <= settling:
            return
        since = network.trouble_since(node, ledger.now)
        reason = reasons.fault(network, node, Damage.CUT, since, ledger.now) + "; too early to say if it needs a truck"
        ledger.notice("outage", name, reason, **self.about(network, node, since))

    def about(self, network: Network, node: int, since: float, visible: bool = True) -> dict[str, object]:
        """The fields that every decision about a node's trouble has."""
        topology = network.topology
        return {
            "node": topology.names[node],
            "incident": self.incident_of(network, node, since, visible),
            "subscribers": round(topology.behind[node]),
            "regions": topology.regions_touched(node),
        }

    def _review_prober(self, network: Network, ledger: Ledger, dark: Nodes) -> bool:
        """Whether the prober, rather than the network, has gone dark."""
        facts, fleet = network.facts, network.fleet
        if facts.blind_since is None and network.topology.behind[dark].sum() < fleet.desk["subscribers"][0] / 2:
            self.callers_confirm = False
            return False
        nodes = fleet.memory[: fleet.tree.nodes]
        watched = nodes["answered"] & (nodes["since_ping"] <= 3 * np.maximum(nodes["interval"], fleet.minutes))
        internet = _internet_dark(network)
        if (nodes["dark_for"][watched] == 0).any() or not internet.all():
            if facts.blind_since is None:
                return False
            ledger.resolve("prober/", "pings are answered again")
            for node in dark.tolist():
                fleet.start_over(node)
            facts.blind_since = None
            return True  # for the last time
        if facts.blind_since is None:
            if (
                self.callers_confirm
                or not watched.any()
                or (not len(internet) and len(dark) < SMALLEST_GROUP[True] - 1)
            ):
                return False
            facts.blind_since = ledger.now - 60 * float(nodes["trouble_for"][dark].min())
        hours = (ledger.now - facts.blind_since) / 3600 * network.rhythm(ledger.now)
        usual = fleet.model.calls.usual * fleet.desk["subscribers"][0] * hours
        if len(network.callers_since(facts.blind_since)) + max(0, self.unplaced_excess) >= 3 + 4 * usual:
            ledger.resolve("prober/", "subscribers are calling, so the network itself is down")
            facts.blind_since, self.callers_confirm = None, True
            return False
        for name in ledger.keys("outage"):
            ledger.resolve(f"outage/{name}", "the prober seems to be cut off")
        also = ", the Internet too," if len(internet) else ""
        ledger.notice("prober", "", f"every target{also} went dark and no calls confirm it: check the prober's link")
        return True

    def _gather(self, network: Network, ledger: Ledger, after: Posterior, nodes: Nodes, dark: bool) -> None:
        fleet, names = network.fleet, network.topology.names
        memory = fleet.memory[nodes]
        nodes = nodes[memory["abrupt"] & (memory["trouble_for"] > _settling_minutes(network, nodes))]
        nodes = nodes[fleet.evidence["sched"][nodes] == Sched.NONE]
        taken = {name for group in self.groups.values() for name in group.members}
        free = [i for i in nodes.tolist() if names[i] not in taken and f"dispatch/{names[i]}" not in ledger.open]
        regions = network.region_names()
        for incident, group in self.groups.items():
            if group.dark == dark:
                latest = (group.since + 90 * TOGETHER[dark]) if dark else np.inf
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
        known = (self.of_node[name][0] for name in names if name in self.of_node)
        incident = next((one for one in known if one not in self.groups), f"incident-{short_id(min(names), since)}")
        # Loss that many share is congestion on a link that the table lacks, and a power cut needs no truck of ours.
        no_truck = not dark or any(name in network.facts.mains_lost for name in names)
        scout = None if no_truck else _largest(network, nodes)
        self.groups[incident] = Group(dark, since, region, scout)
        self._enlist(network, ledger, incident, nodes)

    def _enlist(self, network: Network, ledger: Ledger, incident: str, nodes: list[int]) -> None:
        group, topology = self.groups[incident], network.topology
        for node in nodes:
            name = topology.names[node]
            group.members.append(name)
            self.of_node[name] = incident, group.since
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

    def disband(self, network: Network, ledger: Ledger, incident: str, reason: str) -> None:
        """Members that are still in trouble are judged afresh, each by itself."""
        for name in self.groups.pop(incident).members:
            if network.facts.in_group.pop(name, None):
                network.explain_darkness(network.topology.index[name])
        ledger.resolve(f"common_cause/{incident}", reason)

    def hear_repair(self, network: Network, ledger: Ledger, name: str) -> None:
        """One repair that leaves the others dark may be chance. A second shows that they have a fault each."""
        for incident, group in list(self.groups.items()):
            group.repairs += group.scout == name
            if group.repairs == 2:
                self.disband(network, ledger, incident, "two repairs have not brought the others back")

    def drop_unknown(self, network: Network) -> None:
        known = network.topology.index
        self.of_node = {name: entry for name, entry in self.of_node.items() if name in known}
        for group in self.groups.values():
            group.members = [name for name in group.members if name in known]


def _largest(network: Network, nodes: list[int]) -> str:
    return network.topology.names[max(nodes, key=lambda node: (network.topology.behind[node], -node))]


def _prober_works(network: Network, node: int) -> bool:
    """Whether anything has answered since the node went dark."""
    below, dark = network.topology.below(node), network.fleet.memory["dark_for"] > 0
    return bool(
        network.newest_ping[~dark].max(initial=0) >= network.newest_ping[below][dark[below]].min(initial=np.inf)
    )


def _settling_minutes(network: Network, nodes: int | Nodes) -> NDArray[np.float64]:
    """Until everything has been pinged again, a dying hub looks like many dying children."""
    return np.asarray(1.5 * np.maximum(network.fleet.memory["interval"][nodes], network.fleet.minutes))


def _internet_dark(network: Network) -> NDArray[np.bool_]:
    """For each region that has an Internet ping, whether that is unanswered."""
    regions = network.fleet.memory[network.fleet.tree.nodes :]
    return np.asarray(regions["dark_for"][regions["answered"] & (regions["since_ping"] < 60)] > 0)
