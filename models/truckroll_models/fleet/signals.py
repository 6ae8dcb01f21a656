"""What pings and calls say in one step, and what each vertex must remember for the next."""

import math

import numpy as np
from numpy.typing import NDArray

from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.states import (
    CLEAR,
    CONDITIONS,
    CONGESTED,
    DARK,
    DEGRADED,
    OWN_LOSS,
    SHARED_LOSS,
    SILENT,
    TOTAL_LOSS,
    USUAL_LOSS,
)

Floats = NDArray[np.float64]
Records = NDArray[np.void]

# One row per vertex. A region's pings go out to the Internet.
EVIDENCE = np.dtype(
    [
        ("sent", "f4"),
        ("lost", "f4"),
        ("callers", "f4"),
        ("sched", "u1"),
        ("mains_lost", "u1"),
        ("alert", "u1"),
    ],
    align=True,
)
# One row per vertex. Spans of time are in minutes.
MEMORY = np.dtype(
    [
        ("usual_lost", "f8"),  # fading counts from its healthy steps
        ("usual_sent", "f8"),
        ("burst_lost", "f8"),  # fading counts from its last few steps
        ("burst_sent", "f8"),
        ("clear", "f8"),  # P(line clear) after the last step
        ("flaps", "f8"),  # a fading count of the times that it has gone dark
        ("echo", "f8"),  # P(dark) of late, since calls lag the fault
        ("grievance", "f8"),  # darkness that people have yet to ring about
        ("recent_callers", "f8"),  # fading, and only those whom no outage explains
        ("since_call", "f8"),
        ("since_ping", "f8"),
        ("unheard", "f8"),  # since a ping of it or of anything below it
        ("interval", "f8"),  # the usual gap between its pings, or else its children's; 0 until known
        ("dark_for", "f8"),  # by its pings alone
        ("lit_for", "f8"),  # likewise
        ("trouble_for", "f8"),  # lossy or dark through a cause of its own
        ("healthy_for", "f8"),
        ("bypassed", "?"),  # it goes on answering while its parent and a sibling are dark
        ("tolerated", "?"),  # a crew has found no fault, so its usual loss may be anything
        ("answered", "?"),  # ever
        ("abrupt", "?"),  # its trouble began under watch, and not during a gap in the pings
    ],
    align=True,
)
# One row for the whole call feed.
DESK = np.dtype(
    [
        ("subscribers", "f8"),
        ("callers", "f8"),  # in this step, and only those whom no outage explains
        ("recent_callers", "f8"),
        ("recent_usual", "f8"),  # how many of those an ordinary day would have brought
        ("missed", "f8"),  # calls that were due since the last one came
    ]
)

MAX_PACKETS = 20  # more in one step add nothing, as loss is bursty
NEARLY_ALL = 0.85
_LONGEST_INTERVAL = 120  # minutes
_MOST_USUAL_LOSS = 0.15
_FLAPS, _FLAP_MINUTES = 4, 120
_STRAY_REPLY = 0.02
_MAX_CALLERS = 20
_CALL_SHAPE = 3  # of the negative binomial
_FEED_STOPS = 0.02  # between one call and the next
_SURGE_MINUTES = 10
_ECHO_MINUTES = 4
_BASELINE_MINUTES = 3 * 1440
# In dark minutes at night: from the first on, calls from a mended line may be callbacks, and from the second they are.
_SLIGHT_GRIEVANCE, _FULL_GRIEVANCE, _MOST_GRIEVANCE = 3, 7, 25
_GRIEVANCE_MINUTES = 360  # of average readiness to ring


def blank_memory(vertices: int) -> Records:
    memory = np.zeros(vertices, MEMORY)
    forget_usual_loss(memory)
    memory["clear"] = 1
    memory["since_call"] = memory["since_ping"] = memory["unheard"] = np.inf
    return memory


