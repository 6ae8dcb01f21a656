"""When to stop waiting and send the truck.

Waiting a minute more costs `p * c`, where `p` is P(Damage) and `c` what the damage costs subscribers a minute. If
there is no damage, that minute reveals it with some chance `k`, which saves the truck: `(1 - p) * k * truck`. So the
truck goes when the odds of damage reach `k * truck / c`. For a dark node `k` is mostly the chance that it comes back by
itself. That only falls while the odds only rise, so looking one step ahead is the best rule there is.

Further readings can reveal it too. Their part of `k` is the squared Hellinger distance between the next symbol's
distributions with damage and without.

Small probabilities are the model's least reliable, and no NOC would trust a truck that rests on one, so the threshold
has a floor. Where the model is wrong, that floor or odds that have stopped rising could make a wait endless. So the
truck also goes once the wait so far is expected to have cost as much as the truck, which is the rule of ski rental.
"""

from typing import NamedTuple

import numpy as np

from truckroll_models.arrays import Floats, Indices, Records, Singles
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.calls import RANG_MINUTES, exposure
from truckroll_models.fleet.detectors.counts import CLEARLY_GONE
from truckroll_models.fleet.detectors.habits import AGES
from truckroll_models.fleet.filtering import Fleet, over
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER
from truckroll_models.fleet.signs import COLUMN, MOMENTARY, as_bytes
from truckroll_models.fleet.states import BRANCH, CLEAR, CUTS, DAMAGED, STATES, TROUBLED, Cause, among

_FLOOR, _LAST_FLOOR = 0.2, 0.05
_CEILING = 0.995  # which keeps tiny nodes served
# The share of subscribers who suffer from each damage, where they are not counted.
_AFFECTED = np.select([CUTS, among(Cause.FAINT)], [1, 0.2], 0.5)
_LOOK_AHEAD_MINUTES, _LONGEST_WAIT_MINUTES = 5, 720

_INTERMITTENT, _DROPPED = int(Cause.INTERMITTENT), int(Cause.DROPPED)
_LOSS, _COUNT, _FLUTTER, _LEVEL, _WOBBLE = (NUMBER[name] for name in ("loss", "count", "flutter", "level", "wobble"))
_MORE_LOSS, _MORE_LEVEL, _SHORTFALL, _CALLERS = (NUMBER[n] for n in ("more_loss", "more_level", "shortfall", "callers"))
_EXPOSURE = COLUMN["exposure"]
_EACH_MINUTE = np.array(
    [name in ("callers", "their_callers", "company", "kin", "fate", "stragglers") for name in NUMBER]
)


class Stakes(NamedTuple):
    """For each of some sites."""

    saving: Floats  # what an hour's wait saves in trucks, if there is no damage
    cost_per_hour: Floats  # what it costs, if there is
    truck_per_hour: Floats  # the cost of a truck, spread over the time that its outage has lasted

    def of(self, places: np.ndarray | slice) -> "Stakes":
        return Stakes(self.saving[places], self.cost_per_hour[places], self.truck_per_hour[places])

    @property
    def threshold(self) -> Floats:
        """On P(Damage)."""
        cost = self.cost_per_hour + 1e-30
        looking_ahead = np.minimum(_CEILING, np.maximum(_FLOOR, self.saving / (self.saving + cost)))
        return np.minimum(looking_ahead, np.maximum(_LAST_FLOOR, self.truck_per_hour / cost))


def stakes(fleet: Fleet, sites: Indices, belief: Singles, worth: Floats, truck: float) -> Stakes:
    """`belief` has a row for each site. `worth` is what an hour without service costs, by vertex."""
    parameters, watch, signs = fleet.parameters, fleet.watch, as_bytes(fleet.signs)[sites]
    sources = (watch.pings.memory, watch.counts.memory, watch.levels.memory, watch.calls.audience, fleet.graph.behind)
    paces = _ask_all(signs, sites, *sources, watch.calls.ringing_minutes, parameters.minutes, fleet.now)
    slots, said = parameters.moves.slots(signs)[:, 0], parameters.symbols.slots(signs)
    tables = (parameters.moves.chances, slots, parameters.symbols.chances, said, LOOKS, paces)
    revealed, affected = _stakes(sites, belief, *tables, fleet.seen, fleet.graph.behind, parameters.minutes)
    # Those in company wait for what a first truck finds, and those without mains for its return.
    has_power = (fleet.seen["no_mains_since"][sites] == 0) | (watch.mains.empty_at[sites] > fleet.now)
    is_unexplained = (fleet.seen["circle"][sites] < 0) & has_power
    since = fleet.seen["out_since"][sites] * is_unexplained
    hours_out = (1 + (fleet.now - since) * (since > 0)) / 3600
    return Stakes(60 * truck * revealed, worth[sites] * affected, truck / hours_out)


