"""Model files of formats 1 and 2, which held rates of their own where format 3 holds factors on the counted tables.

What such a file learned is how its rates differ from the defaults of format 2.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from truckroll_models.demand.parameters import FIRST_CALLS, Demand
from truckroll_models.fleet.factors import factor, rounded

Rates = dict[str, Annotated[float, Meta(gt=0, le=1e9)]]

_DAMAGE_RISKS = {
    **{"wear": 1 / 75, "weather": 16 / 75, "silent": 0.24, "degraded": 0.07, "weak": 0.19, "cut": 0.5},
    **{"weather & plant=aerial": 2, "weather & plant=buried": 0.25, "weather & plant=wireless": 1.5},
    "silent & trunk": 0.015,
}
_OUTAGE_RISKS = {
    **{"wear": 0.25, "weather": 2, "busy": 0.03, "brief": 0.7, "medium": 0.28, "long": 0.02},
    **{"battery": 0.012, "unpowered": 0.003, "deaf": 0.004, "miscounted": 0.008, "miscounted & trunk": 10},
    **{"weather & brief": 0.4, "weather & medium": 2, "weather & long": 15, "weather & busy & plant=wireless": 5},
    **{"weather & battery": 3, "weather & unpowered": 1.5, "weather & deaf": 0.01, "weather & miscounted": 0.01},
}
_KINDS = {
    "damage": ("silent", "degraded", "weak", "cut"),
    "passing": ("brief", "medium", "long"),
    "mains": ("battery", "unpowered"),
    "busy": ("busy",),
    "source": ("deaf", "miscounted"),
}
_MINUTES = {"brief": 3.0, "medium": 7.0, "long": 20.0, "mains": 140.0, "work": 45.0, "busy": 10.0}
_UNTIL_STORM = 43_200
_CALLS = ("usual", "congested", "silent", "degraded", "dark")


class _Older(Struct):
    damage_risks: Rates = {}
    outage_risks: Rates = {}
    durations: Rates = {}
    regions: Rates = {}
    calls: Rates = {}
    demand: Demand = Demand()
    rhythm: Any = None
    usual_loss: Any = {}


def upgraded(text: bytes) -> dict[str, Any]:
    """The fields of the same model in format 3. Raises ValueError."""
    old, onsets = msgspec.json.decode(text, type=_Older), dict[str, float]()
    for kind, causes in _KINDS.items():
        learned, default = (old.damage_risks, _DAMAGE_RISKS) if kind == "damage" else (old.outage_risks, _OUTAGE_RISKS)
        if causes[0] in learned:  # format 1 knew fewer
            onsets |= _factors(kind, causes, learned, default)
    lasts = _MINUTES | old.durations
    endings = {kind: _MINUTES[kind] / lasts[kind] for kind in ("mains", "work", "busy")}
    endings["passing"] = _mean_minutes(_OUTAGE_RISKS, _MINUTES) / _mean_minutes(_OUTAGE_RISKS | old.outage_risks, lasts)
    demand, calls = old.demand, [old.calls.get(name, usual) for name, usual in zip(_CALLS, FIRST_CALLS, strict=True)]
    if demand.rates is None and tuple(calls) != FIRST_CALLS:
        demand = msgspec.structs.replace(demand, rates=tuple(rate / (1 - min(0.9, demand.repeats)) for rate in calls))
    return {
        "onsets": rounded(onsets),
        "endings": rounded(endings),
        "storms": _UNTIL_STORM / old.regions.get("until_storm", _UNTIL_STORM),
        "demand": msgspec.to_builtins(demand),
        "usual_loss": old.usual_loss,
        **({} if old.rhythm is None else {"rhythm": old.rhythm}),
    }


def _factors(kind: str, causes: tuple[str, ...], learned: Rates, default: Rates) -> dict[str, float]:
    def ratio(*holds: str) -> float:
        origins = ("wear", "weather") if "storm" in holds else ("wear",)
        new, usual = (
            sum(factor(risks, {cause, origin, *holds}) for cause in causes if cause in risks for origin in origins)
            for risks in (learned, default)
        )
        return new / usual

    found = {kind: ratio(), f"{kind} & storm": ratio("storm") / ratio(), f"{kind} & trunk": ratio("trunk") / ratio()}
    for plant in dict.fromkeys(f"plant={key.partition('plant=')[2]}" for key in learned if "plant=" in key):
        found[f"{kind} & {plant}"] = ratio(plant) / ratio()
        found[f"{kind} & storm & {plant}"] = ratio("storm", plant) / ratio("storm") / found[f"{kind} & {plant}"]
    return found


def _mean_minutes(risks: Rates, minutes: Rates) -> float:
    return sum(risks[cause] * minutes[cause] for cause in _KINDS["passing"]) / sum(
        map(risks.__getitem__, _KINDS["passing"])
    )
