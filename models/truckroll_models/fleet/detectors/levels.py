"""Optical and radio levels. Only the fall from the usual level matters, in units of the link's own noise."""

import math

import numpy as np

from truckroll_models.arrays import Floats, Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import LEVELS, WEAK, Detector, Fact, Step, Words, note_result, show, vouch
from truckroll_models.fleet.signs import rank

SINKING_DB = 3
_PACE_SECONDS = 270  # it speaks about every five minutes, however often it is polled
_FIRST_NOISE, _LEAST_NOISE, _NOISY = 0.4, 0.4, 0.45  # dB between two looks
_LEAST_UNIT = 0.9  # dB; the daily swing of a steady link is about that
_FALLS = (1.2, 2.2, 4.0, 7.0, 14.0, 30.0)  # units; from the second it is a symptom, and from the third the usual stays
_FOLLOWS = 0.0025  # dB a minute
_RISES_SOONER = 8  # times as fast, since no fault raises a level
_UNIT_IN_NOISES = 1.5
_RECENT_MINUTES, _WOBBLE_WEIGHT, _LEAST_NOISE_WEIGHT = 25, 0.2, 0.01  # of the fading means
# One look adds at most these to the means of the fall and the wobble, which begins at the third.
_MOST_FALL, _MOST_WOBBLE, _FIRST_WOBBLE = 10.0, 6.0, 1.5
_FADE_SECONDS = 1200  # a shorter fall is a glitch, and says nothing of how often rain fades the links
_SETTLE_MINUTES, _FADES_SECONDS = 30 * 1440, 7 * 86_400


class Levels(Detector):
    NAME, RESULTS, PLOTTED = "levels", "levels", ("dbm",)
    dbm, usual = Fact(), Fact()
    MEMORY = np.dtype(
        [
            *((name, "f8") for name in ("heard_at", "newest", "looked_at", "fallen_since", "rose_at")),
            ("dbm", "f4"),
            ("looked_dbm", "f4"),
            ("usual", "f4"),
            ("settled", "f4"),  # the usual of the last month
            ("noise", "f4"),
            ("looks", "f4"),
            ("recent", "f4"),  # fading means of the fall, and of a fallen level's movement
            ("recent_wobble", "f4"),
            ("interval", "f4"),
            ("is_fresh", "?"),
            ("symbol", "u1"),
            ("wobble", "u1"),
            ("fellows", "u1"),
        ],
        align=True,
    )

    def hear(self, nodes: Indices, times: Floats, dbm: Floats) -> None:
        self.awake = True
        _hear(self.memory, nodes, times, dbm)

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        _look(self.memory, signs, seen, self.graph.region, self.graph.sites, step.end)

    def plotted(self, vertices: Indices, now: float) -> tuple[np.ndarray, ...]:
        return (np.where(self.memory["heard_at"][vertices] == now, self.memory["dbm"][vertices], np.nan),)

    def symptom(self, vertex: int, words: Words) -> str:
        memory = self.memory[vertex]
        since, fall = memory["fallen_since"], memory["usual"] - memory["looked_dbm"]
        return f"its level is {fall:.0f} dB below the usual since {words.time(since)}" if since else ""

    def sinking(self) -> dict[int, float]:
        """The nodes whose usual level has sunk over days, and by how many dB."""
        memory = self.memory
        sunk = (memory["settled"] - np.maximum(memory["usual"], memory["dbm"])) * (memory["looks"] > 0)
        return {v: float(sunk[v]) for v in np.flatnonzero(sunk >= SINKING_DB).tolist()}


@kernel
def _hear(memory: Records, nodes: Indices, times: Floats, dbm: Floats) -> None:
    for i in range(len(nodes)):
        past = memory[nodes[i]]
        if times[i] >= past.newest:
            past.newest, past.dbm, past.is_fresh = times[i], dbm[i], True


