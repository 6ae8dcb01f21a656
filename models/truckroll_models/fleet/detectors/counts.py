"""How many of a node's subscribers are online, and how many went with a dying gasp.

The counts come from polls, from sessions, or from the pings of the subscribers' own devices. The usual count follows
them slowly, through the nightly dip and as customers come and go. During trouble it falls only as far as the dip
at the other nodes can explain, so only subscribers who return close the gap.
"""

import math

import numpy as np

from truckroll_models.arrays import Floats, Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import (
    BACKLOG_SECONDS,
    COUNTS,
    DARK,
    PART,
    WEAK,
    Detector,
    Fact,
    Missed,
    Step,
    Words,
    missed_in,
    note_result,
    show,
    vouch,
)
from truckroll_models.fleet.signs import SIGNS, rank

POLLED, SESSIONS, DEVICES = 1, 2, 3
_FEW_GONE, CLEARLY_GONE, _ALL_GONE = 3, 4, 8  # values of the symbol `count`
_SOME_GASPS, _MANY_GASPS, _NO_CAUSE = 2, 3, 4  # and of `gasps`

_FIRST_READINGS = 3  # their median is the first usual
_FOLLOWS, _FOLLOWS_SHARE = 0.1, 0.002  # subscribers a minute by which the usual may move, and the same as a share
_FEWEST_GONE = 3
_JUMPS = 2.5  # times its usual jump, before a fall is trouble
# Until it has shown its own, the usual jump is that of a binomial count, which counts as so many jumps.
_FIRST_JUMP, _FIRST_JUMPS, _MOST_JUMPS = 0.3, 5, 200
_LEFT_OF_A_FALL = 0.4  # the most that may still be missing when the trouble is over
_NONE_LEFT, _SERVING = 0.02, 0.2  # shares of the usual: up to one it is dark, and from the other it is seen to serve
_RECENT_READINGS, _RECENT_MINUTES, _USUAL_MINUTES = 12.0, 30, 2880  # that the means of the flutter are taken over
_MOST_DIP, _DIP_SECONDS = 0.15, 3 * 3600  # the share by which the night lowers the usual, and how soon
_CREPT_TO, _SETTLE_MINUTES = 0.65, 3 * 1440  # a usual that has sunk to this share of the last days' is a slow fault
_RESTLESS_TURNS = 2.2  # lately, beyond twice the usual, before they are a symptom
_FIRST_FLUTTER = 100  # readings that the usual number of turns is taken from, whatever they show
_TURN_MINUTES = 12  # within which a change the other way is flutter
_RISING_MINUTES = 120
# Before a count that has leapt up is the usual: if its siblings have lost subscribers, and at the most. A source may
# count some twice for a while, and the end of that must not look like an outage.
_MOVED_IN_MINUTES, _RISE_MINUTES = 12, 360
_MOVE_SECONDS, _MOVED_SHARE = 5400, 0.7  # within which so many of the missing must turn up at siblings
_GAINS_SECONDS = 1800  # within which the gains of several siblings add up
_FALSE_ZEROS, _ZEROS_MINUTES = 3, 1440  # so many that came alone in about so long show a poller that times out
_ZEROS_IN_A_ROW = 3  # from such a poller, before they count
_MISSED_POLLS, _USUAL_POLL_MINUTES = 3, 5.0  # before a way of counting is taken to have stopped
_LARGEST_JUMP = 3  # times the usual one; a larger change counts as that, so that one spike does not raise the noise
_UNPOWERED_WEIGHT = 0.2  # of a reading, in the usual number of homes that have switched off
_SHARES_GONE, _GASPED_SHARE = (0.12, 0.45, 0.8), 0.2


