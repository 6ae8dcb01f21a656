"""Notices about what the engine cannot see, or has been told wrongly, and about mains power."""

import numpy as np

from truckroll.engine import reasons
from truckroll.engine.dispatch import RECOVERY_MINUTES
from truckroll.engine.incidents import Incidents
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import MainsLoss, Network
from truckroll.events import Feed
from truckroll_models.fleet.states import Damage

MAX_FAILED_FEEDS = 100
MOST_MAINS_NOTICES = 50
MAINS_LOST_AT_MOST_SECONDS = 48 * 3600  # a node that was cut meanwhile can never report that mains is back
_NEVER_ANSWERED_MINUTES = 10
_CONTRADICTED_MINUTES = 5
_CALLS_DUE = 25  # on an ordinary day, before the lack of any is news
_CALLERS_OF_A_LIVE_FEED = 20


def review_pings(network: Network, ledger: Ledger, was_silent: bool) -> bool:
    """Tells of regions whose ping results have stopped. Returns whether there are any."""
    regions = slice(len(network.topology), None)
    unheard = network.fleet.memory["unheard"][regions]
    if not was_silent and not ((unheard > network.fleet.minutes) & (unheard < np.inf)).any():
        return False
    stale, names = network.is_stale(regions), network.region_names()
    silent = {names[region] or "": region for region in np.flatnonzero(stale).tolist()}
    if len(silent) > 1 and len(silent) == np.count_nonzero(unheard < np.inf):
        silent = {"": min(silent.values(), key=unheard.__getitem__)}
    for name in ledger.keys("no_pings"):
        if name not in silent and (name == "" or "" not in silent):
            ledger.resolve(f"no_pings/{name}", "ping results are arriving again")
    for name, region in silent.items():
        where = {"node": name, "regions": (name,)} if name else {}
        reason = f"no ping results{f' from {name}' if name else ''} for {reasons.duration(60 * unheard[region])}"
        ledger.notice("no_pings", name, reason, **where)
    return bool(silent)


def review_calls(network: Network, ledger: Ledger) -> None:
    callers, fleet = network.facts.callers, network.fleet
    if fleet.desk["missed"][0] < _CALLS_DUE:
        ledger.resolve("no_calls/", "calls are arriving again")
    elif len(callers) >= _CALLERS_OF_A_LIVE_FEED and "no_calls/" not in ledger.open:
        quiet = ledger.now - callers[-1][0]
        rhythm = sum(network.rhythm(moment) for moment in np.arange(callers[-1][0], ledger.now, 1800)[-48:].tolist())
        if quiet >= 7200 and fleet.model.calls.usual * fleet.desk["subscribers"][0] * rhythm / 2 >= _CALLS_DUE:
            ledger.notice("no_calls", "", f"no calls for {reasons.duration(quiet)}: the call feed may have stopped")


