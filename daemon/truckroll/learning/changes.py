"""What a training changed, in plain words."""

from collections.abc import Callable, Sequence

from truckroll.engine.reasons import duration
from truckroll_models.fleet import Model
from truckroll_models.fleet.dynamics import DAMAGE_KINDS, onset_tags
from truckroll_models.fleet.model import Risks, risk
from truckroll_models.fleet.states import Tier

_DAMAGE = [kind.name.lower() for kind in DAMAGE_KINDS]
_DARK_OUTAGES = ["brief", "medium", "long"]
_NOISY = 0.02


def _onsets(risks: Risks, kinds: list[str], cause: str, plant: str = "") -> list[float]:
    return [risk(risks, {cause, kind, *onset_tags(plant, Tier.LEAF)}) for kind in kinds]


def weather_factor(model: Model, plant: str) -> float:
    """How many times as likely damage is in bad weather."""
    wear, weather = (sum(_onsets(model.damage_risks, _DAMAGE, cause, plant)) for cause in ("wear", "weather"))
    return 1 + weather / wear


def _outage_minutes(model: Model) -> float:
    onsets = _onsets(model.outage_risks, _DARK_OUTAGES, "wear")
    minutes = (onset * getattr(model.durations, kind) for onset, kind in zip(onsets, _DARK_OUTAGES, strict=True))
    return sum(minutes) / sum(onsets)


def changes(old: Model, new: Model, plants: Sequence[str]) -> list[str]:
    def line(text: str, figure: Callable[[Model], str]) -> str:
        return f"{text.format(figure(new))} ({'as before' if figure(old) == figure(new) else f'was {figure(old)}'})"

    def days_between(risks: Risks, kinds: list[str]) -> str:
        days = 1 / sum(_onsets(risks, kinds, "wear"))
        return f"{days:.0f} days" if days >= 10 else f"{days:.1f} days"

    lines = [
        line("a node is damaged once in {} of fair weather", lambda m: days_between(m.damage_risks, _DAMAGE)),
        line("damage lasts {}", lambda m: duration(60 * m.durations.damage)),
    ]
    for plant in sorted({plant for plant in plants if f"wear & plant={plant}" in new.damage_risks}) or [""]:
        factor, before = weather_factor(new, plant), weather_factor(old, plant)
        subject = f"{plant} plant: " if plant else ""
        lines.append(f"{subject}damage {factor:.0f} times as likely in bad weather (was {before:.0f})")
    lines += [
        line("an outage that clears by itself comes once in {}", lambda m: days_between(m.outage_risks, _DARK_OUTAGES)),
        line("such an outage lasts {} on average", lambda m: f"{_outage_minutes(m):.1f} min"),
        line("maintenance keeps a node dark for {}", lambda m: duration(60 * m.durations.work)),
        line("a job leaves damage {} of the time", lambda m: f"{sum(_onsets(m.damage_risks, _DAMAGE, 'work')):.1%}"),
        line("a degraded line loses {} of its packets", lambda m: f"{m.loss.own:.0%}"),
        line("1,000 subscribers bring {} callers on a healthy day", lambda m: f"{24_000 * m.calls.usual:.1f}"),
        line("and {} in each hour without service", lambda m: f"{1000 * m.calls.dark:.0f}"),
    ]
    noisy = sum(loss >= _NOISY for loss in new.usual_loss.values())
    return [
        *lines,
        f"{noisy:,} of {len(new.usual_loss):,} nodes lose {_NOISY:.0%} or more of their packets when healthy",
    ]
