"""The live beliefs about a whole network, one step at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from truckroll_models import hmm
from truckroll_models.compiling import kernel
from truckroll_models.fleet import signals, stopping
from truckroll_models.fleet.dynamics import Dynamics
from truckroll_models.fleet.model import Model
from truckroll_models.fleet.signals import Floats, Records
from truckroll_models.fleet.states import (
    CLEAR,
    CONDITION_OF,
    CONDITIONS,
    CONGESTED,
    CONGESTION_OF,
    DAMAGE_OF,
    DARK,
    DEGRADED,
    OUTAGE_OF,
    PING_PATTERNS,
    REGION_STATES,
    SHARED_LOSS,
    STATES,
    STORM_OF,
    TOTAL_LOSS,
    USUAL_LOSS,
    Congestion,
    Damage,
    Outage,
    Sched,
    Tier,
)
from truckroll_models.fleet.tree import Tree, join

Indices = NDArray[np.int32]

# Which column of a vertex's message, flattened from (weather, condition), each state listens to.
NODE_COLUMNS = np.concatenate([CONDITION_OF, CONDITIONS + CONDITION_OF]).astype(np.int32)
REGION_COLUMNS = (STORM_OF * CONDITIONS + np.where(CONGESTION_OF == Congestion.SHARED, CONGESTED, CLEAR)).astype(
    np.int32
)
_NODE_TO_COLUMN, _REGION_TO_COLUMN = np.eye(2 * CONDITIONS)[NODE_COLUMNS], np.eye(2 * CONDITIONS)[REGION_COLUMNS]

# P(pattern of the Internet ping | region state)
_INTERNET = np.zeros((PING_PATTERNS, REGION_STATES))
_INTERNET[USUAL_LOSS, CONGESTION_OF == Congestion.NONE] = 1
_INTERNET[SHARED_LOSS, CONGESTION_OF == Congestion.SHARED] = 1
_INTERNET[[[SHARED_LOSS], [TOTAL_LOSS]], CONGESTION_OF == Congestion.TRANSIT] = [[0.9], [0.1]]

_READINGS = np.column_stack(
    [
        DAMAGE_OF != Damage.NONE,
        OUTAGE_OF != Outage.NONE,
        np.isin(CONDITION_OF, (CONGESTED, DEGRADED, DARK)),
        CONDITION_OF == DARK,
    ]
).astype(float)
_TRAINED_USUAL_PACKETS = 2000  # what a trained baseline is worth against new pings
_TIERS, _SCHEDS = len(Tier), len(Sched)


class Layout(NamedTuple):
    """A network, with parents before their children."""

    names: Sequence[str]
    parent: Indices
    is_region: NDArray[np.bool_]
    is_cpe: NDArray[np.bool_]
    subscribers: Floats
    behind: Floats
    plants: Sequence[str]


class Posterior(NamedTuple):
    """The result of one step, for some nodes and then their regions."""

    belief: Floats  # [node, state]
    damage: Floats  # P(Damage)
    outage: Floats  # P(Outage), maintenance included
    trouble: Floats  # P(lossy or dark through a cause of its own)
    dark: Floats  # P(dark through a cause of its own)
    context: Indices
    region_belief: Floats  # [region, state]
    internet: Floats  # [region, state]: the likelihood of its Internet ping
    pings: Floats  # [vertex, pattern]
    calls: Floats  # [vertex, condition]
    message: Floats  # [vertex, weather, own condition]
    line: Floats  # [vertex, line condition]
    log_likelihood: float


class Fleet:
    """Write a step's pings and inputs into `evidence`, tell of callers through `hear_callers`, and call `step`.

    `evidence` and `memory` have a row for each node and then for each region.
    """

    def __init__(self, layout: Layout, model: Model, minutes: float, dynamics: Dynamics | None = None) -> None:
        self.layout, self.model, self.minutes = layout, model, minutes
        self.dynamics = dynamics or Dynamics(model, minutes)
        self.tree = Tree.of(layout.parent, layout.is_region)
        self.region = self.tree.regions()
        nodes, vertices = self.tree.nodes, len(self.tree.parent)

        children = np.bincount(layout.parent[(layout.parent >= 0) & ~layout.is_cpe], minlength=nodes)
        self.tier = np.select([layout.is_cpe, children > 0], [Tier.CPE, Tier.TRUNK], Tier.LEAF)
        # Until a node has answered a ping, a trunk may be a mere grouping, and a device cannot be seen to be off.
        unheard_tier = np.select([children > 1, children == 1], [Tier.UNWATCHED, Tier.LONE], Tier.LEAF)
        known = {plant: i for i, plant in enumerate(self.dynamics.plants)}
        plant = np.array([known.get(label, 0) for label in layout.plants], np.int32)
        self.region_vertex = self.region + np.int32(nodes)
        self._fixed = np.column_stack([plant, self.tier, unheard_tier, self.region_vertex[:nodes]]).astype(np.int32)
        self._subscribers = np.column_stack([layout.subscribers, layout.behind])
        self._loss = tuple(map(float, astuple(model.loss)))
        self._lingers = stopping.lingering(self.dynamics.transitions)
        self.call_rates = np.array(astuple(model.calls), float)

        self.belief = np.zeros((nodes, STATES))
        self.region_belief = np.zeros((vertices - nodes, REGION_STATES))
        self.belief[:, 0] = self.region_belief[:, 0] = 1
        self.evidence = np.zeros(vertices, signals.EVIDENCE)
        self.memory = signals.blank_memory(vertices)
        usual = np.array([model.usual_loss.get(name, 0) for name in layout.names], float)
        trained = np.flatnonzero(usual)
        self.memory["usual_sent"][trained] = _TRAINED_USUAL_PACKETS
        self.memory["usual_lost"][trained] = _TRAINED_USUAL_PACKETS * usual[trained]
        self.memory["answered"][trained] = True
        self.desk = np.zeros(1, signals.DESK)
        self.desk["subscribers"], self.desk["missed"] = max(1, layout.subscribers.sum()), np.inf

    def hear_callers(self, node: int, count: float = 1) -> None:
        """People who have not rung lately rang about the node."""
        self.evidence["callers"][node] += count
        self.desk["callers"] += count * (1 - self.memory["echo"][node])
        self.desk["missed"] = 0

    def step(self, rhythm: float, steps: int = 1) -> Posterior:
        """Ends the step, or several in which nothing was heard. `rhythm` is how ready people are to ring."""
        minutes = steps * self.minutes
        state = (self.belief, self.region_belief, self.evidence, self.memory)
        after = self._infer(self.tree, self._fixed, self._subscribers, *state, rhythm, steps, out=self.belief)
        self.region_belief = after.region_belief
        evidence, memory, tree, line = self.evidence, self.memory, self.tree, after.line
        signals.remember_pings(evidence, memory, tree.parent, tree.order, line, after.trouble, self._loss[-1], minutes)
        signals.remember_calls(
            evidence,
            memory,
            self.desk,
            self._subscribers,
            self.call_rates,
            line,
            tree.parent,
            self.region_vertex,
            rhythm,
            minutes,
        )
        return after

    def peek(self, node: int, rhythm: float) -> tuple[list[int], Posterior]:
        """What `step` would give for the node (first) and the vertices above it, on their evidence so far."""
        path, tree = self.tree.path_to(node)
        vertices = np.array(path)
        nodes, regions = vertices[: tree.nodes], vertices[tree.nodes :] - self.tree.nodes
        fixed = self._fixed[nodes]
        fixed[:, -1] = [path.index(region) for region in fixed[:, -1].tolist()]
        state = (self.belief[nodes], self.region_belief[regions], self.evidence[vertices], self.memory[vertices])
        return path, self._infer(tree, fixed, self._subscribers[nodes], *state, rhythm, 1)

    def _infer(
        self,
        tree: Tree,
        fixed: Indices,
        subscribers: Floats,
        belief: Floats,
        region_belief: Floats,
        evidence: Records,
        memory: Records,
        rhythm: float,
        steps: int,
        out: Floats | None = None,
    ) -> Posterior:
        nodes, vertices = tree.nodes, len(tree.parent)
        transitions, region_transitions = self.dynamics.over(steps)
        context = _contexts(fixed, evidence, memory)
        predicted = hmm.predict(belief, transitions, context[:nodes])
        region_predicted = hmm.predict(region_belief, region_transitions, context[nodes:])

        pings, calls = np.empty((vertices, PING_PATTERNS)), np.empty((vertices, CONDITIONS))
        signals.weigh_pings(evidence, memory, self._loss, pings)
        hours = rhythm * steps * self.minutes / 60
        signals.weigh_calls(evidence, memory, self.desk, subscribers, self.call_rates, hours, calls)
        internet = hmm.predict(pings[nodes:], _INTERNET)
        region_predicted *= internet
        pings[nodes:] = calls[nodes:] = 1

        prior, message = np.empty((2, vertices, 2 * CONDITIONS))
        hmm.predict(predicted, _NODE_TO_COLUMN, out=prior[:nodes])
        hmm.predict(region_predicted, _REGION_TO_COLUMN, out=prior[nodes:])
        line, by_weather = np.empty((vertices, CONDITIONS)), message.reshape(vertices, 2, CONDITIONS)
        bypassed, prior = memory["bypassed"].copy(), prior.reshape(by_weather.shape)
        fit = join(tree.parent, tree.order, nodes, bypassed, prior, pings, calls, by_weather, line)

        hmm.condition(predicted, message[:nodes], NODE_COLUMNS, out=predicted)
        belief = np.add(predicted[:, :STATES], predicted[:, STATES:], out=out)
        region_belief = hmm.condition(region_predicted, message[nodes:], REGION_COLUMNS).beliefs
        damage, outage, trouble, dark = np.ascontiguousarray(hmm.predict(belief, _READINGS).T)
        return Posterior(
            belief, damage, outage, trouble, dark, context, region_belief, internet, pings, calls, by_weather, line, fit
        )

    def contexts(self, evidence: Records) -> Indices:
        """Which transition matrix each vertex would take, given the inputs in `evidence`."""
        return _contexts(self._fixed, evidence, self.memory)

    def thresholds(
        self, nodes: NDArray[np.intp], belief: Floats, context: Indices, rhythm: float, truck: float
    ) -> Floats:
        """The stopping rule's threshold on P(Damage). `truck` is the cost of a wasted one, in subscriber-hours."""
        hours = self.minutes / 60
        calls = self.call_rates * (max(rhythm, stopping.SLOWEST_RHYTHM) * hours)
        calls[DEGRADED] *= signals.feed_alive(self.desk["missed"][0])
        # With no pings, the next look at a dark node is its next call.
        between_calls = 1 / (calls[DARK] * np.maximum(1, self.layout.behind[nodes]))
        pinged = self.memory["unheard"][nodes] < np.inf
        gaps = np.where(pinged, self.memory["interval"][nodes] / self.minutes, between_calls)
        return stopping.thresholds(
            belief, self._lingers[context], gaps, self.layout.behind[nodes], calls, truck / hours
        )

    def rule_out_damage(self, node: int, if_dark: Outage) -> None:
        """The node is known to be undamaged. So far as it is dark, the reason is `if_dark`."""
        belief = self.belief[node]
        dark, lossy = belief[CONDITION_OF == DARK].sum(), belief[np.isin(CONDITION_OF, (CONGESTED, DEGRADED))].sum()
        belief[:] = self.memory["flaps"][node] = 0
        belief[[Outage.NONE, Outage.BUSY, if_dark]] = max(0, 1 - dark - lossy), lossy, dark

    def accept_loss(self, node: int) -> None:
        """Whatever the node loses from now on is its usual loss."""
        signals.forget_usual_loss(self.memory[node : node + 1])
        self.memory["tolerated"][node] = True

    def start_over(self, node: int) -> None:
        """What explained the node's trouble has ended, so the time that it has lasted proves nothing."""
        self.belief[node] = np.arange(STATES) == 0
        self.memory["trouble_for"][node] = min(self.memory["trouble_for"][node], self.minutes)
        self.memory["abrupt"][node] = False


@kernel
def _contexts(fixed: Indices, evidence: Records, memory: Records) -> Indices:
    """Which transition matrix each vertex takes. `fixed[node]` is its plant, two tiers and region."""
    context = np.empty(len(evidence), np.int32)
    for v in range(len(evidence)):
        now = evidence[v]
        if v >= len(fixed):
            context[v] = now.alert
            continue
        plant, tier, unheard_tier, region = fixed[v]
        if not memory[v].answered:
            tier = unheard_tier
        warned = now.alert > evidence[region].alert
        context[v] = (((plant * _TIERS + tier) * _SCHEDS + now.sched) * 2 + now.mains_lost) * 2 + warned
    return context
