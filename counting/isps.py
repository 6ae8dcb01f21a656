"""Draws an ISP: its network, its sources, and how often and how badly things go wrong there.

The ranges are wide on purpose. The default model is right only for networks that are like some of these.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from truckroll_models.arrays import Flags, Indices
from truckroll_models.fleet.graph import Graph, Layout

DAY = 1440


class Dice:
    def __init__(self, *seeds: int) -> None:
        self._seeds, self.rng = seeds, np.random.default_rng([seeds[0], 2027, *seeds[1:]])

    def chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def within(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def spawn(self) -> "Dice":
        """Another stream, which leaves this one as it is."""
        return Dice(*self._seeds, 1)

    def scale(self, low: float, high: float) -> float:
        """Even in its logarithm."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def whole(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices: Any) -> Any:
        return choices[self.whole(0, len(choices) - 1)]

    def minutes(self, median: float, spread: float) -> int:
        return max(1, round(median * float(self.rng.lognormal(0, spread))))


@dataclass
class Climate:
    """Rates are for one node, unless they say otherwise."""

    radio: bool
    days_between_damage: float
    days_between_blips: float
    blip_minutes: float
    blip_spread: float
    long_blips: float  # the share that last for hours, as on a leased line
    timers: float  # the share of nodes that lose power or restart at one time each day
    days_between_storms: float  # in a region, as are the next four
    days_between_showers: float
    days_between_congestion: float
    days_between_shared_cuts: float
    days_between_shared_blips: float
    storm_damage: float  # times the usual, on aerial plant
    storm_blips: float
    storm_blip_length: float
    squalls: float  # a day of storm
    squall_blackouts: float  # the share of districts that a squall leaves without power
    days_between_power_cuts: float
    power_cut_minutes: float
    silent_share: float  # of damage
    degraded_share: float
    busy_share: float  # of nodes, whose links fill up in the evening
    shared_rushes: float  # times a day that a link which several nodes share is full, in a region
    long_rushes: float  # the share of rushes that last all evening
    noisy_share: float
    days_between_windows: float
    repair_minutes: float
    deafness: float  # times a day that it stops answering pings, and carries traffic all the same

    @classmethod
    def draw(cls, dice: Dice) -> "Climate":
        radio, steady = dice.chance(0.3), dice.chance(0.55)  # a steady one has good mains, and equipment that answers
        return cls(
            radio=radio,
            days_between_damage=dice.scale(30, 170),
            days_between_blips=dice.scale(1.5, 15) if radio else dice.scale(2, 60),
            blip_minutes=dice.scale(1.3, 7),
            blip_spread=dice.within(0.75, 1.15),
            long_blips=0 if steady else dice.pick(0, 0, 0.003, 0.02),
            timers=dice.pick(0, 0, 0, 0.005) if steady else 0.008,
            days_between_storms=dice.scale(4, 25),
            days_between_showers=dice.scale(1, 6),
            days_between_congestion=dice.scale(1.5, 20),
            days_between_shared_cuts=dice.scale(5, 50),
            days_between_shared_blips=dice.scale(3, 30),
            storm_damage=dice.scale(15, 70),
            storm_blips=dice.scale(4, 20),
            storm_blip_length=dice.within(1.3, 2.7),
            squalls=dice.pick(0, 1, 2, 3),
            squall_blackouts=dice.pick(0, 0, 0.02, 0.15) if steady else dice.pick(0.05, 0.15, 0.15),
            days_between_power_cuts=dice.scale(300, 10_000) if steady else dice.scale(15, 150),
            power_cut_minutes=dice.scale(45, 300),
            silent_share=dice.within(0.08, 0.4),
            degraded_share=dice.within(0.12, 0.4),
            busy_share=dice.pick(0, 0, 0.02, 0.05, 0.1),
            shared_rushes=dice.pick(0, 0.1, 0.4),
            long_rushes=dice.pick(0, 0.1, 0.35),
            noisy_share=dice.within(0, 0.4 if radio else 0.12),
            days_between_windows=dice.scale(12, 100),
            repair_minutes=dice.scale(350, 750),
            deafness=dice.scale(0.0001, 0.001) if steady else dice.scale(0.002, 0.025),
        )


@dataclass
class Isp:
    """The arrays are by vertex."""

    graph: Graph
    true_parent: Indices  # node tables are partly wrong, and a ring's members do not hang on each other
    groups: list[list[int]]  # on one card or cable, whether or not the table says so
    pinged: Flags
    counted: Flags
    gasps: Flags  # these are polled at their hub, and the other counted ones come from a session server
    levelled: Flags
    ups: Flags
    exposed: Flags  # to storms
    is_trunk: Flags

    def below(self, top: int) -> list[int]:
        """As the table has it, and with `top` first."""
        found = [top]
        for vertex in found:
            found += np.flatnonzero(self.graph.listed_parent == vertex).tolist()
        return found


class _Rows:
    def __init__(self) -> None:
        self.parent: list[int] = []
        self.subscribers: list[int] = []
        self.is_cpe: list[bool] = []
        self.backup: dict[int, int] = {}

    def add(self, parent: int, subscribers: int = 0, is_cpe: bool = False) -> int:
        self.parent.append(parent)
        self.subscribers.append(subscribers)
        self.is_cpe.append(is_cpe)
        return len(self.parent) - 1


