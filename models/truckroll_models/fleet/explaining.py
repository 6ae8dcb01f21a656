"""Why a belief is what it is: since when there has been trouble, and what each kind of evidence did."""

from typing import NamedTuple

import numpy as np

from truckroll_models import hmm
from truckroll_models.arrays import Flags, Floats, Records
from truckroll_models.fleet.detectors.base import DARK, Source
from truckroll_models.fleet.detectors.habits import AGES, JUST_DARK
from truckroll_models.fleet.filtering import by_weather
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER
from truckroll_models.fleet.parameters import Parameters
from truckroll_models.fleet.signs import SIGNS, SYMBOLS, as_bytes
from truckroll_models.fleet.states import CLEAR, DAMAGED, STATES

_HEALTHY = np.eye(STATES)[0]
_SMALLEST = 1e-30

_OF_COMPANY = ("company", "kin", "fate", "stragglers", "their_callers", "joined", "joined_kin", "relief")
# For each kind of evidence: its signs, and the sources of symptoms that it stands for.
_EVIDENCE = {
    "pings": (("loss", "more_loss", "severity", "fellow_loss"), Source.PINGS | Source.DROP_OUTS),
    "counts": (("count", "shortfall", "flutter", "gasps"), Source.COUNTS),
    "levels": (("level", "more_level", "wobble", "fellow_fades"), Source.LEVELS),
    "links": (("link",), Source.LINKS),
    "power": (("mains", "power"), 0),
    "calls": (("callers", "their_callers"), 0),
    "outcomes": (("finding", "mended"), 0),
    "maintenance": (("window", "withdrawal"), 0),
    "weather": (("warned", "warned_alone"), 0),
    "other nodes": ((*_OF_COMPANY, "wet", "murk", "unrest"), Source.CHILDREN),
}
# What is known only because a symptom was seen.
_OF_SYMPTOMS = ("follows", "count_follows", "stage", "trouble", "age", "drop_outs", "aftermath", *_OF_COMPANY)
_STEADY = ("tier", "plant", "exposure", "packets", "counter", "count_size")  # contexts that trouble does not change


class Episode(NamedTuple):
    """One site's recent steps, from a time when it was healthy."""

    signs: Records
    sources: np.ndarray  # those that showed a symptom
    storm: Flags
    message: Floats  # [step, state]: its own symbols' likelihood, and the word of the vertices above and below

    def steps_in_trouble(self, parameters: Parameters) -> int:
        """How long the site has been in trouble, on the likeliest path."""
        path = hmm.viterbi(*_chain(parameters, self.signs, self.storm, self.message)).path
        return len(path) - 1 - int(np.flatnonzero(path == 0).max(initial=-1))

    def damage_without(self, parameters: Parameters) -> dict[str, float]:
        """P(Damage) now, on `all` the evidence, and with each kind of it left out."""

        def damage(signs: Records, storm: Flags, others: Floats | float) -> float:
            chain = _chain(parameters, signs, storm, own_likelihood(parameters, signs) * others)
            return float(hmm.smooth(*chain)[-1] @ DAMAGED)

        others = (self.message + _SMALLEST) / (own_likelihood(parameters, self.signs) + _SMALLEST)
        found = {"all": damage(self.signs, self.storm, others)}
        for kind, (names, sources) in _EVIDENCE.items():
            if kind in ("weather", "other nodes") or any(self.signs[name].any() for name in names):
                signs = _uncovered(self.signs, parameters.minutes) if kind == "other nodes" else self.signs.copy()
                # Children that are dark with it show the same kind of evidence, so their word goes with its own.
                unseen = (self.sources & sources > 0) & (self.sources & ~np.uint8(sources | Source.CHILDREN) == 0)
                ignored = (unseen & (self.sources & Source.CHILDREN > 0)) | (kind == "other nodes")
                for name in names:
                    signs[name] = 0
                for name in _OF_SYMPTOMS:
                    signs[name][unseen] = 0
                found[kind] = damage(signs, self.storm & (kind != "weather"), np.where(ignored[:, None], 1, others))
        return found


def quiet_steps(latest: np.void, is_pinged: bool, count: int) -> Records:
    """The signs of steps in which all the sources of a site, which now has the `latest` signs, showed nothing wrong."""
    signs = np.zeros(count, SIGNS)
    for name in _STEADY:
        signs[name] = latest[name]
    signs["loss"] = signs["last_loss"] = is_pinged
    signs["count"] = signs["last_count"] = latest["counter"] > 0
    signs["callers"] = latest["callers"] > 0
    return signs


def _uncovered(signs: Records, minutes: float) -> Records:
    """A copy in which lost pings below a dark vertex are the site's own."""
    signs, steps, dark = signs.copy(), np.arange(len(signs)), signs["follows"] == SYMBOLS["follows"]
    age = minutes * (steps - np.maximum.accumulate(steps * ~dark) - 1)[dark]
    signs["loss"][dark], signs["trouble"][dark], signs["cover"], signs["follows"] = SYMBOLS["loss"], DARK, 0, 0
    signs["stage"][dark], signs["age"][dark] = np.where(age < 6, JUST_DARK, DARK), np.searchsorted(AGES, age, "right")
    return signs


def own_likelihood(parameters: Parameters, signs: Records) -> Floats:
    """[record, state]: P(its symbols | state), below a healthy parent."""
    slots, found = parameters.symbols.slots(as_bytes(signs)), np.ones((len(signs), STATES))
    for name, table in NUMBER.items():
        found *= parameters.symbols.chances[
            slots[:, table, None], LOOKS[table, CLEAR], signs[name][:, None].clip(1) - 1
        ]
    return found


def _chain(
    parameters: Parameters, signs: Records, storm: Flags, fit: Floats
) -> tuple[Floats, Floats, Floats, np.ndarray]:
    used, picks = np.unique(parameters.moves.slots(as_bytes(signs))[:, 0], return_inverse=True)
    moves, picks = by_weather(parameters.moves.chances[used]).reshape(-1, STATES, STATES), 2 * picks + storm
    return _HEALTHY @ moves[picks[0]], moves, fit / (fit.max(axis=1, keepdims=True) + 1e-300) + _SMALLEST, picks
