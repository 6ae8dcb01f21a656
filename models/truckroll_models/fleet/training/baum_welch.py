"""Durations and signal rates from expected counts.

Each estimate starts from a few made-up observations at its default, so that little history leaves it there. The bounds
keep each state to its meaning.
"""

from math import log

import numpy as np
from msgspec.structs import astuple, replace
from numpy.typing import NDArray
from scipy.optimize import minimize

from truckroll_models import hmm
from truckroll_models.fleet.dynamics import Dynamics
from truckroll_models.fleet.model import Calls, Durations, Loss, Regions
from truckroll_models.fleet.signals import Floats, Records, weigh_pings
from truckroll_models.fleet.states import (
    CLEAR,
    CONDITION_OF,
    CONDITIONS,
    CONGESTED,
    DAMAGE_OF,
    DARK,
    DEGRADED,
    PING_PATTERNS,
    REGION_STATES,
    SILENT,
    STATES,
    TOTAL_LOSS,
    Congestion,
    Damage,
    Outage,
    Sched,
    Tier,
)
from truckroll_models.fleet.training.survey import Survey

_PRIOR_SPELLS = 3
_PRIOR_CALLERS = 10
_LOSS_PRIOR = 20  # on the squared log of each change; strong, as the sample's weights overstate what it knows
_LOSS_BOUNDS = {
    "usual_shape": (0.3, 10),
    "shared": (0.05, 0.5),
    "shared_shape": (0.3, 10),
    "own": (0.12, 0.6),
    "own_shape": (1, 10),
    "outliers": (2e-4, 0.05),
}
_WRONG_LABEL = 0.02
_FRESH_SECONDS = 4 * 3600  # callers give up, and what matters is the rate while a truck is still undecided

# Likelihood columns: the condition, and then the same for the damaged states.
_COLUMNS = (CONDITION_OF + CONDITIONS * (DAMAGE_OF != Damage.NONE)).astype(np.int32)
_BY_LABEL = np.repeat([[1, 1], [_WRONG_LABEL, 1], [1, _WRONG_LABEL]], CONDITIONS, axis=1)
_MOSTLY_HEALTHY = np.append(1, np.full(STATES - 1, 1e-5)) / (1 + (STATES - 1) * 1e-5)


def _starts(episodes: Records) -> NDArray[np.intp]:
    return np.flatnonzero((np.diff(episodes["node"], prepend=-1) != 0) | (np.diff(episodes["step"], prepend=-1) != 1))


def expect(found: Survey, dynamics: Dynamics) -> tuple[Floats, Floats]:
    """The expected transitions, and each episode step's posterior over its own condition.

    The axes of the first are plant, the `INPUTS`, storm, damage and outage before, and damage and outage after.
    """
    episodes, counts, posteriors = found.episodes, np.zeros_like(dynamics.square), np.zeros((0, STATES))
    if len(episodes):
        likelihoods = (np.tile(episodes["message"], 2) + 1e-30) * _BY_LABEL[episodes["label"]]
        lengths = np.diff(_starts(episodes), append=len(episodes))
        inputs = np.ascontiguousarray(episodes["input"])
        smoothed = hmm.expected_counts(_MOSTLY_HEALTHY, dynamics.square, likelihoods, inputs, lengths, _COLUMNS)
        counts, posteriors = smoothed.transitions, smoothed.posteriors
    counts[:, 0, 0] += found.quiet
    # Without calls, silent damage has come and gone unseen.
    silent, unseen = Damage.SILENT * len(Outage), 1 - found.steps_with_calls / max(1, found.steps)
    counts[:, 0, silent] += unseen * found.quiet * dynamics.square[:, 0, silent]
    by_state = (len(Damage), len(Outage))
    return counts.reshape(*dynamics.shape, 2, *by_state, *by_state), posteriors @ np.eye(CONDITIONS)[CONDITION_OF]


def _mean_minutes(steps: float, endings: float, default: float, minutes: float, bounds: tuple[float, float]) -> float:
    steps, endings = steps + _PRIOR_SPELLS / -np.expm1(-minutes / default), endings + _PRIOR_SPELLS
    return float(np.clip(-minutes / np.log1p(-min(endings / steps, 0.999999)), *bounds))


