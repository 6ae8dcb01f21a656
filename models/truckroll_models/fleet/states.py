"""The hidden states of a node and of a region, and what each looks like from outside."""

from enum import IntEnum

import numpy as np


class Damage(IntEnum):
    """A fault that only a crew can mend."""

    NONE = 0
    SILENT = 1  # past the equipment that is pinged, so only calls show it
    DEGRADED = 2
    CUT = 3


class Outage(IntEnum):
    """Trouble that ends without a crew. Three lengths of darkness add up to a heavy-tailed duration."""

    NONE = 0
    BUSY = 1  # the node's own link is full
    BRIEF = 2
    MEDIUM = 3
    LONG = 4
    UNPOWERED = 5
    WORK = 6  # Maint; while it lasts no other outage matters


class Congestion(IntEnum):
    NONE = 0
    TRANSIT = 1  # on the way to the Internet only
    SHARED = 2  # on the way to every node too


class Tier(IntEnum):
    LEAF = 0
    TRUNK = 1
    UNWATCHED = 2  # a trunk that nobody pings, which is mostly a mere grouping
    CPE = 3
    LONE = 4  # an unwatched trunk with one child, which nothing can tell from that child


class Sched(IntEnum):
    NONE = 0
    ABOVE = 1
    HERE = 2


# Line conditions. Plain numbers, since the kernels index by them.
CLEAR, CONGESTED, SILENT, DEGRADED, DARK = range(5)
CONDITIONS = 5

# What pings can tell apart.
USUAL_LOSS, SHARED_LOSS, OWN_LOSS, TOTAL_LOSS = range(4)
PING_PATTERNS = 4

WORST = np.maximum.outer(np.arange(CONDITIONS), np.arange(CONDITIONS))
WORST[CONGESTED, SILENT] = WORST[SILENT, CONGESTED] = DEGRADED  # loss and callers both

# By inherited and own condition. Loss from above hides a node's own, or each child of a lossy hub would be blamed too.
PING_PATTERN = np.array([USUAL_LOSS, OWN_LOSS, USUAL_LOSS, OWN_LOSS, TOTAL_LOSS])[WORST]
PING_PATTERN[[CONGESTED, DEGRADED], :DARK] = SHARED_LOSS

# A node's state is damage * len(Outage) + outage.
STATES = len(Damage) * len(Outage)
DAMAGE_OF, OUTAGE_OF = np.divmod(np.arange(STATES), len(Outage))
CONDITION_OF = WORST[
    np.array([CLEAR, SILENT, DEGRADED, DARK])[DAMAGE_OF],
    np.array([CLEAR, CONGESTED, DARK, DARK, DARK, DARK, DARK])[OUTAGE_OF],
].astype(np.int32)

# A region's state is storm * len(Congestion) + congestion.
REGION_STATES = 2 * len(Congestion)
STORM_OF, CONGESTION_OF = np.divmod(np.arange(REGION_STATES), len(Congestion))