def review_table(network: Network, ledger: Ledger) -> None:
    """Tells of targets that never answer, and of nodes that answer from below a dark one."""
    topology = network.topology
    memory = network.fleet.memory[: len(topology)]
    dark = np.flatnonzero((memory["dark_for"] >= _CONTRADICTED_MINUTES) | (memory["echo"] > 0.99))
    answered = memory["answered"][dark]

    never = dark[~answered & (memory["dark_for"][dark] >= _NEVER_ANSWERED_MINUTES) & ~topology.is_cpe[dark]]
    if len(never):
        names = reasons.some([topology.names[node] for node in never.tolist()], most=10)
        reason = f"never answered a ping, so no truck goes on pings alone; check the address or the node: {names}"
        if "never_answered/" in ledger.open and ledger.open["never_answered/"].reason != reason:
            ledger.update("never_answered/", reason=reason)
        ledger.notice("never_answered", "", reason)
    else:
        ledger.resolve("never_answered/", "every target has answered")

    contradicted, covered = set(), 0
    memory["bypassed"] = False
    for node in dark[~topology.is_leaf[dark] & (answered | (memory["dark_for"][dark] == 0))].tolist():
        lasted = max(memory["dark_for"][node], memory["trouble_for"][node])
        if node < covered or lasted < _CONTRADICTED_MINUTES:
            continue
        covered, below = topology.end[node], memory[topology.below(node)]
        # For more than a round, or it is just the outage beginning or ending.
        lit = (below["lit_for"] > 2 * below["interval"]) & (below["since_ping"] < lasted - below["interval"])
        if not lit.any():
            continue
        if (below["dark_for"][1:] > 0).any():
            for child in topology.children(node):
                memory["bypassed"][child] = lit[child - node : topology.end[child] - node].any()
        contradicted.add(name := topology.names[node])
        reason = (
            f"{name} is dark while {topology.names[node + lit.argmax()]}, listed below it, still answers: "
            "there is a second path, or the node table is wrong"
        )
        ledger.notice("node_table", name, reason, node=name, regions=topology.regions_touched(node))
    for name in ledger.keys("node_table"):
        if name not in contradicted:
            ledger.resolve(f"node_table/{name}", f"the pings at {name} agree with the node table again")


def hear_feed(ledger: Ledger, feed: Feed) -> None:
    if feed.error is None:
        ledger.resolve(f"feed/{feed.name}", f"the feed {feed.name} works again")
    elif len(ledger.keys("feed")) < MAX_FAILED_FEEDS:
        ledger.notice("feed", feed.name, f"the feed {feed.name} has failed: {feed.error}")


def lose_mains(network: Network, ledger: Ledger, incidents: Incidents, node: int) -> None:
    name, topology = network.topology.names[node], network.topology
    network.facts.mains_lost.setdefault(name, MainsLoss(ledger.now))
    network.explain_darkness(node)
    if len(network.facts.mains_lost) > MOST_MAINS_NOTICES:
        if "mains/" not in ledger.open:
            ledger.notice("mains", "", _widespread(network), incident=incidents.incident_of(network, node, ledger.now))
    elif not topology.is_cpe[node] and not network.muted_until(node, ledger.now):
        size = reasons.count(topology.behind[node], "subscriber")
        reason = f"{name} has lost mains power, {size}; no truck unless it stays dark once mains is back"
        ledger.notice("mains", name, reason, **incidents.about(network, node, ledger.now))
        ledger.resolve(f"outage/{name}", f"{name} has lost mains power")


def _widespread(network: Network) -> str:
    names = list(network.facts.mains_lost)
    return f"{len(names):,} nodes have lost mains power ({reasons.some(names)}); not all have a notice of their own"


def regain_mains(network: Network, ledger: Ledger, node: int, reason: str = "mains power is back") -> None:
    name = network.topology.names[node]
    network.facts.mains_lost.pop(name, None)
    network.explain_darkness(node)
    ledger.resolve(f"mains/{name}", f"{name}: {reason}")


def review_mains(network: Network, ledger: Ledger) -> None:
    """A lost report that mains is back must not keep trucks away for ever."""
    if not network.facts.mains_lost:
        ledger.resolve("mains/", "mains power is back everywhere")
    elif "mains/" in ledger.open and ledger.open["mains/"].reason != _widespread(network):
        ledger.update("mains/", reason=_widespread(network))
    for name, loss in list(network.facts.mains_lost.items()):
        node = network.topology.index[name]
        memory = network.fleet.memory[node]
        loss.went_dark |= bool(memory["dark_for"] > 1)
        if loss.went_dark and memory["healthy_for"] >= RECOVERY_MINUTES[Damage.CUT]:
            regain_mains(network, ledger, node, "it answers again, so it has power")
        elif ledger.now - loss.since > MAINS_LOST_AT_MOST_SECONDS:
            regain_mains(network, ledger, node, f"no word of its mains for {reasons.duration(ledger.now - loss.since)}")
