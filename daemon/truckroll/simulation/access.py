"""A made-up ISP as its access equipment reports it: subscribers online, dying gasps, signal levels and mains.

Some areas are passive and cannot be pinged. Mains fails by district, which does not follow the tree. Equipment can
ignore pings while it carries traffic. Counts lag, freeze and drop to zero for no reason. Levels drift, step and fade in
rain. Squalls break many lines, and mains, within minutes. Billing runs bring calls from everywhere.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truckroll.simulation import facts
from truckroll.simulation.facts import DAY, NO_RESULT
from truckroll.simulation.network import Climate, SimulatedNetwork
from truckroll.simulation.trouble import Effect, Mask, Series, Simulation, daily_rhythm

_BOOT_MINUTES = 3


class AccessSimulation(Simulation):
    def __init__(self, network: SimulatedNetwork, climate: Climate, minutes: int, rng: np.random.Generator) -> None:
        super().__init__(network, climate, minutes, rng)
        assert climate.access and network.equipment
        self._access, self._equipment, shape = climate.access, network.equipment, self.world.lost.shape
        online, unpowered = np.full((2, *shape), NO_RESULT, np.int16)
        self._readings = self.world.access = facts.AccessReadings(online, unpowered, np.full(shape, np.nan, np.float32))
        self._drawn_from: dict[Hashable, Any] = {}

    def damage(self, node: int, start: int, end: int, mode: facts.Mode) -> facts.TrueDamage:
        damage = super().damage(node, start, end, mode)
        if mode == "silent":
            share = damage.affected / self.topology.subscribers[node]
            self._affect([node], "no_signal", Effect(start, end, share, cause=damage))
        elif mode == "degraded":
            dropping = self.rng.uniform(0, 0.12) * self._bursts(end - start)
            self._affect(self._below(node), "no_signal", Effect(start, end, dropping, cause=damage))
            if self.rng.random() < 0.8:
                self._affect([node], "fade", Effect(start, end, self.rng.uniform(1.5, 8), cause=damage))
        return damage

    def cut_mains(self, district: Sequence[int], start: int, end: int) -> None:
        heard = self.rng.uniform(0.3, 0.95)  # gasps collide, and some devices send none
        for node in district:
            on_the_edge = node in (district[0], district[-1]) and self.rng.random() < 0.7
            covered = self.rng.uniform(0.2, 1) if on_the_edge else 1
            self.world.passing.append(facts.Passing(node, start, end, "mains"))
            self._affect([node], "no_power", Effect(start, end + 2, 0.95 * covered))
            self._affect([node], "gasped", Effect(start, end + 2, heard))
            if self._equipment.pinged[node] and self.rng.random() < covered:
                self._run_on_battery(node, start, end)

    def observe(self) -> facts.World:
        world = super().observe()
        self._calls["billing"] = list(self._draw_billing_calls())
        self._list_calls()
        return world

    def _draw_region(self, region: int, stormy: Mask) -> None:
        rng, squalls = self.rng, self._onsets(np.where(stormy, 2.0, 0))
        for node in self._below(region)[1:]:
            self._draw_faults(node, stormy)
            self._draw_nuisances(node, stormy)
            for start in squalls:
                if self.world.network.aerial[node] and rng.random() < 0.25 and self._can_break(node, start):
                    self._draw_damage(node, start + int(rng.integers(10)))
        for district in self._equipment.districts[region]:
            struck = [at + int(rng.integers(10)) for at in squalls if rng.random() < 0.2 and at < self.minutes - 20]
            for start in sorted(struck + self._onsets(np.where(stormy, 25, 1) / self._access.days_between_mains_cuts)):
                length = self._duration(self._access.median_mains_minutes * (1 + stormy[start]), 0.9)
                self.cut_mains(district, start, min(self.minutes - 1, start + length))

    def _can_break(self, node: int, start: int) -> bool:
        """Whether damage from `start` would overlap neither the node's other damage nor the simulation's end."""
        own = (effect.cause for effect in self._effects[node]["loss"] if effect.cause and effect.cause.node == node)
        return start < self.minutes - 700 and not any(each.start - 1200 < start < each.end + 60 for each in own)

    def _draw_nuisances(self, node: int, stormy: Mask) -> None:
        rng = self.rng
        for start in self._onsets(1 / 40) if self._equipment.pinged[node] else ():
            self._affect([node], "unresponsive", Effect(start, start + self._duration(40, 1.0), 1))
        if self.topology.is_leaf[node] and rng.random() < 0.06:  # its own link fills up on most evenings
            for day in np.flatnonzero(rng.random(self.minutes // DAY) < 0.6).tolist():
                start = day * DAY + 19 * 60 + int(rng.integers(0, 90))
                end = min(self.minutes, start + self._duration(100, 0.4))
                loss = np.minimum(0.7, rng.uniform(0.05, 0.25) * self._bursts(end - start))
                if start in self._troubled:
                    self._affect([node], "loss", Effect(start, end, loss))
                    self._affect([node], "upset", Effect(start, end, 0.05))
        for start in self._onsets(1 / 60):  # a new splice or a realigned dish
            self._affect([node], "fade", Effect(start, self.minutes, rng.uniform(-2.5, 2.5)))
        if self._access.radio:
            rain = rng.uniform(0, 7) * self._bursts(self.minutes, held=20)
            for start, end in np.flatnonzero(np.diff(stormy, prepend=False, append=False)).reshape(-1, 2).tolist():
                self._affect([node], "fade", Effect(start, end, fade := rain[start:end].copy()))
                self._affect([node], "loss", Effect(start, end, np.clip((fade - 6) / 25, 0, 0.8)))

    def _run_on_battery(self, node: int, start: int, end: int) -> None:
        rng, parent = self.rng, int(self.topology.parent[node])
        battery = 0 if rng.random() < 0.25 else self._duration(70 if self.topology.is_leaf[node] else 300, 0.7)
        runs_out = start + battery < end
        if self._equipment.ups[node]:
            for minute, mains in ((start, False), (end + _BOOT_MINUTES * runs_out, True)):
                if rng.random() < 0.9 and minute < self.minutes and self._delivered(parent)[minute] > 0:
                    self.world.mains.append(facts.MainsReport(minute, node, mains))
        if runs_out:
            self._cut_off(node, Effect(start + battery, end + _BOOT_MINUTES, 1))
            if rng.random() < 0.04 and self._can_break(node, end):  # it does not start again
                affected = float(self.topology.behind[node])
                damage = facts.TrueDamage(node, end, self._draw_repair(end, 0.2), "cut", affected)
                self._cut_off(node, Effect(damage.start, damage.end, 1, cause=damage))
                self.world.damages.append(damage)

    def _observe(self, nodes: range) -> None:
        equipment = self._equipment
        for hub in sorted({int(self.topology.parent[node]) for node in nodes if equipment.counted[node]}):
            self._draw_counts(hub)
        for node in nodes:
            if equipment.levelled[node]:
                self._draw_levels(node)
        super()._observe(nodes)

    def _draw_again(self, *what: Hashable) -> None:
        """Rewinds the generator when readings are drawn again after a repair, so that a node keeps its noise."""
        self.rng.bit_generator.state = self._drawn_from.setdefault(what, self.rng.bit_generator.state)

    def _draw_counts(self, hub: int) -> None:
        self._draw_again("counts", hub)
        areas, minute = self._below(hub)[1:], np.arange(self.minutes)
        polled = bool(self._equipment.gasps[areas[0]])
        shown, missing, zeroed = self._draw_counter(polled)
        if polled:
            missing |= ~self._answers(hub)
        night = np.exp(-((((minute / 60 + 9) % 24 - 12) / 3.2) ** 4))
        for node in areas:
            count, dark = self.topology.subscribers[node], self._delivered(node) == 0
            idle = self.rng.uniform(0.02, 0.1) + self.rng.uniform(0, 0.12) * night
            wobble = np.repeat(self.rng.normal(0, 0.7, self.minutes // 45 + 1), 45)[: self.minutes]
            in_use = np.round(count * np.clip(1 - idle + wobble * np.sqrt(idle / count), 0, 1))
            unpowered = np.round(in_use * self._highest(node, "no_power"))
            online = np.round((in_use - unpowered) * np.clip(1 - self._total(node, "no_signal"), 0, 1)) * ~dark
            self._readings.online[node] = np.where(missing, NO_RESULT, online[shown] * ~zeroed)
            if polled:
                gasped = np.round(0.7 * (count - in_use) + unpowered * self._highest(node, "gasped"))
                # A gasp cannot cross a line that is already dark, so the count of gasps stands still while it is.
                last_lit = np.maximum.accumulate(np.where(dark & np.roll(dark, 1), 0, minute))
                self._readings.unpowered[node] = np.where(missing, NO_RESULT, gasped[last_lit][shown] * ~zeroed)

    def _draw_counter(self, polled: bool) -> tuple[NDArray[np.int64], Mask, Mask]:
        """For each minute: the minute whose count is shown, whether none is, and whether it is a false zero."""
        rng, minute = self.rng, np.arange(self.minutes)
        shown = np.maximum(0, minute - (0 if polled else int(rng.integers(1, 4))))  # sessions take time to expire
        missing = (minute % self._access.count_minutes > 0) | (rng.random(self.minutes) < 0.01)
        zeroed = np.zeros(self.minutes, bool)
        for start in self._onsets(1 / 12):
            span = slice(start, start + self._duration(12, 1.0))
            fault = rng.choice(["missing", "frozen", "zero"], p=[0.5, 0.3, 0.2])
            missing[span] |= fault == "missing"
            zeroed[span] |= fault == "zero"
            if fault == "frozen":
                shown[span] = shown[start]
        return shown, missing, zeroed

    def _draw_levels(self, node: int) -> None:
        self._draw_again("levels", node)
        rng, minute = self.rng, np.arange(self.minutes)
        swing = rng.uniform(0.1, 0.8) * np.sin(2 * np.pi * (minute / DAY + rng.uniform(0.5, 0.7)))
        noise = rng.normal(0, 0.9 if self._access.radio else 0.15, self.minutes)
        dbm = self._equipment.usual_dbm[node] + swing + noise - self._total(node, "fade")
        self._readings.dbm[node] = np.where((minute % 5 == node % 5) & self._answers(node), dbm, np.nan)

    def _draw_pings(self, node: int) -> NDArray[np.int64]:
        return np.where(self._equipment.pinged[node], super()._draw_pings(node), NO_RESULT)

    def _draw_billing_calls(self) -> Iterator[facts.PhoneCall]:
        rng, subscribers, running = self.rng, self.topology.subscribers, self.topology.subscribers.cumsum()
        for start in self._onsets(daily_rhythm(self.minutes) / 7):
            for _ in range(int(subscribers.sum() * rng.uniform(0.001, 0.005))):
                node = int(np.searchsorted(running, rng.random() * running[-1], side="right"))
                if (minute := start + self._duration(50, 0.9)) < self.minutes:
                    yield facts.PhoneCall(minute, node, int(rng.integers(int(subscribers[node]))))

    def _upset(self, node: int) -> Series:
        """People without power know why they are offline."""
        return super()._upset(node) * (1 - 0.85 * self._highest(node, "no_power"))

    def _answers(self, node: int) -> Mask:
        return np.asarray((self._delivered(node) > 0) & (self._total(node, "unresponsive") == 0))
