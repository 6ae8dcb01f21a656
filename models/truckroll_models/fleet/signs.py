"""All that the detectors tell the model: for each vertex and step, a record of small numbers called *signs*.

A sign is either a *symbol*, which a table gives a likelihood, or a *context*, which chooses that table's row. A symbol
is 0 when its detector has nothing to say, and otherwise counts from 1. A context rests on the vertex's own past or on
other vertices, so that no reading is weighed twice.
"""

from enum import IntEnum

import numpy as np

from truckroll_models.compiling import inlined


class Tier(IntEnum):
    LEAF = 0
    PASSIVE = 1  # a leaf that has never answered a ping, and so may have no equipment
    TRUNK = 2
    UNWATCHED = 3  # a trunk that is known only through its children
    LONE = 4  # the same with fewer than two to go by, so that nothing tells its faults from theirs
    CPE = 5
    SPAN = 6
    REGION = 7
    ROOT = 8  # above all regions: the place that the monitoring looks from


class Window(IntEnum):
    """Of maintenance."""

    NONE = 0
    ABOVE = 1
    HERE = 2


MAINS_HAS_CHANGED, COMPANY_JUST_BACK, SHORTFALL_HAS_CHANGED = 2, 2, 2  # values that other detectors ask about
PLANTS = ("", "aerial", "buried", "wireless")  # the labels that have default risks
MOST_PLANTS = 16

# How many values each sign has.
SYMBOLS = {
    "loss": 6,  # none; a little; some; much; most; all
    "count": 8,  # usual; low; a few gone, within its noise; a few, far beyond it; some; many; nearly all; all
    "shortfall": 2,  # after a clear fall: as many are still; it has changed, and `count` says to what
    "flutter": 3,  # the count has kept its direction; has turned round; has turned round by much
    "gasps": 4,  # of those who are gone: none; a few; many; or their sessions gave no cause
    "level": 6,  # usual; and five depths of fall
    "wobble": 4,  # how far a fallen level has moved since the last look
    "link": 2,  # up; down
    "mains": 2,  # no news; just lost or just back
    "finding": 4,  # repaired; no fault; power; upstream
    "callers": 5,  # 0; 1; 2; 3 or 4; more
    "company": 5,  # others that went out with it: 0; 1; 2 or 3; up to 9; more
    "kin": 5,  # they are: siblings; in its region; elsewhere; on something that it `shares`; a span and others
    "fate": 6,  # none, some or all of them are back; and whether any has shown a power cut
    "stragglers": 4,  # others in its region that are out since the quarter of an hour before or after
    "their_callers": 4,
    "fellow_loss": 4,  # in its first half hour of loss: the share of the region's other nodes that began with it
    "fellow_fades": 4,  # while its level has fallen: the share of the region's other levels that have
    "follows": 2,  # a vertex that was out below a dark one answers again; does not
    "count_follows": 2,  # the same for its count
    "more_loss": 6,  # in place of `loss`, while it is known to lose packets
    "more_level": 7,  # in place of `level` while it is known to have fallen, and with "nearly back" after "usual"
    "severity": 5,  # the share of packets that its loss has taken, told once
    "withdrawal": 2,  # its maintenance window stands; has just been cancelled or moved
}
CONTEXTS = {
    **{f"last_{name}": SYMBOLS[name] + 1 for name in ("loss", "count", "gasps", "wobble", "link")},
    **{f"last_{name}": SYMBOLS[name] + 1 for name in ("company", "kin", "fate", "stragglers")},
    **{f"last_{name}": SYMBOLS[name] + 1 for name in ("fellow_loss", "fellow_fades")},
    "last_level": SYMBOLS["more_level"] + 1,
    # From the node table, the windows and the clock:
    "tier": len(Tier),
    "top": 2,  # a whole region hangs on it
    "flat": 2,  # the table gives it no parent and no children, so it may hang on things that nobody has listed
    "plant": MOST_PLANTS,
    "window": len(Window),
    "warned": 2,
    "warned_alone": 2,  # and its region is not, so the region's weather does not speak for it
    "hour": 3,  # day; evening; night
    # From each source's own past:
    "packets": 4,
    "usual_loss": 4,
    "recent_loss": 6,
    "lasting_loss": 4,
    "counter": 4,  # nobody counts; polls; sessions; devices
    "count_size": 4,
    "usual_flutter": 4,
    "recent_flutter": 4,
    "noisy_level": 3,  # there is no level; a steady one; a noisy one
    "level_pace": 3,
    "recent_level": 4,
    "recent_wobble": 4,
    "fallen_for": 6,
    "wet": 4,  # the share of the region's other levels that have fallen
    "fades": 3,  # the share of all levels that have lately fallen and come back
    "power": 9,  # see `detectors.reports`
    "mended": 2,  # a crew has just reported a repair
    "exposure": 17,  # the subscribers who might ring, times their readiness to, in doublings
    "rang": 7,
    "due": 6,  # the callers that an outage would have brought by now
    "usual_calls": 4,
    "eagerness": 4,  # how readily this network's subscribers ring in an outage
    "surge": 6,
    "feed": 3,  # how overdue the next call from anywhere is
    # From the symptoms of all sources:
    "stage": 8,  # see `detectors.habits` and `detectors.symptoms`, as for the next three
    "trouble": 6,
    "age": 14,
    "cover": 6,
    # Its troubles have healed: never; once; more often; sooner than this one. Or the last began at this time of day,
    # and was: lesser trouble; an outage; one that was over by now.
    "habit": 7,
    # Before its outage it showed nothing; had a symptom; had callers. Or the outage has just eased; did so earlier.
    "ailed": 5,
    "aftermath": 5,  # no outage lately; one that ended up to 20 minutes ago, in three steps; a longer one, today
    "drop_outs": 4,  # in the last hours
    "blips": 8,  # how often this network's nodes go out
    "healing": 8,  # of those that end within about an hour, the share that take over a quarter of one
    "middling": 4,  # how often they last for an hour or two, with nothing to show why
    "lasting": 4,  # and how often for longer
    "blackouts": 5,  # how often they are out for an hour or two in part, in company or without mains
    "rushes": 4,  # how often they lose packets for an hour or two
    "murk": 4,  # the share of the region's other nodes that lose packets
    # From other nodes:
    "joined": 5,  # the company in which it has just gone out
    "joined_kin": 6,
    "unrest": 4,  # others in its region that are out since the last quarter of an hour
    "churn": 4,  # others in its region that have come back in the last hour and a half, as they do in a storm
    "relief": 4,  # it has no company; that is still out; most of it has just come back; or did a while ago
    "some_counted": 2,  # subscribers are missing at its children, and others are still counted there
    "their_exposure": 17,
    "their_rang": 7,
    "their_due": 6,
}
MOMENTARY = ("joined", "joined_kin", "cover", "mended")  # these contexts hold for a step or two
SIZES = {name: size + 1 for name, size in SYMBOLS.items()} | CONTEXTS
SIGNS = np.dtype([(name, "u1") for name in SIZES])
COLUMN = {name: column for column, name in enumerate(SIZES)}


def as_bytes(signs: np.ndarray) -> np.ndarray:
    """[vertex, column]"""
    return signs.view(np.uint8).reshape(len(signs), len(SIZES))


@inlined
def rank(value: float, edges: tuple[float, ...]) -> int:
    """How many of the edges the value has reached.

    Edges only divide a range into signs. What each sign means is counted, so new edges need a new count."""
    reached = 0
    for edge in edges:
        reached += value >= edge
    return reached