@kernel
def _look(memory: Records, signs: Records, seen: Records, region: Indices, sites: int, now: float) -> None:
    levelled, fallen, faded, links = np.zeros(len(memory) - sites), np.zeros(len(memory) - sites), 0, 1
    for v in range(sites):
        if memory[v].looks:
            levelled[region[v] - sites] += 1
            fallen[region[v] - sites] += memory[v].fallen_since > 0
            faded, links = faded + (memory[v].rose_at > now - _FADES_SECONDS), links + 1
    for v in range(sites):
        past, sign, others = memory[v], signs[v], region[v] - sites
        sign.level = sign.more_level = sign.wobble = sign.fellow_fades = 0
        sign.last_level = past.symbol
        sign.wet = rank((fallen[others] - (past.fallen_since > 0)) / (levelled[others] + 5), (0.03, 0.1, 0.3))
        sign.fades = rank(faded / (links + 5), (0.08, 0.3))
        if past.is_fresh:
            note_result(past, now)
            past.is_fresh = False
            if now >= past.looked_at + _PACE_SECONDS:
                _take(past, sign, now)
        if past.looks:
            sign.noisy_level = 1 + (past.noise > _NOISY)
            vouch(seen[v], past.heard_at, max(past.interval, _PACE_SECONDS / 60))
        if past.fallen_since:
            show(seen[v], WEAK, past.fallen_since, LEVELS)


@inlined
def _take(past: np.record, sign: np.record, now: float) -> None:
    minutes, past.looked_at = min(60.0, (now - past.looked_at) / 60), now
    if not past.looks:
        past.usual = past.settled = past.looked_dbm = past.dbm
        past.noise, past.recent, past.symbol, past.wobble = _FIRST_NOISE, 0, 1, 0
    sign.last_wobble, sign.level_pace = past.wobble, rank(minutes, (8.0, 20.0))
    sign.recent_level = rank(past.recent, (0.6, 1.5, 4.0))
    sign.recent_wobble = rank(past.recent_wobble, (0.6, 1.2, 2.5))
    sign.fallen_for = rank((now - past.fallen_since) / 60, (0.0, 18.0, 45.0, 100.0, 220.0)) if past.fallen_since else 0

    unit, change = max(_LEAST_UNIT, _UNIT_IN_NOISES * past.noise), abs(past.dbm - past.looked_dbm)
    fall, moved = (past.usual - past.dbm) / unit, change / max(_LEAST_NOISE, past.noise)
    past.symbol = 1 + rank(fall, _FALLS)
    # How far it has fallen tells causes apart once, and must not again with each look that finds the same.
    sign.level, sign.more_level = (0, past.symbol) if past.fallen_since else (max(1, past.symbol - 1), 0)
    past.recent += (min(fall, _MOST_FALL) - past.recent) * -math.expm1(-minutes / _RECENT_MINUTES)
    past.wobble = 1 + rank(moved, (0.8, 2.0, 5.0)) if past.fallen_since and fall >= _FALLS[0] else 0
    sign.wobble = past.wobble
    if past.wobble:
        past.recent_wobble += (min(moved, _MOST_WOBBLE) - past.recent_wobble) * _WOBBLE_WEIGHT
    if fall >= _FALLS[1] and not past.fallen_since:
        past.fallen_since, past.recent_wobble = past.newest, _FIRST_WOBBLE
    elif fall < _FALLS[0] and past.fallen_since:
        past.rose_at = now if now - past.fallen_since > _FADE_SECONDS else past.rose_at
        past.fallen_since = 0

    sign.last_fellow_fades = past.fellows
    sign.fellow_fades = past.fellows = (1 + sign.wet) * (past.fallen_since > 0)

    past.looks, past.looked_dbm = past.looks + 1, past.dbm
    if fall < _FALLS[2]:  # a running median
        reach = max(_FOLLOWS * minutes * (_RISES_SOONER if fall < -_FALLS[1] else 1), 1 / past.looks)
        past.usual += min(reach, max(-reach, past.dbm - past.usual))
        past.settled += (past.usual - past.settled) * max(minutes / _SETTLE_MINUTES, 1 / past.looks**2)
    if not past.fallen_since and past.looks > 1:
        largest = 3 * past.noise + 0.1  # so one glitch adds little, and a noise of 0 can still grow
        past.noise += (min(change, largest) - past.noise) * max(_LEAST_NOISE_WEIGHT, 1 / (past.looks + 2))
