"""Notices about what the engine cannot see or has been told wrongly, and about what is on its way to failing."""

from typing import Any

import numpy as np

from truckroll.engine import reasons
from truckroll.engine.holds import operators_hold
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.notices import MOST_APART, naming
from truckroll.engine.reasons import Wording
from truckroll.events import Feed
from truckroll_models.fleet.detectors.base import DARK, PART, UNANSWERED, Detector

MAX_FAILED_FEEDS = 100
_CONTRADICTED_MINUTES = 5
_DEAD_SERIES_SECONDS, _REVIVED_SECONDS = 600, 960
_CALLS_DUE = 25  # on an ordinary day, before the lack of any is news
_CALLERS_OF_A_LIVE_FEED = 20

Found = dict[str, dict[str, Any]]  # the fields of each notice that should be open, by its key


def review(network: LiveNetwork, ledger: Ledger) -> None:
    words, regular = Wording(network, ledger.now), [each for each in network.fleet.watch.awake if each.RESULTS]
    topics = {f"no_{each.NAME}": (_stopped(words, each), f"no {each.RESULTS} are overdue any more") for each in regular}
    topics["no_calls"] = _no_calls(words, "no_calls/" in ledger.open), "calls are arriving again"
    topics["address"] = _dead_series(words), "every address is answered again, or is no longer pinged"
    topics["node_table"] = _contradictions(words), "the pings agree with the node table again"
    topics["failing"] = _failing(words), "it no longer seems to be on its way to failing"
    for subject in list(ledger.open):
        topic, _, key = subject.partition("/")
        if topic in topics and key not in topics[topic][0]:
            ledger.resolve(subject, topics[topic][1])
    for topic, (found, _) in topics.items():
        for key, fields in found.items():
            told = ledger.open.get(f"{topic}/{key}")
            if told is None or any(
                getattr(told, name) != fields.get(name, getattr(told, name)) for name in ("node", "nodes")
            ):
                ledger.tell(f"{topic}/{key}", **fields)


def hear_feed(ledger: Ledger, feed: Feed) -> None:
    subject = f"{feed.part}/{feed.name}"
    if feed.error is None:
        ledger.resolve(subject, f"the {feed.part} {feed.name} works again")
    elif subject not in ledger.open and len(ledger.keys(feed.part)) < MAX_FAILED_FEEDS:
        ledger.tell(subject, reason=f"the {feed.part} {feed.name} has failed: {feed.error}")


def _stopped(words: Wording, detector: Detector) -> Found:
    """One notice for all, or else one for each region. Only pings are expected from a node that is dark."""
    network, graph, memory = words.network, words.network.fleet.graph, detector.memory
    watched = (memory["heard_at"] > 0) & ~graph.is_cpe
    if detector is not network.fleet.watch.pings:
        seen = network.fleet.seen
        excused = (seen["depth"] >= UNANSWERED) & (seen["depth"] != PART) | (seen["owner"] != np.arange(len(seen)))
        back_at = np.maximum(seen["back_at"], seen["covered_at"])
        watched &= (memory["interval"] > 0) & ~excused & (words.now > back_at + 180 * memory["interval"])
    if not len(stale := np.flatnonzero(watched & is_stale(memory, words.now))):
        return {}
    everywhere = len(stale) == np.count_nonzero(watched)
    regions, sizes = np.unique(graph.region[stale], return_counts=True)
    found: Found = {}
    for region, size in (
        [(graph.root, 0)]
        if len(regions) > (1 if everywhere else MOST_APART)
        else zip(regions.tolist(), sizes.tolist(), strict=True)
    ):
        members, head = stale[graph.region[stale] == region] if size else stale, network.node_of(region)
        nodes = sorted({node for vertex in members.tolist() if (node := network.node_of(vertex)) is not None})
        if head is not None and size == np.count_nonzero(watched & (graph.region == region)):
            nodes = [head]
        source = "" if everywhere and head is None else " to the Internet" if members.min() >= graph.sites else ""
        if nodes and not (everywhere and head is None):
            source += f" from {reasons.some([network.site_names[node] for node in nodes[:3]], total=len(nodes))}"
        since = words.time(memory["heard_at"][members].max())
        reason = f"no {detector.RESULTS}{source} since {since}; silence sends no truck, so check their source"
        found["" if head is None else network.site_names[head]] = {
            "reason": reason,
            **(naming(network, nodes) if nodes else {}),
        }
    return found


