"""When a truck is sent, and when its dispatch ends."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.decisions import Dispatch
from truckroll.engine import reasons
from truckroll.engine.incidents import Incidents
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import CALLERS_KEPT_SECONDS, Network
from truckroll.events import Outcome, utc
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.states import CONGESTION_OF, DARK, Congestion, Damage, Outage, Sched, Tier
from truckroll_models.fleet.stopping import AFFECTED

CONFIRM_MINUTES = {Damage.CUT: 5, Damage.DEGRADED: 7, Damage.SILENT: 0}  # and in any case two rounds of pings
CONGESTION_MINUTES = 360  # longer than an evening peak
RESOLVE_BELOW = 0.05
# Healthy minutes before a dispatch resolves by itself. Loss comes and goes, and callers give up.
RECOVERY_MINUTES = {Damage.CUT: 10, Damage.DEGRADED: 30, Damage.SILENT: 0}
SILENT_OPEN_SECONDS = 12 * 3600
_CALLERS_LOOKBACK_SECONDS = 2 * 3600
_BEDTIME_HOURS, _NIGHT_SECONDS = (21, 22, 23, 0, 1, 2), 12 * 3600
_BOOT_SECONDS = 900
_LONGEST_JOB_SECONDS = 12 * 3600
_CALLBACK_SECONDS = 3600
_SAME_FAULT_SECONDS = 6 * 3600


class Reading(NamedTuple):
    """What the model says of one node."""

    node: int
    by_kind: NDArray[np.float64]  # P(each kind of Damage)
    threshold: float
    dark_above: bool

    @classmethod
    def of(cls, node: int, belief: NDArray[np.float64], threshold: float, dark_above: float) -> "Reading":
        return cls(node, belief.reshape(len(Damage), -1).sum(axis=1), threshold, dark_above > 0.5)

    @property
    def probability(self) -> float:
        return min(1.0, float(self.by_kind[1:].sum()))

    @property
    def kind(self) -> Damage:
        return Damage(1 + int(self.by_kind[1:].argmax()))


def thresholds(
    network: Network, nodes: NDArray[np.intp], rows: NDArray[np.intp], after: Posterior, now: float
) -> NDArray[np.float64]:
    """For the nodes that are at `rows` of the posterior."""
    policy = network.policy.dispatch
    if policy.threshold is not None:
        return np.full(len(nodes), policy.threshold)
    truck = policy.truck_cost / policy.subscriber_hour_cost
    return network.fleet.thresholds(nodes, after.belief[rows], after.context[rows], network.rhythm(now), truck)


def read_now(network: Network, node: int, path: list[int], after: Posterior, now: float) -> Reading:
    """From `Fleet.peek`."""
    [threshold] = thresholds(network, np.array([node]), np.zeros(1, np.intp), after, now)
    dark_above = after.line[path.index(network.fleet.tree.parent[node]), DARK]
    return Reading.of(node, after.belief[0], float(threshold), dark_above)


class Truck(Struct):
    kind: Damage
    sent: float
    since: float
    faded: bool = False  # the evidence has gone, but no crew has reported


class Hold(Struct):
    """After an outcome or a dispatch. Pings cannot show a silent fault's end, so that has a hold of its own."""

    visible_until: float
    silent_until: float


