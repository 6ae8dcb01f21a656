"""Trouble that has lasted and has no truck is named by a notice. Sites with one cause share one."""

from collections import defaultdict
from typing import Any
from zlib import crc32

import numpy as np
from msgspec import Struct
from numba.extending import register_jitable

from truckroll.engine import causes, reasons
from truckroll.engine.dispatch import Dispatcher
from truckroll.engine.holds import operators_hold
from truckroll.engine.incidents import in_company
from truckroll.engine.ledger import MOST_NAMED, Ledger
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.reasons import Wording
from truckroll_models.arrays import Indices, Records
from truckroll_models.compiling import kernel
from truckroll_models.fleet.sensors.neighbours import Neighbours
from truckroll_models.fleet.sensors.pings import Pings
from truckroll_models.fleet.sensors.power import Power
from truckroll_models.fleet.states import BLIND, CONGESTED, UNCOUNTED

# Minutes before a notice. What clears by itself mostly has by then, and all of them are well inside half an hour.
LASTING, LASTING_TOGETHER, LASTING_FOR_ALL = 20, 10, 2
MOST_APART = 50  # notices of one topic; the rest share one
_RETOLD_SECONDS, _GATHERED_SECONDS = 600, 300  # before it tells of those that have left, and that a storm has added


class Told(Struct):
    members: int = 0  # a hash of them
    size: int = 0
    gist: int = 0  # a hash of what they were said to wait for
    time: float = 0
    site: str | None = None  # if there is only one
    due_at: float = 0  # the last step at which it was


