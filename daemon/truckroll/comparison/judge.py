"""Judges trucks with hindsight, by the outage records.

A long outage need not be damage, since most power cuts last for hours too. So only a crew's report confirms a fault.
Without one, the record's cause comes from truckroll's own model, which is one of the sides being judged. That makes a
fault only *likely*, and only if the outage lasted as long as a repair takes.
"""

from collections import defaultdict
from itertools import pairwise

from truckroll.comparison.history import History
from truckroll.decisions import Outage
from truckroll.learning.bill import TICKET_SECONDS, Truck, faults_in

Verdict = str  # a key of VERDICTS

VERDICTS = {
    "needed": "needed",
    "likely": "likely needed",
    "unaided": "wasted: recovered unaided",
    "elsewhere": "wasted: cause above, or mains",
    "planned": "wasted: planned work",
    "served": "wasted: subscribers stayed online",
    "no_damage": "wasted: crew found no damage",
    "repeat": "wasted: second truck",
    "unconfirmed": "unconfirmed",
    "generator": "not billed: generator",
    "span": "not billed: span of a ring",
}

_LAG_SECONDS = 300  # two series may see one change this far apart


class Judge:
    """`lasting` is the least that a repair takes, in seconds."""

    def __init__(self, history: History, lasting: float) -> None:
        self._network, self._lasting, self._last = history.engine.network, lasting, history.engine.now or 0
        topology = self._network.topology
        records = [record for record in history.outages.values() if not record.withdrawn]
        self._records = defaultdict[object, list[Outage]](list)
        for record in records:
            for node in filter(None, (record.node, record.to)):
                self._records[node].append(record)
        self._outcomes = defaultdict[object, list[tuple[float, str]]](list)
        for node, time, result in (outcomes := sorted(history.outcomes)):
            self._outcomes[node].append((time, result))
        self._worth = topology.total_below(self._network.own_worth[: len(topology)])

        together = self._ended_together(records)
        damage = (it for it in records if it.cause == "damage" and not topology.is_cpe[topology.index[it.node]])
        credible = (it for it in damage if it.found or (self._lasted(it) and it.id not in together))
        repairs = ((node, time) for node, time, result in outcomes if result == "repaired")
        self.faults = faults_in(credible, repairs, history.dispatches, self._last, self._hourly_cost)

    def why_not(self, truck: Truck, nobody_out: Verdict) -> Verdict:
        """The verdict on a truck that met no fault. It is `nobody_out` if no record covers its nodes either."""
        topology = self._network.topology
        later = (each for node in truck.nodes for each in self._outcomes[node] if each[0] >= truck.time)
        time, result = min(later, default=(0, "repaired"))
        if result != "repaired" and time <= truck.time + TICKET_SECONDS:
            return "no_damage"
        met = [record for node in truck.nodes for record in self._at(node, truck.time)]
        if not met:
            above = (topology.names[node] for node in topology.lineage(topology.index[str(truck.nodes[0])]))
            return "elsewhere" if any(self._at(node, truck.time) for node in above) else nobody_out
        record = max(met, key=lambda record: record.subscriber_minutes)
        if record.cause in ("power", "maintenance"):
            return "elsewhere" if record.cause == "power" else "planned"
        return "unaided" if record.end and not self._lasted(record) else "unconfirmed"

    def _at(self, node: object, time: float) -> list[Outage]:
        return [it for it in self._records[node] if it.start.timestamp() <= time <= self._end(it) + _LAG_SECONDS]

    def _end(self, record: Outage) -> float:
        return record.end.timestamp() if record.end else self._last

    def _lasted(self, record: Outage) -> bool:
        return self._end(record) - record.start.timestamp() >= self._lasting

    def _ended_together(self, records: list[Outage]) -> set[str]:
        """The ids of the outages that ended with another of the same incident, as they do after a power cut."""
        ended = sorted((record for record in records if record.end), key=lambda it: (it.incident, self._end(it)))
        return {
            record.id
            for first, second in pairwise(ended)
            if first.incident == second.incident and self._end(second) - self._end(first) <= _LAG_SECONDS
            for record in (first, second)
        }

    def _hourly_cost(self, record: Outage) -> float:
        """A record says only how many were out. The node's own subscribers are counted first, then those below."""
        network, topology = self._network, self._network.topology
        if record.to:
            return record.subscribers * network.policy.dispatch.subscriber_hour_cost
        node = topology.index[record.node]
        own, own_worth = topology.subscribers[node], network.own_worth[node]
        share_below = max(0, record.subscribers - own) / max(1, topology.behind[node] - own)
        share_of_own = min(1, record.subscribers / max(1, own))
        return float(own_worth * share_of_own + (self._worth[node] - own_worth) * share_below)