def _no_calls(words: Wording, told: bool) -> Found:
    callers, missed = words.network.facts.callers, words.network.fleet.watch.calls.feed["missed"][0]
    if missed < _CALLS_DUE or not (
        told or (callers.total >= _CALLERS_OF_A_LIVE_FEED and words.now - callers.last >= 7200)
    ):
        return {}
    return {"": {"reason": f"no calls since {words.time(callers.last)}: the call feed may have stopped"}}


def _dead_series(words: Wording) -> Found:
    network, facts = words.network, words.network.facts
    facts.dead_series = {key: it for key, it in facts.dead_series.items() if it.last > words.now - _REVIVED_SECONDS}
    dead = [
        it
        for it in facts.dead_series.values()
        if it.last - it.since >= _DEAD_SERIES_SECONDS and it.node in network.site_index
    ]
    if not dead:
        return {}
    some = reasons.some(
        [it.label if it.label.startswith(it.node) else f"{it.label} at {it.node}" for it in dead[:10]], 10, len(dead)
    )
    reason = (
        f"no answer at an address or to a prober, while the node answers others, so it is not counted as loss: {some}"
    )
    return {"": {"reason": reason, **naming(network, sorted({network.site_index[it.node] for it in dead}))}}


def _contradictions(words: Wording) -> Found:
    """Nodes that answer from below a dark one."""
    network, topology, graph, seen = (
        words.network,
        words.network.topology,
        words.network.fleet.graph,
        words.network.fleet.seen,
    )
    dark = (seen["depth"] == DARK) | ((seen["depth"] == UNANSWERED) & (seen["witnesses"] == 0))
    if not (dark := dark & (seen["since"] < words.now - 60 * _CONTRADICTED_MINUTES))[: graph.nodes].any():
        return {}
    above, found = graph.tree.parent[: graph.nodes], Found()
    above = np.where(above >= graph.sites, graph.tree.parent[above], above)
    # For more than a round, or it is just the outage beginning or ending.
    settled = seen["since"][above] + 120 * np.maximum(1, seen["interval"][: graph.nodes])
    lit = (seen["answered_at"][: graph.nodes] > settled) & (seen["watched_for"] > 2 * seen["interval"])[: graph.nodes]
    lit &= (seen["depth"][: graph.nodes] < UNANSWERED) & dark[above] & (above < graph.nodes) & ~topology.is_cpe
    for node in np.flatnonzero(lit & (above >= 0))[:1000][::-1].tolist():
        hub, name = topology.nodes[above[node]], topology.names[node]
        cell = f"{hub.parent}, or whichever node it is linked to," if hub.parent else "the node that it is linked to"
        reason = (
            f"{hub.name} is dark while {name}, listed below it, still answers: {hub.name} ignores pings, the table is "
            f"wrong, or there is a second path; for that, put {cell} in the `backup` cell of {name}"
        )
        if hub.name in found or len(found) < MOST_APART:
            found[hub.name] = {"reason": reason, **naming(network, [int(above[node])])}
    return found


def _failing(words: Wording) -> Found:
    network = words.network
    signs = [(site, f"its level has sunk by {db:.0f} dB") for site, db in network.fleet.watch.levels.sinking().items()]
    return {
        network.site_names[site]: {
            "reason": f"{network.site_names[site]}: {sign}; nobody is dark yet, and a truck goes if it fails",
            **naming(network, [site]),
        }
        for site, sign in signs[:MOST_APART]
        if not operators_hold(network, site, words.now)
    }