class Notices(Struct):
    told: dict[str, Told] = {}  # by their subjects in the ledger

    def review(self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher) -> None:
        fleet = network.fleet
        large = (fleet.graph.behind, float(network.policy.dispatch.notice_subscribers), ledger.now, fleet.graph.nodes)
        culprits = _culprits(
            fleet.status, fleet.graph.tree.parent, fleet.graph.is_cpe, fleet[Power].memory, fleet[Pings].memory, *large
        )
        if not len(culprits) and not self.told:
            return
        by_subject = self._gather(network, dispatcher, culprits, ledger)
        for subject in [subject for subject in self.told if subject not in by_subject]:
            self._end(network, ledger, dispatcher, subject)
        for subject, members in by_subject.items():
            self._tell(network, ledger, dispatcher, subject, members)

    def hear_mains(self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher, node: int) -> None:
        """The first report of a power cut is news at once. The others join it at the end of the step."""
        name = network.site_names[node]
        if network.fleet[Power].memory["lost_since"][node]:
            for subject, members in self._gather(network, dispatcher, np.array([node]), ledger).items():
                if subject not in self.told and not network.topology.is_cpe[node] and len(self.told) < MOST_APART:
                    self._tell(network, ledger, dispatcher, subject, members)
        elif not network.fleet.status["symptom_for"][node]:
            for subject in [s for s, told in self.told.items() if told.site == name and s.startswith("mains/")]:
                del self.told[subject]
                ledger.resolve(subject, f"{name}: mains power is back")

    def _gather(
        self, network: LiveNetwork, dispatcher: Dispatcher, culprits: np.ndarray, ledger: Ledger
    ) -> dict[str, list[int]]:
        fleet, graph, names, status = network.fleet, network.fleet.graph, network.site_names, network.fleet.status
        now = ledger.now
        by_subject: dict[str, list[int]] = defaultdict(list)
        for vertex in culprits[culprits >= graph.sites].tolist():
            if subject := _about_all(network, vertex):
                by_subject[subject].append(vertex)
        sites = np.array(
            [s for s in culprits[culprits < graph.sites].tolist() if f"dispatch/{names[s]}" not in dispatcher.jobs],
            np.intp,
        )
        if not len(sites):
            return by_subject
        shared, incident_of = in_company(network, sites), np.zeros(len(sites), object)
        if shared.any():
            incidents, picks = dispatcher.incidents.shared(network, sites[shared], now)
            incident_of[shared] = np.array(incidents, object)[picks]
        longest = np.zeros(len(status), np.float32)  # of the symptoms that each vertex explains
        troubled = np.flatnonzero((status["symptom_for"] > 0) & ~graph.is_cpe)
        np.maximum.at(longest, status["blame"][troubled], status["symptom_for"][troubled])
        pings, mains = fleet[Pings].memory, fleet[Power].memory
        lasted = np.maximum(longest[sites], status["symptom_for"][sites])
        unanswered = (pings["dark_since"][sites] > 0) & ~pings["ever_answered"][sites]
        large = (graph.behind[sites] >= network.policy.dispatch.notice_subscribers) & (status["own_dark"][sites] > 0.5)
        columns = (
            sites,
            incident_of,
            lasted,
            unanswered,
            large,
            mains["lost_since"][sites] > 0,
            (fleet[Neighbours].memory["stormy"][sites] > 0.5) | (status["storm"][sites] > 0.3),
        )
        apart: dict[str, int] = defaultdict(int)
        for site, incident, minutes, never, is_large, no_mains, stormy in zip(
            *(c.tolist() for c in columns), strict=True
        ):
            if hold := operators_hold(network, site, now):
                topic, key, due = "muted" if hold.kind == "mute" else "maintenance", hold.node, minutes >= LASTING
            elif no_mains and not (is_large and mains["died"][site]):
                topic, key, due = "mains", incident, True
            elif never:
                topic, key, due = "never_answered", "", minutes >= LASTING_TOGETHER
            elif f"node_table/{names[site]}" in ledger.open:
                continue
            elif site >= graph.nodes:
                topic, key, due = "span", names[site], True
            elif incident and not no_mains:
                topic, key, due = "common_cause", incident, minutes >= LASTING_TOGETHER or is_large
            elif not is_large and (stormy or f"storm/{graph.region[site] - graph.sites}" in self.told):
                topic, key, due = "storm", str(graph.region[site] - graph.sites), minutes >= LASTING
            else:
                topic, key = "outage", names[site]
                due = minutes >= LASTING or f"outage/{key}" in self.told or (is_large and _stands_alone(network, site))
            if due:
                apart[topic] += f"{topic}/{key}" not in by_subject
                room = apart[topic] <= MOST_APART or f"{topic}/{key}" in by_subject or f"{topic}/{key}" in self.told
                by_subject[f"{topic}/{key if room else ''}"].append(site)
        return by_subject

    def _tell(
        self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher, subject: str, members: list[int]
    ) -> None:
        fleet, now, (topic, _, key) = network.fleet, ledger.now, subject.partition("/")
        sites, told = np.array(members), self.told.get(subject)
        first = int(sites[network.worth[sites].argmax()])
        is_site, name = first < fleet.graph.sites, network.site_names[first] if first < fleet.graph.sites else None
        hold = dispatcher.hold(network, first, now) if is_site else None
        waits_for = (hold if hold and hold.kind != "confirmation" else None, bool(is_stale(fleet.status[first], now)))
        gist = crc32(repr((waits_for, bool(fleet[Power].memory["died"][first]))).encode())
        who = int(np.bitwise_xor.reduce(network.name_hash[sites])) >> 1 if is_site else 0
        if told:
            told.due_at = now
        if (
            told
            and told.gist == gist
            and (
                told.members == who
                or now
                < told.time + (_RETOLD_SECONDS if len(sites) < told.size else _GATHERED_SECONDS * (topic == "storm"))
            )
        ):
            return
        self.told[subject] = Told(who, len(sites), gist, now, name if len(sites) == 1 else None, now)
        words = Wording(network, now, lasting=True)
        if not is_site:
            ledger.tell(subject, **_fields_about_all(words, topic, first))
            return
        why, until = causes.as_of_the_last_step(words, dispatcher, first)
        if topic == "mains" and not fleet.status["symptom_for"][first]:
            why, until = "one goes only if it stays dark once mains is back", None
        subscribers = round(float(fleet.graph.behind[sites].sum()))
        seen = f"{words.symptoms(first)}, {words.size(first)}"
        if len(sites) > 1:
            some = reasons.some([reasons.title(network.site_names[site]) for site in members[:3]], total=len(sites))
            how = {"common_cause": "failed together", "mains": "have lost mains power"}.get(topic, "are in trouble")
            size = f"{len(sites):,} nodes with {reasons.count(subscribers, 'subscriber')}"
            seen = f"{size} {how} ({some}); of the largest, {words.symptoms(first)}"
        incident = (
            key
            if key.startswith("incident-")
            else dispatcher.incidents.of(network, first, now)
            if len(sites) == 1
            else None
        )
        fields = naming(network, [network.ends(site)[0] for site in members])
        ledger.tell(
            subject,
            reason=f"{seen}; no truck yet: {why}",
            subscribers=subscribers,
            incident=incident,
            until=until,
            **fields,
        )

    def _end(self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher, subject: str) -> None:
        """Those that it named may need some minutes to follow, and are named by it until their own notice can come."""
        name, status, told = self.told[subject].site, network.fleet.status, self.told[subject]
        site = network.site_index.get(name or "")
        settled = name is not None and (
            site is None or f"dispatch/{name}" in dispatcher.jobs or not status["symptom_for"][site]
        )
        waiting = (
            (status["symptom_for"] > 0)
            & (status["excused_at"] > told.due_at - 1)
            & (status["blame"] == np.arange(len(status)))
        )
        if not settled and waiting.any() and ledger.now - told.due_at <= _settling(status["interval"][waiting].max()):
            return
        del self.told[subject]
        if name is None:
            reason = _OVER.get(
                subject.partition("/")[0], "each of them is back, has a dispatch, or is named by another notice"
            )
        elif site is None:
            reason = f"{reasons.title(name)} is no longer in the node table"
        elif f"dispatch/{name}" in dispatcher.jobs:
            reason = f"{reasons.title(name)} now has a dispatch"
        elif status["symptom_for"][site]:
            state = "part of a larger outage" if status["blame"][site] != site else "now named by another notice"
            reason = f"{reasons.title(name)} is {state}"
        else:
            reason = (
                f"{name}: mains power is back" if subject.startswith("mains/") else f"{reasons.title(name)} is back"
            )
        ledger.resolve(subject, reason)