class Dispatcher(Struct):
    trucks: dict[str, Truck] = {}
    holds: dict[str, Hold] = {}

    def held_back(self, network: Network, reading: Reading, now: float) -> str | None:
        """Why the node gets no truck now, whatever its probability."""
        node, facts = reading.node, network.facts
        name, memory = network.topology.names[node], network.fleet.memory[node]
        silent = reading.kind == Damage.SILENT
        if muted := network.muted_until(node, now):
            return f"muted until {reasons.clock_time(muted, now, network.zone)}"
        if reading.dark_above:
            return "a node above it is dark"
        if facts.blind_since is not None:
            return "the prober seems to be cut off"
        if name in facts.in_group:
            return "it is one of many that failed together"
        if name in facts.mains_lost:
            return "it has lost mains power"
        parent = network.topology.nodes[node].parent or ""
        on_battery = parent in facts.mains_lost or now - facts.mains_reported.get(parent, 0) < _BOOT_SECONDS
        if on_battery and reading.kind == Damage.CUT:
            return f"{parent} has lost mains power, and so it may have too"
        if silent and _crew_may_be_at_work(network, node, now):
            return "maintenance may be what the calls are about"
        if (hold := self.holds.get(name)) and (until := hold.silent_until if silent else hold.visible_until) > now:
            when = reasons.clock_time(until, now, network.zone)
            return f"a crew has reported on it, or its dispatch has just ended; held until {when}"
        if _only_devices_are_off(network, node, now) and not network.callers_since(
            now - _CALLERS_LOOKBACK_SECONDS, node
        ):
            return "subscribers may have switched their devices off, and nobody has called"
        least = max(CONFIRM_MINUTES[reading.kind], 1.5 * memory["interval"])
        if reading.kind == Damage.CUT:
            least = max(least, network.policy.dispatch.min_dark_minutes)
        elif _may_be_congestion(network, node, now):
            least = CONGESTION_MINUTES
        if not silent and memory["trouble_for"] < least:
            return f"its trouble has not yet lasted {reasons.duration(60 * least)}"
        return None

    def could_open(self, name: str) -> bool:
        return name not in self.trucks or self.trucks[name].faded

    def consider(self, network: Network, ledger: Ledger, incidents: Incidents, reading: Reading) -> None:
        """Opens a dispatch if the node is due one."""
        node, now, name = reading.node, ledger.now, network.topology.names[reading.node]
        truck = self.trucks.get(name)
        if truck and not (truck.faded and reading.kind != Damage.SILENT):
            return
        if reading.probability < reading.threshold or self.held_back(network, reading, now):
            return
        if truck:
            self._close(ledger, name, "its calls have ended; a new fault has a dispatch of its own")
        visible = reading.kind != Damage.SILENT
        since = network.trouble_since(node, now) if visible else _calls_began(network, node, now)
        self.trucks[name] = truck = Truck(reading.kind, now, since)
        details = dict(network.topology.nodes[node].details)
        fields = incidents.about(network, node, since, visible) | _figures(network, reading, truck, now)
        ledger.begin(f"dispatch/{name}", Dispatch, since=utc(since), details=details, **fields)
        ledger.resolve(f"outage/{name}", f"a truck is on its way to {name}")

    def review(self, network: Network, ledger: Ledger, after: Posterior) -> None:
        """Follows the open dispatches and the holds through a step."""
        index, memory, now = network.topology.index, network.fleet.memory, ledger.now
        healthy_for, unheard = memory["healthy_for"], memory["unheard"]
        for name, hold in list(self.holds.items()):
            if healthy_for[index[name]] >= RECOVERY_MINUTES[Damage.CUT]:
                hold.visible_until = 0
            if hold.visible_until <= now and name in network.facts.reported:
                del network.facts.reported[name]
                network.explain_darkness(index[name])
            if max(hold.visible_until, hold.silent_until) <= now:
                del self.holds[name]
        for name, truck in list(self.trucks.items()):
            node, decision = index[name], ledger.open[f"dispatch/{name}"]
            assert isinstance(decision, Dispatch)
            probability = float(after.damage[node])
            stale = bool(unheard[node] > 0 and network.is_stale(node))
            if probability < RESOLVE_BELOW and not stale:
                if truck.kind == Damage.SILENT or unheard[node] == np.inf:
                    truck.faded = True
                    if now - truck.sent >= SILENT_OPEN_SECONDS:
                        self._close(ledger, name, f"the calls from {name} have ended", probability)
                        continue
                elif healthy_for[node] >= RECOVERY_MINUTES[truck.kind] and unheard[node] == 0:
                    healthy = reasons.duration(60 * healthy_for[node])
                    self._close(ledger, name, f"{name} has been healthy for {healthy}", probability)
                    continue
            went_dark = truck.kind != Damage.CUT and not truck.faded and memory["dark_for"][node] >= 30
            if went_dark or stale != decision.stale:
                truck.kind = Damage.CUT if went_dark else truck.kind
                figures = _figures(network, Reading.of(node, after.belief[node], decision.threshold, 0), truck, now)
                if stale:
                    figures["reason"] = f"no ping results for {reasons.duration(60 * unheard[node])}; {decision.reason}"
                ledger.update(f"dispatch/{name}", stale=stale, **figures)

    def hear_outcome(self, network: Network, ledger: Ledger, node: int, outcome: Outcome) -> None:
        name, now = outcome.node, ledger.now
        findings = {"repaired": "repaired it", "no_fault": "found no fault", "power": "found a power cut"}
        self._close(ledger, name, f"a crew at {name} {findings.get(outcome.result, 'found the fault to be upstream')}")
        until = now + network.policy.dispatch.hold_hours * 3600
        self.holds[name] = Hold(until, min(until, now + _CALLBACK_SECONDS) if outcome.result == "repaired" else until)
        network.fleet.rule_out_damage(node, if_dark=Outage.UNPOWERED)
        if network.fleet.memory["trouble_for"][node] > 0:  # or its parent would get the blame next
            network.facts.reported[name] = outcome.result
            network.explain_darkness(node)

    def drop_unknown(self, network: Network) -> None:
        known = network.topology.index
        self.trucks = {name: truck for name, truck in self.trucks.items() if name in known}
        self.holds = {name: hold for name, hold in self.holds.items() if name in known}

    def _close(self, ledger: Ledger, name: str, reason: str, probability: float | None = None) -> None:
        self.trucks.pop(name, None)
        # With no word from a crew, calls that go on are most likely about the same fault.
        self.holds.setdefault(name, Hold(0, 0)).silent_until = ledger.now + _SAME_FAULT_SECONDS
        changes = {} if probability is None else {"probability": round(probability, 3)}
        ledger.resolve(f"dispatch/{name}", reason, stale=False, **changes)


