"""Answers about one node, for the API and the console. Asking changes nothing."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from truckroll.decisions import Dispatch
from truckroll.engine import reasons
from truckroll.engine.core import HALF_HOUR, Engine
from truckroll.engine.dispatch import Reading, read_now
from truckroll.engine.network import Network
from truckroll.engine.trace import row_so_far
from truckroll.events import utc
from truckroll_models.fleet.explaining import Episode, likeliest_state
from truckroll_models.fleet.filtering import Posterior
from truckroll_models.fleet.outlook import fault_call_rates
from truckroll_models.fleet.signals import Records
from truckroll_models.fleet.states import CLEAR, DARK, Damage, Outage

_EPISODE_GAP_SECONDS = 2 * 3600
_LONGEST_EPISODE_STEPS = 2880
# What a step that left no row in the trace said: the pings were answered and clean, and nobody rang.
_QUIET_PINGS, _QUIET_MESSAGE = (1, 0.4, 0.4, 0), (1, 0.4, 1, 0.4, 0)
_WORTH_NAMING = 0.005
_SUREST = 1e-6  # odds are cut off here, so that their ratios stay finite
_PASSING = [Outage.BRIEF, Outage.MEDIUM, Outage.LONG]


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


class Cause(Struct, omit_defaults=True):
    kind: str
    words: str
    probability: float
    node: str | None = None  # where the trouble is, if it is above


class Influence(Struct):
    """What one kind of evidence has done to the chance of damage."""

    evidence: str
    damage_probability_without: float
    odds_factor: float


class Explanation(Struct):
    causes: list[Cause]  # the most probable first
    since: datetime | None
    influences: list[Influence]  # the strongest first


class _Look(NamedTuple):
    """A node and the vertices above it, on the evidence so far."""

    node: int
    now: float
    path: list[int]
    present: Posterior
    reading: Reading

    @classmethod
    def at(cls, engine: Engine, name: str) -> "_Look":
        network, node, now = engine.network, engine.topology.index[name], engine.now or 0
        path, present = network.fleet.peek(node, network.rhythm(now))
        return cls(node, now, path, present, read_now(network, node, path, present, now))


def node_report(engine: Engine, name: str) -> NodeReport:
    """Counts the evidence of the step that is under way. Raises KeyError."""
    network, look = engine.network, _Look.at(engine, name)
    node, present, memory = look.node, look.present, network.fleet.memory[look.node]
    calls, muted_until = _expected_calls(network, look), network.muted_until(node, look.now)
    dispatch = open_dispatch(engine, name)
    return NodeReport(
        node=name,
        parent=engine.topology.nodes[node].parent,
        subscribers=round(engine.topology.behind[node]),
        damage_probability=look.reading.probability,
        outage_probability=float(np.clip(present.outage[0] + present.line[0, DARK] - present.dark[0], 0, 1)),
        call_probability=float(-np.expm1(-calls)),
        expected_calls=calls,
        threshold=look.reading.threshold,
        usual_loss=float(memory["usual_lost"] / memory["usual_sent"]),
        stale=bool(network.is_stale(node)),
        muted_until=utc(muted_until) if muted_until else None,
        dispatch=dispatch,
        verdict=f"A truck was sent: {dispatch.reason}." if dispatch else f"No truck: {_why_not(engine, look)}.",
    )


def open_dispatch(engine: Engine, name: str) -> Dispatch | None:
    dispatch = engine.deciders.ledger.open.get(f"dispatch/{name}")
    return dispatch if isinstance(dispatch, Dispatch) else None


def why_no_truck(engine: Engine, name: str) -> tuple[Reading, str]:
    """The heart of a report, at a fraction of its cost. Raises KeyError."""
    look = _Look.at(engine, name)
    return look.reading, _why_not(engine, look)


def explain(engine: Engine, name: str) -> Explanation:
    """Raises KeyError."""
    look, dynamics = _Look.at(engine, name), engine.network.fleet.dynamics
    causes, episode = _causes(engine, look), _latest_episode(engine, look)
    since = None
    if culprit := causes[0].node:
        above = _Look.at(engine, culprit)
        since = _since(engine, above, _latest_episode(engine, above))
    elif causes[0].kind not in ("none", "congestion"):
        since = _since(engine, look, episode)
    # The episode is retold from a coarser record than the live belief saw, so only its ratios are used.
    odds = {kind: _odds(probability) for kind, probability in episode.damage_without(dynamics).items()}
    whole, live = odds.pop("all"), _odds(look.reading.probability)
    influences = [Influence(kind, 1 / (1 + whole / without / live), whole / without) for kind, without in odds.items()]
    influences.sort(key=lambda influence: -abs(np.log(influence.odds_factor)))
    return Explanation(causes, since, influences)


def _since(engine: Engine, look: _Look, episode: Episode) -> datetime:
    """For a node that is in trouble. If that began before the episode's record, the node's own count has to do."""
    fleet, step = engine.network.fleet, engine.policy.step_seconds
    steps = episode.steps_in_trouble(fleet.dynamics) or len(episode.context)
    seconds = (steps - 1) * step
    if steps == len(episode.context):
        seconds = max(seconds, round(60 * fleet.memory["trouble_for"][look.node]))
    return utc(look.now - look.now % step - seconds)


def _why_not(engine: Engine, look: _Look) -> str:
    network, reading, memory = engine.network, look.reading, engine.network.fleet.memory[look.node]
    if memory["dark_for"] > 0 and not memory["answered"]:
        return "it has never answered a ping, so its darkness says nothing"
    cause, odds = _causes(engine, look)[0], f"the chance of damage is {_percent(reading.probability)}"
    if look.present.line[0, CLEAR] > 0.95:
        if network.is_stale(look.node):
            return "its pings have stopped, and silence is no evidence"
        heard = memory["unheard"] < np.inf or network.fleet.evidence["sent"][look.node] > 0
        return "it looks healthy" if heard else "no ping results have come from it, and nothing points to a fault"
    if cause.node and reading.probability < reading.threshold:
        sent = "and a truck has been sent there" if open_dispatch(engine, cause.node) else "so any truck would go there"
        return f"the trouble is above it, at {cause.node}, {sent}"
    if held_back := engine.deciders.dispatcher.held_back(network, reading, look.now):
        return f"{held_back} ({odds})"
    if reading.probability >= reading.threshold:
        return f"{odds}, which will send one at the end of this step if it holds"
    rather = f"; it is more likely {cause.words}" if cause.kind not in ("none", "cut", "degraded", "silent") else ""
    rule = "the threshold is set at" if engine.policy.dispatch.threshold else "a truck is worth its cost from"
    return f"{odds}, and {rule} {_percent(reading.threshold)}{rather}"


def _causes(engine: Engine, look: _Look) -> list[Cause]:
    """They exclude each other. Damage counts as the cause whatever else is going on, since it is what needs a crew."""
    present, names = look.present, engine.topology.names
    damage, outage = look.reading.by_kind, present.belief[0, : len(Outage)]
    clear = min(outage[Outage.NONE], present.line[0, CLEAR])
    chances = [
        ("none", "nothing wrong", clear),
        ("cut", "damage that has cut it off", damage[Damage.CUT]),
        ("degraded", "damage that loses packets", damage[Damage.DEGRADED]),
        ("silent", "damage that pings do not show", damage[Damage.SILENT]),
        ("outage", _passing_outage(engine, look), outage[_PASSING].sum()),
        ("busy", "a busy link", outage[Outage.BUSY]),
        ("power", "a power cut, or a cause shared with other nodes", outage[Outage.UNPOWERED]),
        ("maintenance", "maintenance", outage[Outage.WORK]),
    ]
    causes = [Cause(kind, words, float(chance)) for kind, words, chance in chances]
    inherited = float(outage[Outage.NONE] - clear)
    for place in reversed(range(1, len(present.belief))):  # from the top, since trouble there hides any below
        name, share = names[look.path[place]], min(inherited, 1 - float(present.belief[place, 0]))
        causes.append(Cause("upstream", f"trouble at {name}", share, name))
        inherited -= share
    causes.append(Cause("congestion", "congestion in its region", inherited))
    named = (cause for cause in causes if cause.probability >= _WORTH_NAMING)
    return sorted(named, key=lambda cause: -cause.probability)


def _passing_outage(engine: Engine, look: _Look) -> str:
    words = "an outage that clears by itself"
    if look.present.belief[0, _PASSING].sum() < 0.5:
        return words
    _, outage = likeliest_state(engine.network.fleet, look.node, look.present)
    if outage not in _PASSING:
        return words
    minutes = getattr(engine.model.durations, outage.name.lower())
    return f"{words}, typically in another {reasons.duration(60 * minutes)}"


def _expected_calls(network: Network, look: _Look) -> float:
    fleet, step, now = network.fleet, network.policy.step_seconds, look.now
    starts = np.arange(now, now + HALF_HOUR, step).tolist()
    spans, evidence = network.windows_over(look.node, now, now + HALF_HOUR), np.zeros_like(fleet.evidence)
    evidence[look.path] = fleet.evidence[look.path]
    contexts, in_force = [], None
    for start in starts:
        if in_force != (in_force := [span for span in spans if span.start < start + step and span.end > start]):
            evidence["alert"], evidence["sched"] = network.cover(in_force)
            context = fleet.contexts(evidence)[look.path]
        contexts.append(context)
    rates = fleet.call_rates[CLEAR] + fault_call_rates(fleet, look.path, look.present, np.array(contexts))
    hours = np.array([network.rhythm(start) for start in starts]) * step / 3600
    return float(max(1, network.topology.behind[look.node]) * rates @ hours)


def _latest_episode(engine: Engine, look: _Look) -> Episode:
    """From the end of the last long calm, up to and with the step that is under way."""
    fleet, step, context = engine.network.fleet, engine.policy.step_seconds, int(look.present.context[0])
    per_plant, step_end = len(fleet.dynamics.transitions) // len(fleet.dynamics.plants), (look.now // step + 1) * step
    latest = row_so_far(step_end, look.reading.threshold, look.present, fleet.evidence[[look.node]], per_plant)
    rows: Records = np.concatenate([engine.trace.rows_of(engine.network.name_hash[look.node]), latest])
    rows = rows[np.flatnonzero(np.diff(rows["time"]) > _EPISODE_GAP_SECONDS).max(initial=-1) + 1 :]
    times = np.arange(step_end, rows["time"][0] - 1, -step)[:_LONGEST_EPISODE_STEPS][::-1]
    rows = rows[np.searchsorted(rows["time"], times)]
    quiet = (rows["time"] - times >= step)[:, None]
    listening = engine.network.rhythm(look.now) * step / 3600 * bool(engine.network.facts.callers)
    no_calls = np.exp(-fleet.call_rates * engine.topology.behind[look.node] * listening)
    return Episode(
        context=context - context % per_plant + rows["inputs"],
        storm=rows["storm"] > 0.5,
        pings=np.where(quiet, _QUIET_PINGS, rows["pings"]).astype(float),
        calls=np.where(quiet, no_calls, rows["calls"]).astype(float),
        message=np.where(quiet, no_calls * _QUIET_MESSAGE, rows["message"]).astype(float),
    )


def _odds(probability: float) -> float:
    return max(probability, _SUREST) / max(1 - probability, _SUREST)


def _percent(probability: float) -> str:
    return "under 1%" if probability < 0.005 else "over 99%" if probability > 0.995 else f"{probability:.0%}"
