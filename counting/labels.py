"""The true state of each vertex, put where and when the filter can know it.

Trouble is labelled at the vertex that is seen to have it, and from when it is seen. So a cut that shows at a child two
minutes before its hub is polled is that child's for two minutes, and the tables learn how the hub then takes it over.
"""

import numpy as np

from truckroll_models.arrays import Flags, Indices, Records
from truckroll_models.compiling import kernel
from truckroll_models.fleet.detectors.base import CHILDREN, DARK, LEVELS, PART, UNANSWERED, WEAK
from truckroll_models.fleet.detectors.habits import EASED
from truckroll_models.fleet.detectors.symptoms import BELOW_DARK, FOLLOWING
from truckroll_models.fleet.signs import SYMBOLS
from truckroll_models.fleet.states import (
    BRANCH,
    CLEAR,
    CONDITION_OF,
    CUTS,
    DAMAGED,
    FALSE_SOURCE,
    LINE,
    NO_MAINS,
    OF_REGIONS,
    OWN_DARK,
    TROUBLED,
    UNCOUNTED,
    Cause,
    among,
)


def _renaming(**names: Cause) -> np.ndarray:
    return np.array([names.get(cause.name, cause) for cause in Cause], np.uint8)


# A cause as it looks at a vertex below the one that has it, and at the parent of children that all have it.
_FROM_ABOVE = _renaming(
    CUT=Cause.SHARED_CUT,
    **dict.fromkeys(("PASSING", "LONG_PASSING", "DROPPED", "UNPOWERED", "RAINED_OUT", "BLIND"), Cause.SHARED_PASSING),
)
_AS_ITS_OWN = _renaming(
    CUT=Cause.SHARED_CUT, PASSING=Cause.SHARED_PASSING, LONG_PASSING=Cause.SHARED_PASSING, BLIND=Cause.DEAF
)
_FROM_BELOW = _renaming(
    SHARED_CUT=Cause.CUT,
    SILENT=Cause.CUT,
    FAINT=Cause.CUT,
    SHARED_PASSING=Cause.PASSING,
    BATTERY=Cause.UNPOWERED,
    DEAF=Cause.BLIND,
)
_PLAIN_TO_SEE = OWN_DARK | FALSE_SOURCE | NO_MAINS | BRANCH | among(Cause.SWITCHED_OFF)
_KEEPS_ALL_ONLINE = ~TROUBLED | among(Cause.BUSY, Cause.WASHED)
_SEEN_WITHIN_MINUTES = 10
_MISCOUNTED, _MOVED = int(Cause.MISCOUNTED), int(Cause.MOVED)
_ALL_LOST = SYMBOLS["loss"]
_IN_COMPANY = among(Cause.UNPOWERED, Cause.SHARED_PASSING)
_CHANGED, _FADED, _FAINT, _SILENT, _DEAF, _CUT, _PASSING, _UNPOWERED, _SWITCHED_OFF = (
    int(Cause[name])
    for name in ("CHANGED", "FADED", "FAINT", "SILENT", "DEAF", "CUT", "PASSING", "UNPOWERED", "SWITCHED_OFF")
)