def forget_usual_loss(memory: Records) -> None:
    """So weak a belief that a node which is noisy from now on is taken for noisy, and not for damaged."""
    memory["usual_lost"], memory["usual_sent"] = 0.2, 10


@inlined
def _packets(sent: float, lost: float) -> tuple[int, int]:
    kept = min(sent, MAX_PACKETS)
    return int(kept), int(lost * kept / sent + 0.5)


@inlined
def _beta_binomial(sent: int, lost: int, mean: float, shape: float, burst_sent: float, burst_lost: float) -> float:
    bad, total = shape + burst_lost, shape / mean + burst_sent
    above = below = 1.0
    for i in range(lost):
        above *= (bad + i) * (sent - i)
        below *= (total + i) * (i + 1)
    for i in range(sent - lost):
        above *= total - bad + i
        below *= total + lost + i
    return above / below


@kernel
def weigh_pings(evidence: Records, memory: Records, loss: tuple[float, ...], out: Floats) -> None:
    """out[v, pattern] = P(v's pings | pattern, its last few results). `loss` holds the fields of `Loss`."""
    usual_shape, shared, shared_shape, own, own_shape, outliers, _ = loss
    for v in range(len(evidence)):
        now, past = evidence[v], memory[v]
        # Silence is no evidence, and nor is a target that has never answered: its address is probably wrong.
        # The same goes for one that has long been dark, though the nodes below it show that it works.
        refuted = past.dark_for >= 3 and past.echo < 0.01 and past.since_ping <= 2 * past.interval
        wrong_address = not past.answered or (refuted and now.sent > 2)
        if now.sent == 0 or (wrong_address and now.lost == now.sent):
            out[v] = 1
            continue
        sent, lost = _packets(now.sent, now.lost)
        usual = min(0.9 if past.tolerated else _MOST_USUAL_LOSS, past.usual_lost / past.usual_sent + 1e-4)
        for pattern, extra, shape in (
            (USUAL_LOSS, 0.0, usual_shape),
            (SHARED_LOSS, shared, shared_shape),
            (OWN_LOSS, own, own_shape),
        ):
            fit = _beta_binomial(sent, lost, usual + extra * (1 - usual), shape, past.burst_sent, past.burst_lost)
            out[v, pattern] = (1 - outliers) * fit + outliers / (sent + 1)
        if past.flaps > _FLAPS:  # a line that keeps dropping out is not healthy in between
            out[v, USUAL_LOSS] = min(out[v, USUAL_LOSS], 0.1 * out[v, OWN_LOSS])
        nearly = sent - math.ceil(NEARLY_ALL * sent)  # how many counts fall just short of all
        if lost == sent:
            out[v, TOTAL_LOSS] = 1 - _STRAY_REPLY * (nearly > 0)
        else:
            out[v, TOTAL_LOSS] = _STRAY_REPLY / nearly if lost >= sent - nearly else 0


@kernel
def feed_alive(missed: float) -> float:
    """The chance that the call feed still works, when `missed` calls were due and none came."""
    return 1 / (1 + _FEED_STOPS * math.exp(min(missed, 600.0)))


@inlined
def _audience(direct: float, behind: float, since_call: float, callers: float) -> float:
    """Whose calls are booked to a node. Some desks book them to a hub that has no subscribers of its own."""
    return max(behind, 1.0) if direct == 0 and (callers > 0 or since_call < 1440) else direct


