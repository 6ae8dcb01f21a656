"""From a history of events to a candidate model, and its score on the days that it has not seen."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from math import inf, nan
from typing import NamedTuple

import msgspec
import numpy as np
import zstandard
from msgspec.structs import replace

from truckroll.decisions import Decision, Dispatch, Forecast, Outage
from truckroll.engine import Engine
from truckroll.engine.network import layout_of
from truckroll.events import Call, Event, Outcome, Reading, seconds
from truckroll.learning.bill import bill
from truckroll.learning.changes import changes
from truckroll.learning.demand import DemandLearner
from truckroll.learning.sample import SAMPLE_NODES, watched_nodes
from truckroll.settings.policy import Policy
from truckroll.store import snapshot
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model, training
from truckroll_models.fleet.detectors.base import Step
from truckroll_models.fleet.parameters import Parameters

HELD_OUT = 0.15  # of the history, at its end
STAGES = training.ROUNDS + 1
_BILL_TOLERANCE, _TRUCKS_TOLERANCE = 1.15, 3
_LEAST_SECONDS = 86_400
_PART_SECONDS, _LONGEST_BATCH = 6 * 3600, 20_000
_KNOWN_FROM_PACKETS = 500  # a node's usual loss


class Training(NamedTuple):
    model: Model
    better: bool
    score: float  # the held-out log-likelihood a day; NaN if there was too little history
    current_score: float
    changes: list[str]
    verdict: str  # whether the model is to be used, and why


class _Part(NamedTuple):
    """Some hours of the history, so that the engine can go through them again with another model."""

    start: float
    engine: bytes
    batches: list[bytes]


class History:
    """Runs the engine over events, for a sample of the nodes, and keeps what the learners need."""

    def __init__(self, topology: Topology, policy: Policy, current: Model) -> None:
        self._all, self._watched = topology, watched_nodes(topology)
        sample = topology if self._watched is None else _part(topology, self._watched)
        self._share = sample.subscribers.sum() / topology.subscribers.sum() if topology.subscribers.any() else 1.0
        policy = policy.model_copy(update={"max_learned_nodes": min(SAMPLE_NODES, policy.max_learned_nodes)})
        self.engine, self._demand = Engine(sample, policy, current), DemandLearner(policy)
        self.evidence = training.EvidenceLog(layout_of(sample), self.engine.network.fleet.parameters.minutes)
        self._parts, self._trucks = deque[_Part](), list[Dispatch]()
        self._outages, self._repairs = dict[str, Outage](), list[tuple[str, float]]()
        self.engine.on_step = self._on_step

    def read(self, batches: Iterable[list[Event]]) -> None:
        engine, parts, compressor = self.engine, self._parts, zstandard.ZstdCompressor(1)
        for batch in batches:
            for start in range(0, len(batch), _LONGEST_BATCH):
                events = batch[start : start + _LONGEST_BATCH]
                events = events if self._watched is None else self._sampled(events, self._watched)
                if not parts or (engine.now or 0) >= parts[-1].start + _PART_SECONDS:
                    parts.append(_Part(engine.now or 0, snapshot.encode(engine), []))
                    while len(parts) > 1 and parts[1].start <= self.held_out_since:
                        parts.popleft()
                parts[-1].batches.append(compressor.compress(msgspec.msgpack.encode(events)))
                self._trucks += _trucks_in(engine.feed(events))
                self._outages |= {record.id: record for record in engine.take_outages()}
                if Outcome in map(type, events):
                    repairs = (event for event in events if isinstance(event, Outcome) and event.result == "repaired")
                    self._repairs += [(it.node, seconds(it.time or engine.now or 0)) for it in repairs]
        self._trucks += _trucks_in(engine.finish())
        self._outages |= {record.id: record for record in engine.take_outages(and_open=True)}
        self.evidence.layout = layout_of(engine.topology)

    @property
    def held_out_since(self) -> float:
        first, last = self.evidence.span
        return last - HELD_OUT * (last - first)

    def learn(
        self, learners: Collection[training.Learner] = training.LEARNERS, progress: Callable[[], None] = lambda: None
    ) -> Model:
        model = self._demand.fit(self.engine.model, self.held_out_since, float(self._share))
        if not self.engine.topology:
            return model
        pings, names = self.engine.network.fleet.watch.pings, self.engine.topology.names
        known = np.flatnonzero(pings.usual_packets[: len(names)] > _KNOWN_FROM_PACKETS).tolist()
        model = model.replace(usual_loss={names[node]: float(f"{max(1e-5, pings.usual[node]):.3g}") for node in known})
        return training.learn(self.evidence, model, self.held_out_since, learners, progress)

    def with_latest_calls(self, model: Model) -> Model:
        """The held-out days are the ones that say most about next week's calls, so once scored they count too."""
        return self._demand.fit(model, inf, float(self._share))

    def score(self, model: Model) -> float:
        """The log-likelihood a day of the held-out symbols and call volumes."""
        since = self.held_out_since
        total = self._demand.log_likelihood(model, since)
        if self.engine.topology:
            total += self.evidence.log_likelihood(Parameters(model, self.evidence.minutes), since)
        return total * 86_400 / (self.evidence.span[1] - since)

    def bill(self, model: Model) -> float:
        """For the trucks that the engine sends with it on the held-out days. The faults are the same for all models."""
        trucks, engine, since = self._trucks, self.engine, self.held_out_since
        if model is not engine.model:
            again, decompressor = snapshot.decode(self._parts[0].engine), zstandard.ZstdDecompressor()
            trucks = [truck for truck in trucks if truck.time.timestamp() <= self._parts[0].start]
            again.reconfigure(engine.topology if self._all else self._all, engine.policy, model)
            for batch in (batch for part in self._parts for batch in part.batches):
                events = msgspec.msgpack.decode(decompressor.decompress(batch), type=list[Event])
                trucks += _trucks_in(again.feed(events))
            trucks += _trucks_in(again.finish())
        return bill(
            trucks, list(self._outages.values()), self._repairs, (since, self.evidence.span[1]), engine.policy.dispatch
        )

    def changes(self, model: Model) -> list[str]:
        saw_faults = self.engine.accepted.keys() & {"ping", "presence", "session"}
        faults = changes(model, self.evidence.layout.plants) if saw_faults else []
        return faults + self._demand.changes(self.engine.model, model)

    def _on_step(self, step: Step) -> None:
        fleet = self.engine.network.fleet
        self.evidence.record(fleet.signs, fleet.graph, step.end, step.minutes)
        self._demand.observe(self.engine, step)

    def _sampled(self, events: list[Event], watched: frozenset[str]) -> list[Event]:
        kept: list[Event] = []
        for event in events:
            if isinstance(event, Reading):
                if event.node in watched or event.node not in self._all.index:
                    kept.append(event)
            elif (node := getattr(event, "node", None)) in watched or node not in self._all.index:
                kept.append(event)
            elif isinstance(event, Call):  # it still counts towards the call volume
                kept.append(replace(event, node=None, caller=f"{node}\n{event.caller}"))
        return kept


