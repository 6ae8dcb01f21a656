"""What some trucks cost, as far as a history can show. Times are in seconds.

A truck is needed if it is the first that is sent to a fault, at any of the nodes that it is for. A fault costs its
subscribers' time until that truck is sent, it ends, or somebody notices it without any monitor.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from truckroll.decisions import Dispatch, Outage
from truckroll.settings.policy import DispatchPolicy

TICKET_SECONDS = 86_400  # within which a crew reports on a truck
NOTICED_BY_HAND = 3 * 3600
_NOTICED_IN_TRAINING = 6 * 3600  # a few days hold few faults, so a missed one must weigh more


class Truck(NamedTuple):
    time: float
    nodes: tuple[Hashable, ...]  # the one that it drives to comes first
    until: float  # while its ticket is open, it answers for a new fault at its nodes too

    @classmethod
    def of(cls, job: Dispatch, until: float = 0) -> Self:
        time = job.time.timestamp()
        return cls(time, tuple(dict.fromkeys(filter(None, (job.node, job.to, *job.nodes)))), max(until, time + 1))


@dataclass(eq=False)
class Fault:
    nodes: tuple[Hashable, ...]  # a node, or the ends of a span
    start: float  # a truck meets it from this time
    end: float  # and until this
    out: tuple[float, float] | None = None  # when its subscribers were without service
    subscribers: float = 0
    hourly_cost: float = 0
    confirmed: bool = False  # by a crew


class Bill:
    def __init__(self, faults: Sequence[Fault], trucks: Iterable[Truck], noticed: float = NOTICED_BY_HAND) -> None:
        self._at_node: defaultdict[Hashable, list[Fault]] = defaultdict(list)
        for fault in sorted(faults, key=lambda fault: fault.end):
            for node in fault.nodes:
                self._at_node[node].append(fault)
        self.answered: dict[Fault, Truck] = {}
        self.needed: list[tuple[Truck, list[Fault]]] = []
        self.repeats: list[Truck] = []
        self.unmatched: list[Truck] = []
        for truck in sorted(trucks):
            if not (met := self._met_by(truck)):
                self.unmatched.append(truck)
            elif unanswered := [fault for fault in met if fault not in self.answered]:
                self.answered |= dict.fromkeys(unanswered, truck)
                self.needed.append((truck, unanswered))
            else:
                self.repeats.append(truck)
        self.hours = {fault: min(noticed, self.waited(fault)) / 3600 for fault in faults}
        self.subscriber_hours = sum(hours * fault.subscribers for fault, hours in self.hours.items())
        self.waiting_cost = sum(hours * fault.hourly_cost for fault, hours in self.hours.items())

    def waited(self, fault: Fault) -> float:
        start, end = fault.out or (0, 0)
        return max(0, min(end, self.answered[fault].time if fault in self.answered else end) - start)

    def _met_by(self, truck: Truck) -> list[Fault]:
        met = []
        for node in truck.nodes:
            first = bisect_right(self._at_node[node], truck.time, key=lambda fault: fault.end)
            met += [fault for fault in self._at_node[node][first : first + 1] if fault.start < truck.until]
        return met


def faults_in(
    damage: Iterable[Outage],
    repairs: Iterable[tuple[str, float]],
    jobs: Iterable[Dispatch],
    last: float,
    hourly_cost: Callable[[Outage], float],
) -> list[Fault]:
    """One for each record of damage, and one for each repair that none accounts for. The history ends at `last`."""
    places, reported_at = {job.id: job.node for job in jobs}, defaultdict[str, list[Fault]](list)
    faults: list[Fault] = []
    for record in damage:
        out = record.start.timestamp(), record.end.timestamp() if record.end else last
        nodes, confirmed = tuple(filter(None, (record.node, record.to))), record.found == "repaired"
        faults.append(Fault(nodes, *out, out, record.subscribers, hourly_cost(record), confirmed))
        # The crew of a job for several may report at the job's own node, which was never out.
        for node in {*nodes, *(places[job] for job in record.decisions if job in places)} if confirmed else ():
            reported_at[node].append(faults[-1])
    previous = dict[str, float]()
    for node, time in sorted(repairs, key=lambda repair: repair[1]):
        recent = (fault for fault in reported_at[node] if fault.start <= time <= fault.end + TICKET_SECONDS)
        if mended := max(recent, key=lambda fault: fault.start, default=None):
            mended.end = max(mended.end, time)  # damage can outlast the outage that first showed it
        else:
            faults.append(Fault((node,), max(previous.get(node, 0), time - TICKET_SECONDS), time, confirmed=True))
        previous[node] = time
    return faults


def bill(
    trucks: list[Dispatch],
    outages: list[Outage],
    repairs: list[tuple[str, float]],
    span: tuple[float, float],
    costs: DispatchPolicy,
) -> float:
    """For the time in `span`. A truck is wasted unless it met an outage through damage, or a crew reported a repair."""
    damage = (record for record in outages if record.cause == "damage" and not record.withdrawn)
    faults = faults_in(damage, repairs, trucks, span[1], lambda record: record.subscribers * costs.subscriber_hour_cost)
    billed = Bill(faults, map(Truck.of, trucks), _NOTICED_IN_TRAINING)
    wasted = sum(truck.time >= span[0] for truck in billed.repeats + billed.unmatched)
    waiting = sum(
        fault.hourly_cost * max(0, hours - max(0, span[0] - fault.start) / 3600)
        for fault, hours in billed.hours.items()
    )
    return wasted * costs.truck_cost + waiting
