"""What happens in each step and on each event, once the engine has settled when that is."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct, field

from truckroll.engine import notices
from truckroll.engine.dispatch import Dispatcher, Reading, read_now, thresholds
from truckroll.engine.incidents import Incidents
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import Network
from truckroll.engine.staffing import CallDesk
from truckroll.engine.trace import Trace, notable_nodes
from truckroll.events import Call, Mute, Outcome, Power, seconds
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.signals import Records
from truckroll_models.fleet.states import DARK

_SLOW_REVIEW_SECONDS = 300

# Is told the step's end, its length in steps, its evidence and its result.
StepObserver = Callable[[float, int, Records, Posterior], None]


class Deciders(Struct):
    """The parts that turn beliefs into decisions."""

    ledger: Ledger = field(default_factory=Ledger)
    dispatcher: Dispatcher = field(default_factory=Dispatcher)
    incidents: Incidents = field(default_factory=Incidents)
    desk: CallDesk = field(default_factory=CallDesk)
    pings_silent: bool = False
    next_slow_review: float = 0

    def end_step(self, network: Network, trace: Trace, now: float, steps: int, observer: StepObserver | None) -> None:
        fleet, ledger, step_start = network.fleet, self.ledger, now - network.policy.step_seconds
        ledger.set_time(now)
        network.apply_windows(step_start)
        evidence = fleet.evidence.view(np.uint8).copy().view(fleet.evidence.dtype)  # far quicker than field by field
        after = fleet.step(network.rhythm(step_start), steps)
        if observer:
            observer(now, steps, evidence, after)
        notable = notable_nodes(after, evidence)
        self.incidents.review(network, ledger, after, notable)
        self.dispatcher.review(network, ledger, after)
        if len(notable):
            limits = thresholds(network, notable, notable, after, now)
            per_plant = len(fleet.dynamics.transitions) // len(fleet.dynamics.plants)
            trace.record(now, notable, limits, after, evidence, network.name_hash, fleet.region, per_plant)
            due = after.damage[notable] >= limits
            for node, limit in zip(notable[due].tolist(), limits[due].tolist(), strict=True):
                if self.dispatcher.could_open(network.topology.names[node]):
                    reading = Reading.of(node, fleet.belief[node], limit, after.line[fleet.tree.parent[node], DARK])
                    self.dispatcher.consider(network, ledger, self.incidents, reading)
        self.pings_silent = notices.review_pings(network, ledger, self.pings_silent)
        if now >= self.next_slow_review:
            self.next_slow_review = now + _SLOW_REVIEW_SECONDS
            notices.review_table(network, ledger)
            notices.review_calls(network, ledger)
            notices.review_mains(network, ledger)
        self.desk.end_step(network, ledger, after, steps)

    def hear(self, network: Network, node: int, event: Call | Outcome | Power | Mute, moment: float) -> None:
        """An event about one node, which happened at `moment`. It takes effect at once."""
        ledger, facts, name = self.ledger, network.facts, network.topology.names[node]
        match event:
            case Call():
                if network.hear_call(node, event.caller, ledger.now) and self.dispatcher.could_open(name):
                    path, after = network.fleet.peek(node, network.rhythm(ledger.now))
                    if after.damage[0] > 0.01:
                        reading = read_now(network, node, path, after, ledger.now)
                        self.dispatcher.consider(network, ledger, self.incidents, reading)
            case Outcome():
                self.dispatcher.hear_outcome(network, ledger, node, event)
                if event.result == "repaired":
                    self.incidents.groups.hear_repair(network, ledger, name)
                elif event.result == "no_fault":
                    network.fleet.accept_loss(node)
            case Power() if moment >= facts.mains_reported.get(name, 0):
                facts.mains_reported[name] = moment
                if event.mains:
                    notices.regain_mains(network, ledger, node)
                else:
                    notices.lose_mains(network, ledger, self.incidents, node)
            case Mute():
                facts.muted_until[name] = seconds(event.until)

    def drop_unknown(self, network: Network) -> None:
        """Forgets the nodes that a new node table no longer has."""
        for subject, decision in list(self.ledger.open.items()):
            name = getattr(decision, "node", None)
            if name is not None and name not in network.topology.index:
                self.ledger.resolve(subject, f"{name} is no longer in the node table")
        self.dispatcher.drop_unknown(network)
        self.incidents.groups.drop_unknown(network)
