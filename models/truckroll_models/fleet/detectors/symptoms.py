"""Joins the sources' symptoms along the tree: who is out, since when, and at which vertex the trouble is highest.

A vertex is dark if its own sources say so or nearly all its children are. It then *covers* those below it, and their
symptoms are not their own. All this is what was seen. Whether it is damage is for the model to say.
"""

import math

import numpy as np

from truckroll_models.arrays import Flags, Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import (
    CHILDREN,
    DARK,
    DROP_OUTS,
    LOSSY,
    PART,
    PINGS,
    UNANSWERED,
    WELL,
    show,
    vouch,
)
from truckroll_models.fleet.signs import SYMBOLS, Tier, rank

# One record for the whole network, with fading counts of its outages.
HABITS = np.dtype(
    [("outages", "f8"), ("node_days", "f8"), ("by_length", "f8", 6), ("blackouts", "f8"), ("rushes", "f8")]
)

AGES = (0.0, 1.5, 3.5, 6.5, 10.0, 15.0, 22.0, 32.0, 50.0, 85.0, 150.0, 300.0, 700.0)  # minutes
FLAPPING = 3  # drop-outs
# The values of the sign `stage`. In between come the depths from `LOSSY` to `DARK`.
QUIET, BYPASSED, JUST_DARK, COVERED = 0, 1, 6, 7
_ALL_LOST = SYMBOLS["loss"]
SOME_GONE = 4  # a value of the symbol `count`
EASED = 3  # a value of the sign `ailed`
AT_ITS_TIME = 4  # a value of the sign `habit`
# The values of the sign `cover`.
UNCOVERED, BELOW_DARK, OWN_BELOW_DARK, FOLLOWING, LEFT_BEHIND, BELOW_BLIND = range(6)

_DARK_CHILDREN, _LOSSY_CHILDREN = 0.9, 0.6
_LAG_SECONDS = 240  # by which a count may be behind, and that a node needs to follow its parent back
_LOSS_LAG_SECONDS = 1200
_HABIT_MINUTES, _NETWORK_HABIT_MINUTES = 5 * 1440, 14 * 1440
_LASTING_MINUTES = 10
_TWICE = _FEW_CALLERS = 1.2  # of a fading count
# People ring for some minutes after any trouble, and for hours after an outage that has lasted.
_LAGS, _DEPRIVED_SECONDS, _CALLBACK_SECONDS = (-1140.0, -480.0, -180.0), 600, 12 * 3600
_DAY, _SAME_TIME_SECONDS = 86_400, (5400, 900)  # for lesser trouble, and for outages
_LENGTHS = (4.5, 14.5, 45.0, 75.0, 200.0)  # minutes; an outage that is longer than all of them counts once it is
_LEAF, _PASSIVE, _TRUNK, _UNWATCHED, _LONE = map(int, tuple(Tier)[:5])
_BELOW = np.dtype(
    [
        *((name, "i4") for name in ("children", "watched", "dark", "lossy", "serving")),
        ("since", "f8", 2),
        ("alive_at", "f8"),
        ("unheard_since", "f8"),
    ]
)


