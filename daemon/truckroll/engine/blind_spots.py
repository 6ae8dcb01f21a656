"""Notices about what the engine cannot see or has been told wrongly, and about what is on its way to failing."""

from typing import Any

import numpy as np

from truckroll.engine import reasons
from truckroll.engine.holds import operators_hold
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import LiveNetwork, have_stopped
from truckroll.engine.notices import MOST_APART
from truckroll.engine.reasons import Wording, naming
from truckroll.events import Feed
from truckroll_models.arrays import Flags
from truckroll_models.fleet.detectors.base import DARK, UNANSWERED, Detector

MAX_FAILED_FEEDS = 100
_CONTRADICTED_MINUTES = 5
_DEAD_SERIES_SECONDS, _REVIVED_SECONDS = 600, 960
_CALLS_DUE = 25  # on an ordinary day, before the lack of any is news
_CALLERS_OF_A_LIVE_FEED, _NO_CALLS_SECONDS = 20, 7200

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
            if told is None or any(getattr(told, name) != fields[name] for name in {"node", "nodes"} & fields.keys()):
                ledger.tell(f"{topic}/{key}", **fields)


def hear_feed(ledger: Ledger, feed: Feed) -> None:
    subject = f"{feed.part}/{feed.name}"
    if feed.error is None:
        ledger.resolve(subject, f"the {feed.part} {feed.name} works again")
    elif subject not in ledger.open and len(ledger.keys(feed.part)) < MAX_FAILED_FEEDS:
        ledger.tell(subject, reason=f"the {feed.part} {feed.name} has failed: {feed.error}")


def _stopped(words: Wording, detector: Detector) -> Found:
    """One notice for each region whose results have stopped, or one for all if those are all or too many."""
    network, graph = words.network, words.network.fleet.graph
    expected = _expected_from(network, detector, words.now)
    if not len(stale := np.flatnonzero(expected & have_stopped(detector.heard_at, detector.interval, words.now))):
        return {}
    everywhere, regions = len(stale) == np.count_nonzero(expected), np.unique(graph.region[stale]).tolist()
    found, as_one = Found(), len(regions) > (1 if everywhere else MOST_APART)
    for region in [graph.root] if as_one else regions:
        members = stale if as_one else stale[graph.region[stale] == region]
        head, since = network.node_of(region), words.time(detector.heard_at[members].max())
        nodes = sorted({node for vertex in members.tolist() if (node := network.node_of(vertex)) is not None})
        if head is not None and len(members) == np.count_nonzero(expected & (graph.region == region)):
            nodes = [head]
        source = "" if everywhere and head is None else _source_of(network, members, nodes)
        reason = f"no {detector.RESULTS}{source} since {since}; silence sends no truck, so check their source"
        found["" if head is None else network.site_names[head]] = {"reason": reason} | (
            naming(network, nodes) if nodes else {}
        )
    return found


def _expected_from(network: LiveNetwork, detector: Detector, now: float) -> Flags:
    """The vertices that should be sending its results. Only pings are expected from a node that is dark."""
    fleet, seen = network.fleet, network.fleet.seen
    expected: Flags = (detector.heard_at > 0) & ~fleet.graph.is_cpe
    if detector is not fleet.watch.pings:
        is_unreachable = np.isin(seen["depth"], (UNANSWERED, DARK)) | (seen["owner"] != np.arange(len(seen)))
        has_had_time = now > np.maximum(seen["back_at"], seen["covered_at"]) + 3 * 60 * detector.interval
        expected &= (detector.interval > 0) & ~is_unreachable & has_had_time
    return expected


def _source_of(network: LiveNetwork, vertices: np.ndarray, nodes: list[int]) -> str:
    names = reasons.some([network.site_names[node] for node in nodes[:3]], total=len(nodes))
    return " to the Internet" * bool(vertices.min() >= network.fleet.graph.sites) + f" from {names}" * bool(nodes)


def _no_calls(words: Wording, told: bool) -> Found:
    callers, missed = words.network.facts.callers, words.network.fleet.watch.calls.missed
    was_alive = callers.total >= _CALLERS_OF_A_LIVE_FEED and words.now - callers.last >= _NO_CALLS_SECONDS
    if missed < _CALLS_DUE or not (told or was_alive):
        return {}
    return {"": {"reason": f"no calls since {words.time(callers.last)}: the call feed may have stopped"}}


def _dead_series(words: Wording) -> Found:
    network, facts = words.network, words.network.facts
    facts.dead_series = {key: it for key, it in facts.dead_series.items() if it.last > words.now - _REVIVED_SECONDS}
    dead = [it for it in facts.dead_series.values() if it.last - it.since >= _DEAD_SERIES_SECONDS]
    if not (dead := [it for it in dead if it.node in network.site_index]):
        return {}
    labels = [it.label if it.label.startswith(it.node) else f"{it.label} at {it.node}" for it in dead[:10]]
    reason = "no answer at an address or to a prober, while the node answers others, so it is not counted as loss: "
    reason += reasons.some(labels, len(labels), len(dead))
    return {"": {"reason": reason, **naming(network, sorted({network.site_index[it.node] for it in dead}))}}


def _contradictions(words: Wording) -> Found:
    """Nodes that answer from below a dark one."""
    network, topology = words.network, words.network.topology
    graph, seen = network.fleet.graph, network.fleet.seen
    dark = (seen["depth"] == DARK) | ((seen["depth"] == UNANSWERED) & (seen["children_alike"] == 0))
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
    levels, found = network.fleet.watch.levels, Found()
    for site, db in levels.sinking().items() if levels.awake else ():
        if len(found) < MOST_APART and not operators_hold(network, site, words.now):
            name = network.site_names[site]
            reason = f"{name}: its level has sunk by {db:.0f} dB; nobody is dark yet, and a truck goes if it fails"
            found[name] = {"reason": reason, **naming(network, [site])}
    return found
