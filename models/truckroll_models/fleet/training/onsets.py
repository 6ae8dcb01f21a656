"""The M step for how troubles begin, by MaxEnt.

An input is a situation: a plant label, whether it is a trunk, and the weather. Its outputs are the kinds of trouble that
began in a step, if any, as often as the E step expects. The constraints are the keys of `Model.onsets`, and a factor is
exp(-weight). One more constraint, whose weight is held at 1, carries what the default tables expect.
"""

from collections.abc import Sequence
from math import exp, log

import numpy as np

from truckroll_models import maxent
from truckroll_models.fleet.factors import conditions_of, factor, rounded
from truckroll_models.fleet.model import KINDS, Factors
from truckroll_models.fleet.parameters import ONSETS, TRUNKS
from truckroll_models.fleet.signs import Tier
from truckroll_models.fleet.states import CUTS
from truckroll_models.fleet.training.e_step import Expected

# Damage is counted by the cuts alone, which are outages that lasted or that a crew repaired. Rain or a busy link that was
# taken for lesser damage would otherwise raise its rate, and then more would be taken for it.
_COUNTED = {kind: moves[::2] & (CUTS if kind == "damage" else True) for kind, moves in ONSETS.items()}
# How far each factor's log may well be from 0.
_SPREADS = {"": 1.0, " & storm": 0.7, " & trunk": 0.4}
_PLANT_SPREADS = {" & plant=": 0.3, " & storm & plant=": 0.6}
_DEFAULT = "default"


def fit(present: Factors, expected: Expected, plants: Sequence[str]) -> Factors:
    signs = expected.situations
    labelled = [plants[number] for number in np.unique(signs["plant"]).tolist() if number]
    spreads = {kind + more: spread for kind in KINDS for more, spread in _SPREADS.items()}
    spreads |= {
        k + more + plant: s for k in ("damage", "passing") for more, s in _PLANT_SPREADS.items() for plant in labelled
    }
    visits = expected.moves.sum(axis=2)
    seen, due = (
        {kind: (moves * counted).sum(axis=(1, 2)) for kind, counted in _COUNTED.items()}
        for moves in (expected.moves, visits[:, :, None] * expected.chances)
    )
    keys = np.column_stack([signs["plant"], np.isin(signs["tier"], TRUNKS), expected.stormy])
    keys[signs["tier"] == Tier.CPE, 1] = 2  # what subscribers do with their devices says nothing of the plant
    inputs = []
    for plant, trunk, stormy in np.unique(keys[keys[:, 1] < 2], axis=0).tolist():
        mine, holds = (
            (keys == (plant, trunk, stormy)).all(axis=1),
            {f"plant={plants[plant]}", "trunk" * trunk, "storm" * stormy},
        )
        steps, outputs = float(visits[mine].sum()), []
        for kind in KINDS:
            default = due[kind][mine].sum() / factor(present, holds | {kind}) / steps + 1e-15
            violations = {key: 1.0 for key in spreads if conditions_of(key) <= holds | {kind}} | {
                _DEFAULT: -log(default)
            }
            outputs.append(maxent.Output(kind, float(seen[kind][mine].sum()), {kind: violations}))
        quiet = max(0.0, steps - sum(output.frequency for output in outputs))
        inputs.append(
            maxent.Input(f"{plant} {trunk} {stormy}", [maxent.Output("nothing", quiet, {"nothing": {}}), *outputs])
        )
    if not inputs:
        return present
    prior = maxent.Prior({key: spread**-2 for key, spread in spreads.items()} | {_DEFAULT: 1e7}, {_DEFAULT: 1.0})
    start = {key: -log(present.get(key, 1)) for key in spreads} | {_DEFAULT: 1.0}
    fitted = maxent.fit(
        maxent.Tableaux([*spreads, _DEFAULT], inputs), initial=start, prior=prior, negative=True, restarts=0
    )
    # Every label must stay, and in its place, or the episodes' signs would name other plants.
    labels = {
        f"damage & plant={plant}": 1.0 for plant in plants if any(key.endswith(f"plant={plant}") for key in present)
    }
    return labels | rounded({key: exp(-weight) for key, weight in zip(spreads, fitted.weights, strict=False)})
