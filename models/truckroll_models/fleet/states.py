"""The hidden state of a vertex, and what each state hands down to the vertices below it."""

from enum import IntEnum

import numpy as np

from truckroll_models.arrays import Flags


class Cause(IntEnum):
    """What is going on at a vertex itself. Where several causes hold at once, the last of them hides the others."""

    NONE = 0
    CHANGED = 1  # a new splice or optic, or dew on a dish: the level has a new usual
    FADED = 2  # a radio in rain
    MOVED = 3  # subscribers were moved away or have switched off: the count has a new usual
    STIRRED = 4  # people here and below ring about bills, or about an outage that is over
    TRANSIT = 5  # a region's way to the Internet is congested
    CONGESTED = 6  # so is the way to each of its nodes
    BUSY = 7  # the node's own link is full
    WASHED = 8  # rain so heavy that the radio loses packets
    INTERMITTENT = 9  # damage that drops the line now and then, while the line is up
    FAINT = 10  # silent damage that few ring about, as it is small or has lasted for hours
    SILENT = 11  # damage past the equipment that is pinged, such as a broken branch
    DEGRADED = 12  # damage that loses packets
    DEAF = 13  # it carries traffic and answers no ping, or a region has lost the Internet
    SWITCHED_OFF = 14  # a subscriber's device
    MISCOUNTED = 15  # the counts of subscribers here and below read zero
    BLIND = 16  # no ping gets here or below, though service is fine
    BATTERY = 17  # mains is off and so are the homes, but the equipment runs or needs no power
    RAINED_OUT = 18
    PASSING = 19  # dark, and it will clear with no crew of ours
    LONG_PASSING = 20  # the same for hours, as through a leased line or a timer
    SHARED_PASSING = 21  # or through something that it shares with other nodes
    WORK = 22
    DROPPED = 23  # intermittent damage, while the line is down
    CUT = 24
    SHARED_CUT = 25  # one repair will mend it and other nodes too
    UNPOWERED = 26  # mains is off, and so is the equipment


STATES = len(Cause)

# What a vertex hands down, from harmless to worst. Plain numbers, since the kernels index by them.
CLEAR, SILENT, LOSSY, UNCOUNTED, BLIND, DARK = range(6)
CONDITIONS = 6


def among(*causes: Cause) -> Flags:
    """Which states are one of these."""
    return np.isin(np.arange(STATES), causes)


CUTS = among(Cause.DROPPED, Cause.CUT, Cause.SHARED_CUT)
BRANCH = among(Cause.FAINT, Cause.SILENT)
DAMAGED = CUTS | BRANCH | among(Cause.INTERMITTENT, Cause.DEGRADED)
PASSING = among(Cause.PASSING, Cause.LONG_PASSING, Cause.SHARED_PASSING)
RAIN = among(Cause.FADED, Cause.WASHED, Cause.RAINED_OUT)
NO_MAINS = among(Cause.BATTERY, Cause.UNPOWERED)
FALSE_SOURCE = among(Cause.DEAF, Cause.MISCOUNTED, Cause.BLIND)
OF_REGIONS = FALSE_SOURCE | among(Cause.NONE, Cause.STIRRED, Cause.TRANSIT, Cause.CONGESTED)
OF_SITES = ~among(Cause.TRANSIT, Cause.CONGESTED)
OWN_DARK = CUTS | PASSING | among(Cause.RAINED_OUT, Cause.WORK, Cause.UNPOWERED)
OWN_LOSS = among(Cause.CONGESTED, Cause.BUSY, Cause.WASHED, Cause.DEGRADED)
IN_OUTAGE = (OWN_DARK | OWN_LOSS | NO_MAINS) & ~DAMAGED  # its service suffers, and no damage is to blame
TROUBLED = ~among(Cause.NONE, Cause.CHANGED, Cause.FADED, Cause.MOVED, Cause.STIRRED)

CONDITION_OF = np.select(
    [OWN_DARK, among(Cause.BLIND), among(Cause.MISCOUNTED), OWN_LOSS, among(Cause.SILENT, Cause.STIRRED)],
    [DARK, BLIND, UNCOUNTED, LOSSY, SILENT],
).astype(np.int32)

# These two are by inherited condition and own state, which is all that a symbol may depend on.
INHERITED = np.arange(CONDITIONS)[:, None]
LINE = np.maximum(INHERITED, CONDITION_OF).astype(np.int32)