def durations(counts: Floats, minutes: float) -> Durations:
    counts = counts[:, [Tier.LEAF, Tier.TRUNK]].sum(axis=(0, 1, 4, 5))  # by sched, mains, before and after
    damage, outage, default = counts.sum(axis=(0, 1, 3, 5)), counts[:, 0].sum(axis=(1, 3)), Durations()

    def spell(name: str, moves: Floats, ending: int, low: float, high: float) -> tuple[str, float]:
        return name, _mean_minutes(moves.sum(), moves[ending], getattr(default, name), minutes, (low, high))

    anywhere, in_window = outage.sum(axis=0), outage[Sched.ABOVE] + outage[Sched.HERE]
    spells = [
        spell("damage", damage[1:].sum(axis=0), Damage.NONE, 180, 4320),
        spell("busy", outage[Sched.NONE, Outage.BUSY], Outage.NONE, 1, 120),
        spell("brief", anywhere[Outage.BRIEF], Outage.NONE, 0.3, 5),
        spell("medium", anywhere[Outage.MEDIUM], Outage.NONE, 5, 15),
        spell("long", anywhere[Outage.LONG], Outage.NONE, 18, 90),
        spell("work", in_window[Outage.WORK], Outage.NONE, 10, 480),
        spell("overrun", outage[Sched.NONE, Outage.WORK], Outage.NONE, 15, 60),
        spell("until_work", outage[Sched.HERE, Outage.NONE], Outage.WORK, 30, 2000),
        spell("until_work_below", outage[Sched.ABOVE, Outage.NONE], Outage.WORK, 30, 5000),
        spell("until_lossy_work", in_window[Outage.NONE], Outage.BUSY, 100, 20_000),
    ]
    return Durations(**dict(spells))


def regions(found: Survey, dynamics: Dynamics, minutes: float) -> Regions:
    default = Regions()
    if not found.steps:
        return default
    likelihoods = np.concatenate(found.region_likelihoods).transpose(1, 0, 2).reshape(-1, REGION_STATES)
    alerts = np.concatenate(found.region_alerts).T.ravel()
    lengths = np.full(len(alerts) // found.steps, found.steps)
    initial = dynamics.region_transitions[0, 0] * 0.99 + 0.01 / REGION_STATES
    counts = hmm.expected_counts(initial, dynamics.region_transitions, likelihoods, alerts, lengths).transitions
    counts = counts.reshape(2, 2, len(Congestion), 2, len(Congestion))
    weather, congestion = counts.sum(axis=(2, 4)), counts.sum(axis=(0, 1, 3))
    spells = {
        "until_storm": (weather[0, 0], 1),
        "storm": (weather[0, 1], 0),
        "until_storm_in_alert": (weather[1, 0], 1),
        "storm_in_alert": (weather[1, 1], 0),
        "until_transit_congestion": (congestion[Congestion.NONE], Congestion.TRANSIT),
        "until_shared_congestion": (congestion[Congestion.NONE], Congestion.SHARED),
        "congestion": (congestion[1:].sum(axis=0), Congestion.NONE),
    }
    learned = {}
    for name, (moves, ending) in spells.items():
        usual = getattr(default, name)
        learned[name] = _mean_minutes(moves.sum(), moves[ending], usual, minutes, (usual / 10, usual * 10))
    return Regions(**learned)


def loss(found: Survey) -> Loss:
    """The loss distributions have no closed form to fit, so the expected log-likelihood is climbed."""
    default = Loss()
    if not found.pings:
        return default
    evidence, memory, weights = (np.concatenate(parts) for parts in zip(*found.pings, strict=True))
    fits, centre = np.empty((len(evidence), PING_PATTERNS)), np.log([getattr(default, name) for name in _LOSS_BOUNDS])

    def as_loss(logs: Floats) -> Loss:
        return replace(default, **dict(zip(_LOSS_BOUNDS, np.exp(logs).tolist(), strict=True)))

    def surprise(logs: Floats) -> float:
        weigh_pings(evidence, memory, astuple(as_loss(logs)), fits)
        return float(_LOSS_PRIOR * np.sum((logs - centre) ** 2) - np.sum(weights * np.log(fits[:, :TOTAL_LOSS])))

    bounds = [(log(low), log(high)) for low, high in _LOSS_BOUNDS.values()]
    return as_loss(minimize(surprise, centre, method="L-BFGS-B", bounds=bounds, options={"maxiter": 15, "eps": 1e-5}).x)


def calls(found: Survey, posteriors: Floats) -> Calls:
    episodes, starts = found.episodes, _starts(found.episodes)
    began = np.repeat(episodes["time"][starts], np.diff(starts, append=len(episodes)))
    own = posteriors.T @ (episodes["calls"] * (episodes["time"] - began < _FRESH_SECONDS)[:, None])
    callers, hours = (own + found.calls).T
    default = np.array(astuple(Calls()))
    usual = (callers[CLEAR] + _PRIOR_CALLERS) / (hours[CLEAR] + _PRIOR_CALLERS / default[CLEAR])
    rates = (callers + _PRIOR_CALLERS) / (hours + _PRIOR_CALLERS / (default + usual)) - usual
    dark = max(rates[DARK], 10 * usual)
    rates[[SILENT, DEGRADED]] = np.clip(rates[[SILENT, DEGRADED]], 0.2 * dark, dark)
    rates[[CLEAR, CONGESTED, DARK]] = usual, np.clip(rates[CONGESTED], 0.01 * dark, 0.2 * dark), dark
    return Calls(*rates.tolist())
