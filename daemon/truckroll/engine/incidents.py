"""Which troubles share an incident, and the notice of a large outage."""

from itertools import islice

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from truckroll.engine import reasons
from truckroll.engine.groups import SMALLEST_GROUP, Groups, Nodes, settling_minutes
from truckroll.engine.ledger import Ledger, short_id
from truckroll.engine.network import Network
from truckroll.engine.prober import ProberWatch, prober_works
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.states import CLEAR, Damage, Sched

_LATEST_TROUBLES = 100
_SAME_INCIDENT_SECONDS = 180


class Incidents(Struct):
    groups: Groups = field(default_factory=Groups)
    prober: ProberWatch = field(default_factory=ProberWatch)

    def incident_of(self, network: Network, node: int, since: float, visible: bool = True) -> str:
        """Troubles that begin at once share an incident. Where that often happens by chance, only within a region."""
        name = network.topology.names[node]
        if not visible:
            return f"incident-{short_id(name, since)}"
        known = network.facts.incident_of
        if name not in known:
            region, index = network.fleet.region, network.topology.index
            rare = self.groups.onsets_a_minute * _SAME_INCIDENT_SECONDS / 60 < 0.1
            alongside = (
                incident
                for other, (incident, began) in islice(reversed(known.items()), _LATEST_TROUBLES)
                if abs(began - since) <= _SAME_INCIDENT_SECONDS and (rare or region[index[other]] == region[node])
            )
            known[name] = next(alongside, f"incident-{short_id(name, since)}"), since
        return known[name][0]

    def about(self, network: Network, node: int, since: float, visible: bool = True) -> dict[str, object]:
        """The fields that every decision about a node's trouble has."""
        topology = network.topology
        return {
            "node": topology.names[node],
            "incident": self.incident_of(network, node, since, visible),
            "subscribers": round(topology.behind[node]),
            "regions": topology.regions_touched(node),
        }

    def review(self, network: Network, ledger: Ledger, after: Posterior, notable: Nodes) -> None:
        self.groups.review(network, ledger, after)
        _end_incidents(network, ledger, after)
        trouble_for, minutes = network.fleet.memory["trouble_for"], network.fleet.minutes
        troubled = notable[(trouble_for[notable] > 0) & ~network.topology.is_cpe[notable]]
        dark = troubled[after.dark[troubled] > 0.5 * after.trouble[troubled]]
        ages = trouble_for[dark]
        self.groups.count_onsets(int(np.count_nonzero(ages == minutes)), minutes)
        self.prober.count_unplaced_calls(network)
        if self.prober.review(network, ledger, dark):
            return
        if len(troubled) >= SMALLEST_GROUP[False] or self.groups.by_incident:
            self.groups.gather(network, ledger, after, dark, dark=True)
            self.groups.gather(network, ledger, after, np.setdiff1d(troubled, dark), dark=False)
        for node in dark[network.topology.behind[dark] >= network.policy.dispatch.notice_subscribers].tolist():
            self._announce(network, ledger, node, ages)

    def _announce(self, network: Network, ledger: Ledger, node: int, ages: NDArray[np.float64]) -> None:
        """A large outage is news at once, long before anyone knows whether it needs a truck."""
        name, facts, memory = network.topology.names[node], network.facts, network.fleet.memory
        if name in facts.incident_of or name in facts.mains_lost or f"dispatch/{name}" in ledger.open:
            return
        if network.fleet.evidence["sched"][node] != Sched.NONE or network.muted_until(node, ledger.now):
            return
        # Unless much else has just failed too: the next round of pings may show a single cause.
        settling = settling_minutes(network, node)
        widespread = np.count_nonzero(ages <= settling) >= SMALLEST_GROUP[True] or not prober_works(network, node)
        widespread |= any(group.dark for group in self.groups.by_incident.values())
        if widespread and memory["trouble_for"][node] <= settling:
            return
        since = network.trouble_since(node, ledger.now)
        reason = reasons.fault(network, node, Damage.CUT, since, ledger.now) + "; too early to say if it needs a truck"
        ledger.notice("outage", name, reason, **self.about(network, node, since))


def _end_incidents(network: Network, ledger: Ledger, after: Posterior) -> None:
    index, trouble_for = network.topology.index, network.fleet.memory["trouble_for"]
    for name in [name for name in network.facts.incident_of if trouble_for[index[name]] == 0]:
        if f"outage/{name}" in ledger.open:
            if network.is_stale(index[name]):
                continue
            hidden = after.line[index[name], CLEAR] < 0.5 and network.fleet.memory["echo"][index[name]] > 0.9
            ledger.resolve(f"outage/{name}", f"{name} is {'part of a larger outage' if hidden else 'back'}")
        if name not in network.facts.mains_lost:
            del network.facts.incident_of[name]