class Counts(Detector):
    NAME, RESULTS, PLOTTED = "counts", "subscriber counts", ("online", "unpowered")
    counter, online, usual = Fact(), Fact(), Fact()
    MEMORY = np.dtype(
        [
            *((name, "f8") for name in ("heard_at", "newest", "missing_since", "zero_since", "back_at")),
            ("restless_since", "f8"),
            ("gained_at", "f8"),
            ("fresh", "f4"),  # these two are the step's reading
            ("fresh_unpowered", "f4"),  # negative where gasps are not reported
            ("online", "f4"),
            ("unpowered", "f4"),
            ("usual", "f4"),
            ("usual_unpowered", "f4"),
            ("fall", "f4"),  # how many went missing, when this trouble last changed at a stroke
            ("before", "f4"),  # the usual when it began
            ("others", "f4"),  # the factor by which the usual of the other nodes has changed since then
            ("lowest", "f4"),  # to which the nightly dip may have lowered its own
            ("settled", "f4"),  # the highest usual of the last days, times the change at the other nodes since
            ("turn", "f4"),  # the last change, fading
            ("jump", "f4"),  # the usual size of a change
            ("jumps", "f4"),  # how many that rests on
            ("usual_flutter", "f4"),  # the share of readings that turn round
            ("recent_flutter", "f4"),
            ("high_for", "f4"),  # minutes since it leapt above the usual
            ("gained", "f4"),  # the sum of its children's recent leaps
            ("zeros", "f4"),  # in a row
            ("false_zeros", "f4"),
            ("readings", "f4"),
            ("interval", "f4"),
            ("counter", "u1"),
            ("is_fresh", "?"),
            ("symbol", "u1"),
            ("gasps", "u1"),
        ],
        align=True,
    )

    def hear(
        self, nodes: Indices, times: Floats, online: Floats, unpowered: Floats, counter: int, now: float = 0.0
    ) -> list[Missed]:
        """`now` is the start of the step. Of a backlog from before it, only the last count is the step's symbol."""
        self.awake, ended = True, np.zeros((len(nodes), 3))
        return missed_in(ended) if _hear(self.memory, nodes, times, online, unpowered, counter, now, ended) else []

    def assume(self, nodes: np.ndarray, online: Floats) -> None:
        """For those that have no count yet: so many were online until now."""
        new = self.memory["readings"][nodes] == 0
        for field, values in (("usual", online[new]), ("online", online[new]), ("readings", _FIRST_READINGS)):
            self.memory[field][nodes[new]] = values

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        _look(self.memory, signs, seen, self.graph.listed_parent, step.end, step.minutes)

    def plotted(self, vertices: Indices, now: float) -> tuple[np.ndarray, ...]:
        memory = self.memory[vertices]
        return tuple(np.where((memory["heard_at"] == now) & (memory[n] >= 0), memory[n], np.nan) for n in self.PLOTTED)

    def symptom(self, vertex: int, words: Words) -> str:
        memory = self.memory[vertex]
        if not memory["missing_since"]:
            since = memory["restless_since"]
            return f"its subscribers have kept dropping off since {words.time(since)}" if since else ""
        gone, gasps = round(memory["usual"] - memory["online"]), round(memory["unpowered"] - memory["usual_unpowered"])
        how = f", {min(gone, gasps):,} with a dying gasp" if memory["gasps"] in (_SOME_GASPS, _MANY_GASPS) else ""
        share = f"{gone:,} of {words.count(memory['usual'], 'subscriber')}"
        return f"{share} offline since {words.time(memory['missing_since'])}{how}"


@kernel
def _hear(
    memory: Records,
    nodes: Indices,
    times: Floats,
    online: Floats,
    unpowered: Floats,
    counter: int,
    now: float,
    ended: Floats,
) -> bool:
    any_ended, unheard = False, np.zeros(1, SIGNS)
    for i in range(len(nodes)):
        past = memory[nodes[i]]
        # Of two ways to count one node, the more direct stands for as long as it works.
        works_until = past.newest + 60 * _MISSED_POLLS * max(past.interval, _USUAL_POLL_MINUTES)
        outranked = 0 < past.counter < counter and times[i] < works_until
        if not outranked and (times[i] >= past.newest or counter < past.counter):
            in_backlog = past.is_fresh and past.newest < min(now - BACKLOG_SECONDS, times[i])
            any_ended |= in_backlog and _catch_up(past, unheard[0], ended[i])
            if past.counter and past.counter != counter and not past.missing_since:
                past.readings = past.settled = 0
            past.newest, past.counter, past.is_fresh = times[i], counter, True
            past.fresh, past.fresh_unpowered = online[i], unpowered[i]
            if in_backlog and past.missing_since and past.fresh > past.online:
                any_ended |= _catch_up(past, unheard[0], ended[i])
    return any_ended


