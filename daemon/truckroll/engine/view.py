"""All that can be read of the engine from outside, as plain structs and arrays. Asking changes nothing.

Nodes are numbered as in `topology`, and times are Unix seconds.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.decisions import Action, Decision, Dispatch
from truckroll.engine import candidates, causes, crews, reports
from truckroll.engine.core import Engine
from truckroll.engine.holds import LONGEST_WINDOW_SECONDS
from truckroll.engine.network import have_stopped, is_stale, site_name
from truckroll.engine.reasons import duration
from truckroll.engine.reports import Explanation, NodeReport
from truckroll.engine.staffing import Outlook, outlook
from truckroll.engine.trace import PLOTTED
from truckroll.engine.windows import id_in
from truckroll.events import Source
from truckroll.settings.policy import Policy
from truckroll.topology import Topology
from truckroll_models.arrays import Flags, Floats
from truckroll_models.fleet.detectors.base import DARK, LOSSY, PART, UNANSWERED

__all__ = [
    "LONGEST_WINDOW_SECONDS",
    "Beliefs",
    "Crews",
    "Explanation",
    "Heard",
    "Hold",
    "NodeReport",
    "Outlook",
    "Past",
    "Reading",
    "Reported",
    "Span",
    "State",
    "View",
    "Waiting",
    "Window",
    "duration",
]

SUSPECT_FROM = 0.1  # P(Damage)


class State(IntEnum):
    """From harmless to worst."""

    UNWATCHED = 0  # nothing has ever shown it alive
    HEALTHY = 1
    STALE = 2  # its results have stopped, and the last ones were good
    LOSSY = 3
    SUSPECT = 4  # its pings are clean, yet it may be damaged
    PARTLY_DARK = 5  # it answers, but many of its subscribers are offline
    LAST_SEEN_DARK = 6  # its results stopped while it was dark
    DARK = 7


class Beliefs(NamedTuple):
    """A place for each node, as of the last step."""

    damage: Floats
    state: NDArray[np.uint8]
    own_trouble: Flags  # not just below a node in trouble; it lasts when results stop
    subscribers_dark: Floats  # of those attached here, also if they were last seen so
    flags: dict[str, Flags]  # `maintenance`, `alert` and `no_mains`


class Waiting(NamedTuple):
    """A node that has no truck."""

    damage_probability: float
    threshold: float
    why: str


class Hold(Struct, frozen=True):
    """No new truck goes to the node before `until`. A mute covers all below it too."""

    kind: Literal["mute", "crew"]
    node: str
    until: float
    to: str | None = None  # the other end, for a span
    action: Action | None = None  # that laid a mute


class Reported(Struct, frozen=True):
    """What the last crew found."""

    result: str
    time: float
    node: str
    to: str | None  # if it was at one of the node's spans
    action: str | None  # that a correction names


class Window(Struct, frozen=True):
    kind: Literal["alert", "schedule"]
    id: str | None
    node: str
    start: float
    end: float
    title: str | None
    source: Source | None  # of maintenance
    action: Action | None  # that made it so, if that was signed


class Past(NamedTuple):
    """The steps that were kept of a node. A step after `known_since` that is not among them was quiet."""

    known_since: float
    time: Floats  # each step's end
    # `damage`, `outage`, `threshold` and `loss`, and those that the node reports of `online`, `unpowered`, `dbm`,
    # `mains` (1 or 0) and `battery_minutes`. NaN where there was no word.
    columns: dict[str, Floats]


class Reading(Struct, frozen=True):
    time: float
    value: float
    usual: float


class Heard(Struct, frozen=True):
    """One type of event: when the last came, the nodes that have ever sent it, and those of them that have stopped."""

    last: float
    nodes: int = 0
    stale: int = 0
    stopped: bool = False  # so long silent, as a whole, that a notice says so


class Span(Struct, frozen=True):
    """A link in a ring."""

    node: str
    to: str
    down: bool


class Crews(Struct, frozen=True):
    on_duty: int
    on_call: int
    out: dict[str, float]  # the id of each dispatch that a crew has taken, and when that crew should be free


class View:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.topology: Topology = engine.topology
        self.policy: Policy = engine.policy
        self.now: float | None = engine.now
        self.last_step: float | None = engine.next_step and engine.next_step - engine.policy.step_seconds
        self.accepted: Counter[str] = engine.accepted
        self.rejected: Counter[str] = engine.rejected

    def revision(self) -> Hashable:
        """While this and `topology` stay the same, so do `beliefs` and `outlook`."""
        return self.last_step, self.policy, self.accepted["outcome"], self.accepted["power"], self.accepted["override"]

    def open_decisions(self) -> list[Decision]:
        return self._engine.open_decisions()

    def beliefs(self) -> Beliefs:
        fleet, topology = self._engine.network.fleet, self.topology
        nodes = slice(len(topology))
        status, signs, seen = fleet.status[nodes], fleet.signs[nodes], fleet.seen[nodes]
        damage, stale, depth = status["damage"].astype(float), is_stale(seen, fleet.now), seen["depth"]
        suspect, below_dark = damage >= SUSPECT_FROM, (fleet.seen["depth"][seen["owner"]] == DARK) & ~seen["bypassed"]
        state = np.full(len(topology), State.HEALTHY, np.uint8)
        state[seen["heard_at"] == 0] = State.UNWATCHED
        state[suspect | (depth == UNANSWERED)] = State.SUSPECT
        state[depth == LOSSY] = State.LOSSY
        state[depth == PART] = State.PARTLY_DARK
        state[below_dark] = State.DARK
        state[stale] = np.where(below_dark, State.LAST_SEEN_DARK, State.STALE)[stale]
        own = (suspect | ((seen["began"] > 0) & (status["blame"] == np.arange(len(topology))) & (depth >= LOSSY))) & (
            state != State.STALE
        )
        alert = (signs["warned"] | fleet.signs["warned"][fleet.graph.region[nodes]]) > 0
        flags = {
            "maintenance": signs["window"] > 0,
            "alert": alert,
            "no_mains": fleet.watch.mains.lost_since[nodes] > 0,
        }
        dark = np.where(state >= State.LAST_SEEN_DARK, topology.subscribers, np.maximum(0, seen["offline"]))
        return Beliefs(damage, state, own, dark, flags)

    def stakes(self, dispatches: Sequence[Dispatch]) -> list[tuple[float, float]]:
        """For each open dispatch, the present chance of damage and the cost of an hour's wait."""
        network, fleet = self._engine.network, self._engine.network.fleet
        names = (site_name(each.node, each.to) for each in dispatches)
        sites = np.array([network.site_index.get(name, 0) for name in names], np.int32)
        costs = candidates.stakes(network, sites, fleet.beliefs.state[sites]).cost_per_hour
        chances = fleet.status["damage"][sites].tolist()
        # A call can send a truck in mid-step, before the stored belief has heard of it.
        jobs, ledger = self._engine.deciders.dispatcher.jobs, self._engine.deciders.ledger
        unheard = {ledger.open[subject].id for subject, job in jobs.items() if job.sent > fleet.now}
        return [
            self._shared_stakes(each)
            if each.nodes
            else (each.probability, each.cost_per_hour)
            if each.job == "generator" or each.node not in network.site_index or each.id in unheard
            else (chance, chance * cost)
            for each, chance, cost in zip(dispatches, chances, costs.tolist(), strict=True)
        ]

    def _shared_stakes(self, job: Dispatch) -> tuple[float, float]:
        """The odds of one cut were worked out only when it opened. They rise with those of its nodes."""
        network, fleet = self._engine.network, self._engine.network.fleet
        sites = network.sites_of(job.nodes)
        chances, costs = fleet.status["damage"][sites], candidates.stakes(network, sites, fleet.beliefs.state[sites])
        return float(chances.max(initial=job.probability)), max(job.cost_per_hour, float(chances @ costs.cost_per_hour))

    def back_since(self, names: Sequence[str], trouble_began: float) -> float | None:
        """If all these nodes have been seen to return since then, and are well: when the last of them did."""
        seen = self._engine.network.fleet.seen[self._engine.network.sites_of(names)]
        is_back = len(seen) > 0 and not seen["depth"].any() and seen["back_at"].min() > trouble_began
        return float(seen["back_at"].max()) if is_back else None

    def report(self, node: int) -> NodeReport:
        return reports.node_report(self._engine, self.topology.names[node])

    def explain(self, node: int) -> Explanation:
        return reports.explain(self._engine, self.topology.names[node])

    def waiting(self, node: int) -> Waiting:
        reading, why = reports.why_no_truck(self._engine, self.topology.names[node])
        return Waiting(reading.probability, reading.threshold, why)

    def distrusted(self, node: int) -> dict[str, str]:
        """The node's sources that seem not to work, by type of event, each with the reason in words."""
        doubt = causes.distrust(self._engine.network, node)
        return {"ping": doubt} if doubt else {}

    def readings(self, node: int) -> dict[str, Reading]:
        """The last of those that the node reports of `online`, `dbm` and `mains`."""
        watch, found = self._engine.network.fleet.watch, {}
        for name, source in (("online", watch.counts), ("dbm", watch.levels)):
            if source.heard_at[node]:
                found[name] = Reading(*(float(it[node]) for it in (source.newest, getattr(source, name), source.usual)))
        if watch.mains.newest[node]:
            found["mains"] = Reading(float(watch.mains.newest[node]), float(watch.mains.lost_since[node] == 0), 1)
        return found

    def past(self, node: int) -> Past:
        network, trace = self._engine.network, self._engine.trace
        rows = trace.rows_of(network.name_hash[node])
        status, first_row = network.fleet.status, float(rows["time"].min(initial=np.inf))
        watched_since = min(first_row, (self.last_step or 0) - 60 * float(network.fleet.seen["watched_for"].max()))
        # The episode's first steps may be missing although the ring never filled, as after an upgrade.
        cut_short = 0 < status["onset"][node] < first_row - 600
        known_since = max(first_row if cut_short else watched_since, trace.complete_since() or 0)
        columns = {name: rows[name].astype(float) for name in ("damage", "outage", "threshold")}
        for name, values in zip(PLOTTED, rows["plotted"].T.astype(float), strict=True):
            if name == "loss" or not np.isnan(values).all():
                columns[name] = values
        return Past(known_since, rows["time"], columns)

    def callers(self, node: int, since: float) -> list[float]:
        """When first-time callers rang, from the node and below."""
        return self._engine.network.callers_since(since, node)

    def last_report(self, node: int) -> Reported | None:
        """It is kept for as long as the trouble that it was about lasts."""
        reports, findings = self._engine.deciders.dispatcher.reports, self._engine.deciders.audit.findings
        here = (site for site in reports if self.topology.names[node] in site.split("\n"))
        if (site := max(here, key=lambda site: reports[site].time, default=None)) is None:
            return None
        (one, _, other), action = site.partition("\n"), findings[site].action if site in findings else None
        return Reported(reports[site].result, reports[site].time, one, other or None, action)

    def is_pinged(self, node: int) -> bool:
        return bool(self._engine.network.fleet.watch.pings.newest[node])

    def holds(self) -> list[Hold]:
        """Those in force."""
        network, dispatcher = self._engine.network, self._engine.deciders.dispatcher
        facts = network.facts
        holds = [Hold("mute", name, until, None, facts.muted_by.get(name)) for name, until in facts.muted_until.items()]
        for site, report in dispatcher.reports.items():
            node, _, to = site.partition("\n")
            # A report that found nothing to mend holds for longer while nobody rings.
            hold = (
                dispatcher.hold(network, network.site_index[site], self.now or 0)
                if site in network.site_index
                else None
            )
            holds.append(
                Hold("crew", node, hold.until if hold and hold.kind == "crew" else report.held_until, to or None)
            )
        return [hold for hold in holds if hold.until > (self.now or 0) and hold.node in self.topology.index]

    def windows(self) -> list[Window]:
        """Those that are not cancelled, from a day ago on."""
        known = self._engine.network.facts.windows
        return [
            Window(it.kind, id_in(key), it.node, it.start, it.end, it.title, known.source_of(key), version.action)
            for key, version in known.versions.items()
            if (it := version.span)
        ]

    def heard(self) -> dict[str, Heard]:
        """By type of event, for the types that are evidence and have come at all."""
        network, ledger, found = self._engine.network, self._engine.deciders.ledger, {}
        seen, watch = network.fleet.seen[: len(self.topology)], network.fleet.watch
        # A dark node has no count to give, and levels are measured at the subscribers who are online.
        depth = seen["depth"] * ~is_stale(seen, network.fleet.now)
        excused = {"ping": np.False_, "level": depth >= PART}
        detectors = {
            "ping": watch.pings,
            "presence": watch.counts,
            "level": watch.levels,
            "power": watch.mains,
            "link": watch.links,
        }
        for kind, detector in detectors.items():
            if detector.awake:
                sending, last, stale = detector.newest[: len(seen)] > 0, float(detector.newest.max()), 0
                if detector.RESULTS:
                    stopped = have_stopped(detector.heard_at, detector.interval, network.fleet.now)[: len(seen)]
                    stale = int(np.count_nonzero(stopped & ~excused.get(kind, depth == DARK)))
                found[kind] = Heard(last, int(sending.sum()), stale, bool(ledger.keys(f"no_{detector.NAME}")))
        if self.accepted["session"] and "presence" in found:  # sessions end up as counts
            found["session"] = msgspec.structs.replace(found["presence"], last=network.sessions.last())
        if last := network.facts.callers.last:
            found["call"] = Heard(last, stopped=bool(ledger.keys("no_calls")))
        return found

    def failed_feeds(self) -> dict[str, str]:
        """The reason of each open notice of a feed, by the feed's name."""
        ledger = self._engine.deciders.ledger
        return {name: ledger.open[f"feed/{name}"].reason for name in ledger.keys("feed")}

    def spans(self) -> list[Span]:
        network, graph = self._engine.network, self._engine.network.fleet.graph
        down, names = (network.fleet.seen["depth"][graph.nodes : graph.sites] == DARK).tolist(), self.topology.names
        return [
            Span(names[one], names[other], is_down) for (one, other), is_down in zip(graph.spans, down, strict=True)
        ]

    def rings(self) -> list[list[int]]:
        """The nodes of each, without the one that it hangs on."""
        graph = self._engine.network.fleet.graph
        return [[member for member in ring.members if member < graph.nodes] for ring in graph.rings]

    def exposed(self) -> dict[str, float]:
        """The nodes of broken rings that are up and now hang on one span, each with the subscribers that it serves."""
        fleet, topology, found = self._engine.network.fleet, self.topology, dict[str, float]()
        graph, is_dark = fleet.graph, fleet.seen["depth"] == DARK
        for ring, nodes in zip(graph.rings, self.rings(), strict=True):
            for node in nodes if is_dark[ring.members].any() else ():
                path = graph.tree.path_to(node)
                if any(graph.nodes <= vertex < graph.sites for vertex in path) and not is_dark[path].any():
                    others = [each for each in nodes if topology.parent[each] == node]
                    found[topology.names[node]] = topology.behind[node] - topology.behind[others].sum()
        return found

    def crews(self) -> Crews | None:
        """None while crews are taken to be unlimited."""
        if (team := self.policy.crews) is None:
            return None
        deciders, now = self._engine.deciders, self.now or 0
        ends = (
            (subject, crews.free_at(job, team, now)) for subject, job in deciders.dispatcher.jobs.items() if job.taken
        )
        out = {deciders.ledger.open[subject].id: end for subject, end in ends if end}
        return Crews(crews.on_duty(self._engine.network, team, now), team.on_call, out)

    def outlook(self) -> Outlook | None:
        return None if self.now is None else outlook(self._engine.deciders.desk, self._engine.network, self.now)
