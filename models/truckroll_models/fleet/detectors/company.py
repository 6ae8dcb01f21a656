"""Who went out together with a node, how they are related to it, and what they have shown since.

A node belongs to several *circles*: its siblings, those that share a name with it, its region, and the whole network.
Its company is in the narrowest circle that holds most of those who went out with it, beyond what chance would bring.
Each node asks about its companions as one group, so forty of them count once and not forty times.
"""

import math
from typing import NamedTuple

import numpy as np

from truckroll_models.arrays import Floats, Indices, Records, Singles
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.calls import DUE, ENOUGH, RANG, exposure
from truckroll_models.fleet.detectors.symptoms import FLAPPING
from truckroll_models.fleet.graph import Graph
from truckroll_models.fleet.signs import SYMBOLS, rank
from truckroll_models.fleet.tables import place_of

SIBLINGS, REGION, NETWORK, SHARES, WITH_SPAN = range(1, 6)  # the values of the symbol `kin`

MEMORY = np.dtype(
    [("since", "f8"), ("relieved_at", "f8"), *((n, "u1") for n in ("company", "kin", "fate", "stragglers", "relief"))],
    align=True,
)
_REMEMBERED_SECONDS, _ASKED_SECONDS = 24 * 3600, 20 * 3600
_STRAGGLING_MINUTES, _CHURN_MINUTES, _COMPANY_SECONDS = 15, 90, 120
_BLIP_MINUTES = 5  # that most outages last
_RELIEF_SECONDS = 360  # that a node may take to follow its company back
_LONGEST_REACH_MINUTES, _COUNT_LAG_MINUTES = 8, 2  # with slower polls, too many would fall together by chance
_COMPANY_DEVIATIONS = 3  # above the number that chance would bring, since every outage asks in several circles
_SOME_BACK, _MOST_BACK = 0.2, 0.6  # shares of the company
_ALL_LOST = SYMBOLS["loss"]
_WIDER_BY = 1.5  # a wider circle is the company only if it holds so many times more
# What is summed over the vertices that went out in one minute and circle.
_ALL, _BACK, _NO_MAINS, _SPANS, _CALLERS, _RANG, _DUE, _AUDIENCE, _SUMS = range(9)