@kernel
def _catch_up(past: np.record, sign: np.record, ended: Floats) -> bool:
    """Takes the last count, whose symbols the model will not hear. Returns whether it ends an outage."""
    since, offline, told = past.missing_since, past.usual - past.online, (past.symbol, past.gasps)
    _take(past, sign, max(1.0, past.interval))
    past.symbol, past.gasps = told
    ended[0], ended[1], ended[2] = since * (not past.missing_since), past.newest, offline
    return bool(ended[0])


@kernel
def _look(memory: Records, signs: Records, seen: Records, parent: Indices, now: float, minutes: float) -> None:
    lost = np.zeros(len(memory))  # lately, by the children of each vertex
    usual_before = usual_now = 1.0  # summed over the nodes that are well
    for v in range(len(memory)):
        past, sign = memory[v], signs[v]
        sign.count = sign.flutter = sign.gasps = 0
        if past.counter:
            usual, was_well = past.usual, past.readings > _FIRST_READINGS and not past.missing_since
            _give_contexts(past, sign)
            if past.is_fresh:
                _take(past, sign, note_result(past, now))
            if was_well and not past.missing_since:
                usual_before, usual_now = usual_before + usual, usual_now + past.usual
            lost[parent[v]] += (past.usual - past.online) * (past.missing_since > now - _MOVE_SECONDS)
    for v in range(len(memory)):
        if memory[v].readings >= _FIRST_READINGS:
            _accept_a_leap(memory[v], memory[parent[v]], lost[parent[v]] > 0, now)
            _follow_the_others(memory[v], usual_now / usual_before, usual_now, now, minutes)
            seen[v].moved = _have_moved(memory[v], memory[parent[v]], lost[parent[v]], now)
            _add_symptoms(memory[v], seen[v], now)


@inlined
def _give_contexts(past: np.record, sign: np.record) -> None:
    sign.last_count, sign.last_gasps, sign.counter = past.symbol, past.gasps, past.counter
    sign.count_size = rank(past.usual, (12.0, 40.0, 150.0))
    sign.usual_flutter = rank(past.usual_flutter, (0.015, 0.06, 0.2))
    sign.recent_flutter = rank(past.recent_flutter - past.usual_flutter, (0.02, 0.055, 0.11))


@inlined
def _accept_a_leap(past: np.record, parent: np.record, siblings_have_lost: bool, now: float) -> None:
    """A usual that is itself new gives way sooner, since the first counts may have come during an outage."""
    usual_for = past.readings * past.interval - past.high_for
    needed = _MOVED_IN_MINUTES if siblings_have_lost else min(_RISE_MINUTES, max(_MOVED_IN_MINUTES, usual_for))
    if past.high_for >= needed and not past.missing_since:
        if past.high_for < _MOVED_IN_MINUTES + 2 * past.interval:  # an older leap came before the siblings' loss
            parent.gained = past.online - past.usual + parent.gained * (now < parent.gained_at + _GAINS_SECONDS)
            parent.gained_at = now
        past.usual, past.high_for = past.online, 0


@inlined
def _follow_the_others(past: np.record, change: float, others_online: float, now: float, minutes: float) -> None:
    """The nodes that are well show the nightly dip. Their usual has just changed by the factor `change`."""
    past.settled *= change
    if past.missing_since:
        past.others *= change
        # Its own dip may be twice theirs, and the fewer they are the less they show.
        unseen_dip = min(1.0, (now - past.missing_since) / _DIP_SECONDS) * past.before / (past.before + others_online)
        past.lowest = min(past.lowest, past.before * min(past.others**2, 1 - _MOST_DIP * unseen_dip))
    elif past.usual < min(_CREPT_TO * past.settled, past.settled - 2 * _FEWEST_GONE):
        past.usual = past.settled  # so the next count shows all who have gone one by one
    else:
        past.settled = max(past.usual, past.settled + (past.usual - past.settled) * minutes / _SETTLE_MINUTES)


