"""Pings into a node, and from a region out to the Internet. Loss is measured against the node's own usual loss."""

import math

import numpy as np

from truckroll_models.arrays import Flags, Floats, Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import (
    BACKLOG_SECONDS,
    DARK,
    LOSSY,
    PINGS,
    ROUND_SECONDS,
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
from truckroll_models.fleet.signs import SYMBOLS, rank

NEARLY_ALL = 0.85
_ALL_LOST = SYMBOLS["loss"]
_DARK_PACKETS = 3  # lost in a row; fewer are ordinary loss
_MOST_PACKETS = 20  # more in one step add nothing, as loss comes in bursts
_RECENT_MINUTES, _RECENT_PACKETS = 8, 40  # whichever takes longer
_LASTING = 5  # times as long
_FIRST_PACKETS, _USUAL_PACKETS = 200, 20_000  # that the usual loss is taken from at first, and in the end
_CLEAN_PACKETS = 100  # that every node is credited with, so that loss from the start is not taken for its usual
_MOST_USUAL = 0.15
_SEVERITY_PACKETS = 50
_LOSSY_FROM = 0.06  # more than twice the usual loss
_OTHER_SERIES_SECONDS, _RISING_SECONDS = 660, 900
_OVERDUE_SECONDS = 900  # an older result says nothing of the present step


class Pings(Detector):
    NAME, RESULTS, PLOTTED = "pings", "ping results", ("loss",)
    answered, usual, usual_packets = Fact(), Fact(), Fact()
    MEMORY = np.dtype(
        [
            *(
                (name, "f8")
                for name in ("heard_at", "newest", "answer_at", "lost_since", "rising_since", "lossy_since", "back_at")
            ),
            ("sent", "f4"),  # these two in the step under way
            ("lost", "f4"),
            ("share", "f4"),  # lost in the last result
            ("lost_in_a_row", "f4"),
            ("usual", "f4"),
            ("usual_packets", "f4"),
            ("recent", "f4"),  # fading means of the share that is lost while it is not dark
            ("lasting", "f4"),
            ("lossy_packets", "f4"),  # since it began to lose them, up to the number that tells how severe that is
            ("lossy_lost", "f4"),
            ("interval", "f4"),
            ("answer_series", "u4"),
            ("symbol", "u1"),
            ("answered", "?"),  # ever
        ],
        align=True,
    )

    def hear(
        self, vertices: Indices, times: Floats, sent: Floats, lost: Floats, series: np.ndarray, now: float = 0.0
    ) -> tuple[Flags, list[Missed]]:
        """Returns which of them it has set aside: all lost, while another series of the same vertex is answered.

        `now` is the start of the step. A backlog from before it shows what state a vertex is in and since when. Only
        its last result can be the step's symbol."""
        self.awake, aside, ended = True, np.zeros(len(vertices), bool), np.zeros((len(vertices), 3))
        any_ended = _hear(self.memory, vertices, times, sent, lost, series, now, aside, ended)
        return aside, missed_in(ended) if any_ended else []

    def trust(self, nodes: np.ndarray, usual_loss: Floats | None = None) -> None:
        """Their addresses are known to be right, so darkness counts before any answer."""
        self.memory["answered"][nodes] = True
        if usual_loss is not None:
            self.memory["usual"][nodes], self.memory["usual_packets"][nodes] = usual_loss, _USUAL_PACKETS / 10

    def dark_since(self, vertices: int | slice | np.ndarray) -> Floats:
        """Also for a target that has never answered. 0 if it is not dark."""
        memory = self.memory[vertices]
        return np.asarray(memory["lost_since"] * (memory["lost_in_a_row"] >= _DARK_PACKETS))

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        _look(self.memory, signs, seen, step.end)

    def plotted(self, vertices: Indices, now: float) -> tuple[np.ndarray, ...]:
        return (np.where(self.memory["heard_at"][vertices] == now, self.memory["share"][vertices], np.nan),)

    def symptom(self, vertex: int, words: Words) -> str:
        memory = self.memory[vertex]
        if self.dark_since(vertex):
            how = "dark" if memory["share"] == 1 else "losing nearly all packets"
            return f"{how} since {words.time(memory['lost_since'])}"
        if not memory["lossy_since"]:
            return ""
        if memory["back_at"] == memory["newest"] and not memory["share"]:  # its mean is from before the outage
            return f"answering again since {words.time(memory['back_at'])} but lossy before that"
        return f"losing packets since {words.time(memory['lossy_since'])}"


@inlined
def has_stopped_losing(past: np.record) -> bool:
    """The mean of its loss takes a quarter of an hour to fall to the usual, and this shows sooner where it is going."""
    return bool(not past.rising_since or (past.share == 0 and past.recent < past.lasting / 2))


@inlined
def never_answered_since(past: np.record) -> float:
    """0 for a target that has answered."""
    return float(0 if past.answered else past.lost_since)


@kernel
def _hear(
    memory: Records,
    vertices: Indices,
    times: Floats,
    sent: Floats,
    lost: Floats,
    series: np.ndarray,
    now: float,
    aside: Flags,
    ended: Floats,
) -> bool:
    any_ended = False
    for i in range(len(vertices)):
        past = memory[vertices[i]]
        if times[i] <= past.newest - ROUND_SECONDS:  # a newer result has overtaken it
            continue
        in_backlog = past.sent > 0 and past.newest < min(now - BACKLOG_SECONDS, times[i] - ROUND_SECONDS / 2)
        any_ended |= in_backlog and _catch_up(past, ended[i])
        past.newest = max(past.newest, times[i])
        if lost[i] < sent[i]:
            past.answer_at, past.answer_series = times[i], series[i]
        elif past.answer_series == series[i]:
            past.answer_at = 0
        aside[i] = lost[i] == sent[i] and times[i] < past.answer_at + _OTHER_SERIES_SECONDS
        if not aside[i]:
            past.sent += sent[i]
            past.lost += lost[i]
            if times[i] < now - _OVERDUE_SECONDS or (in_backlog and past.lost_since and lost[i] < sent[i]):
                any_ended |= _catch_up(past, ended[i])
    return any_ended


@kernel
def _catch_up(past: np.record, ended: Floats) -> bool:
    """Takes the results so far, and makes no symbol of them. Returns whether they end an outage."""
    since, past.share = past.lost_since * (past.lost_in_a_row >= _DARK_PACKETS) * past.answered, past.lost / past.sent
    _take(past, float(min(past.sent, _MOST_PACKETS)), max(1.0, past.interval))
    past.answered, past.sent, past.lost = past.answered or past.share < 1, 0, 0
    ended[0], ended[1], ended[2] = since * (not past.lost_since), past.newest, -1
    return bool(ended[0])


@kernel
def _look(memory: Records, signs: Records, seen: Records, now: float) -> None:
    for v in range(len(memory)):
        past, sign, me = memory[v], signs[v], seen[v]
        sign.loss, sign.severity, sign.last_loss = 0, 0, past.symbol
        sign.usual_loss = rank(past.usual, (0.006, 0.02, 0.05))
        sign.recent_loss = rank(past.recent - past.usual, (0.015, 0.04, 0.08, 0.16, 0.3))
        sign.lasting_loss = rank(past.lasting - past.usual, (0.02, 0.07, 0.18))
        if past.sent > 0:
            packets, past.share = min(past.sent, _MOST_PACKETS), past.lost / past.sent
            past.answered |= past.share < 1
            # That it answers although its subscribers are out tells causes apart once, and must not with each ping.
            is_known = sign.trouble == DARK and past.symbol < _ALL_LOST and past.heard_at > me.began + ROUND_SECONDS
            _take(past, packets, note_result(past, now))
            # A target that has never answered says nothing: its address is probably wrong.
            if past.answered:
                past.symbol = 1 + rank(past.share, (0.025, 0.125, 0.25, 0.45, NEARLY_ALL))
                sign.loss, sign.packets = 0 if is_known else past.symbol, rank(packets, (3.0, 8.0, 15.0))
            if not past.lossy_since:
                past.lossy_packets = past.lossy_lost = 0
            elif past.lossy_packets < _SEVERITY_PACKETS and past.share < NEARLY_ALL:
                past.lossy_packets += packets
                past.lossy_lost += packets * past.share
                if past.lossy_packets >= _SEVERITY_PACKETS and me.owner == v:
                    sign.severity = 1 + rank(past.lossy_lost / past.lossy_packets, (0.07, 0.15, 0.25, 0.4))
            past.sent = past.lost = 0
        if past.answered:
            me.pinged, me.back_at = True, max(me.back_at, past.back_at)
            vouch(me, past.heard_at, past.interval)
            if past.lost_in_a_row >= _DARK_PACKETS:
                me.unanswered_since, me.sources = min(me.unanswered_since or now, past.lost_since), me.sources | PINGS
            elif past.lost_in_a_row == 0:
                me.answered_at = past.newest
            if past.lossy_since:
                show(me, LOSSY, past.lossy_since, PINGS)


@inlined
def _take(past: np.record, packets: float, minutes: float) -> None:
    if past.share >= NEARLY_ALL:
        past.lost_since, past.lost_in_a_row = past.lost_since or past.newest, past.lost_in_a_row + packets
        return
    lost = past.share * packets
    if past.lost_in_a_row >= _DARK_PACKETS:
        past.back_at = past.newest
    else:
        packets, lost = packets + past.lost_in_a_row, lost + past.lost_in_a_row
    past.lost_since = past.lost_in_a_row = 0
    pace = min(minutes / _RECENT_MINUTES, packets / _RECENT_PACKETS)
    past.recent += (lost / packets - past.recent) * -math.expm1(-pace)
    past.lasting += (lost / packets - past.lasting) * -math.expm1(-pace / _LASTING)
    # The usual stands still during trouble, unless the node may have been like this from the start.
    if not past.lossy_since or (past.usual_packets < _FIRST_PACKETS and past.recent < _MOST_USUAL):
        past.usual_packets = min(_USUAL_PACKETS, past.usual_packets + packets)
        past.usual = min(
            _MOST_USUAL, past.usual + (lost - past.usual * packets) / (past.usual_packets + _CLEAN_PACKETS)
        )
    limit = _LOSSY_FROM + past.usual
    is_rising = past.recent - past.usual > limit / 2 or past.share - past.usual > 2 * limit
    past.rising_since = (past.rising_since or past.newest) * is_rising
    if past.recent - past.usual > limit or (past.usual_packets < _FIRST_PACKETS and past.recent > _MOST_USUAL):
        past.lossy_since = past.lossy_since or max(past.rising_since or past.newest, past.newest - _RISING_SECONDS)
    elif past.recent - past.usual < limit / 3:
        past.lossy_since = 0
