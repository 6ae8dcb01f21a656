"""Answers about one node, for the API and the console. Asking changes nothing."""

from datetime import datetime

import numpy as np
from msgspec import Struct

from truckroll.decisions import Dispatch
from truckroll.engine.core import HALF_HOUR, Engine
from truckroll.engine.dispatch import Reading, read_now
from truckroll.engine.network import Network
from truckroll.events import utc
from truckroll_models.fleet.explaining import Cause, Episode, likeliest_cause
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.outlook import fault_call_rates
from truckroll_models.fleet.signals import Records
from truckroll_models.fleet.states import CLEAR, DARK, Damage, Outage

_EPISODE_GAP_SECONDS = 2 * 3600
_LONGEST_EPISODE_STEPS = 2880
# What a step that left no row in the trace said: the pings were answered and clean.
_QUIET_PINGS, _QUIET_MESSAGE = (1, 0.4, 0.4, 0), (1, 0.4, 1, 0.4, 0)

_DAMAGE_WORDS = {
    Damage.SILENT: "damage that pings do not show",
    Damage.DEGRADED: "damage that loses packets",
    Damage.CUT: "damage that has cut it off",
}
_OUTAGE_WORDS = {
    Outage.NONE: "nothing is wrong with it",
    Outage.BUSY: "a busy link",
    Outage.UNPOWERED: "no power, or a cause that it shares with others",
    Outage.WORK: "maintenance",
}


class NodeReport(Struct):
    node: str
    parent: str | None
    subscribers: int
    damage_probability: float
    outage_probability: float  # its own, or darkness that it inherits
    call_probability: float  # of a call from its subscribers in the next 30 minutes
    expected_calls: float
    threshold: float
    usual_loss: float
    stale: bool
    muted_until: datetime | None
    dispatch: Dispatch | None
    verdict: str  # why a truck was sent, or why none has been


class Influence(Struct):
    evidence: str
    damage_probability_without: float
    odds_factor: float


class Explanation(Struct):
    cause: str
    cause_probability: float
    since: datetime | None
    influences: list[Influence]


def node_report(engine: Engine, name: str) -> NodeReport:
    """Counts the evidence of the step that is under way. Raises KeyError."""
    network, topology, now = engine.network, engine.topology, engine.now or 0
    node = topology.index[name]
    path, present = network.fleet.peek(node, network.rhythm(now))
    reading, memory = read_now(network, node, path, present, now), network.fleet.memory[node]
    dispatch = engine.deciders.ledger.open.get(f"dispatch/{name}")
    assert dispatch is None or isinstance(dispatch, Dispatch)
    calls = _expected_calls(network, node, path, present, now)
    inherited = present.line[0, DARK] - present.dark[0]
    muted_until = network.muted_until(node, now)
    return NodeReport(
        node=name,
        parent=topology.nodes[node].parent,
        subscribers=round(topology.behind[node]),
        damage_probability=reading.probability,
        outage_probability=float(np.clip(present.outage[0] + inherited, 0, 1)),
        call_probability=float(-np.expm1(-calls)),
        expected_calls=calls,
        threshold=reading.threshold,
        usual_loss=float(memory["usual_lost"] / memory["usual_sent"]),
        stale=bool(network.is_stale(node)),
        muted_until=utc(muted_until) if muted_until else None,
        dispatch=dispatch,
        verdict=f"A truck was sent: {dispatch.reason}."
        if dispatch
        else f"No truck: {_why_not(engine, reading, present)}.",
    )


def _why_not(engine: Engine, reading: Reading, present: Posterior) -> str:
    network, memory = engine.network, engine.network.fleet.memory[reading.node]
    if memory["dark_for"] > 0 and not memory["answered"]:
        return "it has never answered a ping, so its darkness says nothing"
    if present.line[0, CLEAR] > 0.95:
        return (
            "its pings have stopped, and silence is no evidence"
            if network.is_stale(reading.node)
            else "it looks healthy"
        )
    odds = f"the chance of damage is {reading.probability:.0%}"
    if held_back := engine.deciders.dispatcher.held_back(network, reading, engine.now or 0):
        return f"{held_back} ({odds})"
    if reading.probability >= reading.threshold:
        return f"{odds}, which will send one at the end of this step if it holds"
    return f"{odds}, and a truck is worth its cost from {reading.threshold:.0%}"