@kernel
def weigh_calls(
    evidence: Records,
    memory: Records,
    desk: Records,
    subscribers: Floats,
    rates: Floats,
    hours: float,
    out: Floats,
) -> None:
    """out[v, condition] is proportional to P(v's callers | line condition).

    `subscribers[v]` is (direct, behind), `rates` is by condition, and `hours` is the step times the rhythm.
    """
    whole = desk[0]
    due_now = rates[CLEAR] * whole.subscribers * hours
    due_lately = whole.recent_usual + due_now
    listening = hours * feed_alive(whole.missed)
    for v in range(len(subscribers)):
        now, past = evidence[v], memory[v]
        audience = _audience(subscribers[v, 0], subscribers[v, 1], past.since_call, now.callers) * listening
        # When all the other nodes ring too (a billing run), this one's calls prove little.
        others_now = whole.callers - now.callers * (1 - past.echo)
        others_lately = others_now + whole.recent_callers - past.recent_callers
        surge = 1.0
        if others_lately > 1:
            others = max(0.05, 1 - subscribers[v, 0] / whole.subscribers)
            surge = max(surge, (others_now - 1 - 2 * math.sqrt(due_now)) / (others * due_now))
            surge = max(surge, (others_lately - 1 - 2 * math.sqrt(due_lately)) / (others * due_lately))
        # People take minutes to ring, so trouble that the pings have yet to show cannot be what they ring about.
        just_seen_clear = now.sent == 0 and past.since_ping == 0 and past.clear > 0.9
        callbacks = (past.grievance - _SLIGHT_GRIEVANCE) / (_FULL_GRIEVANCE - _SLIGHT_GRIEVANCE)
        trust = 1 - min(1.0, max(0.0, callbacks)) * (1 - past.echo)
        if surge > 2:  # nor does a surge fall evenly on the nodes
            trust /= math.sqrt(math.sqrt(surge / 2))
        for c in range(CONDITIONS):
            upset = max(0.0 if c == CLEAR or (c != SILENT and just_seen_clear) else rates[c], past.echo * rates[DARK])
            mean = audience * (surge * rates[CLEAR] + upset)
            none = _CALL_SHAPE / (_CALL_SHAPE + mean)
            out[v, c] = none**_CALL_SHAPE
            if now.callers > 0:
                out[v, c] *= (mean * none / _CALL_SHAPE) ** min(now.callers, _MAX_CALLERS)
            if trust < 0.999:
                out[v, c] **= trust


@kernel
def remember_pings(
    evidence: Records,
    memory: Records,
    parent: NDArray[np.int32],
    order: NDArray[np.int32],
    line: Floats,
    own_trouble: Floats,
    burst_memory: float,
    minutes: float,
) -> None:
    """Takes the step's pings into `memory`, given the posteriors, and clears them from `evidence`."""
    nodes = len(own_trouble)
    burst_fade, baseline_fade = burst_memory**minutes, math.exp(-minutes / _BASELINE_MINUTES)
    flap_fade = math.exp(-minutes / _FLAP_MINUTES)
    heard = np.zeros(len(evidence), np.bool_)
    children, their_intervals = np.zeros(len(evidence)), np.zeros(len(evidence))
    for v in order[::-1]:
        now, past = evidence[v], memory[v]
        past.since_ping += minutes
        if now.sent > 0:
            sent, lost = _packets(now.sent, now.lost)
            dark = lost >= NEARLY_ALL * sent
            past.answered |= now.lost < now.sent
            past.flaps += dark and sent > 2 and past.dark_for == 0 and line[parent[v], DARK] < 0.5 and v < nodes
            past.dark_for = past.dark_for + (past.since_ping if past.dark_for > 0 else minutes) if dark else 0
            past.lit_for = 0 if dark else past.lit_for + min(past.since_ping, max(past.interval, minutes))
            if past.interval > 0:
                past.interval += 0.25 * (min(past.since_ping, 2 * past.interval) - past.interval)
            elif past.since_ping <= _LONGEST_INTERVAL:
                past.interval = past.since_ping
            past.since_ping = 0
            heard[v] |= v < nodes and past.answered
            if past.answered and not (dark and sent > 2):
                # Weighted by the belief from before this step, so that neither a fault nor luck biases the baseline,
                # and capped, so that a fault is noticed before a young baseline has grown used to it.
                past.usual_lost += past.clear * min(lost, 1 + 3 * sent * past.usual_lost / past.usual_sent)
                past.usual_sent += past.clear * sent
                past.burst_lost += lost * (1 - line[v, DARK])
                past.burst_sent += sent * (1 - line[v, DARK])
        if past.usual_sent > 500:
            past.usual_lost *= baseline_fade
            past.usual_sent *= baseline_fade
        past.burst_lost = past.burst_lost * burst_fade if past.burst_lost > 1e-9 else 0
        past.burst_sent = past.burst_sent * burst_fade if past.burst_sent > 1e-9 else 0
        past.flaps = past.flaps * flap_fade if past.flaps > 1e-3 else 0
        past.clear = line[v, CLEAR] + line[v, SILENT]
        now.sent = now.lost = 0

        if children[v] > 0 and (past.since_ping == np.inf or v >= nodes):
            past.interval = their_intervals[v] / children[v]
        past.unheard += minutes
        gap = past.unheard
        if v < nodes:
            # Far apart, the two limits carry the trouble over the gaps between slow pings.
            troubled = own_trouble[v] > (0.1 if past.trouble_for > 0 else 0.5) and line[parent[v], DARK] < 0.5
            if troubled and past.trouble_for == 0:
                past.abrupt = gap <= 3 * past.interval
            past.trouble_for = past.trouble_for + minutes if troubled else 0
        if past.clear < 0.5:
            past.healthy_for = 0
        elif heard[v]:
            past.healthy_for += min(gap, max(past.interval, minutes))
        if heard[v]:
            past.unheard = 0
        above = parent[v]
        if above >= 0:
            heard[above] |= heard[v]
            if past.interval > 0:
                children[above] += 1
                their_intervals[above] += past.interval


