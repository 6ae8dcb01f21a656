"""The tables of moves: P(state | the weather and the state a minute ago, contexts), and the same for the weather.

How long a symptom has lasted is a context, so causes can have the heavy-tailed durations that real ones have.
"""

import numpy as np

from truckroll_models.arrays import Flags
from truckroll_models.fleet.states import DAMAGED, NO_MAINS, OWN_DARK, PASSING, RAIN, STATES, Cause, among
from truckroll_models.fleet.tables import Factor, Table

# A row is the state before and the weather, so each of these is [2 * before + weather, after].
BEFORE, STORMY, AFTER = (axis.reshape(2 * STATES, STATES) for axis in np.indices((STATES, 2, STATES)))
STAYS = BEFORE == AFTER

# What a factor can tell apart. Moves with the same number share a value, and 0 is for those that it leaves alone.
_PAIRS = BEFORE * STATES + AFTER
_KIND = np.select([DAMAGED, PASSING, NO_MAINS, RAIN], [1, 2, 3, 4])
_KINDS = _KIND[AFTER] * (_KIND[AFTER] != _KIND[BEFORE])  # the kind that begins, for contexts that are seldom met
# The cause that comes. It may be new; have grown from one of its own kind, as when a battery runs out; or have been
# hidden by the one that ends.
_ORIGIN = np.select([(_KIND[AFTER] > 0) & (_KINDS == 0), AFTER < BEFORE], [1, 2])
_ONSETS = np.where(STAYS, 0, 1 + AFTER + STATES * _ORIGIN)
_ENDINGS = np.where(STAYS, 0, 1 + (AFTER > 0)) + 3 * BEFORE  # whether each cause stays, ends or turns into another

_BRIEF, _LONG = among(Cause.PASSING), among(Cause.LONG_PASSING)
_TIMED = among(Cause.BUSY, Cause.STIRRED, Cause.TRANSIT, Cause.CONGESTED, Cause.SWITCHED_OFF)
_IN_LEVELS = RAIN | among(Cause.CHANGED)
_HABITUAL = _LONG | _TIMED | _IN_LEVELS | among(Cause.DEAF, Cause.MISCOUNTED)


def _by_weather(cells: np.ndarray) -> np.ndarray:
    return np.asarray(cells + (cells.max() + 1) * STORMY)


def _into(causes: Flags, cells: np.ndarray = _ONSETS) -> np.ndarray:
    return np.asarray(cells * causes[AFTER])


def _out_of(causes: Flags, cells: np.ndarray = _ENDINGS) -> np.ndarray:
    return np.asarray(cells * causes[BEFORE])


def _factors(cells: np.ndarray, *contexts: str, spread: float = 1.5) -> list[Factor]:
    return [Factor(tuple(names.split()), cells, spread) for names in contexts]


# A context that holds for a whole network has few independent samples, so it may move only what it has a bearing on.
MOVES = Table(
    "moves",
    rows=2 * STATES,
    symbols=STATES,
    factors=(
        *_factors(_PAIRS, "", spread=6),
        *_factors(_ONSETS, "tier", spread=3),
        *_factors(_KINDS, "top", "top trouble", spread=3),
        *_factors(_KINDS, "warned_alone", "warned_alone plant", spread=1),
        *_factors(_PAIRS, "trouble", "cover", "relief", "ailed", spread=2.5),
        *_factors(_PAIRS * (NO_MAINS[BEFORE] | NO_MAINS[AFTER]), "power", "last_gasps", spread=3),
        *_factors(_out_of(DAMAGED), "mended", spread=3),
        *_factors(_by_weather(_ONSETS), "joined", "joined_kin", spread=2),
        *_factors(_by_weather(_KINDS), "plant"),
        *_factors(_by_weather(_ONSETS), "unrest", "murk", spread=1),
        *_factors(_ONSETS, "window", "counter", "drop_outs", "top", "top trouble"),
        *_factors(_into(_HABITUAL | _BRIEF), "habit", spread=2),
        *_factors(_into(_TIMED), "hour"),
        *_factors(_into(_IN_LEVELS), "noisy_level", "wet", "fades"),
        *_factors(_into(_IN_LEVELS, _KINDS + (AFTER == Cause.CHANGED) * ~STAYS), "plant noisy_level", spread=3),
        *_factors(_into(among(Cause.WASHED, Cause.RAINED_OUT)), "last_level", spread=2.5),
        *_factors(_into(among(Cause.SHARED_PASSING, Cause.SHARED_CUT)), "flat", spread=2),
        *_factors(_into(_BRIEF), "blips"),
        *_factors(_into(DAMAGED, _KINDS), "lasting", spread=0.7),
        *_factors(_into(_LONG | NO_MAINS | among(Cause.DEAF)), "middling", "blackouts", spread=1),
        *_factors(_into(among(Cause.BUSY, Cause.WASHED)), "rushes", spread=0.7),
        *_factors(_into(among(Cause.STIRRED)), "aftermath", "aftermath tier", spread=3),
        *_factors(_by_weather(_ENDINGS), "", "age"),
        *_factors(_out_of(_HABITUAL), "habit", "tier", "trouble age", spread=0.8),
        # An outage may end in a count that lags or a level that has fallen, but only where there is one.
        *_factors(_out_of(OWN_DARK & ~DAMAGED), "counter", "noisy_level", "tier", spread=0.5),
        *_factors(_out_of(among(Cause.MISCOUNTED)), "last_count", "last_count age"),
        *_factors(_out_of(among(Cause.MISCOUNTED)), "some_counted", spread=4),
        *_factors(_out_of(_TIMED), "hour", spread=0.5),
        *_factors(_out_of(RAIN), "wet", "murk", spread=0.5),
        *_factors(_out_of(among(Cause.CHANGED)), "fades", "noisy_level", "last_level"),
        *_factors(_out_of(among(Cause.WORK)), "window"),
        *_factors(_out_of(_BRIEF), "healing", spread=0.5),
        *_factors(_out_of(_BRIEF), "healing age", spread=0.15),
        *_factors(_out_of(among(Cause.BUSY)), "murk"),  # those on one full link recover together
    ),
)
WEATHER = Table("weather", rows=2, symbols=2, factors=(Factor(("warned",), spread=6),))