def minutes_to_wait(fleet: Fleet, site: int, stake: Stakes) -> float | None:
    """About how long until the site's truck is due, if its symptom lasts and nothing else is learned."""
    parameters, belief = fleet.parameters, fleet.beliefs.state[site].astype(float)
    signs, possible = np.repeat(fleet.signs[site : site + 1], len(AGES)), (belief > 1e-4) & TROUBLED
    signs["age"], signs[list(MOMENTARY)] = 1 + np.arange(len(AGES)), 0
    slots = parameters.moves.slots(as_bytes(signs))[:, 0]
    moves, slots = over(parameters.moves.chances, slots, max(1, round(_LOOK_AHEAD_MINUTES / parameters.minutes)))
    age, hazard = (fleet.now - fleet.seen["began"][site]) / 60, None
    for waited in range(0, _LONGEST_WAIT_MINUTES if fleet.seen["began"][site] else 0, _LOOK_AHEAD_MINUTES):
        step = moves[slots[np.searchsorted(AGES, age + waited, "right") - 1], ::2]
        harmless = belief * possible * ~DAMAGED
        ending = harmless @ step[:, Cause.NONE] / (harmless.sum() + 1e-30) + 1e-9
        hazard = hazard or ending
        truck_per_hour = stake.truck_per_hour * (age + 1) / (age + 1 + waited)
        if belief @ DAMAGED >= Stakes(stake.saving * ending / hazard, stake.cost_per_hour, truck_per_hour).threshold:
            return waited
        belief = belief @ step * possible
        belief /= belief.sum() + 1e-30
    return None


@inlined
def _pace(memory: np.record, now: float) -> float:
    """Results that have stopped are likely to stay away for as long again."""
    return float(max(memory.interval, (now - memory.heard_at) / 60) * (memory.interval > 0))


@kernel
def _ask_all(
    signs: np.ndarray,
    sites: Indices,
    pings: Records,
    counts: Records,
    levels: Records,
    audience: Floats,
    behind: Floats,
    ringing_minutes: float,
    step: float,
    now: float,
) -> Floats:
    """Marks the symbols that are due at some time as spoken, and returns the minutes between them, or 0."""
    paces = np.zeros((len(sites), len(_EACH_MINUTE)))
    for i, v in enumerate(sites):
        paces[i, _MORE_LOSS if pings[v].lossy_since else _LOSS] = _pace(pings[v], now) * pings[v].answered
        paces[i, _COUNT if counts[v].symbol < CLEARLY_GONE else _SHORTFALL] = _pace(counts[v], now)
        paces[i, _FLUTTER] = _pace(counts[v], now) * (counts[v].symbol <= CLEARLY_GONE)
        between_looks = max(5.0, _pace(levels[v], now)) * (levels[v].looks > 0)
        paces[i, _MORE_LEVEL if levels[v].fallen_since else _LEVEL] = between_looks
        paces[i, _WOBBLE] = between_looks * (levels[v].wobble > 0)
        if ringing_minutes and not audience[v]:  # a trunk's callers are booked to its children
            signs[i, _CALLERS], signs[i, _EXPOSURE] = 1, exposure(behind[v] * ringing_minutes)
        for t in range(len(_EACH_MINUTE)):
            paces[i, t] += step * (_EACH_MINUTE[t] and signs[i, t] > 0)
            signs[i, t] = paces[i, t] > 0
    return paces


@inlined
def _split_by_damage(belief: Singles, given: Floats) -> None:
    harmless = damaged = 0.0
    for s in range(STATES):
        given[0, s], given[1, s] = (belief[s] + 1e-30) * (not DAMAGED[s]), (belief[s] + 1e-30) * DAMAGED[s]
        harmless, damaged = harmless + given[0, s], damaged + given[1, s]
    for s in range(STATES):
        given[0, s], given[1, s] = given[0, s] / harmless, given[1, s] / damaged


@inlined
def _hellinger(given: Floats, looks: Indices, chances: Singles, by_look: Floats) -> float:
    """The squared Hellinger distance between a symbol's distributions with damage and without."""
    by_look[:] = distance = 0.0
    for s in range(STATES):
        by_look[0, np.uint32(looks[s])] += given[0, s]
        by_look[1, np.uint32(looks[s])] += given[1, s]
    for symbol in range(chances.shape[1]):
        without = damaged = 0.0
        for look in range(len(chances)):
            without += by_look[0, look] * chances[look, symbol]
            damaged += by_look[1, look] * chances[look, symbol]
        distance += (np.sqrt(damaged) - np.sqrt(without)) ** 2
    return distance


@kernel
def _stakes(
    sites: Indices,
    belief: Singles,
    moves: Singles,
    slots: Indices,
    chances: Singles,
    said: Indices,
    looks: Indices,
    paces: Floats,
    seen: Records,
    behind: Floats,
    minutes: float,
) -> tuple[Floats, Floats]:
    """For each site: the chance a minute that it shows to be undamaged, and the share that damage would affect."""
    revealed, affected = np.zeros(len(sites)), np.zeros(len(sites))
    given = np.empty((2, STATES))  # the belief, given no damage and given damage
    by_look = np.empty((2, chances.shape[1]))
    for i, v in enumerate(sites):
        _split_by_damage(belief[i], given)
        counted = seen[v].offline / max(1.0, behind[v])  # over 1 where the table lists too few
        for s in range(1, STATES):
            revealed[i] += given[0, s] * moves[slots[i], 2 * s, 0] / minutes
            affected[i] += given[1, s] * (counted if BRANCH[s] and counted > 0 else max(counted, _AFFECTED[s]))
        revealed[i] += given[0, 0] * (seen[v].rang > 0) / RANG_MINUTES  # calls about nothing die down
        # A line that stays up shows that it has no intermittent damage.
        revealed[i] += given[1, _INTERMITTENT] * moves[slots[i], 2 * _INTERMITTENT, _DROPPED] / minutes
        for t in range(len(looks)):
            if said[i, t]:
                revealed[i] += _hellinger(given, looks[t, CLEAR], chances[said[i, t]], by_look) / paces[i, t]
    return revealed, affected
