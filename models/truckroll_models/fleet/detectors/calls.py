"""People who ring for the first time in hours. A call is booked to the vertex whose trouble covers the caller's.

So a dark hub is asked once whether its subscribers ring, and not once for each of its children.
"""

import math

import numpy as np

from truckroll_models.arrays import Floats, Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.demand.parameters import FIRST_CALLS
from truckroll_models.fleet.detectors.base import DARK, LOSSY, PART, Detector, Step
from truckroll_models.fleet.detectors.habits import EASED
from truckroll_models.fleet.graph import Graph
from truckroll_models.fleet.signs import COMPANY_JUST_BACK, MAINS_HAS_CHANGED, rank

# One record for the whole feed. All but the first two and the last are fading sums.
FEED = np.dtype(
    [
        ("heard", "f8"),  # calls of any kind in this step
        ("missed", "f8"),  # ordinary calls that were due since the last one came
        ("ordinary", "f8"),  # callers with no trouble in sight, over days
        ("ordinary_hours", "f8"),  # the subscriber-hours that they came from, times the rhythm
        ("lately", "f8"),  # the same two over minutes
        ("lately_hours", "f8"),
        ("upset", "f8"),  # and the same for subscribers in the dark
        ("upset_hours", "f8"),
        ("ringing_minutes", "f8"),  # the last step's, times the rhythm; 0 while the feed seems to have stopped
    ]
)

# Calls for each subscriber and hour. They are only the units in which a network's own rates are measured.
ORDINARY_RATE, OUTAGE_RATE = FIRST_CALLS[0], FIRST_CALLS[-1]
STOPPED_AFTER = 8  # ordinary calls that were due and did not come
_CALLERS, _MOST_STEPS_AHEAD = (1.0, 2.0, 3.0, 5.0), 12
RANG = (0.3, 1.2, 2.2, 4.0, 8.0, 20.0)
DUE = (0.4, 1.2, 3.0, 6.0, 11.0)
ENOUGH = 20  # callers that an outage would have brought; by then it is known whether people ring about it
RANG_MINUTES, _LATELY_MINUTES, _USUAL_MINUTES = 120, 20, 14 * 1440
# Desks hand over tickets in batches. A step takes one caller, and one more for so many subscriber-minutes.
_A_CALLER_EACH = 300
_HOUSEHOLDS, _HOUSEHOLD_SLOWER = 3, 12  # so few ring once in hours, and their count fades so many times more slowly
_FORGOTTEN = 0.05  # of a fading count
_FIRST_CALLERS, _CALLERS_TO_TELL = 5, 15  # that the default rate counts as; that show how readily people ring
_EAGER_FROM, _EAGER_UNTIL = 300, 3600  # the seconds of an outage in which that is measured
_ASKED_AGAIN_SECONDS = 3 * 3600
_SURGE_DEVIATIONS = 2.5  # chance brings more about once in a hundred times
_MOST_HEEDED = 500  # subscribers of one outage, so that a large one does not decide


class Calls(Detector):
    NAME = "calls"
    # Some desks book calls to a hub that has no subscribers of its own. It then speaks for them, until `named_until`.
    MEMORY = np.dtype([("named_until", "f8"), ("heard", "f4"), ("queued", "f4")])

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.feed = np.zeros(1, FEED)
        devices = np.bincount(graph.listed_parent[graph.is_cpe], graph.subscribers[graph.is_cpe], graph.vertices)
        self._subscribers = graph.subscribers + devices
        self.audience = self._subscribers.copy()  # those whose calls are booked to each vertex

    @property
    def ringing_minutes(self) -> float:
        return float(self.feed.item()[-1])

    @property
    def missed(self) -> float:
        """The ordinary calls that were due since the last one came."""
        return float(self.feed["missed"][0])

    def are_all_from(self, node: int) -> bool:
        """Of the calls in the step under way."""
        return bool(self.memory["heard"][node] == self.feed["heard"][0])

    def hear(self, node: int | None) -> None:
        """The owner of a device rings about the node above it too. The root has the calls that name no node."""
        graph, self.awake = self.graph, True
        vertices = [graph.root] if node is None else [node, graph.listed_parent[node]][: 1 + graph.is_cpe[node]]
        self.memory["heard"][vertices] += 1
        self.feed["heard"] += 1

    def signs_so_far(self, vertex: int, signs: Records, rang: float) -> Records:
        """A copy of the vertex's signs for each step that it will take to tell of the callers who have rung by now."""
        memory, ringing_minutes = self.memory[vertex], self.ringing_minutes or 1.0
        audience = (self.audience[vertex] or self.graph.behind[vertex]) * ringing_minutes
        callers, at_once = int(memory["heard"] + memory["queued"]), 1 + int(audience / _A_CALLER_EACH)
        before = np.arange(0, callers, at_once)[:_MOST_STEPS_AHEAD]
        found = np.repeat(signs[vertex : vertex + 1], len(before))
        found["callers"] = 1 + np.searchsorted(_CALLERS, np.minimum(at_once, callers - before), "right")
        found["rang"], found["exposure"] = np.searchsorted(RANG, rang + before, "right"), exposure(float(audience))
        return found

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        graph = self.graph
        tree = (graph.tree.parent, graph.tree.order, graph.is_cpe, graph.sites, self._subscribers, graph.behind)
        _look(self.memory, self.feed, signs, seen, *tree, self.audience, step.end, step.minutes, step.rhythm)
        self.feed["ringing_minutes"] = step.minutes * step.rhythm * (self.missed < STOPPED_AFTER)