@kernel
def recall(seen: Records, signs: Records, habits: Records, now: float, minutes: float) -> None:
    """Before the detectors look: turns the last step's symptoms into contexts, and clears them."""
    network, fade = habits[0], math.exp(-minutes / _HABIT_MINUTES)
    days, lengths = network.node_days, network.by_length
    # Each rate starts from so many events in so many node-days, which is about that of a typical network.
    blips = rank((network.outages + 4) / (days + 30), (0.05, 0.1, 0.2, 0.4))
    middling = rank((lengths[4] + 1) / (days + 450), (0.0012, 0.0025, 0.006))
    lasting = rank((lengths[5] + 4) / (days + 440), (0.006, 0.011, 0.018))
    blackouts = rank((network.blackouts + 2) / (days + 280), (0.003, 0.008, 0.018, 0.04))
    rushes = rank((network.rushes + 2) / (days + 150), (0.004, 0.009, 0.022))
    healing = rank(lengths[2] / lengths[1], (0.0, 0.17, 0.3, 0.5)) if lengths[1] > 10 else 0
    for v in range(len(seen)):
        me, sign = seen[v], signs[v]
        age, kind = (now - 60 - me.began - me.overdue) / 60, int(me.depth >= PART)
        sign.trouble, sign.age = (me.depth, max(1, rank(age, AGES))) if me.began else (0, 0)
        if me.depth >= PART and not me.began:
            sign.stage = COVERED
        elif me.depth == DARK and age < 6:
            sign.stage = JUST_DARK
        else:
            sign.stage = me.depth if me.depth >= LOSSY else BYPASSED if me.bypassed else QUIET
        if not me.began:
            kind, age = int(me.healed[1] > me.healed[0]), 0.0
        sign.habit = (
            3
            if age > 1.3 * me.healed_after[kind] + 5 and me.healed[kind] > 0.5
            else rank(me.healed[kind], (0.5, _TWICE))
        )
        later = (me.began or now) - me.healed_began[kind]
        is_daily = later > _DAY / 2 and abs((later + _DAY / 2) % _DAY - _DAY / 2) < _SAME_TIME_SECONDS[kind]
        if is_daily and kind and me.healed[kind] > _TWICE:
            sign.habit = AT_ITS_TIME + 1 + (age > 0.9 * me.healed_after[kind])
        elif is_daily and not kind and 0 < sign.habit < 3:
            sign.habit = AT_ITS_TIME
        worst = me if me.depth >= seen[me.owner].depth or me.bypassed else seen[me.owner]
        if worst.depth >= LOSSY:
            me.upset_at = now
            me.deprived_at = now if worst.depth >= PART and now > worst.since + _DEPRIVED_SECONDS else me.deprived_at
        sign.aftermath = rank(me.upset_at - now, _LAGS) or (len(_LAGS) + 1) * (now < me.deprived_at + _CALLBACK_SECONDS)
        if me.depth < UNANSWERED:
            me.ailed = 1 if me.began else 2 * (me.rang > _FEW_CALLERS)
        has_eased = sign.shortfall == 2 and sign.count < sign.last_count
        sign.ailed = (EASED if has_eased else me.ailed) * (me.depth >= UNANSWERED)
        if now > me.last_drop_out + 3600 and not me.out_since:
            me.drop_outs = 0
        sign.drop_outs = rank(me.drop_outs - (me.out_since > 0), (1.0, 3.0, 6.0))
        sign.blips, sign.healing, sign.middling, sign.lasting = blips, healing, middling, lasting
        sign.blackouts, sign.rushes = blackouts, rushes
        sign.withdrawal, me.withdrawn = 2 if me.withdrawn else sign.window > 0, False
        for each in range(2):
            me.healed[each] = me.healed[each] * fade if me.healed[each] > 0.01 else 0
        me.last_depth, me.depth, me.sources, me.offline, me.moved = me.depth, WELL, 0, -1, False
        me.since = me.newest_since = me.unanswered_since = me.no_mains_since = me.interval = 0


