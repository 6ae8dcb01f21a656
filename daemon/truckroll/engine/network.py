"""The network as the engine follows it: the node table, the beliefs, and the facts, joined by name."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from hashlib import blake2b
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from truckroll.engine import windows
from truckroll.engine.facts import Facts
from truckroll.engine.gate import NOWHERE, UNNAMED
from truckroll.engine.sessions import Sessions
from truckroll.engine.windows import Cover
from truckroll.settings.policy import Policy
from truckroll.topology import Topology
from truckroll_models.arrays import Flags, Floats, Indices, Records
from truckroll_models.compiling import inlined
from truckroll_models.fleet import Model
from truckroll_models.fleet.detectors.base import DARK, PART, Step
from truckroll_models.fleet.filtering import Fleet
from truckroll_models.fleet.graph import Layout
from truckroll_models.fleet.outlook import Audience
from truckroll_models.fleet.parameters import Parameters

STALE_MINUTES = 10
_SHARE_OF_TIME_CUT = 0.002  # of a site: a cut in some months, which takes hours to mend

# What the deciders keep for each vertex. Zeros mean nothing.
MARKS = np.dtype(
    [
        ("incident", "u8"),  # the number in its name
        ("notice", "u8"),  # a hash of the subject of the notice that names it
        ("visited_at", "f8"),  # by a crew that came for it and others
        ("out_since", "f8"),  # these tell of its outage as the records last saw it
        ("subscriber_minutes", "f8"),
        ("out", "f4"),
        ("recorded", "f4"),
        ("cause", "u1"),
        ("awaits_company", "?"),  # one that went out with it has a job, whose crew may find the cause of both
    ],
    align=True,
)


def half_hour_of_week(moment: float, zone: ZoneInfo) -> int:
    """The index into `Model.rhythm`."""
    local = datetime.fromtimestamp(moment, zone)
    return local.weekday() * 48 + local.hour * 2 + local.minute // 30


def step_ending(end: float, seconds: float, model: Model, zone: ZoneInfo) -> Step:
    half_hour = half_hour_of_week(end - 1, zone)
    return Step(end, seconds / 60, float(model.rhythm[half_hour]), half_hour % 48 / 2 + (end - 1) % 1800 / 3600)


def site_name(node: str | None, to: str | None) -> str:
    """Of a node, or of the span from it `to` another."""
    return f"{node}\n{to}" if to else node or ""


def layout_of(t: Topology) -> Layout:
    backup = np.array([t.index[node.backup] if node.backup else -1 for node in t.nodes], np.int32)
    shares: dict[str, list[int]] = {}
    for number in [number for number, node in enumerate(t.nodes) if node.shares and node.role != "cpe"]:
        for name in dict.fromkeys(t.nodes[number].shares):
            shares.setdefault(name, []).append(number)
    plants = [node.plant for node in t.nodes]
    return Layout(t.names, t.parent, backup, t.is_region, t.is_cpe, t.subscribers, plants, shares)


@inlined
def have_stopped(heard_at: Any, interval: Any, now: float) -> Any:
    """Whether results used to come, and have stopped. It takes numbers in a kernel, and arrays outside."""
    return (heard_at > 0) & (now - heard_at >= 60 * STALE_MINUTES) & (now - heard_at >= 60 * (3 * interval))


def is_stale(memory: np.ndarray, now: float) -> Flags:
    """For records with `heard_at` and `interval`."""
    return np.asarray(have_stopped(memory["heard_at"], memory["interval"], now))


class LiveNetwork:
    """A *site* is a node or the span of a ring. A span's name is those of its two ends, on a line each."""

    def __init__(
        self, topology: Topology, policy: Policy, model: Model, facts: Facts, parameters: Parameters | None = None
    ) -> None:
        self.topology, self.policy, self.facts, self.zone = topology, policy, facts, ZoneInfo(policy.timezone)
        self.fleet = Fleet(layout_of(topology), parameters or Parameters(model, max(1, policy.step_seconds / 60)))
        self.audience, self.sessions, graph = Audience(self.fleet), Sessions(len(topology)), self.fleet.graph
        self.marks: Records = np.zeros(graph.vertices, MARKS)
        self.is_in_a_ring = np.isin(np.arange(graph.vertices), graph.ring_members)
        self.retired: dict[str, np.ndarray] = {}  # the fleet's rows for `facts.retired`

        spans = ["\n".join(topology.names[end] for end in self.ends(site)) for site in range(graph.nodes, graph.sites)]
        self.site_names = topology.names + spans if spans else topology.names
        self.site_index = (
            topology.index | {name: graph.nodes + i for i, name in enumerate(spans)} if spans else topology.index
        )
        hashes = b"".join(blake2b(name.encode(), digest_size=8).digest() for name in self.site_names)
        self.name_hash = np.frombuffer(hashes, "<u8").copy()
        hourly = np.array([np.nan if node.hourly_cost is None else node.hourly_cost for node in topology.nodes])
        self.own_worth = graph.padded(
            np.where(hourly >= 0, hourly, topology.subscribers * policy.dispatch.subscriber_hour_cost)
        )
        self._behind_when_whole, self._worth_when_whole = graph.behind, graph.total_below(self.own_worth)
        self._worth: tuple[object, Floats] = (graph.behind, self._worth_when_whole)
        self._cut_off: tuple[float | None, Floats] = (None, np.zeros(0))
        waits = [np.inf if node.max_wait_minutes is None else node.max_wait_minutes for node in topology.nodes]
        self.longest_wait = np.array([*waits, *[np.inf] * len(spans)], np.float32)
        self.has_ceilings = bool(policy.dispatch.max_wait_minutes or np.isfinite(self.longest_wait).any())
        facts.windows.next_change = 0

    def assume_reachable(self) -> None:
        if self.policy.dispatch.assume_reachable:
            self.fleet.watch.pings.trust(np.flatnonzero(self.topology.is_leaf))

    def vertex_names(self) -> list[str]:
        heads = (self.topology.names[head] for head in self.fleet.graph.heads.tolist())
        return [*self.site_names, *(f"\nregion {name}" for name in heads), "\nregion", "\nroot"]

    def vertex_name(self, vertex: int) -> str:
        """For people."""
        if vertex < self.fleet.graph.sites:
            return self.site_names[vertex]
        return "the top" if (node := self.node_of(vertex)) is None else self.site_names[node]

    def locate(self, names: Iterable[str | None]) -> Indices:
        """Node numbers, with `NOWHERE` for an unknown name."""
        index: Mapping[str | None, int] = self.topology.index  # type: ignore[assignment]
        nodes = np.fromiter(map(index.get, names := list(names), repeat(NOWHERE)), np.int32, len(names))
        if nodes.min(initial=0) < 0:
            nodes[[name is None for name in names]] = UNNAMED
        return nodes

    def sites_of(self, names: Iterable[str]) -> Indices:
        """The sites of these names, without those that have left the node table."""
        sites = np.fromiter(map(self.site_index.get, names, repeat(NOWHERE)), np.int32)
        return sites.compress(sites != NOWHERE)

    def ends(self, site: int) -> tuple[int, ...]:
        """The node itself, or the two ends of a span."""
        graph = self.fleet.graph
        return (site,) if site < graph.nodes else graph.spans[site - graph.nodes]

    def node_of(self, vertex: int) -> int | None:
        """The node that names a vertex in decisions. The implicit region and the root have none."""
        graph = self.fleet.graph
        if vertex < graph.sites:
            return self.ends(vertex)[0]
        return int(graph.heads[vertex - graph.sites]) if vertex < graph.root - 1 else None

    def names_above(self, site: int) -> list[str]:
        """Its own too. Whatever covers one of them covers the site."""
        graph, names = self.fleet.graph, self.topology.names
        if not graph.rings:
            return [names[node] for node in self.topology.lineage(site)]
        path = graph.tree.path_to(site)  # a ring's members do not hang on each other
        return [names[node] for node in dict.fromkeys((*self.ends(site), *path)) if node < graph.nodes]

    def link_site(self, node: int, other: int) -> int | None:
        """The site that is dark when the link between two nodes is down."""
        (one, two), parent = (self.topology.names[end] for end in (node, other)), self.topology.parent
        span = self.site_index.get(f"{one}\n{two}") or self.site_index.get(f"{two}\n{one}")
        return span or (node if parent[node] == other else other if parent[other] == node else None)

    @property
    def worth(self) -> Floats:
        """By vertex, what an hour of its darkness costs. For a span that a ring protects, that is the cost of the cuts
        that the ring no longer covers, times the chance that there is one."""
        graph = self.fleet.graph
        if self._worth[0] is not graph.behind:
            worth = graph.total_below(self.own_worth)
            for ring in graph.rings:
                members = np.array(ring.members)
                down = members[(members >= graph.nodes) & (self.fleet.seen["depth"][members] == DARK)]
                exposed = np.maximum(0, worth - self._worth_when_whole)[members].sum() if len(down) else 0
                worth[down] = np.maximum(worth[down], exposed * _SHARE_OF_TIME_CUT)
            self._worth = graph.behind, worth
        return self._worth[1]

    @property
    def cut_off_by_other_spans(self) -> Floats:
        """For each span: the subscribers whom the other failures in its ring have cut off."""
        graph = self.fleet.graph
        if self._cut_off[0] != self.fleet.now:
            seen, found = self.fleet.seen, np.zeros(graph.sites)
            has_failed = (seen["depth"] == DARK) & (seen["owner"] == np.arange(graph.vertices))
            cut_off = np.maximum(0, graph.behind - self._behind_when_whole) * has_failed
            for ring in graph.rings:
                spans = [member for member in ring.members if member >= graph.nodes]
                found[spans] = cut_off[list(ring.members)].sum() - cut_off[spans]
            self._cut_off = self.fleet.now, found
        return self._cut_off[1]

    def step_at(self, moment: float, steps: int = 1) -> Step:
        """The step that ends then, or is under way."""
        return step_ending(moment, steps * self.policy.step_seconds, self.fleet.model, self.zone)

    def rhythm(self, moment: float) -> float:
        return self.fleet.model.rhythm[half_hour_of_week(moment, self.zone)]

    def callers_since(self, moment: float, site: int) -> list[float]:
        """When first-time callers rang from the node and below."""
        names = self.topology.names[self.topology.below(site)] if site < len(self.topology) else ()
        return self.facts.callers.since(moment, names)

    def windows_over(self, site: int, start: float, end: float) -> list[Cover]:
        return self.facts.windows.over(self.names_above(site), start, end)

    def apply_windows(self, step_start: float) -> None:
        known, step_end, signs = self.facts.windows, step_start + self.policy.step_seconds, self.fleet.signs
        if known.next_change < step_end:
            signs["window"], signs["warned"] = windows.lay(
                known.in_force(step_start, step_end), self.topology, self.fleet.graph
            )
        if known.withdrawn:
            was_covered, known.withdrawn = windows.lay(known.withdrawn, self.topology, self.fleet.graph)[0] > 0, []
            self.fleet.seen["withdrawn"] |= was_covered & (signs["window"] == 0)

    def windows_ahead(self, starts: Floats, seconds: float, covers: list[Cover]) -> tuple[list[np.ndarray], list[int]]:
        """The vertices' signs under each set of these windows to come, and which set each span of time has."""
        edges, middles = np.array([(c.start, c.end) for c in covers]).reshape(-1, 2), starts[:, None] + seconds / 2
        covered = (edges[:, 0] <= middles) & (middles < edges[:, 1])
        changes = np.append(True, (covered[1:] != covered[:-1]).any(axis=1))
        sets = ([covers[i] for i in np.flatnonzero(row)] for row in covered[changes])
        return [windows.lay(each, self.topology, self.fleet.graph) for each in sets], (np.cumsum(changes) - 1).tolist()

    def subscribers_out(self, sites: np.ndarray | list[int]) -> Floats:
        return self.fleet.seen["out"][sites].astype(float)

    def subscribers_affected(self, sites: np.ndarray | list[int]) -> int:
        """Those who are out, or all of them where the symptom is a lesser one."""
        is_out, behind = self.fleet.seen["depth"][sites] >= PART, self.fleet.graph.behind[sites]
        return round(float(np.where(is_out, self.subscribers_out(sites), behind).sum()))

    def is_upset(self, node: int) -> bool:
        """Whether its subscribers have a reason to ring, or have just had one."""
        seen, signs, status = self.fleet.seen, self.fleet.signs, self.fleet.status
        return bool(seen["depth"][seen["owner"][node]] or signs["aftermath"][node] or status["onset"][node])

    def retire(self, nodes: np.ndarray) -> None:
        """Forgets all that these nodes have shown."""
        fleet = self.fleet
        for detector in fleet.watch.awake:
            detector.forget(nodes)
        for field in ("heard_at", "interval", "pinged", "depth", "began", "out_since", "last_out", "drop_outs"):
            fleet.seen[field][nodes] = 0
        fleet.beliefs.state[nodes] = np.eye(fleet.beliefs.state.shape[1])[0]
        self.sessions = self.sessions.without(nodes)
