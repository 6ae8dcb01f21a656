"""The tables of moves: P(state | the weather and the state a minute ago, contexts), and the same for the weather.

How long a symptom has lasted is a context, so causes can have the heavy-tailed durations that real ones have.
"""

import numpy as np

from truckroll_models.fleet.states import DAMAGED, NO_MAINS, PASSING, RAIN, STATES, Cause
from truckroll_models.fleet.tables import Factor, Table

# A row is the state before and the weather, so each of these is [2 * before + weather, after].
BEFORE, STORMY, AFTER = (axis.reshape(2 * STATES, STATES) for axis in np.indices((STATES, 2, STATES)))
STAYS = BEFORE == AFTER

# What a factor can tell apart.
_PAIRS = BEFORE * STATES + AFTER
_KIND = np.select([DAMAGED, PASSING, NO_MAINS, RAIN], [1, 2, 3, 4])
_KINDS = _KIND[AFTER] * (_KIND[AFTER] != _KIND[BEFORE])  # the kind that begins, for contexts that are seldom met
# The cause that begins, and whether it has grown from one of its own kind, as when a battery runs out.
_ONSETS = np.where(STAYS, 0, 1 + AFTER + STATES * ((_KIND[AFTER] > 0) & (_KINDS == 0)))
_ONSETS_BY_WEATHER = _ONSETS + (2 * STATES + 1) * STORMY
_ENDINGS = np.where(STAYS, 0, 1 + (AFTER > 0)) + 3 * BEFORE  # whether each cause stays, ends or turns into another
_ENDINGS_BY_WEATHER = _ENDINGS + 3 * STATES * STORMY
_HEALINGS = _ENDINGS * ~DAMAGED[BEFORE]  # only a crew ends damage


def _endings_of(cause: Cause) -> np.ndarray:
    return ((cause == BEFORE) & (AFTER == Cause.NONE)).astype(int)


def _factors(cells: np.ndarray, *contexts: str, spread: float = 1.5) -> list[Factor]:
    return [Factor(tuple(names.split()), cells, spread) for names in contexts]


MOVES = Table(
    "moves",
    rows=2 * STATES,
    symbols=STATES,
    factors=(
        *_factors(_PAIRS, "", spread=6),
        *_factors(_ONSETS, "tier", spread=3),
        *_factors(_KINDS, "top", "top trouble", "plant noisy_level", spread=3),
        *_factors(_KINDS, "warned_alone", "warned_alone plant", spread=1),
        *_factors(_PAIRS, "trouble", "cover", "power", "mended", "relief", "last_gasps", "ailed", spread=2.5),
        *_factors(_ONSETS_BY_WEATHER, "plant", "joined", "joined_kin", spread=2),
        *_factors(_ONSETS_BY_WEATHER, "unrest", "murk"),
        *_factors(_ONSETS, "window", "hour", "counter", "noisy_level", "wet", "fades"),
        *_factors(_ONSETS, "habit", "drop_outs", "top trouble"),
        *_factors(_KINDS, "blips", "middling", "lasting", "blackouts", spread=0.7),
        *_factors(_ONSETS, "blips", "middling", "lasting", "blackouts", "rushes", spread=0.5),
        *_factors(_KINDS, "unrest blips", spread=0.5),
        *_factors(_ONSETS, "aftermath", spread=3),
        *_factors(_ENDINGS_BY_WEATHER, "", "age"),
        *_factors(_HEALINGS, "habit", "drop_outs", "tier", spread=0.7),
        *_factors(_HEALINGS, "trouble age", "hour", "wet", spread=0.5),
        *_factors(_endings_of(Cause.WORK), "window"),
        *_factors(_endings_of(Cause.PASSING), "healing", "healing age", spread=0.5),
    ),
)
WEATHER = Table("weather", rows=2, symbols=2, factors=(Factor(("warned",), spread=6),))
