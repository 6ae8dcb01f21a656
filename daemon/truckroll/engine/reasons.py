"""The words in decisions. A reason states only what was seen."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from truckroll.engine.holds import Hold, Report
from truckroll.engine.ledger import MOST_NAMED
from truckroll.engine.network import LiveNetwork
from truckroll_models.fleet.detectors.base import DARK, DROP_OUTS, PART

FINDINGS = {
    "repaired": "repaired it",
    "no_fault": "found no fault",
    "power": "found a power cut",
    "upstream": "found the fault to be upstream",
    "generator_placed": "placed a generator",
}


def count(number: float, noun: str) -> str:
    return f"{round(number):,} {noun}{'' if round(number) == 1 else 's'}"


def duration(seconds: float) -> str:
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    if hours >= 48:
        return count(hours / 24, "day")
    return " ".join(f"{amount} {unit}" for amount, unit in ((hours, "h"), (minutes, "min")) if amount)


def clock_time(moment: float, now: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(moment, zone).strftime("%H:%M %Z" if abs(moment - now) < 43_200 else "%d %b %H:%M %Z")


def some(names: Sequence[str], most: int = 3, total: int | None = None) -> str:
    rest = (total or len(names)) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def title(site_name: str) -> str:
    return "the span from " + site_name.replace("\n", " to ") if "\n" in site_name else site_name


def sentences(*parts: str) -> str:
    """Names keep their case, so only the later ones begin with a capital."""
    first, *rest = filter(None, parts)
    return ". ".join([first, *(part[0].upper() + part[1:] for part in rest)]) + "."


def naming(network: LiveNetwork, nodes: list[int]) -> dict[str, Any]:
    """The fields that say which nodes a notice is about. Where they are too many to list, `node` is above them all."""
    topology = network.topology
    if len(nodes) == 1:
        return {"node": topology.names[nodes[0]], "nodes": (), "regions": topology.regions_touched(nodes[0])}
    heads = [head for head in np.unique(topology.region[nodes]).tolist() if head >= 0]
    regions = sorted({name for head in heads for name in topology.regions_touched(head)})
    above = [top for top in topology.lineage(min(nodes)) if topology.end[top] > max(nodes)] * (len(nodes) > MOST_NAMED)
    names = tuple(topology.names[node] for node in nodes[:MOST_NAMED])
    return {"node": topology.names[above[-1]] if above else None, "nodes": names, "regions": tuple(regions)}


class Wording:
    """A reason says what is out, since when and for how many, and then why a truck goes or does not."""

    count = staticmethod(count)

    def __init__(self, network: LiveNetwork, now: float) -> None:
        self.network, self.now = network, now

    def time(self, moment: float) -> str:
        return clock_time(moment, self.now, self.network.zone)

    def symptoms(self, site: int, calls_since: float | None = None) -> str:
        """For example: hub-1 dark since 14:02 UTC."""
        fleet, name = self.network.fleet, title(self.network.site_names[site])
        seen, shown = fleet.seen[site], [words for each in fleet.watch.awake if (words := each.symptom(site, self))]
        if seen["sources"] & DROP_OUTS:
            shown.insert(0, self.drop_outs(site))
        if seen["children_alike"] and not seen["unanswered_since"] and not fleet.watch.pings.symptom(site, self):
            how = "dark" if seen["depth"] == DARK else "losing packets"
            below = count(seen["children_alike"], "node")
            shown.insert(0, f"has had {below} below it {how} since {self.time(seen['since'])}")
        if not shown and calls_since is not None and self.network.callers_since(calls_since, site):
            shown = [f"has had callers since {self.time(calls_since)}"]
        if not shown:
            return name
        return f"{name}{':' if shown[0].startswith('its') or shown[0][0].isdigit() else ''} {', '.join(shown)}"

    def drop_outs(self, site: int) -> str:
        seen = self.network.fleet.seen[site]
        return f"has dropped out {seen['drop_outs']:.0f} times since {self.time(seen['first_drop_out'])}"

    def size(self, site: int) -> str:
        topology, graph, seen = self.network.topology, self.network.fleet.graph, self.network.fleet.seen[site]
        size = count(graph.behind[site], "subscriber")
        if site >= graph.nodes:
            if not graph.behind[site] and (others := self.network.cut_off_by_other_spans[site]):
                return f"a second cut in its ring has left {count(others, 'subscriber')} out"
            return f"{size} cut off" if graph.behind[site] else "the ring still serves everyone"
        if seen["offline"] > 0 and (topology.is_leaf[site] or seen["depth"] == PART):  # the symptom has said how many
            return ""
        nodes = topology.end[site] - site - 1 if graph.behind[site] == topology.behind[site] else 0
        return f"{count(nodes, 'node')} and {size} behind it" if nodes else size

    def still_out_below(self, site: int) -> str:
        """To follow the news that it is back. Empty if all below it are back too."""
        seen, topology = self.network.fleet.seen, self.network.topology
        below = np.arange(site + 1, topology.end[site] if site < len(topology) else 0)
        is_out = (seen["owner"][below] == below) & (seen["depth"][below] >= PART) & ~topology.is_cpe[below]
        out = self.network.subscribers_out(below[is_out]).sum()
        return f" (with {count(out, 'subscriber')} below it not yet seen back)" if out >= 1 else ""

    def one(self, site: int, calls_since: float | None = None) -> str:
        """For example: hub-1 dark since 14:02 UTC, 15 nodes and 2,310 subscribers behind it."""
        return ", ".join(filter(None, (self.symptoms(site, calls_since), self.size(site))))

    def several(self, sites: Sequence[int], how: str, since: float, subscribers: float) -> str:
        """For example: 4 nodes out since 14:02 UTC (a, b, c and 1 more), 200 subscribers."""
        names = some([title(self.network.site_names[site]) for site in sites[:3]], total=len(sites))
        return f"{len(sites):,} nodes {how} since {self.time(since)} ({names}), {count(subscribers, 'subscriber')}"

    def circumstances(self, sites: Sequence[int], since: float, report: Report | None) -> str:
        """For example: no maintenance scheduled, storm warning in force, 9 callers."""
        network, parts = self.network, self._windows(sites[0], since)
        callers = sum(len(network.callers_since(since, site)) for site in sites)
        if callers or (network.facts.callers.last > since and sites[0] < len(network.topology)):
            parts.append(count(callers, "caller") if callers else "no callers")
        if report:
            found = "reported a repair" if report.result == "repaired" else FINDINGS[report.result]
            parts.append(f"after a crew {found} at {self.time(report.time)}")
        return ", ".join(parts)

    def hold(self, hold: Hold, report: Report | None) -> str:
        until = self.time(hold.until)
        if hold.kind == "crew" and report:
            return f"a crew has reported on it, at {self.time(report.time)}, so no other goes before {until}"
        if hold.kind == "maintenance":
            return f"{hold.node} is in maintenance, so no truck goes before {until}"
        if hold.kind == "mute":
            return f"{hold.node} is muted until {until}"
        return "its trouble has not yet lasted long enough"

    def _windows(self, site: int, since: float) -> list[str]:
        covers = self.network.windows_over(site, since, self.now + 1)
        work_ends = max((cover.end for cover in covers if cover.kind == "schedule"), default=None)
        if work_ends is None:
            work = "no maintenance scheduled"
        elif work_ends > self.now:
            work = f"in maintenance until {self.time(work_ends)}"
        else:
            work = f"maintenance ended {duration(self.now - work_ends)} ago"
        alerts = (cover for cover in covers if cover.kind == "alert")
        if alert := max(alerts, key=lambda cover: cover.end, default=None):
            return [work, f"{alert.title or 'storm warning'} {'in force' if alert.end > self.now else 'when it began'}"]
        return [work]