_OVER = {
    "prober": "the prober is no longer the likely cause",
    "internet": "the Internet ping is answered again, or a fault above it explains it",
    "congestion": "the congestion is over, or has been put down to a node",
    "counts": "the counts of subscribers are no longer in doubt",
}


@register_jitable  # type: ignore[untyped-decorator]
def _settling(interval: float) -> float:
    """The seconds that a node may need to follow what explained its trouble."""
    return 60 * max(3.0, 1.5 * interval)


def naming(network: LiveNetwork, nodes: list[int]) -> dict[str, Any]:
    """The fields that say which nodes a notice is about. Where they are too many to list, `node` is above them all."""
    topology = network.topology
    regions = {
        name
        for head in np.unique(topology.region[nodes]).tolist()
        if head >= 0
        for name in topology.regions_touched(head)
    }
    if len(nodes) == 1:
        return {"node": topology.names[nodes[0]], "nodes": (), "regions": topology.regions_touched(nodes[0])}
    above = (
        [top for top in topology.lineage(min(nodes)) if topology.end[top] > max(nodes)]
        if len(nodes) > MOST_NAMED
        else []
    )
    names = tuple(topology.names[node] for node in nodes[:MOST_NAMED])
    return {"node": topology.names[above[-1]] if above else None, "nodes": names, "regions": tuple(sorted(regions))}