def _only_devices_are_off(network: Network, node: int, now: float) -> bool:
    """Whether the node is a subscriber's device, or is known only by devices whose darkness is no surprise."""
    topology, memory = network.topology, network.fleet.memory
    if topology.is_leaf[node] or memory["answered"][node] or network.fleet.tier[node] == Tier.TRUNK:
        return bool(topology.is_cpe[node])
    devices, since = memory[topology.below(node)], network.trouble_since(node, now)
    at_bedtime = datetime.fromtimestamp(since, network.zone).hour in _BEDTIME_HOURS and now - since < _NIGHT_SECONDS
    return at_bedtime or bool(((devices["dark_for"] == 0) & (devices["since_ping"] <= devices["interval"])).any())


def _crew_may_be_at_work(network: Network, node: int, now: float) -> bool:
    """A window of weeks only says that work will happen at some time."""
    if network.fleet.evidence["sched"][node] == Sched.NONE:
        return False
    spans = network.windows_over(node, now, now + 1)
    return any(span.kind == "schedule" and span.end - span.start <= _LONGEST_JOB_SECONDS for span in spans)


def _may_be_congestion(network: Network, node: int, now: float) -> bool:
    """Loss all over a region is put down to its top node if the Internet ping is clean or, with none, if many call."""
    fleet = network.fleet
    if not network.topology.is_region[node]:
        return False
    if fleet.memory["answered"][fleet.region_vertex[node]]:
        return bool(fleet.region_belief[fleet.region[node]] @ (CONGESTION_OF != Congestion.NONE) > 0.5)
    when_congested = fleet.model.calls.congested * network.topology.behind[node] * network.rhythm(now)
    return bool(len(network.callers_since(now - 3600, node)) < 5 + 3 * when_congested)


def _calls_began(network: Network, node: int, now: float) -> float:
    """The call with which the node's rate most likely rose. Those before it had other reasons."""
    times, rates = np.array(network.callers_since(now - CALLERS_KEPT_SECONDS, node)), network.fleet.model.calls
    due = rates.silent * network.topology.behind[node] * network.rhythm(now) * (now - times) / 3600
    gain = np.arange(len(times), 0, -1) * np.log1p(rates.silent / rates.usual) - due
    return float(times[gain.argmax()]) if len(times) else now


def _figures(network: Network, reading: Reading, truck: Truck, now: float) -> dict[str, object]:
    suffering = network.topology.behind[reading.node] * float(reading.by_kind @ AFFECTED)
    return {
        "probability": round(reading.probability, 3),
        "threshold": round(reading.threshold, 3),
        "cost_per_hour": round(float(suffering) * network.policy.dispatch.subscriber_hour_cost, 2),
        "reason": reasons.fault(network, reading.node, truck.kind, truck.since, now),
    }
