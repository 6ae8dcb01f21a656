"""The words in decisions."""

from datetime import datetime
from zoneinfo import ZoneInfo

from truckroll.engine.network import Network
from truckroll_models.fleet.states import STORM_OF, Damage


def count(number: float, noun: str) -> str:
    return f"{round(number):,} {noun}{'' if round(number) == 1 else 's'}"


def duration(seconds: float) -> str:
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    if hours >= 48:
        return count(hours / 24, "day")
    return " ".join(f"{amount} {unit}" for amount, unit in ((hours, "h"), (minutes, "min")) if amount)


def clock_time(moment: float, now: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(moment, zone).strftime("%H:%M %Z" if abs(moment - now) < 43_200 else "%d %b %H:%M %Z")


def some(names: list[str], most: int = 3) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def fault(network: Network, node: int, kind: Damage, since: float, now: float) -> str:
    """For example: hub-1 dark for 14 min, 15 nodes and 2,310 subscribers behind it, no maintenance scheduled."""
    topology = network.topology
    pinged = network.fleet.memory["unheard"][node] < float("inf")
    symptom = {Damage.CUT: "dark", Damage.DEGRADED: "losing packets"}.get(kind, "answers pings but has had callers")
    size, nodes = count(topology.behind[node], "subscriber"), topology.end[node] - node - 1
    callers = len(network.callers_since(since, node))
    parts = [
        f"{topology.names[node]} {symptom if pinged else 'has had callers'} for {duration(now - since)}",
        f"{count(nodes, 'node')} and {size} behind it" if nodes else size,
        *_circumstances(network, node, since, now),
        count(callers, "caller") if callers else "no callers" if network.facts.callers else "",
    ]
    return ", ".join(filter(None, parts))


def _circumstances(network: Network, node: int, since: float, now: float) -> list[str]:
    spans = network.windows_over(node, since, now + 1)
    alerts = [span for span in spans if span.kind == "alert"]
    work_ends = max((span.end for span in spans if span.kind == "schedule"), default=None)
    if work_ends is None:
        work = "no maintenance scheduled"
    elif work_ends > now:
        work = f"in maintenance until {clock_time(work_ends, now, network.zone)}"
    else:
        work = f"maintenance ended {duration(now - work_ends)} ago"
    if alerts:
        alert = max(alerts, key=lambda span: span.end)
        return [work, f"{alert.title or 'storm warning'} {'in force' if alert.end > now else 'just over'}"]
    storm = network.fleet.region_belief[network.fleet.region[node]] @ STORM_OF
    return [work, "outages nearby point to a storm" if storm > 0.5 else ""]