class Circles(NamedTuple):
    """Vertex `v` is in `circle[first[v]:first[v + 1]]`, from the narrowest to the widest."""

    first: Indices
    circle: Indices
    kin: Indices  # by circle, as is the next
    size: Indices

    @classmethod
    def of(cls, graph: Graph) -> "Circles":
        """The circle of a vertex's children has its number, and the names that nodes share come after the vertices."""
        sites = np.flatnonzero(~graph.is_cpe[: graph.sites])
        narrow = sites[graph.listed_parent[sites] < graph.sites]
        shared = np.array([(v, graph.vertices + i) for i, vs in enumerate(graph.sharing.values()) for v in vs], int)
        trunks = np.unique(graph.listed_parent[narrow])  # a power cut that a hub reports is its children's too
        parts = [
            shared.reshape(-1, 2).T,
            (trunks, trunks),
            (narrow, graph.listed_parent[narrow]),
            (sites, graph.region[sites]),
        ]
        vertex, circle = np.concatenate([*parts, (sites, np.full(len(sites), graph.root))], axis=1)
        counts = (graph.sites, graph.root - graph.sites, 1, len(graph.sharing))
        kin = np.repeat([SIBLINGS, REGION, NETWORK, SHARES], counts)
        first = np.bincount(vertex + 1, None, graph.vertices + 1)
        found = first.cumsum(), circle[np.argsort(vertex, kind="stable")], kin, np.bincount(circle, None, len(kin))
        return cls(*(array.astype(np.int32) for array in found))

    def memberships(self, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each circle that one of the vertices is in, in order, and beside it that vertex's place."""
        counts = self.first[vertices + 1] - self.first[vertices]
        places = np.repeat(np.arange(len(vertices)), counts)
        circles = self.circle[np.arange(len(places)) + (self.first[vertices] - counts.cumsum() + counts)[places]]
        order = np.argsort(circles, kind="stable")
        return circles[order], places[order]


class _Onsets(NamedTuple):
    """A hash table from a minute and a circle to a row of sums. Row 0 has only zeros."""

    keys: np.ndarray
    rows: Indices
    sums: Singles


@kernel
def reach(interval: float, lags: bool) -> int:
    """The minutes by which two onsets may differ and still be one. Results come in turn, and some counts lag."""
    return min(_LONGEST_REACH_MINUTES, int(max(1.0, interval) + 0.5) + _COUNT_LAG_MINUTES * lags)


@kernel
def look(
    memory: Records,
    signs: Records,
    seen: Records,
    circles: Circles,
    region: Indices,
    audience: Floats,
    nodes: int,
    sites: int,
    outages_a_minute: float,
    now: float,
    ringing_minutes: float,
) -> None:
    """`outages_a_minute` is for one node. `ringing_minutes` are the step's, times the rhythm."""
    # By region: the outages that have lately begun, and those that have lately ended.
    entries, lately, ended = 0, np.zeros(len(seen) - sites, np.int32), np.zeros(len(seen) - sites, np.int32)
    for v in range(sites):
        lately[region[v] - sites] += _is_recent(seen[v], now)
        ended[region[v] - sites] += _has_just_ended(seen[v], now) and circles.first[v + 1] > circles.first[v]
        if seen[v].last_out > now - _REMEMBERED_SECONDS or seen[v].no_mains_since:
            entries += 2 * (circles.first[v + 1] - circles.first[v])
    size = 16
    while size < 2 * entries:
        size *= 2
    onsets = _Onsets(np.zeros(size, np.int64), np.empty(size, np.int32), np.zeros((entries + 1, _SUMS), np.float32))
    used, scratch, best = 0, np.empty(_SUMS, np.float32), np.empty(_SUMS, np.float32)
    for v in range(sites):
        for time in (seen[v].last_out, seen[v].no_mains_since * (seen[v].no_mains_since != seen[v].last_out)):
            if time > now - _REMEMBERED_SECONDS:
                _entry(seen[v], time, audience[v], v >= nodes, scratch)
                used = _add_onset(onsets, used, circles, v, int(time // 60), scratch)

    for v in range(sites):
        past, me, sign = memory[v], seen[v], signs[v]
        sign.company = sign.kin = sign.fate = sign.stragglers = sign.their_callers = sign.churn = 0
        sign.joined, sign.joined_kin, sign.relief, past.relief = 0, 0, past.relief, 0
        expected = circles.size[region[v]] * outages_a_minute * _BLIP_MINUTES
        sign.unrest = _beyond_chance(lately[region[v] - sites] - _is_recent(me, now), expected)
        if me.out_since > now - _ASKED_SECONDS and circles.first[v + 1] > circles.first[v]:
            others = ended[region[v] - sites] - _has_just_ended(me, now)
            sign.churn = _beyond_chance(others, expected * _CHURN_MINUTES / _BLIP_MINUTES)
            me.circle, best[:] = -1, 0
            for circle in circles.circle[circles.first[v] : circles.first[v + 1]]:
                _entry(me, me.out_since, audience[v], v >= nodes, scratch)
                if _is_better_company(onsets, circles, circle, me, outages_a_minute, scratch, best):
                    me.circle = circle
            kin = 0 if me.circle < 0 else WITH_SPAN if best[_SPANS] or v >= nodes else circles.kin[me.circle]
            stragglers = _still_out(onsets, circles, region[v], me.out_since) - (best[_ALL] - best[_BACK]) - 1
            _speak(past, sign, me.out_since, best, kin, _beyond_chance(stragglers, expected), ringing_minutes, now)
        elif not me.out_since and me.drop_outs < FLAPPING:  # those that keep dropping out together stay company
            me.circle = -1


@inlined
def _add_onset(onsets: _Onsets, used: int, circles: Circles, v: int, minute: int, entry: Singles) -> int:
    """Adds the entry to that minute of each of the vertex's circles. Returns how many rows are then in use."""
    for circle in circles.circle[circles.first[v] : circles.first[v + 1]]:
        key = minute * len(circles.kin) + circle
        place = place_of(onsets.keys, key)
        if not onsets.keys[place]:
            used += 1
            onsets.keys[place], onsets.rows[place] = key, used
        for i in range(_SUMS):
            onsets.sums[onsets.rows[place], i] += entry[i]
    return used


@inlined
def _row(onsets: _Onsets, circles: Circles, circle: int, minute: int) -> int:
    place = place_of(onsets.keys, minute * len(circles.kin) + circle)
    return int(onsets.rows[place]) if onsets.keys[place] else 0


@inlined
def _is_better_company(
    onsets: _Onsets, circles: Circles, circle: int, me: np.record, rate: float, sums: Singles, best: Singles
) -> bool:
    """Whether more went out with it in this circle than by chance, and than in the `best` so far, which it then is.

    `sums` comes with the vertex's own entry, which is left out."""
    minute, minutes = int(me.out_since // 60), reach(me.interval, not me.pinged and circles.kin[circle] != SIBLINGS)
    for i in range(_SUMS):
        sums[i] = -sums[i]
    if me.no_mains_since != me.out_since and abs(me.no_mains_since // 60 - minute) <= minutes:
        sums[_NO_MAINS] -= 1
    for each in range(minute - minutes, minute + minutes + 1):
        row = _row(onsets, circles, circle, each)
        for i in range(_SUMS):
            sums[i] += onsets.sums[row, i]
    count, chance = max(sums[_ALL], sums[_NO_MAINS]), circles.size[circle] * rate * (2 * minutes + 1)
    is_beyond_chance = count > chance + _COMPANY_DEVIATIONS * math.sqrt(chance)
    if not is_beyond_chance or count < _WIDER_BY * max(best[_ALL], best[_NO_MAINS]):
        return False
    for i in range(_SUMS):
        best[i] = sums[i]
    return True


@inlined
def _still_out(onsets: _Onsets, circles: Circles, region: int, since: float) -> float:
    """Of those in the region that went out at about that time."""
    found = 0.0
    for minute in range(int(since // 60) - _STRAGGLING_MINUTES, int(since // 60) + _STRAGGLING_MINUTES + 1):
        row = _row(onsets, circles, region, minute)
        found += onsets.sums[row, _ALL] - onsets.sums[row, _BACK]
    return found


@inlined
def _is_recent(me: np.record, now: float) -> bool:
    """Those of the last minutes are left out, as they may be company."""
    return bool(0 < now - me.out_since - _COMPANY_SECONDS < 60 * _STRAGGLING_MINUTES)


@inlined
def _has_just_ended(me: np.record, now: float) -> bool:
    return bool(me.last_drop_out > now - 60 * _CHURN_MINUTES)


@inlined
def _beyond_chance(count: float, expected: float) -> int:
    return rank((count - expected) / math.sqrt(expected + 0.5), (1.0, 2.8, 6.0)) if count else 0


@inlined
def _entry(me: np.record, time: float, audience: float, is_span: bool, out: np.ndarray) -> None:
    """What a vertex adds to the minute in which it went out, or lost mains."""
    out[:] = 0
    out[_NO_MAINS] = me.no_mains_since > 0
    if time == me.last_out:
        out[_ALL], out[_BACK], out[_SPANS] = 1, me.out_since == 0, is_span
        if me.out_since:
            out[_CALLERS], out[_RANG], out[_DUE], out[_AUDIENCE] = me.callers, me.rang - me.callers, me.due, audience


@inlined
def _speak(
    past: np.record,
    sign: np.record,
    since: float,
    sums: np.ndarray,
    kin: int,
    stragglers: int,
    ringing_minutes: float,
    now: float,
) -> None:
    company = rank(max(sums[_ALL], sums[_NO_MAINS]), (1.0, 2.0, 4.0, 10.0))
    if past.since != since:
        past.since, past.company, past.kin, past.fate, past.relieved_at = since, 1, 0, 0, 0
        past.stragglers = 1 + stragglers
        # Company at its onset is a context, so that forty nodes do not each count as a sign of a storm.
        if sign.last_loss != _ALL_LOST:
            sign.joined, sign.joined_kin, past.company, past.kin = company, kin, 1 + company, kin
            return
    sign.last_company, sign.last_kin, sign.last_fate = past.company, past.kin, past.fate
    sign.company = past.company = 1 + company
    sign.kin = past.kin = kin
    sign.last_stragglers = past.stragglers
    sign.stragglers = past.stragglers = 1 + stragglers
    if company:
        back = (sums[_BACK] > _SOME_BACK * sums[_ALL]) + (sums[_BACK] > _MOST_BACK * sums[_ALL])
        past.relieved_at = past.relieved_at or now * (back == 2)
        past.relief = 1 + (back == 2) + (back == 2 and now > past.relieved_at + _RELIEF_SECONDS)
        sign.fate = past.fate = 1 + back + 3 * (sums[_NO_MAINS] > 0 or past.fate > 3)
        if ringing_minutes and sums[_AUDIENCE] >= 1 and sums[_DUE] < ENOUGH:
            sign.their_callers = 1 + rank(sums[_CALLERS], (0.5, 1.5, 3.5))
            sign.their_exposure = exposure(sums[_AUDIENCE] * ringing_minutes)
            sign.their_rang, sign.their_due = rank(sums[_RANG], RANG), rank(sums[_DUE], DUE)