@inlined
def _have_moved(past: np.record, parent: np.record, lost_by_siblings: float, now: float) -> bool:
    """Ends the trouble if its siblings have since gained about as many as have gone."""
    missing = past.usual - past.online
    is_in_time = now - _MOVE_SECONDS < past.missing_since < parent.gained_at
    if not (is_in_time and _MOVED_SHARE * missing <= parent.gained <= lost_by_siblings / _MOVED_SHARE):
        return False
    parent.gained -= missing
    past.usual = past.settled = past.online
    past.missing_since, past.zero_since, past.symbol = 0, 0, 1
    return True


@inlined
def _add_symptoms(past: np.record, me: np.record, now: float) -> None:
    vouch(me, past.heard_at, past.interval)
    me.offline, me.back_at = past.usual - past.online if past.missing_since else 0, max(me.back_at, past.back_at)
    if past.zero_since:
        show(me, DARK, past.zero_since, COUNTS)
    elif past.missing_since:
        show(me, PART, past.missing_since, COUNTS)
    elif past.restless_since:
        show(me, WEAK, past.restless_since, COUNTS)
    if past.online > _SERVING * past.usual and past.counter != SESSIONS:  # a session outlives its line
        me.served_at = past.newest
    if past.gasps == _MANY_GASPS:
        me.no_mains_since = min(me.no_mains_since or now, past.missing_since)


@kernel
def _take(past: np.record, sign: np.record, minutes: float) -> None:
    online, past.is_fresh = past.fresh, False
    if _is_a_false_zero(past, minutes):
        return
    change, past.readings = online - past.online, past.readings + 1
    if past.readings <= _FIRST_READINGS:
        median = max(min(past.usual, past.online), min(max(past.usual, past.online), online))
        past.usual = online if past.readings == 1 else past.usual if past.readings == 2 else median
        past.online, past.unpowered, past.usual_unpowered = online, past.fresh_unpowered, max(0, past.fresh_unpowered)
        return
    past.online, past.unpowered = online, past.fresh_unpowered
    jump = (past.jump * past.jumps + _FIRST_JUMPS * _FIRST_JUMP * math.sqrt(past.usual)) / (past.jumps + _FIRST_JUMPS)
    limit, was_missing = max(_FEWEST_GONE, _JUMPS * jump), past.missing_since > 0
    missing = _follow_the_missing(past, change, limit, minutes)
    sign.count = past.symbol = _count_symbol(past, missing, limit)
    sign.gasps = past.gasps = _gasps_symbol(past, missing)
    if not past.missing_since:
        _follow(past, change, minutes, limit)
    turned = change * past.turn < 0
    if past.symbol <= CLEARLY_GONE and not (was_missing and not past.missing_since):
        sign.flutter = 1 + turned + (turned and abs(change) > jump)
        _follow_the_flutter(past, change, turned, minutes)
    # A change by one is mostly the slow dip, unless it undoes the last.
    if (abs(change) > 1 or turned) and not was_missing and not past.missing_since:
        past.jumps = min(past.jumps + 1, _MOST_JUMPS)
        past.jump += (min(abs(change), _LARGEST_JUMP * jump) - past.jump) / past.jumps


@inlined
def _is_a_false_zero(past: np.record, minutes: float) -> bool:
    """A poller that often times out reads zero once or twice, so at its nodes only a third zero counts."""
    were_few = 0 < past.zeros < _ZEROS_IN_A_ROW
    past.false_zeros = past.false_zeros * math.exp(-minutes / _ZEROS_MINUTES) + (past.fresh > 0 and were_few)
    past.zeros = past.zeros + 1 if past.fresh == 0 else 0
    return bool(0 < past.zeros < _ZEROS_IN_A_ROW and past.false_zeros > _FALSE_ZEROS - 0.5)


