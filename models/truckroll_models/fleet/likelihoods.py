"""The table of each symbol: P(symbol | what the state looks like to its detector, contexts).

States that a detector cannot tell apart have the same *look*, and so share a row. That matters most for what is
inherited: the tree multiplies over all children, so the slightest difference between two rows would decide.

It matters too for a symptom that lasts, which is weighed again in every step. So once a symptom is known it has a table
of its own, such as `more_loss`, in which each kind of damage shares its look with a harmless cause.
"""

import numpy as np

from truckroll_models.fleet.signs import SYMBOLS
from truckroll_models.fleet.states import (
    BLIND,
    BRANCH,
    CONDITIONS,
    DAMAGED,
    DARK,
    FALSE_SOURCE,
    INHERITED,
    LOSSY,
    NO_MAINS,
    OWN_DARK,
    OWN_LOSS,
    PASSING,
    RAIN,
    SILENT,
    STATES,
    TROUBLED,
    UNCOUNTED,
    Cause,
    among,
)
from truckroll_models.fleet.tables import Factor, Table

_MEANINGLESS = 1e-6  # the share of symbols that no state explains better than another
_ONLY_ADDED_TO = ("callers", "flutter", "level")  # trouble brings these, and never takes them away
# People ring no more about a power cut than about other darkness, which is the next look. Where many have rung, power
# cuts are so few that their counts could say otherwise, and each caller would then hold the truck back.
_QUIETER_LOOK = {"callers": 1, "their_callers": 1}
_DARK = OWN_DARK | (INHERITED == DARK)
_DEGRADED = among(Cause.DEGRADED)
_ALL_MAY_GO = _DARK | among(Cause.BATTERY, Cause.MISCOUNTED) | (INHERITED == UNCOUNTED)
_UNANSWERED = OWN_DARK | (INHERITED >= BLIND) | among(Cause.DEAF, Cause.SWITCHED_OFF, Cause.BLIND)
_STEADY_LEVEL = (DAMAGED & ~OWN_DARK) | among(Cause.CHANGED)
_OVER_A_LEVEL = TROUBLED | among(Cause.MOVED, Cause.STIRRED) | (INHERITED >= LOSSY)  # these may hide a fade
_SHARED_DARK = among(Cause.SHARED_PASSING, Cause.SHARED_CUT)

