"""Notices about a whole region, or the whole network: a blind prober, false counts, congestion, or no Internet."""

from typing import Any

from truckroll.engine.network import LiveNetwork
from truckroll.engine.reasons import Wording, naming
from truckroll_models.fleet.detectors.base import DARK, ROUND_SECONDS
from truckroll_models.fleet.states import BLIND, CLEAR, UNCOUNTED

# Minutes before a notice. What clears by itself mostly has by then, and all of them are well inside half an hour.
LASTING, LASTING_TOGETHER, LASTING_FOR_ALL = 20, 10, 2

_REASONS = {
    "prober": "{lost} since {since}. Check the prober's link; trucks wait while that is the likelier cause.",
    "internet": "the Internet ping{where} has had no answer since {since}. Check the upstream link.",
    "congestion": "packets have been lost{where} since {since}, as in congestion. No truck goes unless many ring.",
    "counts": "the counts of subscribers{where} fell all at once at {since}. Check their source; no truck goes unless "
    "pings or callers agree.",
}
OVER = {
    "prober": "the prober is no longer the likely cause",
    "internet": "the Internet ping is answered again",
    "congestion": "the congestion is over, or has been put down to a node",
    "counts": "the counts of subscribers are no longer in doubt",
}


def subject_for(network: LiveNetwork, vertex: int, minutes: float) -> str:
    """For trouble of a region or of the root that has lasted so long. Empty if it is to have no notice yet."""
    fleet, head = network.fleet, network.node_of(vertex)
    key, line = "" if head is None else network.site_names[head], fleet.beliefs.line[vertex]
    between_results = fleet.seen["interval"][vertex]
    if line[UNCOUNTED] > 0.5:
        return f"counts/{key}" if minutes >= LASTING_TOGETHER else ""
    if vertex == fleet.graph.root or line[BLIND] > 0.5:
        everywhere = fleet.seen["depth"][fleet.graph.root] == DARK
        is_due = line[BLIND] > 0.5 and (everywhere or minutes > 2 * max(1, between_results))
        return f"prober/{'' if everywhere else key}" if is_due or minutes >= LASTING else ""
    if fleet.watch.pings.dark_since(vertex):
        # A result from before the nodes came back says nothing of the Internet now.
        is_own = fleet.watch.pings.newest[vertex] > fleet.seen["back_at"][vertex] + ROUND_SECONDS
        return f"internet/{key}" if is_own and minutes > max(LASTING_FOR_ALL, between_results) else ""
    return f"congestion/{key}" if minutes >= LASTING and line[BLIND] + line[CLEAR] < 0.5 else ""


def fields(words: Wording, topic: str, vertex: int) -> dict[str, Any]:
    network, fleet = words.network, words.network.fleet
    head, below = network.node_of(vertex), fleet.seen["since"][fleet.status["blame"] == vertex]
    since = words.time(fleet.seen["since"][vertex] or below[below > 0].min(initial=words.now))
    where, is_dark = "" if head is None else f" in {network.site_names[head]}", fleet.seen["depth"][vertex] == DARK
    lost = f"every target{where} has been dark" if is_dark else "targets everywhere have lost packets"
    return {
        "reason": _REASONS[topic].format(lost=lost, where=where, since=since),
        "severity": "info" if topic == "congestion" else "warning",
        "subscribers": round(float(fleet.graph.behind[vertex])),
        **naming(network, [head] if head is not None else list(network.topology.children(-1))),
    }
