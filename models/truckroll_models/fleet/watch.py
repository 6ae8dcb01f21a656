"""All that is seen of a network: its detectors, and the signs and symptoms that they give. It holds no belief."""

import numpy as np

from truckroll_models.arrays import Records
from truckroll_models.fleet.detectors import company, habits, symptoms
from truckroll_models.fleet.detectors.base import DARK, LAG_SECONDS, ROUND_SECONDS, SEEN, Detector, Step
from truckroll_models.fleet.detectors.calls import Calls
from truckroll_models.fleet.detectors.counts import DEVICES, Counts
from truckroll_models.fleet.detectors.levels import Levels
from truckroll_models.fleet.detectors.pings import Pings
from truckroll_models.fleet.detectors.reports import Findings, Links, Mains
from truckroll_models.fleet.graph import Graph
from truckroll_models.fleet.signs import PLANTS, SIGNS, Tier

_EVENING_FROM, _DAY_FROM = 17, 7  # links fill up until midnight, and then devices are switched off
# Until a network has shown how often its nodes go out: so many outages in so many node-days.
_FIRST_OUTAGES, _FIRST_DAYS = 3, 30


class Watch:
    """Tell the detectors what has been heard, set the windows in `signs`, and call `look` at the end of each step."""

    def __init__(self, graph: Graph, plants: tuple[str, ...] = PLANTS) -> None:
        self.graph, self.circles = graph, company.Circles.of(graph)
        self.pings, self.counts, self.levels = Pings(graph), Counts(graph), Levels(graph)
        self.links, self.mains, self.findings, self.calls = Links(graph), Mains(graph), Findings(graph), Calls(graph)
        # In the order in which a reason lists what they see.
        self.detectors = (self.pings, self.counts, self.levels, self.links, self.mains, self.findings, self.calls)
        self.seen: Records = np.zeros(graph.vertices, SEEN)
        self.seen["owner"], self.seen["offline"], self.seen["circle"] = np.arange(graph.vertices), -1, -1
        self.habits, self.company = np.zeros(1, habits.HABITS), np.zeros(graph.vertices, company.MEMORY)

        self.signs: Records = np.zeros(graph.vertices, SIGNS)
        number, plant, tier = {label: i for i, label in enumerate(plants)}, self.signs["plant"], self.signs["tier"]
        plant[: graph.nodes] = [number.get(label, 0) for label in graph.layout.plants]
        plant[graph.nodes : graph.sites] = plant[[far for _, far in graph.spans]]
        tier[: graph.nodes] = np.where(graph.layout.is_cpe, Tier.CPE, Tier.PASSIVE)
        tier[graph.nodes : graph.sites], tier[graph.sites :], tier[graph.root] = Tier.SPAN, Tier.REGION, Tier.ROOT
        above = graph.listed_parent[: graph.nodes]
        children = np.bincount(above, None, graph.vertices)
        self.signs["top"][: graph.nodes] = (
            (above >= graph.sites) & (children[above] == 1) & (children[: graph.nodes] > 0)
        )
        self.signs["flat"][: graph.nodes] = (above == graph.root - 1) & (children[: graph.nodes] == 0)
        self._devices = np.flatnonzero(graph.is_cpe)

    @property
    def awake(self) -> list[Detector]:
        return [detector for detector in self.detectors if detector.awake]

    def look(self, step: Step) -> None:
        graph, seen, signs = self.graph, self.seen, self.signs
        signs["hour"] = 1 if step.hour >= _EVENING_FROM else 2 if step.hour < _DAY_FROM else 0
        signs["warned_alone"] = signs["warned"] > signs["warned"][graph.region]
        habits.recall(seen, signs, self.habits, step.end, step.minutes)
        if len(self._devices):
            self._count_devices()
        for detector in self.detectors[:-1]:
            if detector.awake:
                detector.look(step, signs, seen)
        self.rewire()
        tree, bounds = (graph.tree.parent, graph.tree.order), (graph.nodes, graph.sites)
        symptoms.join(seen, signs, self.habits, *tree, graph.region, graph.is_cpe, *bounds, step.end, step.minutes)
        symptoms.count_those_out(seen, graph.behind, self.counts.memory)
        if self.calls.awake:  # it asks who covers whom
            self.calls.look(step, signs, seen)
        outages, days, *_ = self.habits.item()
        rate = (outages + _FIRST_OUTAGES) / (days + _FIRST_DAYS) / 1440
        around = (self.circles, graph.region, self.calls.audience, *bounds)
        company.look(self.company, signs, seen, *around, rate, step.end, self.calls.ringing_minutes)

    def rewire(self) -> None:
        """Hangs the members of rings where the failures leave them."""
        if len(members := self.graph.ring_members):
            seen = self.seen[members]
            since = np.where(
                seen["unanswered_since"], seen["unanswered_since"], seen["out_since"] * (seen["last_depth"] == DARK)
            )
            alive_at = np.maximum(seen["answered_at"], seen["served_at"] - LAG_SECONDS)
            failed = (since > 0) & (since > alive_at - ROUND_SECONDS)
            self.graph.rewire(dict(zip(members[failed].tolist(), since[failed].tolist(), strict=True)))

    def _count_devices(self) -> None:
        """The subscribers' own devices that answer pings are a count for the node above them."""
        pings, above = self.pings.memory[self._devices], self.graph.listed_parent[self._devices]
        if (heard := pings["sent"] > 0).any():
            lit = np.where(heard, pings["lost"] < pings["sent"], pings["answered"] & (pings["lost_since"] == 0))
            gasped = ~lit & (self.mains.memory["lost_since"][self._devices] > 0)
            nodes = np.unique(above[heard])
            online, unpowered = (np.bincount(above, flags)[nodes] for flags in (lit, gasped))
            times = np.full(len(nodes), pings["newest"].max())
            self.counts.hear(nodes, times, online.astype(float), np.where(unpowered > 0, unpowered, -1.0), DEVICES)
