"""The calls that faults bring: now, from the beliefs, and ahead, from the transitions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truckroll_models import hmm
from truckroll_models.arrays import Floats, Records, Singles
from truckroll_models.compiling import kernel
from truckroll_models.demand import tracker
from truckroll_models.demand.parameters import FIRST_CALLS
from truckroll_models.fleet.filtering import Fleet, over
from truckroll_models.fleet.model import Model
from truckroll_models.fleet.signs import MOMENTARY, as_bytes
from truckroll_models.fleet.states import BRANCH, NO_MAINS, OWN_DARK, OWN_LOSS, STATES, Cause, among
from truckroll_models.fleet.tree import Tree

# The kinds of service, each with its own rate of calls.
CLEAR, CONGESTED, SILENT, DEGRADED, DARK = range(KINDS := 5)
_RINGING_WITHOUT_MAINS = 0.15  # people without power know why they are offline
# Faults are counted by their age, in bins that double in length every other one. These are the bins' middles.
AGE_MINUTES = 60 * (2 ** (np.arange(0.5, 12) / 2) - 1) * (np.arange(12) > 0)

_AGES = len(AGE_MINUTES)
_MOST_APART = 500  # sites in trouble that are projected one by one
_QUIET = 0.98  # sites that are this sure to be healthy are projected in groups


def call_rates(model: Model) -> Floats:
    """All calls per subscriber and hour, at an average hour: the usual, then what each kind of service adds."""
    demand = model.demand
    return np.array(demand.rates) if demand.rates else np.array(FIRST_CALLS) / (1 - min(0.9, demand.repeats))


def rates_by_age(rates: Floats, fade_minutes: float) -> Floats:
    """What one subscriber adds to the calls an hour, in the shape of `Audience.in_trouble`."""
    return np.outer(rates * (np.arange(KINDS) != CLEAR), np.exp(-AGE_MINUTES / fade_minutes)).ravel()


class Projection(NamedTuple):
    upset: Floats  # [span]: the calls an hour that faults will add, at an average hour
    doubt: Floats  # [span, cause]: its standard deviation, for causes that are independent of each other
    worst: int | None  # the site that will bring the most calls at first


class Audience:
    """Who would ring about what."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.demand = fleet, fleet.model.demand
        self.subscribers = max(1.0, float(fleet.graph.subscribers.sum()))
        self.rates, self.params = call_rates(fleet.model), tracker.parameters(self.demand)
        self.usual_rate, self.rhythm = float(self.rates[CLEAR]), np.array(fleet.model.rhythm)
        self._by_age = rates_by_age(self.rates, self.demand.fade_minutes)
        # [whether it is a region, state, kind]: the share of subscribers who have each reason to ring.
        causes = [OWN_DARK, among(Cause.DEGRADED, Cause.INTERMITTENT), BRANCH, OWN_LOSS]
        self._kinds = np.array([np.eye(KINDS)[np.select(causes, [DARK, DEGRADED, SILENT, CONGESTED])]] * 2)
        self._kinds[0, NO_MAINS] = np.eye(KINDS)[DARK] * _RINGING_WITHOUT_MAINS
        self._kinds[1, [Cause.DEAF, Cause.TRANSIT]] = np.eye(KINDS)[[DARK, CONGESTED]]
        self._kinds[..., CLEAR] = 0

    def in_trouble(self) -> Floats:
        """The subscribers in trouble, by kind and then by the fault's age."""
        fleet, out = self.fleet, np.zeros((KINDS, _AGES))
        known = (fleet.beliefs.state, fleet.status, fleet.seen, fleet.graph.tree, fleet.graph.behind)
        _count(*known, self._kinds, fleet.now, out)
        return out.ravel()

    def upset(self) -> float:
        """The calls an hour that faults add, at an average hour."""
        return float(self.in_trouble().dot(self._by_age))

    def project(self, windows: Sequence[np.ndarray], in_force: Sequence[int], minutes: float) -> Projection:
        """For spans of so many minutes. In span `i`, `windows[in_force[i]]` are the signs `window` and `warned`."""
        fleet, graph = self.fleet, self.fleet.graph
        state, storm = fleet.beliefs.state, fleet.storm_at(slice(None))
        # Quiet sites with the same future are pooled, so that a long look at a large network stays quick.
        key = np.rint(2 * np.log2(storm + 1e-3)).astype(np.int64)
        for each in (fleet.signs["tier"], fleet.signs["plant"], *(3 * w + a + 7 * a[graph.region] for w, a in windows)):
            key = key * 1_000_003 + each  # a hash, which may overflow
        troubled = (state[:, 0] < _QUIET) & ~graph.is_cpe & ~fleet.status["hidden"]
        apart = np.where(troubled, np.arange(1, graph.vertices + 1), 0)
        if len(many := np.flatnonzero(troubled)) > _MOST_APART:  # the small ones go by their state and their age
            small = many[np.argsort(-graph.behind[many], kind="stable")[_MOST_APART:]]
            began = fleet.status["onset"][small]
            age = np.where(began > 0, 1 + np.rint(2 * np.log2(1 + np.maximum(0, fleet.now - began) / 600)), 0)
            apart[small] = -1 - state[small].argmax(axis=1) - STATES * age.astype(np.int64)
        key = key * (graph.vertices + 100 * STATES) + apart
        _, chosen, group = np.unique(key, return_index=True, return_inverse=True)
        belief, weight, square = _pool(state, fleet.status, graph.tree, graph.behind, group, len(chosen))

        mean, second = self.rates_ahead(chosen, belief, storm[chosen], windows, in_force, minutes)
        ahead = (np.arange(len(in_force)) + 0.5)[:, None] * minutes
        onset = fleet.status["onset"][chosen]
        fade = np.exp(-np.where(onset > 0, (fleet.now - onset) / 60 + ahead, ahead / 2) / self.demand.fade_minutes)
        upset, named = weight * mean * fade, troubled[chosen] & (chosen < graph.sites)
        worst = int(np.argmax(upset[0] * named))
        return Projection(
            np.minimum(upset.sum(axis=1), self.subscribers * self.rates[1:].max()),
            np.sqrt(square * np.maximum(0, second - mean**2)) * fade,
            int(chosen[worst]) if named[worst] else None,
        )

    def rates_ahead(
        self,
        vertices: np.ndarray,
        belief: np.ndarray,
        storm: Floats,
        windows: Sequence[np.ndarray],
        in_force: Sequence[int],
        minutes: float,
    ) -> Floats:
        """[mean or mean square, span, vertex] of the calls per subscriber and hour that a fault of its own will add."""
        parameters, regions = self.fleet.parameters, self.fleet.graph.region[vertices]
        steps, rate = max(1, round(minutes / parameters.minutes)), (self._kinds @ self.rates)[1 * (vertices == regions)]
        signs, weather, plans = self.fleet.signs[vertices], np.linalg.matrix_power(parameters.weather, steps), []
        for name in MOMENTARY:
            signs[name] = 0
        for window, warned in windows:
            signs["window"], signs["warned"] = window[vertices], warned[vertices]
            signs["warned_alone"] = warned[vertices] > warned[regions]
            slots = parameters.moves.slots(as_bytes(signs))[:, 0]
            moves, slots = over(parameters.moves.chances, slots, steps)
            side_by_side = moves.reshape(-1, STATES, 2 * STATES).astype(float)
            plans.append((side_by_side, slots, *weather[warned[regions], :, 1].T))
        beliefs = [belief]
        for index in in_force:
            moves, slots, begins, stays = plans[index]
            storm, both = begins + (stays - begins) * storm, hmm.predict(beliefs[-1], moves, slots)
            beliefs.append(both[:, :STATES] + storm[:, None] * (both[:, STATES:] - both[:, :STATES]))
        at_edges = np.einsum("tvs,mvs->mtv", np.array(beliefs), np.array([rate, rate**2]))
        return np.asarray((at_edges[:, 1:] + at_edges[:, :-1]) / 2)


