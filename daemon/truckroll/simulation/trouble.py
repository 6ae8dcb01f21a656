"""Draws what happens to a made-up ISP, minute by minute, and what pings and callers show of it.

It breaks the assumptions of a Markov model on purpose: durations are heavy-tailed, loss comes in bursts, some areas are
always noisy, some damage never shows in a ping, subscribers call twice, and probes go silent.

Published figures name their seeds, so the order of the random draws is part of the interface.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truckroll.simulation.facts import (
    DAY,
    MODES,
    NO_RESULT,
    PROBES,
    Announcement,
    Mode,
    Passing,
    PhoneCall,
    SpanCut,
    TrueDamage,
    World,
)
from truckroll.simulation.network import Climate, SimulatedNetwork

Series = NDArray[np.float64]
Mask = NDArray[np.bool_]
# `loss` is a share of the probes, and `fade` is in dB. A node that is `unresponsive` answers no ping or poll, but still
# carries traffic. The others are shares of the subscribers; those who are `upset` have a reason to call.
Quantity = Literal["loss", "upset", "no_signal", "no_power", "gasped", "fade", "unresponsive"]


class Effect(NamedTuple):
    """A change to one quantity for a time. A value for every node and minute would take too much memory."""

    start: int
    end: int
    value: Series | float
    scale: float = 1
    cause: TrueDamage | None = None


def daily_rhythm(minutes: int) -> Series:
    """How likely people are to call at each minute from midnight, with mean 1."""
    hour = np.arange(DAY) / 60
    rhythm = 0.06 + np.exp(-(((hour - 11) / 3.5) ** 2)) + 1.1 * np.exp(-(((hour - 19) / 2.8) ** 2))
    return np.resize(rhythm / rhythm.mean(), minutes)


class Simulation:
    """Call `draw_trouble`, or script the faults one by one, and then call `observe` for the readings."""

    def __init__(self, network: SimulatedNetwork, climate: Climate, minutes: int, rng: np.random.Generator) -> None:
        self.climate, self.minutes, self.rng = climate, minutes, rng
        self.topology = network.topology
        self.world = World(network, np.empty((len(network.topology), minutes), np.int8))
        self._effects: defaultdict[int, dict[Quantity, list[Effect]]] = defaultdict(lambda: defaultdict(list))
        self._calls: dict[Hashable, list[PhoneCall]] = {}
        self._troubled = range(minutes)

    def draw_trouble(self, during: range | None = None) -> None:
        self._troubled = during or range(self.minutes)
        evening = np.abs(np.arange(self.minutes) % DAY - 20 * 60) < 120
        for region in self.topology.children(-1):
            stormy = self._draw_weather(region)
            for start in self._onsets(evening * 2.0 + 0.05):
                self.congest(region, start, start + self._duration(60, 0.6))
            self._draw_region(region, stormy)
        for ring in self.world.network.rings:
            self._draw_span_cuts(ring)

    def alert(self, region: int, start: int, end: int) -> None:
        self.world.alerts.append(Announcement(region, max(0, start - 20), max(0, start), end))

    def congest(self, region: int, start: int, end: int) -> None:
        end = min(self.minutes, end)
        loss = np.minimum(0.7, self.rng.uniform(0.04, 0.25) * self._bursts(end - start))
        self.world.passing.append(Passing(region, start, end, "congestion"))
        for node in self._below(region):
            scale = 1 if node == region else self.rng.uniform(0.2, 1)
            self._affect([node], "loss", Effect(start, end, loss, scale))
            self._affect([node], "upset", Effect(start, end, 0.03))

    def darken(self, node: int, start: int, end: int, kind: Literal["outage", "maintenance"] = "outage") -> None:
        self.world.passing.append(Passing(node, start, end, kind))
        self._cut_off(node, Effect(start, end, 1))

    def damage(self, node: int, start: int, end: int, mode: Mode) -> TrueDamage:
        share = {"silent": self.rng.uniform(0.2, 0.7), "degraded": 0.5, "cut": 1.0}[mode]
        damage = TrueDamage(node, start, end, mode, share * float(self.topology.behind[node]))
        loss: Series | float = float(mode == "cut")
        if mode == "degraded":
            loss = np.minimum(0.9, self.rng.uniform(0.1, 0.45) * self._bursts(end - start))
        upset = share * np.exp(-np.arange(end - start) / 360)
        self._affect(self._below(node), "loss", Effect(start, end, loss, cause=damage))
        self._affect(self._below(node), "upset", Effect(start, end, upset, cause=damage))
        self.world.damages.append(damage)
        return damage

    def observe(self) -> World:
        self._troubled = range(self.minutes)
        self._observe(range(len(self.topology)))
        return self.world

    def repair(self, fault: TrueDamage | SpanCut, minute: int) -> None:
        """Ends a fault of an observed world early. What the monitors saw before `minute` is no longer kept."""
        if isinstance(fault, SpanCut):
            self.world.span_cuts[self.world.span_cuts.index(fault)] = fault._replace(end=minute)
            return
        self.world.damages[self.world.damages.index(fault)] = fault._replace(end=minute)
        for node in self._below(fault.node):
            for effects in self._effects[node].values():
                effects[:] = [each._replace(end=minute) if each.cause is fault else each for each in effects]
        self._observe(self._below(fault.node))

    def _observe(self, nodes: range) -> None:
        for node in nodes:
            self.world.lost[node] = self._draw_pings(node)
        rhythm = daily_rhythm(self.minutes)
        for node in nodes:
            if self.topology.subscribers[node]:
                self._calls[node] = list(self._draw_calls(node, rhythm))
        self._list_calls()

    def _list_calls(self) -> None:
        self.world.calls = sorted(call for calls in self._calls.values() for call in calls)

    def _draw_region(self, region: int, stormy: Mask) -> None:
        for node in self._below(region)[1:]:
            self._draw_faults(node, stormy)

    def _draw_weather(self, region: int) -> Mask:
        """Three storms in ten come without a warning, and as many warnings without a storm."""
        stormy = np.zeros(self.minutes, bool)
        for start in self._onsets(1 / self.climate.days_between_storms):
            end = start + self._duration(180, 0.5)
            stormy[start:end] = True
            self.world.passing.append(Passing(region, start, end, "storm"))
            if self.rng.random() < 0.7:
                self.alert(region, start + int(self.rng.integers(-60, 15)), end + int(self.rng.integers(0, 90)))
        for start in self._onsets(0.3 / self.climate.days_between_storms):
            self.alert(region, start, start + self._duration(180, 0.5))
        return stormy

    def _draw_faults(self, node: int, stormy: Mask) -> None:
        climate, is_area = self.climate, self.topology.is_leaf[node]
        rarity = 1 if is_area else 2.5
        exposure = np.where(stormy, 40 if self.world.network.aerial[node] else 4, 1)
        damage_starts = self._onsets(exposure / (climate.days_between_damage * rarity))
        for start in self._onsets(np.where(stormy, 12, 1) / (climate.days_between_outages * rarity)):
            median = climate.median_outage_minutes * (2.5 if stormy[start] else 1)
            self.darken(node, start, start + self._duration(median, 1.0))
        damage_starts += self._draw_maintenance(node)
        intact_from = 0
        for start in sorted(damage_starts):
            if intact_from <= start < self.minutes - 120:
                intact_from = self._draw_damage(node, start).end + 60

    def _draw_damage(self, node: int, start: int) -> TrueDamage:
        silent, degraded = self.climate.silent_share * self.topology.is_leaf[node], self.climate.degraded_share
        end = self._draw_repair(start)
        mode = MODES[self.rng.choice(len(MODES), p=[silent, degraded, 1 - silent - degraded])]
        return self.damage(node, start, end, mode)

    def _draw_repair(self, start: int, spread: float = 0.4) -> int:
        return min(self.minutes - 1, start + self._duration(self.climate.median_damage_minutes, spread))

    def _draw_span_cuts(self, ring: tuple[int, int, int]) -> None:
        """A ring has one cut at a time, and only while all its sites are up."""
        intact = np.all([self._delivered(site) > 0 for site in ring], axis=0)
        for start in self._onsets(len(ring) / self.climate.days_between_span_cuts):
            end, span = self._draw_repair(start), int(self.rng.integers(len(ring)))
            if start < end and intact[start:end].all():
                intact[start : end + 60] = False
                to, node = sorted((ring[span], ring[span - 1]))
                self.world.span_cuts.append(SpanCut(node, start, end, to))

    def _draw_maintenance(self, node: int) -> list[int]:
        """Returns the times at which the work left damage behind."""
        botched = []
        for day in np.flatnonzero(self.rng.random(self.minutes // DAY) < 1 / 20).tolist():
            start = day * DAY + 60 * int(self.rng.choice([0, 1, 2, 10, 13]))
            if (announced := max(0, start - DAY)) not in self._troubled:
                continue
            self.world.schedules.append(Announcement(node, announced, start, start + 240))
            if self.rng.random() < 0.6:
                began = start + int(self.rng.integers(0, 200))
                finished = began + self._duration(25, 0.7)
                self.darken(node, began, finished, "maintenance")
                if self.rng.random() < 0.05:
                    botched.append(finished)
        return botched

    def _draw_pings(self, node: int) -> NDArray[np.int64]:
        delivered = self._delivered(node) * (self._total(node, "unresponsive") == 0)
        delivered *= 1 - np.minimum(0.9, self.world.network.usual_loss[node] * self._bursts(self.minutes))
        lost: NDArray[np.int64] = self.rng.binomial(PROBES, 1 - delivered)
        lost[self.rng.random(self.minutes) < 0.005] = NO_RESULT
        for start in self._onsets(1 / 30):
            lost[start : start + self._duration(30, 1.0)] = NO_RESULT
        return lost

    def _draw_calls(self, node: int, rhythm: Series) -> Iterator[PhoneCall]:
        subscribers = int(self.topology.subscribers[node])
        noticed = np.convolve(np.minimum(1, self._upset(node)), np.ones(6) / 6)[: self.minutes]
        each = self.climate.calls_per_subscriber_day / DAY + noticed * self.climate.calls_per_affected_hour / 60
        for minute in np.repeat(np.arange(self.minutes), self.rng.poisson(subscribers * each * rhythm)).tolist():
            caller = int(self.rng.integers(subscribers))
            while minute < self.minutes:
                yield PhoneCall(minute, node, caller)
                minute += self._duration(12, 0.8) if self.rng.random() < 0.2 else self.minutes

    def _cut_off(self, node: int, effect: Effect) -> None:
        self._affect(self._below(node), "loss", effect)
        self._affect(self._below(node), "upset", effect)

    def _affect(self, nodes: Iterable[int], quantity: Quantity, effect: Effect) -> None:
        for node in nodes:
            self._effects[node][quantity].append(effect)

    def _each(self, node: int, quantity: Quantity) -> Iterator[tuple[slice, Series | float]]:
        for start, end, value, scale, _ in self._effects[node].get(quantity, ()):
            yield slice(start, end), (value[: end - start] if isinstance(value, np.ndarray) else value) * scale

    def _total(self, node: int, quantity: Quantity) -> Series:
        total = np.zeros(self.minutes)
        for span, value in self._each(node, quantity):
            total[span] += value
        return total

    def _highest(self, node: int, quantity: Quantity) -> Series:
        highest = np.zeros(self.minutes)
        for span, value in self._each(node, quantity):
            highest[span] = np.maximum(highest[span], value)
        return highest

    def _delivered(self, node: int) -> Series:
        delivered = np.ones(self.minutes)
        for span, loss in self._each(node, "loss"):
            delivered[span] *= 1 - loss
        return delivered

    def _upset(self, node: int) -> Series:
        """The share of subscribers who have a reason to call. An outage gives one to all, whatever came before."""
        upset = np.zeros(self.minutes)
        for span, share in self._each(node, "upset"):
            upset[span] = 1 if np.isscalar(share) and share == 1 else upset[span] + share
        return upset

    def _below(self, node: int) -> range:
        return range(node, self.topology.end[node])

    def _onsets(self, per_day: float | Series) -> list[int]:
        """The minutes of a Poisson process with this rate."""
        drawn = np.flatnonzero(self.rng.random(self.minutes) < per_day / DAY).tolist()
        return [minute for minute in drawn if minute in self._troubled]

    def _duration(self, median: float, spread: float) -> int:
        return max(1, round(median * self.rng.lognormal(0, spread)))

    def _bursts(self, length: int, held: int = 4) -> Series:
        """A multiplier with mean 1 that holds for a few minutes at a time."""
        return np.repeat(self.rng.gamma(2, 0.5, length // held + 1), held)[:length]