@inlined
def _follow_the_missing(past: np.record, change: float, limit: float, minutes: float) -> float:
    """Begins or ends the trouble, and returns how many are missing. A fall by `limit` is beyond the node's noise."""
    online, missing = past.online, past.usual - past.online
    if past.missing_since:
        # While most are gone, the count shows neither the dip nor those who have switched off meanwhile.
        excused = past.usual - past.lowest + limit if past.fall > past.usual / 2 else limit / 2
        if online > 0 and missing <= min(excused, _LEFT_OF_A_FALL * past.fall):
            past.usual, past.missing_since, past.back_at, missing = min(past.usual, online), 0, past.newest, 0
        elif abs(change) >= limit:
            past.fall = max(limit, missing)
        elif not past.zero_since:
            _move_usual(past, online + past.fall, minutes)
            past.usual = min(past.before, max(past.lowest, past.usual))
    elif missing >= limit or (online == 0 and past.usual >= 2):
        past.missing_since, past.fall, past.others = past.newest, missing, 1
        past.before = past.lowest = past.usual
    are_all_gone = past.missing_since > 0 and online <= _NONE_LEFT * past.usual
    past.zero_since = (past.zero_since or past.newest) if are_all_gone else 0
    return float(missing)


@inlined
def _count_symbol(past: np.record, missing: float, limit: float) -> int:
    if past.zero_since:
        return _ALL_GONE
    if not past.missing_since:
        return 1 + int(missing >= limit / 2)
    share = missing / past.usual
    return _FEW_GONE if share < 0.5 and missing < 1.5 * limit else CLEARLY_GONE + rank(share, _SHARES_GONE)


@inlined
def _gasps_symbol(past: np.record, missing: float) -> int:
    if not past.missing_since:
        return 0
    if past.unpowered < 0:
        return _NO_CAUSE if past.counter == SESSIONS else 0
    gasped = (past.unpowered - past.usual_unpowered) / max(missing, 1.0)
    return 1 + rank(gasped, (_GASPED_SHARE / 3, _GASPED_SHARE))


@inlined
def _follow_the_flutter(past: np.record, change: float, turned: bool, minutes: float) -> None:
    past.turn = math.copysign(_TURN_MINUTES if change else max(0, abs(past.turn) - minutes), change or past.turn)
    readings = max(_RECENT_READINGS, _RECENT_MINUTES / minutes)
    past.recent_flutter += (turned - past.recent_flutter) / readings
    if past.recent_flutter > 2 * past.usual_flutter + _RESTLESS_TURNS / readings:
        past.restless_since = past.restless_since or past.newest
    elif past.recent_flutter < 1.5 * past.usual_flutter + 0.5 / readings:
        past.restless_since = 0
    if not (past.missing_since or past.restless_since) or past.readings < _FIRST_FLUTTER:
        past.usual_flutter += (turned - past.usual_flutter) / min(past.readings, _USUAL_MINUTES / minutes)


@inlined
def _move_usual(past: np.record, towards: float, minutes: float) -> None:
    """No single reading moves it far."""
    reach = minutes * (_FOLLOWS + _FOLLOWS_SHARE * past.usual)
    past.usual += min(reach, max(-reach, towards - past.usual))


@inlined
def _follow(past: np.record, change: float, minutes: float, limit: float) -> None:
    """It rises more slowly than it falls, so that an hour with many online does not make the next look like a fault."""
    surplus = past.online - past.usual
    is_high = surplus >= max(2 * limit, _MOST_DIP * past.usual) and (past.high_for > 0 or change >= surplus / 2)
    if is_high:
        past.high_for += minutes if past.high_for else 1  # one reading has lasted no time, however slow the polls
    else:
        past.high_for = 0
        _move_usual(past, past.online - max(0.0, surplus) * math.exp(-minutes / _RISING_MINUTES), minutes)
    past.usual_unpowered += _UNPOWERED_WEIGHT * (max(0, past.unpowered) - past.usual_unpowered)
