"""What the beliefs imply for the time ahead."""

import numpy as np
from numpy.typing import NDArray

from truckroll_models import hmm
from truckroll_models.fleet.filtering import Fleet, Posterior
from truckroll_models.fleet.signals import Floats
from truckroll_models.fleet.states import (
    CLEAR,
    CONDITION_OF,
    CONGESTED,
    CONGESTION_OF,
    DARK,
    DEGRADED,
    STATES,
    STORM_OF,
    Congestion,
    Tier,
)


def lasting_onsets(
    fleet: Fleet, after: Posterior, region: int | None, dark: bool, age: float, minutes: float, at_least: float
) -> float:
    """How many nodes would by chance have gone dark (or lossy) in a span of `minutes` that ended `age` minutes ago,
    and still be so. `at_least` is a floor for the whole fleet's onsets a minute."""
    nodes, transitions = fleet.tree.nodes, fleet.dynamics.transitions
    counted = fleet.tier != Tier.CPE
    scope = counted if region is None else counted & (fleet.region[:nodes] == region)
    context, storm = after.context[:nodes][scope], (after.region_belief @ STORM_OF)[fleet.region[:nodes][scope]]
    weights = [np.bincount(context, share, len(transitions)) for share in (1 - storm, storm)]
    troubled = np.isin(CONDITION_OF, DARK if dark else (CONGESTED, DEGRADED))
    onsets = troubled * (weights[0] @ transitions[:, 0, :STATES] + weights[1] @ transitions[:, 0, STATES:])
    onsets *= max(1, at_least * fleet.minutes * scope.sum() / counted.sum() / onsets.sum())
    ages = (age + np.arange(0, minutes, fleet.minutes)) / fleet.minutes - 1
    return float(onsets @ (np.diag(transitions[0]) ** ages[:, None]).sum(axis=0))


def fault_call_rates(fleet: Fleet, path: list[int], now: Posterior, context: NDArray[np.int32]) -> Floats:
    """For each coming step, the calls per subscriber and hour that faults on a node's path will bring.

    `path` and `now` are from `Fleet.peek`, and `context[step, vertex]` has the inputs to come.
    """
    nodes, dynamics = len(now.belief), fleet.dynamics
    region = [path.index(fleet.tree.nodes + fleet.region[node]) - nodes for node in path[:nodes]]
    extra = np.where(np.arange(len(fleet.call_rates)) == CLEAR, 0, fleet.call_rates)
    belief, region_belief, rates = now.belief, now.region_belief, []
    for inputs in context:
        congested = region_belief @ (CONGESTION_OF != Congestion.NONE)
        rates.append(min(extra[DARK], (belief @ extra[CONDITION_OF]).sum() + congested.sum() * extra[CONGESTED]))
        region_belief = hmm.predict(region_belief, dynamics.region_transitions, inputs[nodes:])
        storm = (region_belief @ STORM_OF)[region, None]
        calm_next, storm_next = np.split(hmm.predict(belief, dynamics.transitions, inputs[:nodes]), 2, axis=1)
        belief = (1 - storm) * calm_next + storm * storm_next
    return np.array(rates)
