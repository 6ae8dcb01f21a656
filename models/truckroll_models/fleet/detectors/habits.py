"""Contexts that rest on the past: a vertex's last symptom and its age, how its troubles have healed before, and how
often the whole network has troubles of each kind."""

import math

import numpy as np

from truckroll_models.arrays import Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import DARK, LOSSY, PART, UNANSWERED, WELL
from truckroll_models.fleet.signs import SHORTFALL_HAS_CHANGED, rank

# One record for the whole network, with fading counts of its outages.
HABITS = np.dtype(
    [("outages", "f8"), ("node_days", "f8"), ("by_length", "f8", 6), ("blackouts", "f8"), ("rushes", "f8")]
)

AGES = (0.0, 1.5, 3.5, 6.5, 10.0, 15.0, 22.0, 32.0, 50.0, 85.0, 150.0, 300.0, 700.0)  # minutes
# The values of the sign `stage`. In between come the depths from `LOSSY` to `DARK`.
QUIET, BYPASSED, JUST_DARK, COVERED = 0, 1, 6, 7
HEALED_OFTEN, OVERDUE, AT_ITS_TIME = 2, 3, 4  # of `habit`
_HAD_A_SYMPTOM, _HAD_CALLERS, EASED, _EASED_EARLIER = range(1, 5)  # and of `ailed`

_JUST_DARK_MINUTES = 6
_HABIT_MINUTES, _NETWORK_HABIT_MINUTES = 5 * 1440, 14 * 1440  # in which a count fades
_LASTING_MINUTES = 10  # a shorter trouble is no habit
_ONCE, _TWICE = 0.5, 1.2  # what is left of so many events in a fading count
_FORGOTTEN = 0.01
_ENOUGH_HEALED = 30  # outages of the network, before the share that heal slowly means anything
# A trouble that heals by itself is overdue at so many times its usual length and some minutes more. A daily outage is
# punctual, so it should be over at about its usual length.
_OVERDUE_TIMES, _OVERDUE_MINUTES, _NEARLY_OVER = 1.3, 5, 0.9
_LENGTH_KEPT = 0.8  # of the usual length after a shorter trouble, so that it stays near the longest of late
_DROP_OUT_SECONDS = 3600  # within which the next must come, for drop-outs to add up
# People ring for some minutes after any trouble, and for hours after an outage that has lasted.
_LAGS, _DEPRIVED_SECONDS, _CALLBACK_SECONDS = (-1140.0, -480.0, -180.0), 600, 12 * 3600
_DAY, _SAME_TIME_SECONDS = 86_400, (5400, 900)  # for lesser trouble, and for outages
# The edges of `by_length`, in minutes. An outage that is longer than all of them counts once it is.
_LENGTHS = (4.5, 14.5, 45.0, 75.0, 200.0)
_MIDDLING, _LASTING = 4, 5  # its last two places
_LESSER, _OUTAGE = 0, 1  # the places in `seen.healed`


@kernel
def recall(seen: Records, signs: Records, habits: Records, now: float, minutes: float) -> None:
    """Before the detectors look: turns the last step's symptoms into contexts, and clears them."""
    rates, fade = _rank_rates(habits[0]), math.exp(-minutes / _HABIT_MINUTES)
    for v in range(len(seen)):
        me, sign = seen[v], signs[v]
        age = (now - 60 - me.began - me.overdue) / 60
        sign.trouble, sign.age = (me.depth, max(1, rank(age, AGES))) if me.began else (0, 0)
        sign.stage, sign.habit = _stage(me, age), _habit(me, age, now)
        sign.aftermath = _aftermath(me, seen[me.owner], now)
        sign.ailed = _ailed(me, sign.shortfall == SHORTFALL_HAS_CHANGED and sign.count < sign.last_count)
        if now > me.last_drop_out + _DROP_OUT_SECONDS and not me.out_since:
            me.drop_outs = 0
        sign.drop_outs = rank(me.drop_outs - (me.out_since > 0), (1.0, 3.0, 6.0))
        sign.blips, sign.healing, sign.middling, sign.lasting, sign.blackouts, sign.rushes = rates
        sign.withdrawal, me.withdrawn = 2 if me.withdrawn else sign.window > 0, False
        for kind in (_LESSER, _OUTAGE):
            me.healed[kind] = me.healed[kind] * fade if me.healed[kind] > _FORGOTTEN else 0
        me.last_depth, me.depth, me.sources, me.offline, me.moved = me.depth, WELL, 0, -1, False
        me.since = me.newest_since = me.unanswered_since = me.no_mains_since = me.interval = 0


@inlined
def _rank_rates(network: np.record) -> tuple[int, int, int, int, int, int]:
    """Each rate starts from so many events in so many node-days, which is about that of a typical network."""
    days, lengths = network.node_days, network.by_length
    healed = lengths[0] + lengths[1] + lengths[2] + lengths[3]
    slowly = (lengths[2] + lengths[3]) / healed
    return (
        rank((network.outages + 4) / (days + 30), (0.035, 0.07, 0.12, 0.18, 0.27, 0.4, 0.6)),
        rank(slowly, (0.0, 0.03, 0.055, 0.085, 0.125, 0.18, 0.26)) if healed > _ENOUGH_HEALED else 0,
        rank((lengths[_MIDDLING] + 1) / (days + 450), (0.0012, 0.0025, 0.006)),
        rank((lengths[_LASTING] + 4) / (days + 440), (0.006, 0.011, 0.018)),
        rank((network.blackouts + 2) / (days + 280), (0.003, 0.008, 0.018, 0.04)),
        rank((network.rushes + 2) / (days + 150), (0.004, 0.009, 0.022)),
    )


