"""Answers about one node, for the API and the console. Asking changes nothing."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from truckroll.decisions import Dispatch
from truckroll.engine import candidates, causes, reasons
from truckroll.engine.candidates import Candidate
from truckroll.engine.clock import HALF_HOUR
from truckroll.engine.core import Engine
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.reasons import Wording
from truckroll.engine.trace import unpacked
from truckroll.events import utc
from truckroll_models.arrays import Singles
from truckroll_models.fleet import outlook
from truckroll_models.fleet.detectors.base import PART
from truckroll_models.fleet.explaining import Episode, own_likelihood, quiet_steps
from truckroll_models.fleet.signs import SIGNS
from truckroll_models.fleet.states import BRANCH, CLEAR, CONDITION_OF, CUTS, DARK, IN_OUTAGE, OWN_DARK, among
from truckroll_models.fleet.states import Cause as State

_EPISODE_GAP_SECONDS = 2 * 3600
_LONGEST_EPISODE_STEPS = 2880
_QUIET_LEAD_SECONDS = 3600  # damage that shows nothing may have begun before the first symptom
_WORTH_NAMING = 0.005
_NEGLIGIBLE_ODDS = 1e-2  # the ratio of two that are smaller is noise
_SUREST = 1e-6  # odds are cut off here, so that their ratios stay finite
_DAMAGES = (
    ("cut", CUTS, "damage that has cut it off"),
    ("degraded", among(State.DEGRADED, State.INTERMITTENT), "damage that loses packets"),
    ("silent", BRANCH, "damage that pings do not show"),
)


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
    to: str | None = None  # the other end, if that is a span


class Influence(Struct):
    """What one kind of evidence has done to the chance of damage."""

    evidence: str
    damage_probability_without: float
    odds_factor: float


class Explanation(Struct):
    causes: list[Cause]  # the most probable first
    since: datetime | None
    influences: list[Influence]  # the strongest first


class _Question(NamedTuple):
    site: int
    now: float
    belief: Singles
    found: Candidate

    @classmethod
    def about(cls, engine: Engine, name: str) -> "_Question":
        network, site, now = engine.network, engine.network.site_index[name], engine.now or 0
        belief = network.fleet.with_callers_so_far(site)
        return cls(site, now, belief, candidates.for_site(network, site, belief))


def node_report(engine: Engine, name: str) -> NodeReport:
    """As of the last step, and the calls since. Raises KeyError."""
    network, asked = engine.network, _Question.about(engine, name)
    node, belief, dispatch = asked.site, asked.belief, open_dispatch(engine, name)
    calls, mutes = _expected_calls(network, asked), network.facts.muted_until
    muted_until = max(mutes.get(above, 0) for above in network.names_above(node))
    inherited = network.fleet.beliefs.line[node, DARK] - belief @ OWN_DARK
    return NodeReport(
        node=name,
        parent=engine.topology.nodes[node].parent,
        subscribers=round(engine.topology.behind[node]),
        damage_probability=asked.found.probability,
        outage_probability=float(np.clip(belief @ IN_OUTAGE + inherited, 0, 1)),
        call_probability=float(-np.expm1(-calls)),
        expected_calls=calls,
        threshold=asked.found.threshold,
        usual_loss=float(network.fleet.watch.pings.usual[node]),
        stale=bool(is_stale(network.fleet.seen[node], network.fleet.now)),
        muted_until=utc(muted_until) if muted_until > asked.now else None,
        dispatch=dispatch,
        verdict=f"A truck was sent: {dispatch.reason.removesuffix('.')}."
        if dispatch
        else f"No truck: {_why_not(engine, asked)}.",
    )


def open_dispatch(engine: Engine, name: str) -> Dispatch | None:
    """Its own, or the one that it shares with others."""
    shared = (subject for subject, job in engine.deciders.dispatcher.jobs.items() if name in job.members)
    decisions = engine.deciders.ledger.open
    dispatch = decisions.get(f"dispatch/{name}") or decisions.get(next(shared, ""))
    return dispatch if isinstance(dispatch, Dispatch) else None


def why_no_truck(engine: Engine, name: str) -> tuple[Candidate, str]:
    """The heart of a report, at a fraction of its cost. Raises KeyError."""
    asked = _Question.about(engine, name)
    return asked.found, _why_not(engine, asked)


def explain(engine: Engine, name: str) -> Explanation:
    """Raises KeyError."""
    asked, parameters = _Question.about(engine, name), engine.network.fleet.parameters
    (found, culprit), episode = _causes(engine, asked), _latest_episode(engine, asked)
    since = None
    if found[0].node and culprit:
        above = _Question.about(engine, culprit)
        since = _since(engine, above, _latest_episode(engine, above))
    elif found[0].kind not in ("none", "congestion", "prober"):
        since = _since(engine, asked, episode)
    # The episode is retold from a coarser record than the live belief saw, so only its ratios are used.
    odds = {kind: _odds(probability) for kind, probability in episode.damage_without(parameters).items()}
    whole, live = odds.pop("all"), _odds(asked.found.probability)
    error = max(whole, _NEGLIGIBLE_ODDS) / max(live, _NEGLIGIBLE_ODDS)
    if engine.network.fleet.storm_at(asked.site) > 0.05:  # the episode takes a doubtful storm for sure, or for none
        odds["weather"] *= error
    influences = [Influence(kind, 1 / (1 + error / without), whole / without) for kind, without in odds.items()]
    influences.sort(key=lambda influence: -abs(np.log(influence.odds_factor)))
    return Explanation(found, since, influences)


def _since(engine: Engine, asked: _Question, episode: Episode) -> datetime:
    """For a site that is in trouble: when it was first seen or, if it is only believed, most likely began."""
    fleet = engine.network.fleet
    steps = episode.steps_in_trouble(fleet.parameters) or len(episode.signs)
    believed = fleet.now - steps * 60 * fleet.parameters.minutes
    return utc(float(fleet.seen["out_since"][asked.site] or fleet.seen["began"][asked.site] or believed))


def _why_not(engine: Engine, asked: _Question) -> str:
    network, fleet, site = engine.network, engine.network.fleet, asked.site
    seen, (likeliest, culprit) = fleet.seen[site], _causes(engine, asked)
    is_quiet = not (seen["depth"] or fleet.watch.pings.dark_since(site) or seen["no_mains_since"])
    if is_quiet and asked.belief[State.NONE] > 0.95 and fleet.beliefs.line[site, CLEAR] > 0.95:
        if is_stale(seen, fleet.now):
            return "its pings have stopped, and silence is no evidence"
        heard = seen["heard_at"] or fleet.watch.pings.newest[site]
        return "it looks healthy" if heard else "no ping results have come from it, and nothing points to a fault"
    if culprit and (likeliest[0].node or fleet.status["hidden"][site]):
        sent = "and a truck has been sent there" if open_dispatch(engine, culprit) else "so any truck would go there"
        return f"the trouble is above it, at {reasons.title(culprit)}, {sent}"
    if fleet.watch.mains.lost_since[site] and seen["depth"] < PART:
        empty_at = float(fleet.watch.mains.empty_at[site])
        lasts = f" until about {Wording(network, asked.now).time(empty_at)}" if empty_at > asked.now else ""
        return f"it has lost mains, and runs on its battery{lasts}"
    if likeliest[0].kind in ("congestion", "prober"):
        return f"it is more likely {likeliest[0].words}"
    return causes.why_no_truck(Wording(network, asked.now), engine.deciders.dispatcher, site, asked.belief).why


def _causes(engine: Engine, asked: _Question) -> tuple[list[Cause], str | None]:
    """They exclude each other. Also the likeliest culprit above."""
    network, (state, line, _, _), belief = engine.network, engine.network.fleet.beliefs, asked.belief
    above, clear = (
        network.fleet.graph.tree.path_to(asked.site)[:0:-1],
        float(min(belief[State.NONE], line[asked.site, CLEAR])),
    )
    found = [Cause("none", "nothing wrong", clear)]
    found += [Cause(kind, words, float(belief @ states)) for kind, states, words, *_ in (*_DAMAGES, *causes.HARMLESS)]
    inherited, culprit = float(belief[State.NONE]) - clear, None
    found.append(Cause("prober", "the prober's link", blind := min(inherited, float(state[-1, State.BLIND]))))
    # Trouble at the top hides any below.
    for site in (vertex for vertex in above if vertex < network.fleet.graph.sites):
        name, handed = network.site_names[site], float(state[site] @ (CONDITION_OF != CLEAR))
        share = min(inherited - blind, handed)
        found.append(Cause("upstream", f"trouble at {reasons.title(name)}", share, *name.split("\n")))
        inherited, culprit = inherited - share, culprit or (name if handed > 0.5 else None)
    found.append(Cause("congestion", "congestion in its region", inherited - blind))
    return sorted((each for each in found if each.probability >= _WORTH_NAMING), key=lambda c: -c.probability), culprit


def _expected_calls(network: LiveNetwork, asked: _Question) -> float:
    fleet, audience = network.fleet, network.audience
    step, path = 60 * fleet.parameters.minutes, np.array(fleet.graph.tree.path_to(asked.site))
    starts = np.arange(asked.now, asked.now + HALF_HOUR, step)
    beliefs = np.vstack([asked.belief, fleet.beliefs.state[path[1:]]])
    ahead = network.windows_ahead(starts, step, network.windows_over(asked.site, asked.now, asked.now + HALF_HOUR))
    faults = audience.rates_ahead(path, beliefs, fleet.storm_at(path), *ahead, step / 60)[0].sum(axis=1)
    hours = np.array([network.rhythm(start) for start in starts.tolist()]) * step / 3600
    rates = audience.usual_rate + np.minimum(faults, audience.rates[outlook.DARK])
    return float(max(1, network.topology.behind[asked.site]) * rates @ hours)


def _latest_episode(engine: Engine, asked: _Question) -> Episode:
    """From the end of the last long calm up to the last step. A step that left no row was as quiet as can be."""
    network, fleet = engine.network, engine.network.fleet
    step, rows = 60 * fleet.parameters.minutes, engine.trace.rows_of(network.name_hash[asked.site])
    rows = rows[np.flatnonzero(np.diff(rows["time"], append=fleet.now) > _EPISODE_GAP_SECONDS).max(initial=-1) + 1 :]
    start = rows["time"].min(initial=fleet.now) - _QUIET_LEAD_SECONDS
    times = np.arange(fleet.now, start - 1, -step)[:_LONGEST_EPISODE_STEPS][::-1]
    signs = quiet_steps(fleet.signs[asked.site], bool(fleet.seen["pinged"][asked.site]), len(times))
    sources, storm = np.zeros(len(times), np.uint8), np.zeros(len(times), bool)
    message, rows = own_likelihood(fleet.parameters, signs), rows[rows["time"] >= times[0]]
    places = np.searchsorted(times, rows["time"]).clip(max=len(times) - 1)
    signs[places], sources[places] = np.ascontiguousarray(rows["signs"]).view(SIGNS)[:, 0], rows["sources"]
    storm[places], message[places] = rows["storm"] > 0.5, unpacked(rows["message"])
    signs["plant"] = fleet.signs["plant"][asked.site]
    return Episode(signs, sources, storm, message)


def _odds(probability: float) -> float:
    return max(probability, _SUREST) / max(1 - probability, _SUREST)