@kernel
def _reached(status: Records, tree: Tree, behind: Floats, v: int) -> float:
    """Whom a fault at the vertex would upset. A device is mostly dark because it is off, and the root is the prober."""
    return 0.0 if status[v].hidden or tree.detached[v] or tree.parent[v] < 0 else float(behind[v])


@kernel
def _count(
    state: Singles, status: Records, seen: Records, tree: Tree, behind: Floats, kinds: Floats, now: float, out: Floats
) -> None:
    mass = np.zeros((2, _AGES, STATES))
    for v in range(len(state)):
        me, reached, region = status[v], _reached(status, tree, behind, v), int(v >= tree.sites)
        age = min(_AGES - 1, int(2 * math.log2(1 + max(0.0, now - me.onset) / 3600))) if me.onset else 0
        for s in range(STATES):
            mass[region, age, s] += reached * state[v, s]
        for s in range(STATES if seen[v].offline > 0 and reached else 0):
            if BRANCH[s]:  # where it is counted, those who are offline are the ones who ring
                mass[0, age, s] -= reached * state[v, s]
                out[DARK, age] += seen[v].offline * state[v, s]
    for region in range(2):
        for age in range(_AGES):
            for s in range(1, STATES):
                for kind in range(KINDS):
                    out[kind, age] += mass[region, age, s] * kinds[region, s, kind]


@kernel
def _pool(
    state: Singles, status: Records, tree: Tree, behind: Floats, group: np.ndarray, groups: int
) -> tuple[Floats, Floats, Floats]:
    """For each group its mean belief, its subscribers, and the sum of their squares by vertex."""
    pooled, weight, square = np.zeros((groups, STATES)), np.zeros(groups), np.zeros(groups)
    for v in range(len(state)):
        reached = _reached(status, tree, behind, v) + 1e-9
        weight[group[v]] += reached
        square[group[v]] += reached**2
        for s in range(STATES):
            pooled[group[v], s] += (state[v, s] - pooled[group[v], s]) * reached / weight[group[v]]
    return pooled, weight, square
