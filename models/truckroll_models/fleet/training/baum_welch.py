"""The M step for how troubles end, what they look like, and how often storms come.

Each factor is what the E step counted over what the defaults expect, with some events added to both as a prior.
"""

import numpy as np

from truckroll_models import hmm
from truckroll_models.fleet.factors import factor, rounded
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER, TABLES
from truckroll_models.fleet.model import Factors, Model
from truckroll_models.fleet.parameters import ENDINGS, LATE_FROM_AGE, Parameters
from truckroll_models.fleet.signs import as_bytes
from truckroll_models.fleet.states import CLEAR
from truckroll_models.fleet.training.e_step import Episodes, Expected

_PRIOR_ENDINGS, _PRIOR_STORMS = 10, 3
_PRIOR_SYMBOLS = 300  # many, as the symbols of one episode are far from independent
# The tables in which the look of a trouble differs from one network to the next.
_LEARNED = ("loss", "count", "gasps", "level", "more_level", "wobble", "callers")


def endings(present: Factors, expected: Expected) -> Factors:
    """How long damage lasts is up to the crews, and is not learned. So an outage that lasted stays damage.

    Nor is it learned how soon a power cut, a fade or a busy link ends once it has lasted. The longest are taken for
    damage, so the rest would seem short, and then more would be taken for damage."""
    found, late = {}, expected.groups["age"] >= LATE_FROM_AGE
    for kind in sorted(ENDINGS.keys() - {"damage"}):
        made, due = expected.made_and_due(ENDINGS[kind])
        due /= np.where(late, factor(present, {kind, "late"}), factor(present, {kind}))
        found[kind] = _ratio(made[~late].sum(), due[~late].sum(), _PRIOR_ENDINGS)
        tail = _ratio(made[late].sum(), due[late].sum(), _PRIOR_ENDINGS) if kind == "passing" else 1
        found[f"{kind} & late"] = tail / found[kind]
    return rounded(found)


def symbols(episodes: Episodes, expected: Expected, minutes: float) -> dict[str, list[list[float]]]:
    """Episodes hold few healthy steps, so the healthy look stays as it is. The detectors measure it for each node."""
    lookup, own = Parameters(Model(), minutes).symbols, ~episodes.inherits
    signs, posteriors, found = episodes.signs[own], expected.posteriors[own], {}
    slots = lookup.slots(as_bytes(signs))
    for name in _LEARNED:
        table, spoken = TABLES[NUMBER[name]], signs[name] > 0
        by_look = posteriors[spoken] @ np.eye(table.rows)[LOOKS[NUMBER[name], CLEAR]]
        seen = by_look.T @ np.eye(table.symbols)[signs[name][spoken] - 1]
        chances = lookup.chances[slots[spoken, NUMBER[name]], : table.rows, : table.symbols]
        factors = (seen + _PRIOR_SYMBOLS) / (np.einsum("nl,nly->ly", by_look, chances) + _PRIOR_SYMBOLS)
        factors[0] = 1
        if ((factors := factors.round(2).clip(0.01)) != 1).any():
            found[name] = factors.tolist()
    return found


def storms(episodes: Episodes, parameters: Parameters) -> float:
    seen = due = 0.0
    for warned, storm in episodes.weather:
        begins, stays = parameters.weather[warned[1:], :, 1].T
        before, after = (
            np.column_stack([1 - p, p]) + 1e-12 for p in (begins + (stays - begins) * storm[:-1], storm[1:])
        )
        if len(after):
            moves = hmm.expected_counts([1, 0], parameters.weather, after / before, warned[1:]).transitions[0]
            seen, due = seen + moves[0, 1], due + moves[0].sum() * parameters.weather[0, 0, 1] / parameters.model.storms
    return float(f"{_ratio(seen, due, _PRIOR_STORMS):.3g}")


def _ratio(seen: float, due: float, prior: float) -> float:
    return (seen + prior) / (due + prior)