@kernel
def remember_calls(
    evidence: Records,
    memory: Records,
    desk: Records,
    subscribers: Floats,
    rates: Floats,
    line: Floats,
    parent: NDArray[np.int32],
    region_vertex: NDArray[np.int32],
    rhythm: float,
    minutes: float,
) -> None:
    """Takes the step's callers into `memory` and `desk`, and clears them from `evidence`."""
    whole = desk[0]
    hours = rhythm * minutes / 60
    surge_fade, echo_fade = math.exp(-minutes / _SURGE_MINUTES), math.exp(-minutes / _ECHO_MINUTES)
    grievance_fade = math.exp(-minutes * rhythm / _GRIEVANCE_MINUTES)
    due = rates[CLEAR] * whole.subscribers * hours
    whole.recent_usual = (whole.recent_usual + due) * surge_fade
    whole.recent_callers = (whole.recent_callers + whole.callers) * surge_fade
    whole.callers = 0
    seen_dark = line[:, DARK].copy()
    for v in range(len(subscribers)):
        now, past = evidence[v], memory[v]
        recent = past.recent_callers + now.callers * (1 - past.echo)
        past.recent_callers = recent * surge_fade if recent > 1e-9 else 0
        past.since_call = 0 if now.callers > 0 else past.since_call + minutes
        now.callers = 0
        # Darkness that only calls suggest must not explain those calls away.
        seen_dark[v] = line[v, DARK] if past.unheard < np.inf else seen_dark[parent[v]]
        past.echo = max(seen_dark[v], past.echo * echo_fade if past.echo > 1e-9 else 0)
        # Those who were asleep ring later.
        aggrieved = seen_dark[v] * minutes * max(0.25, 1 - rhythm / 2) if seen_dark[v] > 0.5 else 0
        past.grievance = min(_MOST_GRIEVANCE, aggrieved + past.grievance * grievance_fade * (past.grievance > 1e-3))
        # A busy link counts as if degraded: should the feed have stopped, the lack of calls must not be what decides.
        lossy = max(0.0, line[v, CONGESTED] - line[region_vertex[v], CONGESTED]) + line[v, DEGRADED] + line[v, SILENT]
        due += subscribers[v, 0] * hours * (lossy * rates[DEGRADED] + line[v, DARK] * rates[DARK])
    whole.missed += due