@inlined
def _stage(me: np.record, age: float) -> int:
    if me.depth >= PART and not me.began:
        return COVERED
    if me.depth == DARK and age < _JUST_DARK_MINUTES:
        return JUST_DARK
    return int(me.depth) if me.depth >= LOSSY else BYPASSED if me.bypassed else QUIET


@inlined
def _habit(me: np.record, age: float, now: float) -> int:
    """Of the kind of trouble that it has, or else of the kind that it has had more often."""
    kind = int(me.depth >= PART)
    if not me.began:
        kind, age = int(me.healed[_OUTAGE] > me.healed[_LESSER]), 0.0
    healed, usual_minutes = me.healed[kind], me.healed_after[kind]
    is_overdue = healed > _ONCE and age > _OVERDUE_TIMES * usual_minutes + _OVERDUE_MINUTES
    habit = OVERDUE if is_overdue else rank(healed, (_ONCE, _TWICE))
    later = (me.began or now) - me.healed_began[kind]
    is_daily = later > _DAY / 2 and abs((later + _DAY / 2) % _DAY - _DAY / 2) < _SAME_TIME_SECONDS[kind]
    if is_daily and kind == _OUTAGE and healed > _TWICE:
        return AT_ITS_TIME + 1 + int(age > _NEARLY_OVER * usual_minutes)
    return AT_ITS_TIME if is_daily and kind == _LESSER and 0 < habit < OVERDUE else habit


@inlined
def _aftermath(me: np.record, owner: np.record, now: float) -> int:
    worst = me if me.depth >= owner.depth or me.bypassed else owner
    if worst.depth >= LOSSY:
        me.upset_at = now
    if worst.depth >= PART and now > worst.since + _DEPRIVED_SECONDS:
        me.deprived_at = now
    return rank(me.upset_at - now, _LAGS) or (len(_LAGS) + 1) * int(now < me.deprived_at + _CALLBACK_SECONDS)


@inlined
def _ailed(me: np.record, has_eased: bool) -> int:
    if me.depth < UNANSWERED:
        me.ailed = _HAD_A_SYMPTOM if me.began else _HAD_CALLERS * (me.rang > _TWICE)
        return 0
    if has_eased:
        me.ailed = _EASED_EARLIER
    return EASED if has_eased else int(me.ailed)


@inlined
def count_for_network(network: np.record, me: np.record, sign: np.record, is_out: bool, now: float) -> None:
    """Adds the trouble of a node that has just ended, or turned out to last, to the network's habits."""
    was_explained, minutes_out = me.excused or me.circle >= 0, (now - me.out_since) / 60
    minutes_ill, is_mended = (now - me.began) / 60, me.mended_at > me.out_since
    # Only outages that it had alone, and that nothing else explained, are counted by their length.
    if me.out_since and me.last_depth == DARK and not was_explained and not sign.window:
        length = rank(minutes_out, _LENGTHS)
        if is_out == (length == _LASTING):
            network.by_length[_LASTING if is_mended else length] += 1
            me.excused = True
    if me.last_depth == UNANSWERED > me.depth and _LENGTHS[-2] < minutes_ill < _LENGTHS[-1]:
        network.by_length[_MIDDLING] += 1  # with no count beside its pings, this would have been an outage
    if me.out_since and not is_out:
        if was_explained and not sign.window and me.mended_at < me.out_since:
            network.blackouts += _LENGTHS[2] < minutes_out < _LENGTHS[-1]
    elif me.began and me.depth == WELL:
        was_alone = me.last_depth == LOSSY and not sign.murk and not me.drop_outs
        network.rushes += was_alone and _LENGTHS[2] < minutes_ill < _LENGTHS[-1]
    elif is_out and not me.out_since:
        network.outages += 1


@inlined
def note_healing(me: np.record, was_out: bool, since: float, now: float) -> None:
    kind, lasted = int(was_out), (now - since) / 60
    if lasted >= _LASTING_MINUTES and me.mended_at < since:
        me.healed_after[kind] = max(lasted, _LENGTH_KEPT * me.healed_after[kind] * (me.healed[kind] > _ONCE))
        me.healed[kind], me.healed_began[kind] = me.healed[kind] + 1, since


@inlined
def pass_time(network: np.record, watched_nodes: int, minutes: float) -> None:
    fade = math.exp(-minutes / _NETWORK_HABIT_MINUTES)
    network.node_days = network.node_days * fade + watched_nodes * minutes / 1440
    network.outages *= fade
    network.blackouts *= fade
    network.rushes *= fade
    for place in range(len(network.by_length)):
        network.by_length[place] *= fade
