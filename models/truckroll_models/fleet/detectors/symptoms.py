"""Joins the sources' symptoms along the tree: who is out, since when, and at which vertex the trouble is highest.

A vertex is dark if its own sources say so or nearly all its children are. It then *covers* those below it, and their
symptoms are not their own. All this is what was seen. Whether it is damage is for the model to say.
"""

import numpy as np

from truckroll_models.arrays import Flags, Floats, Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import (
    CHILDREN,
    DARK,
    DROP_OUTS,
    LAG_SECONDS,
    LOSSY,
    PART,
    PINGS,
    ROUND_SECONDS,
    UNANSWERED,
    WELL,
    show,
    vouch,
)
from truckroll_models.fleet.detectors.counts import CLEARLY_GONE
from truckroll_models.fleet.detectors.habits import BYPASSED, COVERED, count_for_network, note_healing, pass_time
from truckroll_models.fleet.signs import SYMBOLS, Tier, rank

FLAPPING = 3  # drop-outs
# The values of the sign `cover`.
UNCOVERED, BELOW_DARK, OWN_BELOW_DARK, FOLLOWING, LEFT_BEHIND, BELOW_BLIND = range(6)

_ALL_LOST = SYMBOLS["loss"]
_DARK_CHILDREN, _LOSSY_CHILDREN = 0.9, 0.6
_SILENT_MINUTES, _MISSED_POLLS = 30.0, 3  # after both, a child has no say about its parent
_LOSS_LAG_SECONDS = 1200
_LOSSY_SHARES, _FEWEST_PINGED = (0.015, 0.04, 0.2), 10  # of a region's pinged nodes, to which so many are added
_ONSET_SECONDS, _ONSET_BINS = 600, 64  # the bins wrap round, after ten hours
_FELLOWS_SECONDS = 1800  # by then they have all begun, and the same company must not count again in every step
_WATCHED_SECONDS = 3600  # a node that has been silent for longer adds nothing to the network's habits
_LEAF, _PASSIVE, _TRUNK, _UNWATCHED, _LONE = map(int, tuple(Tier)[:5])
_BELOW = np.dtype(
    [
        *((name, "i4") for name in ("children", "watched", "dark", "lossy", "serving", "short", "counted")),
        ("since", "f8", 2),
        ("alive_at", "f8"),
        ("unheard_since", "f8"),
    ]
)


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
    onsets = np.zeros((len(seen) - sites, _ONSET_BINS), np.int32)  # and by when their loss began
    for place in range(len(order) - 1, -1, -1):
        v = order[place]
        me, mine = seen[v], below[v]
        covers[v] = _deepen(me, mine, v >= sites, nodes <= v < sites)
        if v < nodes and not is_cpe[v]:
            is_lone = mine.watched < 2 and me.offline < 0 and not me.unanswered_since
            as_trunk = _TRUNK if me.pinged else _LONE if is_lone else _UNWATCHED
            signs[v].tier = as_trunk if mine.children else _LEAF if me.pinged else _PASSIVE
            signs[v].some_counted = mine.short > 0 and mine.counted > 0
            pinged[region[v] - sites] += me.pinged
            is_lossy[v] = me.depth == LOSSY and me.owner == v  # loss from above is not its own
            lossy[region[v] - sites] += is_lossy[v]
            onsets[region[v] - sites, int(me.since // _ONSET_SECONDS) % _ONSET_BINS] += is_lossy[v]
        if parent[v] >= 0 and not is_cpe[v] and not nodes <= v < sites:
            above = parent[v]
            _tell_parent(me, mine, seen[above], below[above], now)
            while nodes <= above < sites:  # past a span, to the node on its near side
                above = parent[above]
                _tell_parent(me, mine, seen[above], below[above], now)

    network, watched = habits[0], 0
    for v in order:
        me, sign = seen[v], signs[v]
        above, cover = v, WELL
        if parent[v] >= 0:
            above, cover = seen[parent[v]].owner, covers[seen[parent[v]].owner]
        if is_cpe[v] and seen[parent[v]].depth == PART:
            above, cover = parent[v], DARK
        if _is_covered(me, seen[above], cover):
            me.owner = above
            _cover(me, sign, seen[above], cover, above < sites, now)
        else:
            me.owner = v
            is_relay = me.sources == CHILDREN and not covers[v] and (v < sites or me.depth == LOSSY)
            _follow(me, sign, network, v < sites and not is_cpe[v], is_relay, now)
        _say_only_what_is_new(me, sign)
        if me.heard_at == now:
            spoken_for = max(minutes, me.interval)
            me.watched_for = me.watched_for + spoken_for if (me.depth > 0) == (me.last_depth > 0) else minutes
        if v < sites:
            others = region[v] - sites
            sign.murk = rank((lossy[others] - is_lossy[v]) / (pinged[others] + _FEWEST_PINGED), _LOSSY_SHARES)
            sign.last_fellow_loss, sign.fellow_loss = sign.fellow_loss, 0
            if me.depth == LOSSY and me.began > now - _FELLOWS_SECONDS and me.sources & PINGS:
                fellows = _began_near(onsets[others], me.since) - is_lossy[v]
                sign.fellow_loss = 1 + rank(fellows / (pinged[others] + _FEWEST_PINGED), _LOSSY_SHARES)
            watched += me.heard_at > now - _WATCHED_SECONDS and not is_cpe[v]
    pass_time(network, watched, minutes)


@kernel
def count_those_out(seen: Records, behind: Floats, counts: Records) -> None:
    """Those who are known to be online below a dark node are left out, and more may be counted than the table lists."""
    for v in range(len(seen)):
        me = seen[v]
        all_others = max(behind[v] - counts[v].online * (me.offline > 0), min(behind[v], 1.0))
        me.out = max(me.offline, all_others * (me.depth == DARK))


@inlined
def _deepen(me: np.record, below: np.record, is_region: bool, is_span: bool) -> int:
    """Adds what the children show. Returns the depth at which the vertex covers them."""
    covers, relays = WELL, below.watched == 1 and (is_region or not (me.pinged or me.offline >= 0))
    if me.unanswered_since:
        serves = max(me.served_at - LAG_SECONDS, me.answered_at - ROUND_SECONDS) > me.unanswered_since
        serves |= 2 * below.serving > below.watched and not is_span
        show(me, UNANSWERED if serves or is_region else DARK, me.unanswered_since, 0)
    elif me.drop_outs >= FLAPPING:
        show(me, LOSSY, me.first_drop_out, DROP_OUTS)
    if me.depth == LOSSY or (me.depth == DARK and (me.unanswered_since or not below.watched)):
        covers = me.depth
    me.children_alike = 0
    if (below.watched > 1 or relays) and not is_span and me.served_at < below.since[1] + LAG_SECONDS:
        if below.dark >= _DARK_CHILDREN * below.watched and below.unheard_since < below.since[1] + LAG_SECONDS:
            show(me, DARK, me.since if me.depth == DARK else below.since[1], CHILDREN)
            me.children_alike, covers = below.dark, WELL if relays and not me.unanswered_since else DARK
        elif below.lossy >= _LOSSY_CHILDREN * below.watched and not (me.pinged and not me.sources & PINGS):
            show(me, LOSSY, below.since[0], CHILDREN)
            me.children_alike, covers = below.lossy, max(covers, WELL if relays else LOSSY)
    return covers


@inlined
def _tell_parent(me: np.record, below: np.record, parent: np.record, tally: np.record, now: float) -> None:
    tally.children += 1
    if me.depth == DARK or me.heard_at > now - 60 * max(_SILENT_MINUTES, _MISSED_POLLS * me.interval):
        vouch(parent, me.heard_at, me.interval)
        # A level alone cannot show darkness, so it has no say.
        tally.watched += me.pinged or me.offline >= 0 or me.depth == DARK or below.watched > 0
        tally.dark += me.depth == DARK
        tally.lossy += me.depth == LOSSY
        tally.short += me.offline > 0
        tally.counted += me.offline >= 0 and me.depth < DARK
        alive_at = max(me.answered_at - ROUND_SECONDS, me.served_at - LAG_SECONDS, below.alive_at)
        tally.serving += me.depth < DARK and alive_at > parent.unanswered_since
        tally.alive_at, parent.back_at = max(tally.alive_at, alive_at), max(parent.back_at, me.back_at)
        if me.depth == DARK or me.depth == LOSSY:
            tally.since[int(me.depth == DARK)] = max(tally.since[int(me.depth == DARK)], me.since)
    else:  # it was last seen well, which still shows that an older outage of its siblings is not its parent's
        tally.unheard_since = max(tally.unheard_since, me.heard_at)


@inlined
def _began_near(onsets: Indices, since: float) -> int:
    mine = int(since // _ONSET_SECONDS)
    return int(onsets[(mine - 1) % _ONSET_BINS] + onsets[mine % _ONSET_BINS] + onsets[(mine + 1) % _ONSET_BINS])


@inlined
def _slack(me: np.record, above: np.record) -> float:
    """The seconds by which two vertices may show one outage apart."""
    return float(LAG_SECONDS + 60 * max(me.interval, above.interval))


@inlined
def _is_covered(me: np.record, above: np.record, cover: int) -> bool:
    """Whether the trouble above it, of that depth, accounts for how it looks."""
    # What was seen alive well after the vertex above went dark does not hang on it.
    me.bypassed = cover == DARK and me.depth < PART and me.answered_at > above.since + ROUND_SECONDS
    if cover == LOSSY:
        return bool(me.depth <= LOSSY)
    went_later = me.depth == DARK and me.newest_since > above.newest_since + 2 * _slack(me, above)
    return cover == DARK and not went_later and not (me.bypassed and me.depth > WELL)


@inlined
def _say_only_what_is_new(me: np.record, sign: np.record) -> None:
    """Moves a symbol that repeats what is known to a table of its own, so that it is not weighed afresh."""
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
    sign.shortfall = 1 + (sign.count != sign.last_count) if sign.count and sign.last_count >= CLEARLY_GONE else 0
    sign.count *= sign.shortfall != 1


@inlined
def _cover(me: np.record, sign: np.record, above: np.record, depth: int, by_a_site: bool, now: float) -> None:
    """Trouble that began with the cover's was only the first to show it. Older trouble stays the vertex's own."""
    since = above.since - (_slack(me, above) if depth == DARK else _LOSS_LAG_SECONDS)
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
def _follow(me: np.record, sign: np.record, network: np.record, is_plant: bool, is_relay: bool, now: float) -> None:
    """For a vertex whose symptoms, if it has any, are its own. A *relay* only repeats those of its one child."""
    is_out, sign.cover = me.depth >= PART and not is_relay, UNCOVERED
    inherited = is_out and not me.out_since and me.newest_since < me.covered_at + LAG_SECONDS
    if inherited and me.heard_at < me.covered_at + LAG_SECONDS:
        sign.cover, me.began = FOLLOWING, 0
        return
    if is_plant:
        count_for_network(network, me, sign, is_out, now)
    me.excused = is_out and (me.excused or me.no_mains_since > 0 or me.depth == PART)
    if me.out_since and not is_out:
        note_healing(me, True, me.out_since, now)
        me.out_since, me.last_drop_out = 0, now
    elif me.began and me.depth == WELL:
        note_healing(me, False, me.began, now)
    elif is_out and not me.out_since:
        me.out_since = me.last_out = max(me.since, me.covered_at)
        me.first_drop_out, me.drop_outs = me.first_drop_out if me.drop_outs else me.out_since, me.drop_outs + 1
        sign.cover = LEFT_BEHIND if inherited else UNCOVERED
    if me.depth == WELL or is_relay:
        me.began = 0
    elif not me.began or me.depth != me.last_depth:
        me.began = max(me.since, me.out_since if is_out else me.covered_at)
        me.began = max(me.began, me.back_at * (me.depth == UNANSWERED))  # its count is back before its next ping
        me.overdue = max(0, now - me.began - 60 * _MISSED_POLLS * max(1.0, me.interval)) * is_out