@kernel
def join(
    seen: Records,
    signs: Records,
    habits: Records,
    parent: Indices,
    order: Indices,
    region: Indices,
    is_cpe: Flags,
    nodes: int,
    sites: int,
    now: float,
    minutes: float,
) -> None:
    """Once the detectors have looked."""
    below, covers = np.zeros(len(seen), _BELOW), np.zeros(len(seen), np.uint8)
    is_lossy = np.zeros(len(seen), np.bool_)
    pinged, lossy = np.zeros(len(seen) - sites), np.zeros(len(seen) - sites)  # by region
    for place in range(len(order) - 1, -1, -1):
        v = order[place]
        me, mine = seen[v], below[v]
        covers[v] = _deepen(me, mine, v >= sites, nodes <= v < sites)
        if v < nodes and not is_cpe[v]:
            is_lone = mine.watched < 2 and me.offline < 0 and not me.unanswered_since
            as_trunk = _TRUNK if me.pinged else _LONE if is_lone else _UNWATCHED
            signs[v].tier = as_trunk if mine.children else _LEAF if me.pinged else _PASSIVE
            pinged[region[v] - sites] += me.pinged
            is_lossy[v] = me.depth == LOSSY and me.owner == v  # loss from above is not its own
            lossy[region[v] - sites] += is_lossy[v]
        if parent[v] >= 0 and not is_cpe[v] and not nodes <= v < sites:
            above = parent[v]
            _tell_parent(me, mine, seen[above], below[above], now)
            while nodes <= above < sites:  # past a span, to the node on its near side
                above = parent[above]
                _tell_parent(me, mine, seen[above], below[above], now)

    network, watched = habits[0], 0
    for v in order:
        me, sign = seen[v], signs[v]
        above = seen[parent[v]].owner if parent[v] >= 0 else v
        cover = covers[above] if above != v else WELL
        if is_cpe[v] and seen[parent[v]].depth == PART:
            above, cover = parent[v], DARK
        if cover == LOSSY and me.depth > LOSSY:
            cover = WELL
        # What was seen alive well after the vertex above went dark does not hang on it.
        slack = _LAG_SECONDS + 60 * max(me.interval, seen[above].interval)
        me.bypassed = cover == DARK and me.depth < PART and me.answered_at > seen[above].since + 60
        if cover == DARK and me.depth == DARK and me.newest_since > seen[above].newest_since + 2 * slack:
            cover = WELL
        me.owner = above if cover and not (me.bypassed and me.depth) else v
        is_relay = v < sites and me.sources == CHILDREN and not covers[v]
        if me.owner != v:
            _cover(
                me, sign, seen[above].since - (slack if cover == DARK else _LOSS_LAG_SECONDS), cover, above < sites, now
            )
        else:
            _follow(me, sign, network, not (is_cpe[v] or v >= sites), is_relay, now)
        # The tree multiplies over all children, so below a dark vertex they say only whether they are still out.
        sign.follows = sign.count_follows = 0
        if sign.stage == COVERED and not me.out_since and (sign.loss or sign.count):
            sign.follows = (sign.loss > 0) + (sign.loss == _ALL_LOST)
            sign.count_follows = (sign.count > 0) + (sign.count > 0 and me.offline > 0)
            sign.loss = sign.count = sign.flutter = sign.gasps = 0
        elif sign.stage == BYPASSED and me.bypassed and not me.depth:  # it has shown that it does not hang there
            sign.loss = sign.count = sign.flutter = 0
        sign.more_loss = sign.loss * (sign.stage == LOSSY and me.sources & PINGS > 0)
        sign.loss -= sign.more_loss
        # How many are gone tells causes apart once, and must not again with each poll that finds the same.
        sign.shortfall = 1 + (sign.count != sign.last_count) if sign.count and sign.last_count >= SOME_GONE else 0
        sign.count *= sign.shortfall != 1
        if me.heard_at == now:
            spoken_for = max(minutes, me.interval)
            me.watched_for = me.watched_for + spoken_for if (me.depth > 0) == (me.last_depth > 0) else minutes
        if v < sites:
            others = region[v] - sites
            sign.murk = rank((lossy[others] - is_lossy[v]) / (pinged[others] + 10), (0.015, 0.04, 0.2))
            sign.last_fellow_loss = sign.fellow_loss
            sign.fellow_loss = (1 + sign.murk) * (me.depth == LOSSY and me.began > 0 and me.sources & PINGS > 0)
            watched += me.heard_at > now - 3600 and not is_cpe[v]
    fade = math.exp(-minutes / _NETWORK_HABIT_MINUTES)
    network.node_days = network.node_days * fade + watched * minutes / 1440
    network.outages *= fade
    network.blackouts *= fade
    network.rushes *= fade
    network.by_length[:] *= fade


@inlined
def _deepen(me: np.record, below: np.record, is_region: bool, is_span: bool) -> int:
    """Adds what the children show. Returns the depth at which the vertex covers them."""
    covers, relays = WELL, below.watched == 1 and (is_region or not (me.pinged or me.offline >= 0))
    if me.unanswered_since:
        serves = max(me.served_at - _LAG_SECONDS, me.answered_at - 60) > me.unanswered_since
        serves |= 2 * below.serving > below.watched and not is_span
        show(me, UNANSWERED if serves or is_region else DARK, me.unanswered_since, 0)
    elif me.drop_outs >= FLAPPING:
        show(me, LOSSY, me.first_drop_out, DROP_OUTS)
    if me.depth == LOSSY or (me.depth == DARK and (me.unanswered_since or not below.watched)):
        covers = me.depth
    me.witnesses = 0
    if (below.watched > 1 or relays) and not is_span and me.served_at < below.since[1] + _LAG_SECONDS:
        if below.dark >= _DARK_CHILDREN * below.watched and below.unheard_since < below.since[1] + _LAG_SECONDS:
            show(me, DARK, me.since if me.depth == DARK else below.since[1], CHILDREN)
            me.witnesses, covers = below.dark, WELL if relays and not me.unanswered_since else DARK
        elif below.lossy >= _LOSSY_CHILDREN * below.watched and not (me.pinged and not me.sources & PINGS):
            show(me, LOSSY, below.since[0], CHILDREN)
            me.witnesses, covers = below.lossy, max(covers, WELL if relays else LOSSY)
    return covers