def _stands_alone(network: LiveNetwork, site: int) -> bool:
    """A large outage is news at once, unless the next round of pings may well show a wider cause."""
    fleet, below = network.fleet, network.topology.below(site)
    pings, status = fleet[Pings].memory, fleet.status[site]
    if fleet[Neighbours].memory["company"][site] >= 3:
        return False
    if status["symptom_for"] > 1.5 * max(status["interval"], fleet.dynamics.minutes):
        return True
    went_dark = pings["newest"][below][pings["dark_since"][below] > 0].min(initial=np.inf)
    return bool(pings["answer_at"].max() >= went_dark)


def _about_all(network: LiveNetwork, vertex: int) -> str | None:
    """The subject for the trouble of a region or of the root."""
    fleet, head = network.fleet, network.node_of(vertex)
    key, line, lasted = (
        "" if head is None else network.site_names[head],
        fleet.beliefs.line[vertex],
        fleet.status["symptom_for"][vertex],
    )
    if line[UNCOUNTED] > 0.5:
        return f"counts/{key}" if lasted >= LASTING_TOGETHER else None
    if vertex == fleet.graph.root:
        return "prober/" if line[BLIND] > 0.5 or lasted >= LASTING else None
    if fleet[Pings].memory["dark_since"][vertex] and line[CONGESTED] < 0.5:
        own = min(lasted, (fleet.now - fleet.status["excused_at"][vertex]) / 60)
        return f"internet/{key}" if own > max(LASTING_FOR_ALL, fleet[Pings].memory["interval"][vertex]) else None
    return f"congestion/{key}" if lasted >= LASTING else None


def _fields_about_all(words: Wording, topic: str, vertex: int) -> dict[str, Any]:
    network, fleet = words.network, words.network.fleet
    head, since = network.node_of(vertex), words.time(fleet.status["symptom_since"][vertex])
    where = "" if head is None else f" in {network.site_names[head]}"
    lost = (
        "every target has been dark"
        if fleet.beliefs.line[vertex, BLIND] > 0.5
        else "targets everywhere have lost packets"
    )
    reason = {
        "prober": f"{lost} since {since}: check the prober's link; no truck unless people ring",
        "internet": f"the Internet ping{where} has had no answer since {since}; no truck, as no node "
        "explains it: check the upstream link",
        "congestion": f"packets have been lost{where} since {since}, as in congestion; no truck unless it lasts "
        "for hours, or many ring",
        "counts": f"the counts of subscribers{where} fell all at once at {since}: check their source; no truck "
        "unless pings or callers agree",
    }[topic]
    tops = [head] if head is not None else list(network.topology.children(-1))
    return {"reason": reason, "subscribers": round(float(fleet.graph.behind[vertex])), **naming(network, tops)}


@kernel
def _culprits(
    status: Records,
    parent: Indices,
    is_cpe: np.ndarray,
    mains: Records,
    pings: Records,
    behind: np.ndarray,
    large: float,
    now: float,
    nodes: int,
) -> Indices:
    """The vertices that explain the symptoms which may be worth a notice by now, and the sites that have lost mains."""
    marked = np.zeros(len(status), np.bool_)
    for v in range(len(status)):
        if is_cpe[v]:
            continue
        marked[v] |= mains[v].lost_since > 0
        if status[v].symptom_for:
            culprit = status[v].blame
            # Once results have stopped the beliefs fade, but what was last seen dark still explains those below it.
            while (
                parent[culprit] >= 0
                and status[parent[culprit]].dark
                and not status[parent[culprit]].heard
                and not status[culprit].heard
            ):
                culprit = parent[culprit]
            # Loss from above comes and goes, so a node that only loses packets is given longer.
            if (
                not status[culprit].dark
                and culprit < nodes
                and now - status[culprit].excused_at < 60 * LASTING_TOGETHER
            ):
                continue
            if status[culprit].blame == culprit and now - status[culprit].excused_at < _settling(
                max(status[culprit].interval, pings[culprit].interval)
            ):
                continue
            marked[culprit] |= status[v].symptom_for >= LASTING_TOGETHER or culprit >= nodes or behind[culprit] >= large
    return np.flatnonzero(marked).astype(np.int32)
