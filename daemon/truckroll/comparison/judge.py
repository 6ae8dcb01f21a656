"""Judges trucks with hindsight, by the outage records.

Length alone is no sign of damage, since most power cuts last for hours too. So only a crew's word confirms a fault. A
record's cause is otherwise the model's, and the model is one of the sides: its word only makes a fault *likely*, and
only for an outage that lasted long enough to have been mended.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Literal

from truckroll.comparison.history import History
from truckroll.decisions import Outage
from truckroll.learning.bill import TICKET_SECONDS, Truck, faults_in

Verdict = Literal[
    "needed",
    "likely",
    "unaided",
    "elsewhere",
    "planned",
    "served",
    "no_damage",
    "repeat",
    "unconfirmed",
    "generator",
    "span",
]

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
        self._findings = defaultdict[object, list[tuple[float, str]]](list)
        for node, time, result in sorted(history.findings):
            self._findings[node].append((time, result))
        self._worth = topology.total_below(self._network.own_worth[: len(topology)])

        together = self._ended_together(records)
        damage = (
            record
            for record in records
            if record.cause == "damage"
            and (record.found or (self._lasted(record) and record.id not in together))
            and not topology.is_cpe[topology.index[record.node]]
        )
        repairs = ((node, time) for node, time, result in sorted(history.findings) if result == "repaired")
        self.faults = faults_in(damage, repairs, history.dispatches, self._last, self._hourly_cost)

    def why_not(self, truck: Truck, nobody_out: Verdict) -> Verdict:
        """The verdict on a truck that met no fault. It is `nobody_out` if no record covers its nodes either."""
        topology = self._network.topology
        later = (each for node in truck.nodes for each in self._findings[node] if each[0] >= truck.time)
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
        """Those that came back with another of their incident, as after a power cut."""
        ended = sorted((record.incident, self._end(record), record.id) for record in records if record.end)
        pairs = ((one, two) for one, two in pairwise(ended) if one[0] == two[0] and two[1] - one[1] <= _LAG_SECONDS)
        return {each[2] for pair in pairs for each in pair}

    def _hourly_cost(self, record: Outage) -> float:
        """A record counts heads. The node's own subscribers are taken to be the first of them."""
        network, topology = self._network, self._network.topology
        if record.to:
            return record.subscribers * network.policy.dispatch.subscriber_hour_cost
        node = topology.index[record.node]
        own, own_worth = topology.subscribers[node], network.own_worth[node]
        share_below = max(0, record.subscribers - own) / max(1, topology.behind[node] - own)
        return float(
            own_worth * min(1, record.subscribers / max(1, own)) + (self._worth[node] - own_worth) * share_below
        )