def _draw_rows(dice: Dice) -> _Rows:
    rows, median, spread = (
        _Rows(),
        dice.scale(25, 450) if dice.chance(0.9) else dice.scale(5, 8000),
        dice.within(0.3, 1.1),
    )

    def size() -> int:
        return min(50_000, dice.minutes(median, spread)) if dice.chance(0.98) else dice.whole(1, 10)

    if dice.chance(0.12):
        for _ in range(dice.whole(20, 200)):
            rows.add(-1, size())
        return rows
    regions, fan, deep, rings = dice.pick(1, 2, 3, 3, 4), dice.scale(4, 28), dice.chance(0.25), dice.chance(0.25)
    devices, served_at_hubs = dice.chance(0.12), dice.chance(0.25)
    most = 600 if devices else 230
    for _ in range(regions):
        top, hubs, first = rows.add(-1), list[int](), len(rows.parent)
        while len(rows.parent) - first < most / regions or len(hubs) < 2:
            in_ring = rings and 0 < len(hubs) < 5
            above = hubs[-1] if in_ring else dice.pick(top, *hubs) if deep else top
            hubs.append(rows.add(above, size() * (served_at_hubs and dice.chance(0.6))))
            for _ in range(dice.minutes(fan, 0.35)):
                has_devices = devices and dice.chance(0.5)
                area = rows.add(hubs[-1], 0 if has_devices else size())
                for _ in range(round(dice.scale(4, 32)) * has_devices):
                    rows.add(area, 1, is_cpe=True)
        if rings and len(hubs) > 2:
            rows.backup[hubs[:5][-1]] = hubs[0]
    return rows


def draw_isp(dice: Dice, climate: Climate) -> Isp:
    rows, rng = _draw_rows(dice), dice.rng
    parent, is_cpe, count = np.array(rows.parent, np.int32), np.array(rows.is_cpe), len(rows.parent)
    is_trunk = np.isin(np.arange(count), parent[~is_cpe])
    is_region, areas = is_trunk & (parent < 0), np.flatnonzero(~is_trunk & ~is_cpe)
    exposed = (rng.random(count) < dice.pick(0.15, 0.5, 0.5, 0.85)) & ~is_trunk | climate.radio & (
        rng.random(count) < 0.4
    )
    labels = np.where(exposed, "aerial", "buried")
    style = dice.pick("true", "true", "true", "none", "wireless" if climate.radio else "true")
    style = "wireless" if climate.radio and dice.chance(0.5) else style
    plants = labels.tolist() if style == "true" else [style.replace("none", "")] * count

    groups = []
    for _ in range(len(areas) // 8):
        near = areas[parent[areas] == parent[rng.choice(areas)]] if dice.chance(0.6) else areas
        groups.append(rng.choice(near, min(len(near), dice.pick(2, 3, 4, 6, 12)), replace=False).tolist())
    shares = {str(i): group for i, group in enumerate(groups)} if dice.chance(0.25) else {}
    backup = np.array([rows.backup.get(node, -1) for node in range(count)], np.int32)
    subscribers = np.array(rows.subscribers, float)
    graph = Graph(Layout([""] * count, parent, backup, is_region, is_cpe, subscribers, plants, shares))

    true_parent = graph.tree.parent.copy()
    misfiled = np.where(is_cpe, dice.pick(0, 0.03, 0.06, 0.12), dice.pick(0, 0, 0.02))
    for node in np.flatnonzero((rng.random(count) < misfiled) & ~is_trunk & (parent >= 0)).tolist():
        true_parent[node] = rng.choice(parent[is_cpe == is_cpe[node]].clip(0))

    def by_hub(share: float) -> Flags:
        drawn = rng.random(count) < share
        return np.asarray(np.where(is_trunk | (parent < 0), drawn, drawn[parent]) & ~is_cpe & ~is_region)

    def share() -> float:
        return float(dice.pick(0, 1, dice.within(0.3, 1)))

    areas_pinged, counted_share = dice.pick(0, 1, 1, 1, dice.within(0.4, 1)), share()
    if climate.radio:
        areas_pinged = dice.pick(1, 1, 1, 1, 0)
    elif not areas_pinged and dice.chance(0.9):
        counted_share = dice.pick(1, 1, 0.7)
    hubs_pinged = dice.pick(1, 1, 1, 1, 0.6, 0)
    pinged = (rng.random(count) < np.where(is_trunk, hubs_pinged, areas_pinged)) & ~np.isin(
        np.arange(count), parent[is_cpe]
    )
    pinged = (pinged | is_cpe) & (~is_region | dice.chance(0.25))
    counted = by_hub(counted_share) & (subscribers > 0)
    levelled = by_hub(dice.pick(1, 1, 1, 0.5) if climate.radio else share() * (counted_share > 0 or dice.chance(0.3)))
    ups = (pinged & ~is_cpe | is_cpe & dice.chance(0.4)) & (
        rng.random(count) < dice.pick(0, dice.within(0, 1), dice.within(0, 1))
    )
    flags = (pinged, counted, counted & by_hub(share() * (not climate.radio)), levelled, ups, exposed, is_trunk)
    isp = Isp(graph, true_parent, groups, *map(graph.padded, flags))
    isp.pinged[graph.sites : graph.root - 1] = dice.chance(0.65)
    return isp