@kernel
def label(
    seen: Records,
    signs: Records,
    cause: np.ndarray,
    struck: np.ndarray,
    rain: Flags,
    cut: Flags,
    parent: Indices,
    order: Indices,
    detached: Flags,
    sites: int,
    minutes: np.ndarray,
    before: np.ndarray,
    labels: np.ndarray,
    inherited: np.ndarray,
) -> None:
    """Writes `labels`, and the condition that each vertex inherits by them."""
    unseen_for, stale_for = minutes[0], minutes[1]  # a cause has not shown, and a symptom has had no cause
    from_below, is_parent = np.zeros(len(seen), np.uint8), np.zeros(len(seen), np.bool_)
    for v in order[:0:-1]:
        is_parent[parent[v]] = True
        if seen[v].depth == DARK:
            mine = max(from_below[v], struck[v], cause[v] * _PLAIN_TO_SEE[cause[v]])
            from_below[parent[v]] = max(from_below[parent[v]], _FROM_BELOW[mine])
    for v in order:
        me, own = seen[v], cause[v]
        inherited[v] = CLEAR if parent[v] < 0 or detached[v] else LINE[inherited[parent[v]], labels[parent[v]]]
        is_out = me.began > 0 and me.depth >= UNANSWERED
        shows = (
            is_out or me.no_mains_since > 0 or (signs[v].loss or signs[v].more_loss or signs[v].last_loss) == _ALL_LOST
        )
        unseen_for[v] = unseen_for[v] + 1 if _PLAIN_TO_SEE[own] and not shows else 0
        if signs[v].cover == BELOW_DARK or signs[v].cover == FOLLOWING:
            own = 0
        elif (
            struck[v] == _MISCOUNTED
            and me.depth == DARK
            and not OWN_DARK[own]
            and inherited[v] < UNCOUNTED
            and not me.children_alike
            and v < sites
        ):
            own = _MISCOUNTED  # a count of zero hides whatever else it has
        elif is_out and CONDITION_OF[own] < UNCOUNTED and inherited[v] < UNCOUNTED and v < sites:
            if me.depth == DARK and me.sources & CHILDREN:
                own = from_below[v] or own
            elif struck[v]:
                is_brief = struck[parent[v]] > 0  # the parent will take it over
                handed = _FROM_ABOVE[struck[v]] if is_brief else _AS_ITS_OWN[struck[v]]
                own = max(own, _DEAF if me.depth == UNANSWERED else handed)
        elif unseen_for[v] and me.heard_at and v < sites:
            # What a trunk hands down is its children's, until it is seen at the trunk itself.
            own *= unseen_for[v] > _SEEN_WITHIN_MINUTES and not (is_parent[v] and CONDITION_OF[own] >= UNCOUNTED)
            # Only its callers can show it. It must not pass for the causes that a count or a ping shows at once.
            if (OWN_DARK[own] or BRANCH[own]) and me.offline >= 0:
                own = _FAINT * DAMAGED[own]
            elif OWN_DARK[own] and me.pinged:
                own = _SILENT * DAMAGED[own]
        if own == _CUT and _IN_COMPANY[before[v]] and signs[v].relief == 1 and signs[v].company > 2:
            own = before[v]  # what it is left with shows once its company is back
        elif CUTS[before[v]] and cut[v] and own == _UNPOWERED:
            own = before[v]  # a power cut does not show at a node that is cut off already
        elif BRANCH[own] and is_out and (NO_MAINS[before[v]] or OWN_DARK[before[v]]) and me.offline > 0:
            own = own if signs[v].ailed == EASED else before[v]  # and a broken branch, once the others are back
        is_stale = is_out and not _PLAIN_TO_SEE[own] and inherited[v] < UNCOUNTED and v < sites
        stale_for[v] = stale_for[v] + 1 if is_stale else 0
        if is_stale and me.depth == me.last_depth and _PLAIN_TO_SEE[before[v]]:
            # A cause lasts until it is seen to be over, unless a source has stuck or lags behind the pings.
            if stale_for[v] <= _SEEN_WITHIN_MINUTES and not (OWN_DARK[before[v]] and me.answered_at > me.since + 60):
                own = before[v]
            elif me.depth != PART:
                own = _DEAF if me.unanswered_since else _MISCOUNTED
        if own in (0, _DEAF) and is_out and detached[v]:
            own = _SWITCHED_OFF
        elif me.began and me.depth == PART and inherited[v] < UNCOUNTED and _KEEPS_ALL_ONLINE[own]:
            own = _MOVED if is_parent[v] or own == _MOVED else _MISCOUNTED
        elif own == 0 and me.began and inherited[v] == CLEAR and v < sites:
            if me.depth == WEAK and me.sources & LEVELS:
                own = _FADED if rain[v] else _CHANGED
            elif me.depth == DARK:
                own = _PASSING
        labels[v] = own if v < sites or OF_REGIONS[own] else 0
