"""Onset risks by MaxEnt with hidden structure, one tableau for damage and one for outages.

An input is a node's situation: its plant and tier, the weather, and whether work has just ended. Its outputs are what
began in a step, if anything, weighted by Baum-Welch's expected counts. An output's hidden analyses are its possible
causes, which nobody ever sees. The constraints are the keys of `Risks`, and a factor is exp(-weight).
"""

from collections.abc import Sequence
from itertools import product
from math import exp, log

import numpy as np
from msgspec.structs import replace

from truckroll_models import maxent
from truckroll_models.fleet.dynamics import DAMAGE_KINDS, MINUTES_A_DAY, OUTAGE_KINDS, STORM_IF_WARNED, onset_tags
from truckroll_models.fleet.model import Model, Risks, applies
from truckroll_models.fleet.signals import Floats
from truckroll_models.fleet.states import Damage, Outage, Tier

Kinds = Sequence[Damage | Outage]

_TIERS = (Tier.LEAF, Tier.TRUNK)
_DAILY_CAUSES = ("wear", "weather")
_TRUNK_KEYS = ("wear & trunk", "weather & trunk")


def _spreads(kinds: Kinds, plants: Sequence[str]) -> dict[str, float]:
    """The factors that are learned, each with how far from its default it may well be, as a natural log."""
    names = [kind.name.lower() for kind in kinds]
    return {
        "wear": 1.5,
        "weather": 1.5,
        **({"work": 0.5} if kinds == DAMAGE_KINDS else {}),
        **dict.fromkeys(names, 1.0),
        **{f"weather & {name}": 0.3 if kinds == DAMAGE_KINDS else 1.0 for name in names},
        **{f"{name} & trunk": 0.1 for name in names},
        **dict.fromkeys(_TRUNK_KEYS, 0.3 if kinds == DAMAGE_KINDS else 1.0),
        **{f"wear & plant={plant}": 0.3 for plant in plants},
        **{f"weather & plant={plant}": 0.8 for plant in plants},
    }


def with_plants(model: Model, plants: Sequence[str]) -> Model:
    """The same risks, but with a place for each plant label."""
    return replace(model, damage_risks={f"wear & plant={plant}": 1.0 for plant in plants} | model.damage_risks)


def fit(model: Model, counts: Floats, axis: Sequence[str], plants: Sequence[str], minutes: float) -> Model:
    """`counts` is from `baum_welch.expect`, and `axis` names the plants along it."""
    counts = counts[:, :, :, 0].sum(axis=2)  # with mains: plant, tier, warned, storm, before, after
    undamaged = counts[..., Damage.NONE, :, :, :]
    after_work = undamaged[..., Outage.WORK, :, : Outage.WORK].sum(axis=-1)
    damage = np.stack([np.maximum(0, undamaged.sum(axis=(-3, -1)) - after_work), after_work], axis=-2)
    outage = undamaged[..., Outage.NONE, :, :].sum(axis=-2)[..., None, :]
    default = Model()
    outage_risks = _fit(outage, OUTAGE_KINDS, default.outage_risks, model.outage_risks, axis, plants, minutes)
    # A history has too few damaged hubs to tell. Their outages show how much sturdier they are.
    like_outages = default.damage_risks | {key: outage_risks.get(key, 1) for key in _TRUNK_KEYS}
    damage_risks = _fit(damage, DAMAGE_KINDS, like_outages, model.damage_risks, axis, plants, minutes)
    return replace(model, damage_risks=damage_risks, outage_risks=outage_risks)


def _fit(
    counts: Floats,
    kinds: Kinds,
    default: Risks,
    start: Risks,
    axis: Sequence[str],
    plants: Sequence[str],
    minutes: float,
) -> Risks:
    """`counts` is by plant, tier, warned, storm, whether work ended, and what began."""
    # Under a warning of its own a node is in a storm for part of the time, and that is when nearly all onsets happen.
    in_storm = np.append(STORM_IF_WARNED, np.ones(counts.shape[-1] - 1))
    warned = counts[:, :, 1, 0]
    calm, storm = counts[:, :, 0, 0] + (1 - in_storm) * warned, counts[:, :, :, 1].sum(axis=2) + in_storm * warned

    spreads = _spreads(kinds, plants)
    spreads |= {key: 0.3 for key in default if key not in spreads}
    inputs = []
    for (p, plant), tier, stormy, worked in product(enumerate(axis), _TIERS, (0, 1), range(counts.shape[-2])):
        began, causes = (calm, storm)[stormy][p, tier, worked], ["wear"] + ["weather"] * stormy + ["work"] * worked
        outputs = [maxent.Output("nothing", began[0], {"nothing": {}})]
        for kind in kinds:
            tags = {kind.name.lower(), *onset_tags(plant, tier)}
            analyses = {cause: {key: 1.0 for key in spreads if applies(key, tags | {cause})} for cause in causes}
            outputs.append(maxent.Output(kind.name, began[kind], analyses))
        if began.sum() > 1e-3:
            inputs.append(maxent.Input(f"{plant} {tier.name} {causes}", outputs))
    kept = {key: factor for key, factor in start.items() if "plant=" in key and key not in spreads}
    if not inputs:
        return start

    per_step = {key: minutes / MINUTES_A_DAY if key in _DAILY_CAUSES else 1 for key in spreads}
    centre, initial = ({key: -log(risks.get(key, 1) * per_step[key]) for key in spreads} for risks in (default, start))
    prior = maxent.Prior({key: spread**-2 for key, spread in spreads.items()}, centre)
    fitted = maxent.fit(maxent.Tableaux(list(spreads), inputs), initial=initial, prior=prior, negative=True, restarts=0)
    factors = {key: exp(-weight) / per_step[key] for key, weight in zip(spreads, fitted.weights, strict=True)}
    # The plants of `axis` must stay, or the survey's inputs would name other matrices.
    return dict.fromkeys(kept, 1.0) | {key: float(f"{factor:.4g}") for key, factor in factors.items()}