@kernel
def exposure(subscriber_minutes: float) -> int:
    return min(16, max(0, math.frexp(subscriber_minutes)[1]))


@kernel
def _look(
    memory: Records,
    feeds: Records,
    signs: Records,
    seen: Records,
    parent: Indices,
    order: Indices,
    is_cpe: np.ndarray,
    sites: int,
    subscribers: Floats,
    behind: Floats,
    audience: Floats,
    now: float,
    minutes: float,
    rhythm: float,
) -> None:
    feed, hours, booked = feeds[0], rhythm * minutes / 60, np.empty(len(seen), np.int32)
    _book(memory, seen, parent, order, is_cpe, sites, subscribers, booked, audience, now)
    half = behind[-1] / 2
    for v in range(sites):  # a call that names no node is about an outage that most subscribers are in
        if audience[v] > half and seen[v].depth == DARK:
            seen[v].callers += memory[len(seen) - 1].heard

    ordinary_rate = (feed.ordinary + _FIRST_CALLERS) / (feed.ordinary_hours + _FIRST_CALLERS / ORDINARY_RATE)
    usual_calls, eagerness = rank(ordinary_rate / ORDINARY_RATE, (0.6, 1.3, 2.5)), _eagerness(feed)
    overdue, expected = rank(feed.missed, (1.5, 4.0)), feed.lately_hours * ordinary_rate
    alive, fade = feed.missed < STOPPED_AFTER or feed.heard > 0, math.exp(-minutes / RANG_MINUTES)
    quiet_callers = quiet_hours = 0.0
    for v in range(sites):
        past, me, sign = memory[v], seen[v], signs[v]
        past.queued, past.heard = past.queued + me.callers, 0
        if past.queued and not audience[v]:  # the table gives it no subscribers
            audience[v] = max(1.0, behind[v])
        me.callers = min(past.queued, 1 + int(audience[v] * rhythm * minutes / _A_CALLER_EACH))
        past.queued = min(past.queued - me.callers, _MOST_STEPS_AHEAD * me.callers)
        # When it goes out, or mains, its company or some of its homes come back, earlier callers had other reasons.
        has_changed = sign.mains == MAINS_HAS_CHANGED or sign.relief == COMPANY_JUST_BACK or sign.ailed == EASED
        if has_changed or (me.out_since and me.depth > me.last_depth):
            me.rang = me.due = 0
        # A site that died without mains cannot report its return, so its subscribers are asked again every few hours.
        # Those behind a trunk mostly have power, and ring either way.
        is_dead_area = me.no_mains_since > 0 and me.depth == DARK and audience[v] == subscribers[v]
        if is_dead_area and (now - me.out_since) % _ASKED_AGAIN_SECONDS < 60 * minutes:
            me.rang = me.due = 0
        # Once enough callers were due, more tell nothing. The exception is an outage of most of the network, which
        # only callers can tell from a blind prober.
        has_said_all = me.due >= ENOUGH and me.out_since > 0 and audience[v] <= half
        sign.callers = 1 + rank(me.callers, _CALLERS) if alive and audience[v] and not has_said_all else 0
        sign.exposure, sign.feed = exposure(audience[v] * rhythm * minutes), overdue
        sign.rang, sign.due = rank(me.rang, RANG), rank(me.due, DUE)
        sign.usual_calls, sign.eagerness = usual_calls, eagerness
        sign.surge = _surge(feed.lately - min(me.rang, feed.lately), expected)
        if not is_cpe[v] and alive:
            if seen[booked[v]].depth < LOSSY and not sign.aftermath:
                quiet_callers += me.callers * (me.rang < RANG[1])
                quiet_hours += audience[v] * hours
            elif me.depth == DARK and not me.no_mains_since and _EAGER_FROM < now - me.began < _EAGER_UNTIL:
                share = min(1.0, _MOST_HEEDED / max(1.0, audience[v]))
                feed.upset += share * me.callers
                feed.upset_hours += share * audience[v] * hours
        # An outage's callers are counted from its start, so that an hour's silence is not news again in the next.
        kept = 1.0 if me.out_since else fade if audience[v] > _HOUSEHOLDS else 1 - (1 - fade) / _HOUSEHOLD_SLOWER
        _add_callers(me, kept, audience[v] * hours * OUTAGE_RATE * alive)

    slow, quick = math.exp(-minutes / _USUAL_MINUTES), math.exp(-minutes / _LATELY_MINUTES)
    feed.ordinary, feed.ordinary_hours = feed.ordinary * slow + quiet_callers, feed.ordinary_hours * slow + quiet_hours
    feed.lately, feed.lately_hours = feed.lately * quick + quiet_callers, feed.lately_hours * quick + quiet_hours
    feed.upset, feed.upset_hours = feed.upset * slow, feed.upset_hours * slow
    feed.missed = 0 if feed.heard else feed.missed + behind[-1] * hours * ordinary_rate
    feed.heard = memory[len(seen) - 1].heard = 0


