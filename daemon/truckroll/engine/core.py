"""The engine: events and time in, decisions out. The same events in the same order give the same decisions."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from math import nan
from typing import Any, Self

import msgspec
import numpy as np

from truckroll.decisions import Action, Decision, Forecast, Outage
from truckroll.engine import migration
from truckroll.engine.clock import EVENTS_OF_A_DOUBTFUL_CLOCK, HALF_HOUR, EngineClock, time_of
from truckroll.engine.facts import Facts
from truckroll.engine.gate import LATE_SECONDS, REJECTIONS, REPEAT_SECONDS, Gate, Recent, date
from truckroll.engine.network import LiveNetwork
from truckroll.engine.readings import KINDS, Run
from truckroll.engine.state import State
from truckroll.engine.stepping import Deciders
from truckroll.engine.trace import Trace
from truckroll.events import YEAR_1990, YEAR_2200, Call, Event, Window, seconds
from truckroll.settings.policy import Policy
from truckroll.topology import Node, Topology
from truckroll_models.arrays import Indices
from truckroll_models.fleet import Model
from truckroll_models.fleet.detectors.base import Step

_LONGEST_RUN = 100_000  # of readings that are turned into arrays at once
_RETIRED_AFTER_SECONDS = 7 * 86_400  # of silence, for a node that no table lists


class Engine:
    """Does no I/O and reads no clock. With an empty topology it learns a flat list of nodes from the events."""

    def __init__(self, topology: Topology, policy: Policy, model: Model, forecasts: bool = False) -> None:
        self.network = LiveNetwork(topology, policy, model, Facts())
        self.network.assume_reachable()
        self.deciders, self.trace = Deciders(), Trace(len(topology))
        self.accepted: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.on_reject: Callable[[Event, str], None] | None = None
        self.on_step: Callable[[Step], None] | None = None  # the signs and the beliefs are new
        self.is_learning, self._forecasts = not topology, forecasts
        self.clock, self._gate, self._seen = EngineClock(), Gate(), Recent(REPEAT_SECONDS)

    @property
    def topology(self) -> Topology:
        return self.network.topology

    @property
    def policy(self) -> Policy:
        return self.network.policy

    @property
    def model(self) -> Model:
        return self.network.fleet.model

    @property
    def now(self) -> float | None:
        return self.clock.now

    @property
    def age(self) -> float:
        """Its time, less what its clock was set by. It neither leaps nor goes back, so retention goes by it."""
        return (self.clock.now or 0) - self.clock.leapt

    @property
    def next_step(self) -> float | None:
        return None if self.clock.now is None else self.clock.step_end

    def open_decisions(self) -> list[Decision]:
        return list(self.deciders.ledger.open.values())

    def take_outages(self, and_open: bool = False, most: int | None = None) -> list[Outage]:
        """The records that have changed since they were last taken, as they are now."""
        return self.deciders.outages.take(self.network, and_open, most)

    def take_actions(self) -> list[Action]:
        """Those since the last call."""
        return self.deciders.audit.take()

    def feed(self, events: Sequence[Event], received: float | None = None) -> list[Decision | Forecast]:
        """`received` is the arrival time, if the wall clock counts. Long lists are quickest."""
        self.take(events, nan if received is None else float(received))
        return self.deciders.ledger.take()

    def tick(self, now: float) -> list[Decision | Forecast]:
        """Ends the steps that are over at `now`."""
        self.clock.advance(self, now - now % self.step_seconds)
        return self.deciders.ledger.take()

    def finish(self) -> list[Decision | Forecast]:
        """At the end of a file: ends the last step."""
        self.clock.finish(self)
        return [] if self.clock.now is None else self.tick(self.clock.step_end)

    def reconfigure(self, topology: Topology, policy: Policy, model: Model) -> list[Decision | Forecast]:
        """Beliefs and open decisions carry over to the nodes that keep their names or their hosts."""
        keep_learned = self.is_learning and not topology
        self.is_learning = not topology
        renamed = self._rebuild(self.topology if keep_learned else topology, policy, model)
        if (now := self.clock.now) is not None:
            self.clock.step_end = now - now % policy.step_seconds + policy.step_seconds
            self.deciders.ledger.set_time(now)
        self.deciders.rename(self.network, renamed)
        return self.deciders.ledger.take()

    def export(self) -> tuple[State, dict[str, np.ndarray]]:
        """All that it remembers. This is no copy, and so valid only until the engine next changes."""
        parts = (self.network.facts, self.clock, self.deciders, self._seen, dict(self.accepted), dict(self.rejected))
        pings = {"pings": self._gate.current, "earlier_pings": self._gate.previous}
        arrays = {**migration.arrays_of(self.network), **pings, "trace": self.trace.rows()}
        return State(self.is_learning, self._forecasts, *parts), arrays

    @classmethod
    def restore(
        cls, topology: Topology, policy: Policy, model: Model, state: State, arrays: dict[str, np.ndarray]
    ) -> Self:
        engine = cls(topology, policy, model, state.forecasts)
        engine.load(state, arrays)
        return engine

    def load(self, state: State, arrays: dict[str, np.ndarray]) -> None:
        """In place of all that it remembers."""
        self.is_learning, self.clock, self._seen = state.learning, state.clock, state.seen
        self.network.facts, self.deciders = state.facts, state.deciders
        self.accepted, self.rejected = Counter(state.accepted), Counter(state.rejected)
        migration.restore(self.network, arrays)
        self.network.fleet.now = state.deciders.last_step
        self._gate = Gate(arrays.get("pings"), arrays.get("earlier_pings"))
        self.trace = Trace(len(self.topology), arrays.get("trace"))

    # What follows is for the clock.

    @property
    def step_seconds(self) -> int:
        return self.network.policy.step_seconds

    def take(self, events: Sequence[Event], received: float) -> None:
        groups: list[list[Any]] = []
        position = waiting = 0
        for kind, alike in groupby(events, type):
            while kind in KINDS and (group := list(islice(alike, _LONGEST_RUN))):
                groups.append(group)
                if (waiting := waiting + len(group)) >= _LONGEST_RUN:
                    self._take_readings(Run(groups), received, events, position)
                    groups, position, waiting = [], position + waiting, 0
            for event in alike:
                if groups:
                    self._take_readings(Run(groups), received, events, position)
                    groups, position, waiting = [], position + waiting, 0
                if (moment := self.clock.reach(self, event, received, self.accepted.total())) is not None:
                    self._learn(events, position, received)
                    if reason := self._apply(event, moment):
                        self.reject(event, reason)
                    else:
                        self.accepted[kind.__name__.lower()] += 1
                position += 1
        if groups:
            self._take_readings(Run(groups), received, events, position)

    def end_step(self, now: float, steps: int) -> None:
        self.deciders.end_step(self.network, self.trace, self.network.step_at(float(now), steps), self.on_step)
        if self._forecasts and now % HALF_HOUR == 0:
            self.deciders.ledger.unsent.append(self.deciders.desk.forecast(self.network, now))
        if now >= self.clock.gate_rotated + LATE_SECONDS:
            self.clock.gate_rotated = now
            self._gate.rotate()
            if self.is_learning and len(gone := np.flatnonzero(self._unheard_for() > _RETIRED_AFTER_SECONDS)):
                self.deciders.retire(self.network, gone)

    def reject(self, event: Event, reason: str) -> None:
        if reason == "unknown_node" and self.is_learning and not self._has_room():
            reason = "too_many_nodes"
        self.rejected[reason] += 1
        if self.on_reject:
            self.on_reject(event, reason)

    def forget_first_event(self) -> None:
        for detector in self.network.fleet.watch.awake:
            if "newest" in (detector.MEMORY.names or ()):
                detector.memory["newest"] = 0

    def _take_readings(self, run: Run, received: float, batch: Sequence[Event], offset: int) -> None:
        """The gate admits readings in bulk, and stops at one that ends a step, leaps in time or names a new node. That
        one is shown to the clock first. While the clock is in doubt, every reading is. `offset` is the run's place in
        the batch."""
        clock, names = self.clock, [event.node for event in run.events]
        topology, nodes = self.topology, self.network.locate(names)
        position, gate_has_stopped = 0, False
        while position < len(names):
            if gate_has_stopped or self._doubts_its_clock():
                if clock.reach(self, run.events[position], received, self.accepted.total()) is None:
                    position += 1
                    continue
                self._learn(batch, offset + position, received)
                if self.topology is not topology:
                    topology, nodes = self.topology, self.network.locate(names)
            one_at_a_time = self._doubts_its_clock()
            position = self._admit(run, nodes, range(position, position + 1 if one_at_a_time else len(names)), received)
            gate_has_stopped = not one_at_a_time
        for event, verdict in run.refused():
            self.reject(event, REJECTIONS[verdict])

    def _doubts_its_clock(self) -> bool:
        return bool(self.clock.unsettled) or self.accepted.total() <= EVENTS_OF_A_DOUBTFUL_CLOCK

    def _admit(self, run: Run, nodes: Indices, places: range, received: float) -> int:
        """Hands the readings at these places to their detectors, and returns the place at which the gate stopped."""
        clock = self.clock
        assert clock.now is not None
        times = (received, clock.now, float(clock.step_end))
        stop, clock.now = self._gate.admit(run.columns, nodes, self.network.name_hash, places, times, self._has_room())
        if stop > places.start:
            clock.last_event = clock.last_ping = clock.now
            run.deliver(self.network, nodes, range(places.start, stop), clock.now, self.accepted)
        return stop

    def _apply(self, event: Event, moment: float) -> str | None:
        """Any event but a reading. Returns why it does not count, if so."""
        now, network = self.clock.now, self.network
        assert now is not None
        self.deciders.ledger.set_time(now)
        oldest = now - (LATE_SECONDS if isinstance(event, Call) else REPEAT_SECONDS)
        if moment < oldest and not isinstance(event, Window):
            return "late"
        times = (getattr(event, field, None) for field in ("start", "end", "until"))
        if any(not YEAR_1990 <= seconds(time) <= YEAR_2200 for time in times if time is not None):
            return "bad_time"
        name: str | None = getattr(event, "node", None)
        node = None if name is None else self.topology.index.get(name)
        unknown = name is not None and node is None
        if isinstance(event, Window):
            windows = network.facts.windows
            is_known = not unknown or (event.cancelled and windows.key_of(event) in windows.versions)
            return self.deciders.hear_window(network, event, moment) if is_known else "unknown_node"
        if (event.id is not None or event.time is not None) and not self._seen.add(_fingerprint(event), now):
            return "duplicate"
        return self.deciders.hear(network, node, event, moment) or ("unknown_node" if unknown else None)

    def _unheard_for(self) -> np.ndarray:
        """By node, while others have been heard."""
        heard_at = self.network.fleet.seen["heard_at"][: len(self.topology)]
        return np.asarray((heard_at.max(initial=0) - heard_at) * (heard_at > 0))

    def _has_room(self) -> bool:
        return self.is_learning and len(self.topology) < self.policy.max_learned_nodes

    def _learn(self, batch: Sequence[Event], position: int, received: float) -> None:
        """If the event there names a new node: adds it, and with it the other new ones of the present step."""
        index, now = self.topology.index, self.clock.now
        if not self._has_room() or (first := getattr(batch[position], "node", None)) is None or first in index:
            return
        assert now is not None
        names = {first: None}
        for place in range(position + 1, len(batch)):
            if not (moment := date(time_of(batch[place]), received, now)) < self.clock.step_end:
                break
            now, name = max(now, moment), getattr(batch[place], "node", None)
            if name is not None and name not in index:
                names[name] = None
        nodes = (self.topology.nodes + list(map(Node, names)))[: self.policy.max_learned_nodes]
        self._rebuild(Topology(nodes), self.policy, self.model)

    def _rebuild(self, topology: Topology, policy: Policy, model: Model) -> dict[str, str]:
        """Returns the new names of the sites that have one."""
        old, parameters = self.network, self.network.fleet.parameters
        same = model is old.fleet.model and policy.step_seconds == old.policy.step_seconds
        self.network = LiveNetwork(topology, policy, model, old.facts, parameters if same else None)
        renamed = migration.renames(old.topology, topology) | migration.turned_spans(old, self.network)
        migration.carry_over(old, self.network, renamed, self.clock.now or 0)
        self.network.assume_reachable()
        self.trace = self.trace.resized(len(topology))
        return renamed


def _fingerprint(event: Event) -> str:
    if event.id is not None:
        return f"{type(event).__name__}/{event.id}"
    return msgspec.json.encode(msgspec.structs.replace(event, time=time_of(event))).decode()