def _expected_calls(network: Network, node: int, path: list[int], present: Posterior, now: float) -> float:
    fleet, step = network.fleet, network.policy.step_seconds
    starts = np.arange(now, now + HALF_HOUR, step).tolist()
    spans, evidence = network.windows_over(node, now, now + HALF_HOUR), fleet.evidence.copy()
    contexts, in_force = [], None
    for start in starts:
        if in_force != (in_force := [span for span in spans if span.start < start + step and span.end > start]):
            evidence["alert"], evidence["sched"] = network.cover(in_force)
            context = fleet.contexts(evidence)[path]
        contexts.append(context)
    rates = fleet.call_rates[CLEAR] + fault_call_rates(fleet, path, present, np.array(contexts))
    hours = np.array([network.rhythm(start) for start in starts]) * step / 3600
    return float(max(1, network.topology.behind[node]) * rates @ hours)


def node_trace(engine: Engine, name: str) -> Records:
    """The node's rows of `trace.ROW`, oldest first. Raises KeyError."""
    return engine.trace.rows_of(engine.network.name_hash[engine.topology.index[name]])


def explain(engine: Engine, name: str) -> Explanation:
    """Raises KeyError."""
    network, now, step = engine.network, engine.now or 0, engine.policy.step_seconds
    node, dynamics = engine.topology.index[name], network.fleet.dynamics
    path, present = network.fleet.peek(node, network.rhythm(now))
    cause = likeliest_cause(network.fleet, node, present)
    words, probability = _words(cause), cause.probability
    above = max(range(1, len(present.belief)), key=lambda i: present.trouble[i], default=None)
    if (cause.damage, cause.outage) == (Damage.NONE, Outage.NONE) and present.line[0, CLEAR] < 0.5:
        upstream = above is not None and present.trouble[above] > 0.5
        words = f"trouble at {engine.topology.names[path[above]]}" if above and upstream else "congestion in its region"
        probability = 1 - float(present.line[0, CLEAR])
    rows, step_start = node_trace(engine, name), now - now % step
    if not len(rows) or rows["time"][-1] < step_start:
        return Explanation(words, probability, None, [])
    episode = _latest_episode(rows, step, int(present.context[0]), len(dynamics.transitions) // len(dynamics.plants))
    steps, without = episode.steps_in_trouble(dynamics), episode.damage_without(dynamics)
    odds = {kind: np.clip(p, 1e-9, 1 - 1e-9) / np.clip(1 - p, 1e-9, 1) for kind, p in without.items()}
    influences = [Influence(kind, p, float(odds["all"] / odds[kind])) for kind, p in without.items() if kind != "all"]
    return Explanation(words, probability, utc(step_start - steps * step) if steps else None, influences)


def _words(cause: Cause) -> str:
    return _DAMAGE_WORDS.get(cause.damage) or _OUTAGE_WORDS.get(cause.outage, "an outage that will clear by itself")


def _latest_episode(rows: Records, step: int, context: int, contexts_a_plant: int) -> Episode:
    rows = rows[np.flatnonzero(np.diff(rows["time"]) > _EPISODE_GAP_SECONDS).max(initial=-1) + 1 :]
    times = np.arange(rows["time"][-1], rows["time"][0] - 1, -step)[:_LONGEST_EPISODE_STEPS][::-1]
    rows = rows[np.searchsorted(rows["time"], times)]
    quiet = (rows["time"] != times)[:, None]
    return Episode(
        context=context - context % contexts_a_plant + rows["inputs"],
        storm=rows["storm"] > 0.5,
        pings=np.where(quiet, _QUIET_PINGS, rows["pings"]).astype(float),
        calls=np.where(quiet, 1, rows["calls"]).astype(float),
        message=np.where(quiet, _QUIET_MESSAGE, rows["message"]).astype(float),
    )