def _trucks_in(decisions: list[Decision | Forecast]) -> list[Dispatch]:
    return [each for each in decisions if isinstance(each, Dispatch) and each.status == "open" and each.job == "repair"]


def _part(topology: Topology, names: frozenset[str]) -> Topology:
    def pinned(i: int) -> Node:
        role = "region" if topology.is_region[i] else topology.nodes[i].role
        backup = topology.nodes[i].backup if topology.nodes[i].backup in names else None
        return replace(topology.nodes[i], subscribers=int(topology.subscribers[i]), role=role, backup=backup)

    return Topology(pinned(i) for i in sorted(topology.index[name] for name in names))


def train(
    history: Iterable[list[Event]],
    topology: Topology,
    policy: Policy,
    current: Model,
    progress: Callable[[], None] = lambda: None,
    on_reject: Callable[[Event, str], None] | None = None,
) -> Training:
    """`progress` is called as each of the `STAGES` after the reading ends."""
    recorded = History(topology, policy, current)
    recorded.engine.on_reject = on_reject
    recorded.read(history)
    first, last = recorded.evidence.span
    if last - first < _LEAST_SECONDS:
        return Training(current, False, nan, nan, [], "Nothing was learned: there is less than a day of history.")
    model = recorded.learn(progress=progress)
    score, current_score = recorded.score(model), recorded.score(current)
    better, why = score > current_score, "no better than the present one"
    if better:
        # A few days hold few faults, so the bill can only show that a model is plainly worse.
        new, present = recorded.bill(model), recorded.bill(current)
        better = new <= _BILL_TOLERANCE * present + _TRUCKS_TOLERANCE * policy.dispatch.truck_cost
        costs = f"its trucks and waits there would have cost {new:,.0f}, against the present one's {present:,.0f}"
        why = f"better, {'and' if better else 'but'} {costs}"
        why += ", a difference that a few days can show by chance" * (better and new > present)
    verdict = f"The new fault model is {'used' if better else 'not used'}: it predicts the held-out last days {why}."
    model = recorded.with_latest_calls(model if better else current)  # the call forecast sends no truck, so it is kept
    progress()
    return Training(model, better, score, current_score, recorded.changes(model), verdict)
