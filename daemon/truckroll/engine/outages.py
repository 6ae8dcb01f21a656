"""The outage records. They hold what was seen, and the beliefs give only their cause."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import CAUSE_FOUND, Decision, Forecast, Outage
from truckroll.engine.gate import LATE_SECONDS
from truckroll.engine.incidents import Incidents, name_of
from truckroll.engine.ledger import short_id
from truckroll.engine.network import LiveNetwork, site_name
from truckroll.events import utc
from truckroll_models.arrays import Floats, Indices, Records, Singles
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import DARK, PART, UNANSWERED
from truckroll_models.fleet.states import DAMAGED, NO_MAINS, PASSING, RAIN, STATES, Cause, among
from truckroll_models.fleet.tree import Tree

_CAUSES: tuple[Any, ...] = ("unknown", "damage", "power", "maintenance", "passing")
_STATES_OF = np.array([np.zeros(STATES, bool), DAMAGED, NO_MAINS, among(Cause.WORK), PASSING | RAIN])
_SURE = 0.7  # of a cause, before a record names it
_CORRECTED_SECONDS = 86_400  # for so long after its end, a crew's word still reaches a record
_SOONEST_REPAIR_SECONDS = 1800  # an outage that was over sooner has cleared by itself
_PRUNED_EVERY_SECONDS = 3600
_LATER_OUTAGE_SECONDS = 600  # an outage above that begins so long after a record does not take it over
_CHANGE, _MOST_CHANGES = 0.1, 200  # the share by which the number out must move to join the course, and how often


class Outages(Struct):
    latest: dict[str, Outage] = {}  # by site: its open record, or one that has ended lately
    changed: dict[str, Outage] = {}  # by id
    pruned_at: float = 0

    def review(self, network: LiveNetwork, incidents: Incidents, now: float) -> bool:
        """Returns whether a record has begun."""
        has_begun = self._follow(network, incidents, now)
        if network.facts.missed:
            self._add_missed(network)
        return has_begun

    def _follow(self, network: LiveNetwork, incidents: Incidents, now: float) -> bool:
        fleet, marks = network.fleet, network.marks
        known = (fleet.graph.tree, fleet.beliefs.state)
        sites, since, out = _changes(marks, fleet.seen, fleet.status, *known, fleet.parameters.minutes)
        if not len(sites):
            return False
        is_new = marks["out_since"][sites] != since
        ending, taken_over = sites[is_new & (marks["out_since"][sites] > 0)], dict[int, float]()
        incidents.numbers(network, ending, now)
        for site in ending.tolist():
            if (start := self._end(network, site, now)) is not None:
                owner = int(fleet.seen["owner"][site])
                taken_over[owner] = min(start, taken_over.get(owner, start))
        marks["out_since"][sites], marks["out"][sites], marks["recorded"][sites] = since, out, out
        for site, start, size, begins in zip(*(each.tolist() for each in (sites, since, out, is_new)), strict=True):
            if start:
                if begins or network.site_names[site] not in self.latest:
                    self._begin(network, site, min(start, taken_over.get(site, start)), now)
                self._update(network, site, round(size), now)
        for site, start in taken_over.items():
            self._backdate(network, site, start)
        if now > self.pruned_at + _PRUNED_EVERY_SECONDS:
            self._prune(network, now)
        return bool(since[is_new].any())

    def _prune(self, network: LiveNetwork, now: float) -> None:
        """Ends the records of nodes that have left the table, and forgets those that no crew will report on."""
        oldest, self.pruned_at = utc(now - _CORRECTED_SECONDS), now
        for name in [name for name, it in self.latest.items() if it.end is None and name not in network.site_index]:
            self.changed[self.latest[name].id] = self.latest[name] = replace(self.latest[name], end=utc(now))
        self.latest = {name: it for name, it in self.latest.items() if it.end is None or it.end > oldest}

    def note(self, network: LiveNetwork, told: Iterable[Decision | Forecast]) -> None:
        """Adds these decisions to the records of the nodes that they name."""
        for decision in told:
            if not isinstance(decision, Forecast) and decision.status != "resolved":
                own = site_name(getattr(decision, "node", None), getattr(decision, "to", None))
                for name in (own, *getattr(decision, "nodes", ())):
                    record = self.latest.get(name)
                    if record and record.end is None and decision.id not in record.decisions:
                        record.decisions.append(decision.id)
                        self._refresh(network, name, record)

    def hear_finding(self, name: str, result: str, moment: float) -> None:
        """A crew's word comes before the model's."""
        if (record := self.latest.get(name)) and record.start.timestamp() <= moment:
            record.found, record.cause = result, CAUSE_FOUND[result]
            self.changed[record.id] = record

    def rename(self, names: dict[str, str]) -> None:
        self.latest = {names.get(name, name): record for name, record in self.latest.items()}
        for name in self.latest.keys() & names.values():
            if (record := self.latest[name]).end is None:
                node, _, to = name.partition("\n")
                self.latest[name] = self.changed[record.id] = replace(record, node=node, to=to or None)

    def take(self, network: LiveNetwork, and_open: bool, most: int | None) -> list[Outage]:
        for name, record in self.latest.items() if and_open else ():
            if record.end is None:
                self._refresh(network, name, record)
        return [self.changed.pop(each) for each in list(islice(self.changed, most))]

    def _add_missed(self, network: LiveNetwork) -> None:
        """The outages that a backlog has shown the end of. Those of higher nodes go first, as they cover the others."""
        index, fleet = network.site_index, network.fleet
        missed, network.facts.missed = [each for each in network.facts.missed if each[0] in index], []
        known = defaultdict[str, list[Outage]](list, {name: [record] for name, record in self.latest.items()})
        for name, start, end, offline in sorted(missed, key=lambda each: (index[each[0]], each[3] < 0, each[1])):
            behind = float(fleet.graph.behind[index[name]])
            out = round(offline if offline >= 0 else behind)
            above = (it for node in network.names_above(index[name]) for it in known[node])
            record = next((it for it in above if it.start < utc(end) and (it.end or utc(end)) > utc(start)), None)
            if record is None and out:
                record = _record(name, start, out)
                record.end, record.subscriber_minutes = utc(end), round(out * (end - start) / 60)
                record.course, record.partial = [(record.start, out)], 0 <= offline < behind / 2
                known[name].append(record)
                self.latest[name], self.changed[record.id] = max(known[name], key=lambda it: it.start), record
            elif record and record.node == name and record.end and record.end > utc(end):  # it was seen to begin
                record.subscriber_minutes = round(record.subscribers * (end - record.start.timestamp()) / 60)
                record.end, self.changed[record.id] = utc(end), record

    def _begin(self, network: LiveNetwork, site: int, start: float, now: float) -> None:
        name, marks = network.site_names[site], network.marks[site]
        self.latest[name] = _record(name, start, round(float(marks["out"])))
        marks["subscriber_minutes"] = float(marks["out"]) * (now - start) / 60

    def _update(self, network: LiveNetwork, site: int, out: int, now: float) -> None:
        name = network.site_names[site]
        record, graph, seen = self.latest[name], network.fleet.graph, network.fleet.seen
        record.partial = bool(seen["depth"][site] < DARK and (record.partial or not record.course))
        if network.is_in_a_ring[site]:
            members = graph.ring_members
            hanging = members[(members < graph.nodes) & (members != site) & (seen["owner"][members] == site)]
            record.cut_off = sorted({*record.cut_off, *(network.site_names[each] for each in hanging.tolist())})
        record.subscribers = max(record.subscribers, out)
        if len(record.course) < _MOST_CHANGES and (not record.course or record.course[-1][1] != out):
            record.course.append((utc(now) if record.course else record.start, out))
        self._refresh(network, name, record)

    def _backdate(self, network: LiveNetwork, site: int, start: float) -> None:
        """If the vertex has an open record, that has taken over one which began at `start`."""
        record = self.latest.get(network.site_names[site]) if site < network.fleet.graph.sites else None
        if record and record.end is None and (sooner := record.start.timestamp() - start) > 0:
            network.marks["subscriber_minutes"][site] += record.course[0][1] * sooner / 60
            record.start, record.course[0] = utc(start), (utc(start), record.course[0][1])
            self._refresh(network, network.site_names[site], record)

    def _end(self, network: LiveNetwork, site: int, now: float) -> float | None:
        """Returns its start, if it has turned out to be part of an outage above it."""
        name, seen, marks = network.site_names[site], network.fleet.seen[site], network.marks[site]
        if (record := self.latest.get(name)) is None:
            return None
        start, back_at = record.start.timestamp(), float(seen["back_at"])
        end = back_at if back_at > max(start, now - 60 * network.fleet.parameters.minutes - LATE_SECONDS) else now
        self._refresh(network, name, record)
        # The steps have counted up to now, and it was back before that.
        record.subscriber_minutes = max(0, round(marks["subscriber_minutes"] - float(marks["out"]) * (now - end) / 60))
        has_healed = end < start + _SOONEST_REPAIR_SECONDS and network.fleet.status["damage"][site] < 0.5
        if record.cause == "damage" and has_healed and not record.found:
            record.cause = "passing"
        had_served = seen["depth"] == UNANSWERED and back_at <= start  # all along, though it answered no ping
        # In a ring the new owner may itself have been covered until now, and then its outage is a later one.
        owner = network.fleet.seen[seen["owner"]]
        is_late = network.is_in_a_ring[site] and owner["covered_at"] > start + _LATER_OUTAGE_SECONDS
        is_absorbed = seen["owner"] != site and seen["depth"] >= PART and not is_late
        record.end, record.withdrawn = utc(end), bool(is_absorbed or had_served or seen["moved"])
        if record.withdrawn:
            del self.latest[name]
        return start if is_absorbed else None

    def _refresh(self, network: LiveNetwork, name: str, record: Outage) -> None:
        if (site := network.site_index.get(name)) is not None:
            marks = network.marks[site]
            record.subscriber_minutes = round(float(marks["subscriber_minutes"]))
            record.cause = record.cause if record.found else _CAUSES[marks["cause"]]
            record.incident = name_of(int(marks["incident"])) if marks["incident"] else record.incident
        self.changed[record.id] = record


def _record(name: str, start: float, out: int) -> Outage:
    (node, _, to), number = name.partition("\n"), short_id(name, start)
    known: dict[str, Any] = {"node": node, "to": to or None, "start": utc(start), "subscribers": out}
    return Outage(id=f"outage-{number}", incident=f"incident-{number}", subscriber_minutes=0, cause="unknown", **known)


@inlined
def _cause(belief: Singles, named: int) -> int:
    """A cause that was named stands until another is sure, or it has itself become unlikely."""
    cause = 0
    for each in range(1, len(_STATES_OF)):
        chance = 0.0
        for s in range(STATES):
            chance += belief[s] * _STATES_OF[each, s]
        if chance > _SURE:
            return each
        cause = each if each == named and chance > 1 - _SURE else cause
    return cause


@kernel
def _changes(
    marks: Records,
    seen: Records,
    status: Records,
    tree: Tree,
    state: Singles,
    minutes: float,
) -> tuple[Indices, Floats, Floats]:
    """The sites whose outage has begun, ended, or changed in size or cause, each with its start and its size."""
    sites, since, out, found = np.empty(tree.sites, np.int32), np.empty(tree.sites), np.empty(tree.sites), 0
    for v in range(tree.sites):
        me, mark, size = seen[v], marks[v], seen[v].out
        is_top = me.depth >= PART and me.owner >= tree.sites and tree.parent[v] >= tree.sites  # all are out
        start = 0.0 if tree.detached[v] or size <= 0 else me.out_since or is_top * me.since
        start = mark.out_since if start and mark.out_since and me.depth >= PART else start
        # While a later outage above it is on record, that one counts its subscribers.
        is_counted_above = me.owner != v and marks[me.owner].out_since > 0 and seen[me.owner].depth == DARK
        mark.subscriber_minutes += 0 if is_counted_above else mark.out * minutes
        if not (start or mark.out_since):
            if not (me.depth or me.no_mains_since or status[v].onset or mark.notice):
                mark.incident = 0
            continue
        cause = _cause(state[v], mark.cause * (start == mark.out_since)) if start else mark.cause
        is_news = start != mark.out_since or abs(size - mark.recorded) > _CHANGE * mark.recorded or cause != mark.cause
        if start:
            mark.cause = cause
            mark.out = size if start == mark.out_since else mark.out
        if is_news:
            sites[found], since[found], out[found], found = v, start, size * (start > 0), found + 1
    return sites[:found], since[:found], out[:found]
