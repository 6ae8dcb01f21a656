"""How a trained model differs from the defaults, in plain words."""

from collections.abc import Sequence

from truckroll_models.fleet import Model
from truckroll_models.fleet.factors import factor

_KINDS = {
    "damage": "damage",
    "passing": "an outage that clears by itself",
    "mains": "a power cut",
    "work": "an outage for maintenance",
    "busy": "a busy link",
    "congestion": "congestion in a region",
    "rain": "a fade in rain",
    "source": "a fault of the monitoring",
}
_WORTH_TELLING = 1.25  # times the default, or its inverse
_NOISY = 0.02


def weather_factor(model: Model, plant: str) -> float:
    """How many times as much a storm raises the risk of damage as it does by default."""
    holds = {"damage", f"plant={plant}"}
    return factor(model.onsets, holds | {"storm"}) / factor(model.onsets, holds)


def changes(model: Model, plants: Sequence[str]) -> list[str]:
    found = []
    for kind, subject in _KINDS.items():
        found.append((f"{subject} comes {{}} times as often as by default", factor(model.onsets, {kind})))
        ending = factor(model.endings, {kind})
        found.append((f"in its first ten minutes, {subject} ends {{}} times as fast as by default", ending))
    lines = [text.format(f"{times:.2g}") for text, times in found if max(times, 1 / times) >= _WORTH_TELLING]
    for plant in sorted(set(plants) - {""}):
        if max(times := weather_factor(model, plant), 1 / times) >= _WORTH_TELLING:
            lines.append(f"{plant} plant: a storm does {times:.2g} times the default harm")
    if noisy := sum(loss >= _NOISY for loss in model.usual_loss.values()):
        lines.append(f"{noisy:,} of {len(model.usual_loss):,} nodes lose {_NOISY:.0%} or more of packets when healthy")
    return lines