@inlined
def _book(
    memory: Records,
    seen: Records,
    parent: Indices,
    order: Indices,
    is_cpe: np.ndarray,
    sites: int,
    subscribers: Floats,
    booked: Indices,
    audience: Floats,
    now: float,
) -> None:
    """Writes the vertex that each one's calls are `booked` to, and sums its `audience` and its callers."""
    for v in order:
        me, owner = seen[v], seen[v].owner
        booked[v], audience[v], me.callers = v, 0, 0
        if owner != v and not me.bypassed and not me.began and not is_cpe[v]:
            is_all_dark = seen[owner].depth == DARK and parent[v] < sites
            booked[v] = owner if owner < sites else booked[parent[v]] if is_all_dark else v
        elif v < sites and parent[v] < sites and not (me.began or me.rang > RANG[0] or memory[v].heard or is_cpe[v]):
            booked[v] = booked[parent[v]] if now < memory[parent[v]].named_until else v
        if not subscribers[v] and (memory[v].heard or now < memory[parent[v]].named_until):
            memory[v].named_until = now + 60 * RANG_MINUTES if memory[v].heard else memory[parent[v]].named_until
        audience[booked[v]] += subscribers[v]
        seen[booked[v]].callers += memory[v].heard * (v < sites)


@inlined
def _eagerness(feed: np.record) -> int:
    """0 until the network's outages should have brought enough callers to tell."""
    is_known = feed.upset_hours * OUTAGE_RATE > _CALLERS_TO_TELL
    return rank(feed.upset / feed.upset_hours / OUTAGE_RATE, (0.0, 0.35, 0.9)) if is_known else 0


@inlined
def _surge(others: float, expected: float) -> int:
    """How many times the expected number of callers have lately rung from elsewhere, if that is beyond chance."""
    is_beyond_chance = others > expected + _SURGE_DEVIATIONS * math.sqrt(expected + 1)
    return rank(others / (expected + 1e-9), (1.0, 4.0, 12.0, 40.0, 150.0)) if is_beyond_chance else 0


@inlined
def _add_callers(me: np.record, kept: float, due: float) -> None:
    """To the fading counts of those who rang, and of those whom an outage would have brought."""
    if me.last_depth >= PART > me.depth:  # `aftermath` accounts for those who ring late
        me.rang = me.due = 0
    me.rang = me.rang * kept + me.callers if me.rang > _FORGOTTEN else me.callers
    me.due = me.due * kept + due if me.rang > RANG[0] or me.began else 0
