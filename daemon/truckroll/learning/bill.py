"""What some trucks cost, as far as a history can show."""

from collections import defaultdict
from math import inf

from truckroll.decisions import Dispatch, Outage
from truckroll.settings.policy import DispatchPolicy

_TICKET_SECONDS = 86_400  # within which a crew reports on a truck
_NOTICED_SECONDS = 6 * 3600  # somebody would have sent a truck by then


def bill(
    trucks: list[Dispatch],
    outages: list[Outage],
    repairs: list[tuple[str, float]],
    span: tuple[float, float],
    costs: DispatchPolicy,
) -> float:
    """For the time in `span`. A truck is wasted unless it met an outage through damage, or a crew reported a repair."""
    sent, needed, waiting = defaultdict[str, list[tuple[float, str]]](list), set(), 0.0
    for truck in trucks:
        for node in (truck.node, *truck.nodes):
            sent[node].append((truck.time.timestamp(), truck.id))
    for outage in (each for each in outages if each.cause == "damage" and not each.withdrawn):
        start, end = outage.start.timestamp(), outage.end.timestamp() if outage.end else span[1]
        met, truck_id = min((each for each in sent[outage.node] if start <= each[0] <= end), default=(inf, ""))
        needed.add(truck_id)
        waiting += outage.subscribers * max(0.0, min(met, end, start + _NOTICED_SECONDS) - max(start, span[0])) / 3600
    for node, time in repairs:
        needed.add(max((each for each in sent[node] if 0 <= time - each[0] <= _TICKET_SECONDS), default=(0, ""))[1])
    wasted = sum(truck.id not in needed for truck in trucks if truck.time.timestamp() >= span[0])
    return wasted * costs.truck_cost + waiting * costs.subscriber_hour_cost