@inlined
def _tell_parent(me: np.record, below: np.record, parent: np.record, tally: np.record, now: float) -> None:
    tally.children += 1
    if me.depth == DARK or me.heard_at > now - 60 * max(30.0, 3 * me.interval):
        vouch(parent, me.heard_at, me.interval)
        # A level alone cannot show darkness, so it has no say.
        tally.watched += me.pinged or me.offline >= 0 or me.depth == DARK or below.watched > 0
        tally.dark += me.depth == DARK
        tally.lossy += me.depth == LOSSY
        alive_at = max(me.answered_at - 60, me.served_at - _LAG_SECONDS, below.alive_at)
        tally.serving += me.depth < DARK and alive_at > parent.unanswered_since
        tally.alive_at, parent.back_at = max(tally.alive_at, alive_at), max(parent.back_at, me.back_at)
        if me.depth == DARK or me.depth == LOSSY:
            tally.since[int(me.depth == DARK)] = max(tally.since[int(me.depth == DARK)], me.since)
    else:  # it was last seen well, which still shows that an older outage of its siblings is not its parent's
        tally.unheard_since = max(tally.unheard_since, me.heard_at)


@inlined
def _cover(me: np.record, sign: np.record, since: float, depth: int, by_a_site: bool, now: float) -> None:
    """Trouble that began with the cover's was only the first to show it. Older trouble stays the vertex's own."""
    if me.out_since >= since or (me.out_since and me.depth < PART):
        me.drop_outs, me.last_out = max(0, me.drop_outs - 1), me.last_out * (me.out_since < since)
        me.out_since = 0
    if me.began >= since or me.depth == WELL:
        me.began = 0
    sign.cover = UNCOVERED
    if depth == DARK and not me.bypassed:
        me.covered_at = now
        sign.cover = OWN_BELOW_DARK if me.began else BELOW_DARK if by_a_site else BELOW_BLIND


@inlined
def _follow(me: np.record, sign: np.record, network: np.record, counts: bool, is_relay: bool, now: float) -> None:
    """For a vertex whose symptoms, if it has any, are its own."""
    is_out, sign.cover = me.depth >= PART and not is_relay, UNCOVERED
    inherited = is_out and not me.out_since and me.newest_since < me.covered_at + _LAG_SECONDS
    if inherited and me.heard_at < me.covered_at + _LAG_SECONDS:
        sign.cover, me.began = FOLLOWING, 0
        return
    was_explained = me.excused or me.circle >= 0
    # Only outages that it had alone, and that nothing else explained, show the network's habits.
    if me.out_since and counts and me.last_depth == DARK and me.circle < 0 and not sign.window and not me.excused:
        length = rank((now - me.out_since) / 60, _LENGTHS)
        if is_out == (length == len(_LENGTHS)):
            network.by_length[len(_LENGTHS) if me.mended_at > me.out_since else length] += 1
            me.excused = True
    me.excused = is_out and (me.excused or me.no_mains_since > 0 or me.depth == PART)
    if counts and me.last_depth == UNANSWERED > me.depth and _LENGTHS[-2] < (now - me.began) / 60 < _LENGTHS[-1]:
        network.by_length[len(_LENGTHS) - 1] += 1  # with no count beside its pings, this would have been an outage
    if me.out_since and not is_out:
        if counts and was_explained and not sign.window and me.mended_at < me.out_since:
            network.blackouts += _LENGTHS[2] < (now - me.out_since) / 60 < _LENGTHS[-1]
        _note_healing(me, 1, me.out_since, now)
        me.out_since, me.last_drop_out = 0, now
    elif me.began and me.depth == WELL:
        network.rushes += counts and me.last_depth == LOSSY and _LENGTHS[2] < (now - me.began) / 60 < _LENGTHS[-1]
        _note_healing(me, 0, me.began, now)
    elif is_out and not me.out_since:
        me.out_since = me.last_out = max(me.since, me.covered_at)
        me.first_drop_out, me.drop_outs = me.first_drop_out if me.drop_outs else me.out_since, me.drop_outs + 1
        network.outages += counts
        sign.cover = LEFT_BEHIND if inherited else UNCOVERED
    if me.depth == WELL or is_relay:
        me.began = 0
    elif not me.began or me.depth != me.last_depth:
        me.began = max(me.since, me.out_since if is_out else me.covered_at)
        me.overdue = max(0, now - me.began - 180 * max(1.0, me.interval)) * is_out


@inlined
def _note_healing(me: np.record, kind: int, since: float, now: float) -> None:
    lasted = (now - since) / 60
    if lasted >= _LASTING_MINUTES and me.mended_at < since:
        me.healed_after[kind] = max(lasted, 0.8 * me.healed_after[kind] * (me.healed[kind] > 0.5))
        me.healed[kind], me.healed_began[kind] = me.healed[kind] + 1, since
