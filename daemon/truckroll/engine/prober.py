"""Whether it is the prober, rather than the network, that has gone dark."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.engine.ledger import Ledger
from truckroll.engine.network import Network

# With no Internet ping to go by, this many separate faults at once are less likely than one at the prober.
_SEPARATE_FAULTS = 4
_USUAL_CALLS_MINUTES = 60


class ProberWatch(Struct):
    callers_confirm: bool = False  # that the whole network is really down
    # Of the calls that have no node: how many are usual, and how many more than four times that came while blind.
    unplaced_a_minute: float = 0
    unplaced_excess: float = 0

    def count_unplaced_calls(self, network: Network) -> None:
        facts, minutes = network.facts, network.fleet.minutes
        if facts.blind_since is None:
            self.unplaced_excess = 0
            self.unplaced_a_minute += (facts.unplaced_calls - self.unplaced_a_minute * minutes) / _USUAL_CALLS_MINUTES
        else:
            self.unplaced_excess += facts.unplaced_calls - 4 * self.unplaced_a_minute * minutes
        facts.unplaced_calls = 0

    def review(self, network: Network, ledger: Ledger, dark: NDArray[np.intp]) -> bool:
        """`dark` are the nodes that are so through a cause of their own. Returns whether this step is to be ignored."""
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
            if self.callers_confirm or not watched.any() or (not len(internet) and len(dark) < _SEPARATE_FAULTS):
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


def prober_works(network: Network, node: int) -> bool:
    """Whether anything has answered since the node went dark."""
    below, dark = network.topology.below(node), network.fleet.memory["dark_for"] > 0
    return bool(
        network.newest_ping[~dark].max(initial=0) >= network.newest_ping[below][dark[below]].min(initial=np.inf)
    )


def _internet_dark(network: Network) -> NDArray[np.bool_]:
    """For each region that has an Internet ping, whether that is unanswered."""
    regions = network.fleet.memory[network.fleet.tree.nodes :]
    return np.asarray(regions["dark_for"][regions["answered"] & (regions["since_ping"] < 60)] > 0)