# For each symbol: its looks, of which the first that holds decides, and 0 if none does. Then its factors' contexts,
# of which the first matters most.
_TABLES: dict[str, tuple[list[np.ndarray], list[str]]] = {
    "loss": (
        [
            _UNANSWERED,
            (INHERITED == LOSSY) | among(Cause.TRANSIT, Cause.CONGESTED),  # loss from above hides a node's own
            _DEGRADED,
            OWN_LOSS,
        ],
        ["last_loss", "recent_loss", "murk", "packets", "usual_loss", "lasting_loss", "last_loss stage"],
    ),
    "count": (
        [
            np.isin(INHERITED, (UNCOUNTED, DARK)),
            among(Cause.MISCOUNTED),
            OWN_DARK,
            among(Cause.BATTERY),
            among(Cause.SILENT),
            among(Cause.FAINT),
            INHERITED == LOSSY,
            _DEGRADED,
            among(Cause.MOVED),
        ],
        ["last_count", "last_count stage age", "last_count counter", "last_count count_size", "last_count stage"],
    ),
    "shortfall": (
        [_ALL_MAY_GO | BRANCH | _DEGRADED | among(Cause.MOVED)],
        ["last_count", "last_count count_size", "counter"],
    ),
    "flutter": (
        [INHERITED == LOSSY, _DEGRADED],
        ["usual_flutter", "recent_flutter", "usual_flutter recent_flutter", "count_size", "counter"],
    ),
    "gasps": (
        [NO_MAINS, among(Cause.MISCOUNTED, Cause.MOVED) | (INHERITED == UNCOUNTED), TROUBLED],
        ["last_gasps counter", "last_gasps", "last_gasps count_size", "last_gasps stage"],
    ),
    "level": (
        [RAIN, _DEGRADED, among(Cause.CHANGED), _OVER_A_LEVEL],
        ["trouble", "trouble age", "trouble tier", "noisy_level", "last_level", "wet", "level_pace"],
    ),
    "wobble": (
        [RAIN, _STEADY_LEVEL],
        ["last_wobble", "recent_wobble", "last_level", "noisy_level", "wet", "level_pace", "fallen_for"],
    ),
    "link": ([_DARK], ["last_link", "last_link tier"]),
    "mains": ([NO_MAINS], ["power", "power stage"]),
    "finding": ([DAMAGED, NO_MAINS, PASSING, TROUBLED], ["stage"]),
    "callers": (
        [
            NO_MAINS,
            _DARK,
            _DEGRADED,
            INHERITED == SILENT,  # a surge from above hides a node's own callers
            among(Cause.SILENT, Cause.STIRRED),
            among(Cause.FAINT),
            among(Cause.BUSY, Cause.WASHED) | (INHERITED == LOSSY),
        ],
        [
            "rang due",
            "surge",
            "tier rang due",
            "aftermath rang",
            "exposure",
            "stage",
            "age",
            "usual_calls",
            "eagerness rang due",
            "surge rang",
            "feed",
        ],
    ),
    "company": (
        [NO_MAINS, _SHARED_DARK, FALSE_SOURCE, RAIN, among(Cause.WORK)],
        ["last_company", "last_company age", "last_stragglers", "last_company churn"],
    ),
    "kin": (
        [NO_MAINS, among(Cause.SHARED_PASSING), among(Cause.SHARED_CUT), FALSE_SOURCE, among(Cause.WORK)],
        ["last_kin", "last_kin age"],
    ),
    "fate": (
        [NO_MAINS, among(Cause.SHARED_PASSING), among(Cause.SHARED_CUT), FALSE_SOURCE, among(Cause.WORK), DAMAGED],
        ["last_fate", "last_fate age", "last_fate last_company", "last_fate last_stragglers"],
    ),
    "stragglers": (
        [NO_MAINS, among(Cause.SHARED_PASSING), among(Cause.SHARED_CUT), DAMAGED],
        ["last_stragglers churn", "last_stragglers age", "last_stragglers", "warned", "blips"],
    ),
    "their_callers": (
        [NO_MAINS, _SHARED_DARK | among(Cause.WORK), FALSE_SOURCE],
        [
            "their_rang their_due",
            "their_exposure",
            "age",
            "usual_calls",
            "eagerness their_rang their_due",
            "surge",
            "feed",
            "last_stragglers",
        ],
    ),
    "fellow_loss": ([INHERITED == LOSSY, _DEGRADED, RAIN], ["last_fellow_loss warned", "last_fellow_loss"]),
    "fellow_fades": ([RAIN], ["last_fellow_fades", "last_fellow_fades fades"]),
    "follows": ([OWN_DARK | (INHERITED >= BLIND)], []),
    "count_follows": ([_DARK | (INHERITED == UNCOUNTED)], []),
    "more_loss": (
        [_UNANSWERED, OWN_LOSS | (INHERITED == LOSSY) | among(Cause.TRANSIT)],
        ["last_loss", "recent_loss", "packets", "usual_loss", "lasting_loss"],
    ),
    "more_level": (
        [RAIN, _STEADY_LEVEL, _OVER_A_LEVEL],
        ["last_level", "recent_level", "last_level noisy_level", "wet", "last_level level_pace", "fallen_for"],
    ),
    "severity": ([among(Cause.BUSY), _DEGRADED, among(Cause.WASHED)], ["usual_loss"]),
    "withdrawal": ([among(Cause.WORK)], []),
}


def _table(name: str, looks: int, contexts: list[str]) -> Table:
    """Each context has a factor that all looks share. Their own factors are small unless many counts say otherwise,
    since the difference between two looks is weighed again in every step."""
    shared, factors = np.tile(np.arange(SYMBOLS[name]), (looks, 1)), [Factor((), spread=5)]
    for place, names in enumerate(map(tuple, map(str.split, contexts))):
        factors += [Factor(names, shared, spread=3), Factor(names, spread=(2, 1.2, 0.7, 0.4)[min(place, 3)])]
    order = name in _ONLY_ADDED_TO, _QUIETER_LOOK.get(name, 0)
    return Table(name, looks, SYMBOLS[name], tuple(factors), _MEANINGLESS, *order)


TABLES = tuple(_table(name, len(looks) + 1, contexts) for name, (looks, contexts) in _TABLES.items())
NUMBER = {table.name: number for number, table in enumerate(TABLES)}

# [table, inherited condition, state]: the row that applies.
LOOKS = np.array(
    [
        np.select([np.broadcast_to(look, (CONDITIONS, STATES)) for look in looks], range(1, len(looks) + 1))
        for looks, _ in _TABLES.values()
    ],
    np.int32,
)
