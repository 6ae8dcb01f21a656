"""The M step for how troubles begin, by MaxEnt.

An input is a situation: a plant label, whether it is a trunk, and the weather. Its outputs are the kinds of trouble
that began in a step, if any, as often as the E step expects. The constraints are the keys of `Model.onsets`, and a
factor is exp(-weight). One more constraint, whose weight is held at 1, carries what the default tables expect.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import exp, log

import numpy as np

from truckroll_models import maxent
from truckroll_models.fleet.factors import conditions_of, factor, rounded
from truckroll_models.fleet.model import KINDS, Factors
from truckroll_models.fleet.parameters import ONSETS, TRUNKS
from truckroll_models.fleet.signs import Tier
from truckroll_models.fleet.states import CUTS
from truckroll_models.fleet.training.e_step import Expected

# Damage is counted by the cuts alone, which are outages that lasted or that a crew repaired. Rain or a busy link that
# was taken for lesser damage would otherwise raise its rate, and then more would be taken for it.
_COUNTED = {kind: moves & (CUTS if kind == "damage" else True) for kind, moves in ONSETS.items()}
# How far each factor's log may well be from 0.
_SPREADS = {"": 1.0, " & storm": 0.7, " & trunk": 0.4}
_PLANT_SPREADS = {
    kind + more: spread
    for kind in ("damage", "passing")
    for more, spread in ((" & plant=", 0.3), (" & storm & plant=", 0.6))
}
_DEFAULT = "default"


def fit(present: Factors, expected: Expected, plants: Sequence[str]) -> Factors:
    spreads = {kind + more: spread for kind in KINDS for more, spread in _SPREADS.items()}
    for plant in filter(None, (plants[number] for number in np.unique(expected.groups["plant"]))):
        spreads |= {key + plant: spread for key, spread in _PLANT_SPREADS.items()}
    if not (inputs := list(_inputs(present, expected, plants, spreads))):
        return present
    prior = maxent.Prior({key: spread**-2 for key, spread in spreads.items()} | {_DEFAULT: 1e7}, {_DEFAULT: 1.0})
    start = {key: -log(present.get(key, 1)) for key in spreads} | {_DEFAULT: 1.0}
    fitted = maxent.fit(maxent.Tableaux(list(start), inputs), initial=start, prior=prior, negative=True, restarts=0)
    # Every label must stay, and in its place, or the episodes' signs would name other plants.
    named = {key.partition("plant=")[2] for key in present}
    labels = {f"damage & plant={plant}": 1.0 for plant in plants if plant and plant in named}
    return labels | rounded({key: exp(-weight) for key, weight in zip(spreads, fitted.weights, strict=False)})


def _inputs(present: Factors, expected: Expected, plants: Sequence[str], keys: Iterable[str]) -> Iterator[maxent.Input]:
    signs, visits = expected.groups, expected.made.sum(axis=(1, 2))
    counted = {kind: expected.made_and_due(moves) for kind, moves in _COUNTED.items()}
    groups = np.column_stack([signs["plant"], np.isin(signs["tier"], TRUNKS), expected.stormy])
    of_plant = signs["tier"] != Tier.CPE  # what subscribers do with their devices says nothing of the plant
    for plant, trunk, stormy in np.unique(groups[of_plant], axis=0).tolist():
        mine = of_plant & (groups == (plant, trunk, stormy)).all(axis=1)
        steps, outputs = float(visits[mine].sum()), []
        for kind in KINDS:
            holds = {kind, f"plant={plants[plant]}", "trunk" * trunk, "storm" * stormy}
            made, due = counted[kind][:, mine].sum(axis=1).tolist()
            violations = {key: 1.0 for key in keys if conditions_of(key) <= holds}
            violations[_DEFAULT] = -log(due / factor(present, holds) / steps + 1e-15)
            outputs.append(maxent.Output(kind, made, {kind: violations}))
        quiet = maxent.Output("nothing", max(0.0, steps - sum(each.frequency for each in outputs)), {"nothing": {}})
        yield maxent.Input(f"{plant} {trunk} {stormy}", [quiet, *outputs])
