"""What happens to an ISP, minute by minute. To teach the model something new, add it here or in `readings`.

Durations are log-normal. Those of power cuts and repairs span the medians and tails of two public outage feeds.
"""

from collections.abc import Sequence

import numpy as np

from counting.isps import DAY, Climate, Dice, Isp
from truckroll_models.arrays import Flags, Floats
from truckroll_models.fleet.signs import Window
from truckroll_models.fleet.states import CUTS, DAMAGED, NO_MAINS, OWN_DARK, PASSING, Cause

_EARLY_MINUTES = 15  # the engine takes a window to begin so much sooner


class Troubles:
    """The arrays are [vertex, minute], and hold what is a vertex's own, whatever it inherits."""

    def __init__(self, dice: Dice, climate: Climate, isp: Isp, days: int) -> None:
        self.dice, self.rng, self.climate, self.isp, self.minutes = dice, dice.rng, climate, isp, days * DAY
        # What draws from this stream can be added or changed without reshuffling all other troubles of all ISPs.
        self.aside = dice.spawn()
        shape = (isp.graph.vertices, self.minutes)
        self.cause, self.window, self.warned = (np.zeros(shape, np.uint8) for _ in range(3))
        self.dark, self.cut, self.hung, self.deaf, self.storm = (np.zeros(shape, bool) for _ in range(5))
        # Shares of packets and of subscribers, and then decibels.
        self.loss, self.gone, self.unpowered, self.gasped, self.upset = (np.zeros(shape, np.float32) for _ in range(5))
        self.stale_gasps, self.moved, self.fade, self.rain = (np.zeros(shape, np.float32) for _ in range(4))
        self.mains: list[tuple[int, int, bool, float | None]] = []  # minute, node, whether it is on, battery minutes
        self.findings: list[tuple[int, int, str]] = []
        self.withdrawn: dict[int, list[int]] = {}  # by minute: the nodes whose window is cancelled then
        self._batteries: dict[int, float] = {}  # minutes, by node
        self.hour = np.arange(self.minutes) % DAY / 60
        self._reporting = dice.pick(0, 0.5, 0.8, 0.95)  # the share of repairs that are reported

        graph = isp.graph
        for region in range(graph.sites, graph.root):
            if sites := np.flatnonzero(graph.region[: graph.sites] == region).tolist():
                self._region(region, sites)
        for start in self.onsets(1 / 12):
            self.paint(graph.root, start, start + dice.minutes(30, 1.5), Cause.BLIND)
        for start in self.onsets(1 / 50):  # the session server restarts
            self.paint(graph.root, start, start + dice.minutes(15, 1.3), Cause.MISCOUNTED)
        for start in self.onsets(1 / 15):  # the prober's own link is full
            self.lose(graph.root, start, start + dice.minutes(110, 1), Cause.CONGESTED, dice.within(0.05, 0.45))

    def onsets(self, a_day: float | np.ndarray) -> list[int]:
        if not isinstance(a_day, np.ndarray):
            return sorted(self.rng.integers(0, self.minutes, self.rng.poisson(a_day * self.minutes / DAY)).tolist())
        due = np.cumsum(a_day) / DAY
        return sorted(np.searchsorted(due, self.rng.uniform(0, due[-1], self.rng.poisson(due[-1]))).tolist())

    def bursts(self, length: int, hold: int = 0) -> Floats:
        """A factor with mean 1 that holds for some minutes at a time."""
        hold, shape = hold or self.dice.pick(2, 4, 4, 8), self.dice.pick(1.5, 2, 2, 4, 30)
        return np.repeat(self.rng.gamma(shape, 1 / shape, length // hold + 1), hold)[:length]

    def paint(self, vertex: int, start: int, end: int, cause: Cause) -> slice:
        span = slice(min(start, self.minutes), min(max(start, end), self.minutes))
        np.maximum(self.cause[vertex, span], cause.value, out=self.cause[vertex, span])
        self.dark[vertex, span] |= OWN_DARK[cause]
        self.cut[vertex, span] |= CUTS[cause]
        self.deaf[vertex, span] |= cause in (Cause.DEAF, Cause.SWITCHED_OFF)
        return span

    def _rush_minutes(self, usual: float, spread: float) -> int:
        """How long a link is full. Some are for the whole evening."""
        return self.dice.minutes(*((270, 0.3) if self.dice.chance(self.climate.long_rushes) else (usual, spread)))

    def lose(self, vertex: int, start: int, end: int, cause: Cause, share: float) -> slice:
        span = self.paint(vertex, start, end, cause)
        self.loss[vertex, span] += np.minimum(0.8, share * self.bursts(span.stop - span.start))
        return span

    def _region(self, region: int, sites: list[int]) -> None:
        dice, climate, isp, graph = self.dice, self.climate, self.isp, self.isp.graph
        storm = self._weather(region, sites)
        nodes = [site for site in sites if site < graph.nodes and not graph.is_cpe[site]]
        plant = [node for node in nodes if not graph.layout.is_region[node] or isp.pinged[node]]
        squalls = self.onsets(storm * climate.squalls) if storm.any() and climate.squalls else []
        for site in sites:
            if graph.is_cpe[site]:
                self._device(site)
            elif site in plant or site >= graph.nodes:
                self._wear(site, storm, squalls)
            elif dice.chance(0.008):  # the backhaul
                self._damage(site, dice.whole(0, self.minutes))
        for node in plant:
            self._nuisances(node)
        self._congestion(region)
        self._shared(nodes, [site for site in sites if site >= graph.nodes], storm)
        self._power_cuts(plant, storm, squalls)
        for hub in (node for node in nodes if isp.is_trunk[node]):
            self._left_behind(hub)
        if climate.radio:
            in_the_air = (node for node in plant if isp.levelled[node] or graph.layout.plants[node] != "buried")
            self._rain([node for node in in_the_air if isp.levelled[node] or dice.chance(0.7)], storm)

    def _weather(self, region: int, sites: list[int]) -> Flags:
        dice, storm, alerts = self.dice, np.zeros(self.minutes, bool), self.dice.pick(0, 0.6, 0.75, 0.9)
        # An alert may name only some of a region's nodes, and the implicit region cannot be named.
        whole = region < self.isp.graph.root - 1 and dice.chance(0.85)
        for start in self.onsets(1.35 / self.climate.days_between_storms):
            end, is_real = start + dice.minutes(180, 0.6), dice.chance(0.74)
            storm[start:end] |= is_real
            if dice.chance(alerts):
                warned = slice(max(0, start + dice.whole(-90, 15)), end + dice.whole(0, 120))
                self.warned[[region] * whole + sites, warned] = 1
        self.storm[[region, *sites]] = storm & (whole | (self.warned[sites[0]] == 0))
        return storm

    def _wear(self, site: int, storm: Flags, squalls: list[int]) -> None:
        dice, climate, graph = self.dice, self.climate, self.isp.graph
        is_trunk = site >= graph.nodes or self.isp.is_trunk[site]
        rarity, exposed = dice.scale(1.5, 4) if is_trunk else 1.0, self.isp.exposed[site]
        rarity *= 12 if site < graph.nodes and graph.layout.is_region[site] else 1
        in_storm = climate.storm_damage / (1 if exposed else 8)
        starts = self.onsets(np.where(storm, in_storm, 1) / (climate.days_between_damage * rarity))
        starts += [start + dice.whole(0, dice.pick(5, 10, 20)) for start in squalls if exposed and dice.chance(0.22)]
        proneness = dice.scale(0.5, 2) / (climate.days_between_blips * rarity)
        for start in self.onsets(np.where(storm, climate.storm_blips, 1) * proneness):
            usual = climate.blip_minutes * (climate.storm_blip_length if storm[start] else 1)
            if dice.chance(climate.long_blips):
                self._go_dark(site, start, start + dice.minutes(100, 0.9), Cause.LONG_PASSING)
            else:
                end = start + dice.minutes(usual, climate.blip_spread)
                self._go_dark(site, start, end, Cause.PASSING, hangs=is_trunk and dice.chance(0.1))
        if site < graph.nodes:
            for start in self.onsets(1 / climate.days_between_windows):
                starts += self._maintenance(site, start - start % DAY + 60 * dice.pick(0, 1, 2, 3, 10, 13, 23))
        mended = 0
        for start in sorted(starts):
            mended = self._damage(site, start) + 60 if start >= mended else mended

    def _go_dark(self, site: int, start: int, end: int, cause: Cause, hangs: bool = False) -> None:
        """Equipment that `hangs` serves nobody, and still answers pings."""
        span = self.paint(site, start, end, cause)
        self.hung[site, span] |= hangs
        self._visit(site, start, end)

    def _visit(self, site: int, start: int, end: int) -> None:
        """A crew comes to some of the trouble that lasts, and mostly finds what it is."""
        dice, arrives = self.dice, start + self.dice.minutes(100, 0.6)
        if arrives < min(end, self.minutes) and dice.chance(0.3 * self._reporting):
            cause = self.cause[site, arrives]
            truth = "repaired" if DAMAGED[cause] else "power" if NO_MAINS[cause] else "no_fault"
            truth = dice.pick("upstream", "upstream", truth) if PASSING[cause] else truth
            if dice.chance(0.03 if OWN_DARK[cause] else 0.1):
                self.findings.append(
                    (arrives, site, dice.pick("repaired", "no_fault", "no_fault", "upstream", "power"))
                )
            elif truth != "repaired" or dice.chance(0.3):  # a repair that did not work
                self.findings.append((arrives, site, truth))
                self.mains += [(arrives, site, False, None)] * int(cause == Cause.UNPOWERED)  # as the engine takes it

    def _maintenance(self, node: int, start: int) -> list[int]:
        """Returns when it has left damage, if it has."""
        dice, below = self.dice, self.isp.below(node)
        end = start + self.dice.pick(120, 240, 240, 360, 600)
        began, done = start + dice.whole(-10, end - start - 30), start
        worked = [node] if dice.chance(0.8) else self.rng.choice(below, min(len(below), dice.whole(1, 12))).tolist()
        if began > 0 and dice.chance(0.65):
            done = began + dice.minutes(26, 0.8)
            done = min(done, end) if dice.chance(0.5) else done  # the crew backs out in time
            for each in worked:
                if dice.chance(0.9):
                    self.paint(each, began, done, Cause.WORK)
                else:
                    self.lose(each, began, done, Cause.BUSY, 0.2)
        if done + 15 < end and dice.chance(0.3):  # it is called off, or closed once the work is done
            self.withdrawn.setdefault(end := dice.whole(done + 15, end), []).extend(below)
        span = slice(max(0, start - _EARLY_MINUTES), end)
        self.window[below, span] = np.maximum(self.window[below, span], Window.ABOVE)
        self.window[node, span] = Window.HERE
        return [done] * (done > start and worked == [node] and dice.chance(0.05))

    def _damage(self, site: int, start: int) -> int:
        """Returns when it is mended."""
        dice, climate, graph = self.dice, self.climate, self.isp.graph
        end, draw = start + self._repair_minutes(), self.rng.random()
        is_area = site < graph.nodes and not self.isp.is_trunk[site]
        has_branches = site < graph.nodes and not graph.layout.is_region[site]
        if has_branches and draw < climate.silent_share * (1 if is_area else 0.15):
            share = dice.within(0.15, 0.75) if dice.chance(0.75) else dice.scale(0.04, 0.95)
            below = self.isp.below(site)
            for node in (each for each in below if each == site or self.isp.counted[each]):  # where it is seen
                span = self.paint(node, start, end, Cause.FAINT)
                self.paint(node, start, min(end, start + 300 * (share > 0.15)), Cause.SILENT)
            growing = self.aside.minutes(240, 0.8) if self.aside.chance(0.04) else 1  # its homes go dark one by one
            self.gone[site if is_area else below, span] += share * np.minimum(1, self._ages(span) / growing)
            if dice.chance(0.15):  # water gets into the next joint
                self.gone[site if is_area else below, dice.whole(start, end) : end] += (1 - share) * dice.within(
                    0.1, 0.8
                )
        elif site < graph.nodes and draw > 1 - climate.degraded_share:
            span = self.lose(site, start, end, Cause.DEGRADED, dice.within(0.08, 0.5))
            dropping = dice.pick(0, dice.within(0, 0.12), dice.within(0, 0.12)) * self.bursts(span.stop - span.start)
            self.gone[self.isp.below(site), span] += dropping
            self.upset[self.isp.below(site), span] += dice.within(0.2, 0.6)
            fall = dice.within(2.5, 16) if climate.radio else dice.within(1.2, 9)
            behind = self.isp.below(site) if not climate.radio and dice.chance(0.3) else site
            self.fade[behind, span] += fall * dice.chance(0.82)
        elif dice.chance(0.07):
            self._flap(dice, [site], start, end)
        else:
            self.hung[site, self.paint(site, start, end, Cause.CUT)] |= dice.chance(0.03 if is_area else 0.15)
        self._mend(site, start, end)
        return end

    def _flap(self, dice: Dice, sites: list[int], start: int, end: int) -> None:
        """A loose connector, or a card that keeps crashing."""
        down, up, minute = dice.scale(1.5, 25), dice.scale(3, 40), start
        while minute < end:
            back = min(end, minute + dice.minutes(down, 0.5))
            for site in sites:
                self.paint(site, minute, back, Cause.DROPPED)
            minute = back + dice.minutes(up, 0.5)
        for site in sites:
            self.paint(site, start, end, Cause.INTERMITTENT)

    @staticmethod
    def _ages(span: slice) -> Floats:
        return np.arange(1.0, span.stop - span.start + 1)

    def _repair_minutes(self) -> int:
        """Some damage waits for days, as nobody has sent a crew."""
        return self.dice.minutes(self.climate.repair_minutes * (6 if self.dice.chance(0.06) else 1), 0.5)

    def _mend(self, site: int, start: int, end: int) -> None:
        self._visit(site, start, end)
        if self.dice.chance(self._reporting):
            self.findings.append((end + self.dice.pick(-2, -1, 0, 0, 1, self.dice.minutes(30, 1)), site, "repaired"))

    def _nuisances(self, node: int) -> None:
        dice, isp, climate = self.dice, self.isp, self.climate
        for start in self.onsets(climate.deafness * isp.pinged[node]):
            end = start + (dice.minutes(40, 1.1) if dice.chance(0.93) else dice.minutes(1500, 1))
            self.paint(node, start, end, Cause.DEAF)
            self._visit(node, start, end)
        is_top = isp.graph.layout.is_region[node]  # trunks are built with room to spare, but transit is bought tight
        headroom = 0.15 if is_top else 4 if isp.is_trunk[node] else 1
        if dice.chance(climate.busy_share / headroom):  # its link fills up on most evenings
            share, hour = dice.scale(0.05, 0.28), dice.pick(18, 19, 19, 20, 10)
            for day in range(self.minutes // DAY):
                if dice.chance(0.65):
                    start = day * DAY + 60 * hour + dice.whole(0, 90)
                    end = start + self._rush_minutes(90, 0.5)
                    span = self.lose(node, start, end, Cause.BUSY, share * dice.scale(0.6, 1.5))
                    self.upset[node, span] += 0.05
        for start in self.onsets(1 / 120 / headroom):  # a backup, an attack, or a limit on pings
            end = start + (dice.minutes(15, 1.1) if dice.chance(0.95) else dice.minutes(1000, 1))
            self.lose(node, start, end, Cause.BUSY, dice.scale(0.05, 0.5))
            self._visit(node, start, end)
        if dice.chance(climate.timers):
            first, length = dice.whole(0, DAY), dice.scale(8, 200)
            for start in range(first, self.minutes, DAY):
                self._go_dark(node, start + dice.whole(0, 5), start + dice.minutes(length, 0.1), Cause.LONG_PASSING)
        for start in self.onsets(1 / 400):  # a few restarts in a row
            for _ in range(dice.whole(2, 5)):
                self.paint(node, start, start + dice.minutes(3, 0.5), Cause.PASSING)
                start += dice.minutes(15, 0.8)
        for start in self.onsets(1 / 50):  # a new splice, a dish that is aimed again, or another optic
            self.fade[node, start:] += dice.within(-2.8, 2.8) if dice.chance(0.97) else dice.scale(3, 35)
        for start in self.onsets(1 / 3000):  # subscribers are moved or cut off by the ISP itself
            self.moved[node, self.paint(node, start, self.minutes, Cause.MOVED)] += dice.within(0.1, 0.6)
        if isp.ups[node] and dice.chance(0.1):  # its UPS tests itself
            for start in range(dice.whole(0, 7 * DAY), self.minutes, 7 * DAY):
                self.mains += [(start, node, False, None), (start + dice.whole(1, 5), node, True, None)]

    def _device(self, device: int) -> None:
        dice = self.dice
        if dice.chance(0.15):  # it is switched off at night
            for day in range(self.minutes // DAY):
                start = day * DAY + 21 * 60 + dice.whole(0, 170)
                self.paint(device, start, start + dice.minutes(480, 0.2), Cause.SWITCHED_OFF)
        for start in self.onsets(1 / 10):
            self.paint(device, start, start + dice.minutes(60, 2), Cause.SWITCHED_OFF)
        for start in self.onsets(1 / 150):
            self.upset[device, self.paint(device, start, start + dice.minutes(2500, 0.5), Cause.CUT)] += 1.5

    def _congestion(self, region: int) -> None:
        dice, evening = self.dice, np.abs(self.hour - 20) < 2
        for start in self.onsets((evening * 5.0 + 0.15) / self.climate.days_between_congestion):
            cause = dice.pick(Cause.CONGESTED, Cause.CONGESTED, Cause.CONGESTED, Cause.TRANSIT)
            end = start + self._rush_minutes(60, 0.7)
            self.lose(region, start, end, cause, dice.within(0.04, dice.pick(0.3, 0.3, 0.5)))
        for start in self.onsets(1 / 60):
            self.paint(
                region, start, start + dice.minutes(25, 1.2), dice.pick(Cause.DEAF, Cause.MISCOUNTED, Cause.BLIND)
            )

    def _together(self, nodes: list[int]) -> list[int]:
        """Some nodes on one card, cable or duct."""
        dice, graph = self.dice, self.isp.graph
        if (groups := [g for g in self.isp.groups if g[0] in nodes]) and dice.chance(0.6):
            return list(dice.pick(*groups))
        areas = [node for node in nodes if not self.isp.is_trunk[node]] or nodes
        hub = graph.listed_parent[dice.pick(*areas)]
        near = [node for node in areas if graph.listed_parent[node] == hub] if dice.chance(0.65) else areas
        return list(self.rng.choice(near, min(len(near), dice.pick(2, 2, 3, 4, 6, 12, 30)), replace=False).tolist())

    def _shared(self, nodes: list[int], spans: list[int], storm: Flags) -> None:
        dice, climate, size = self.dice, self.climate, len(nodes) / 80
        # The nodes of a flat list hang on routers and links too, and each restart of one takes several of them.
        unlisted = dice.scale(0.5, 5) * (self.isp.graph.listed_parent[nodes] == self.isp.graph.root - 1).all()
        for start in self.onsets(size * (1 / climate.days_between_shared_blips + unlisted)):
            length = dice.minutes(10 if unlisted else 6, 0.8) if dice.chance(0.96) else dice.minutes(70, 0.9)
            gap = dice.pick(0, 0, 0, 0.1, 0.3, 1, 2, 5)  # firmware is rolled out to one after another
            for turn, node in enumerate(self._together(nodes)):
                self._go_dark(node, began := start + int(turn * gap), end := began + length, Cause.SHARED_PASSING)
                if dice.chance(0.015):  # it does not come back with the others
                    self.paint(node, end, until := end + dice.minutes(480, 0.5), Cause.CUT)
                    self._mend(node, end, until)
                elif self.isp.counted[node] and self.aside.chance(0.01):  # or some of its homes do not
                    span = self.paint(node, end, end + self.aside.minutes(480, 0.5), Cause.SILENT)
                    self.gone[node, span] += self.aside.within(0.1, 0.5)
        for start in self.onsets(np.where(storm, 3, 1) * size / climate.days_between_shared_cuts):
            members, end = self._together(nodes), start + self._repair_minutes()
            lag = dice.pick(0, 0, 0, 3)  # equipment may notice a cut only when its timers run out
            struck = members + ([dice.pick(*spans)] if spans and dice.chance(0.4) else [])
            starts = [start + dice.whole(0, lag) for _ in struck]
            if self.aside.chance(0.08):
                self._flap(self.aside, members, start, end)
            else:
                for site, began in zip(struck, starts, strict=True):
                    self.paint(site, began, end, Cause.SHARED_CUT)
            self._mend(members[0], start, end)
        for start in self.onsets(size * climate.shared_rushes):  # a link that the table lacks is full
            end, share = start + self._rush_minutes(110, 0.8), dice.within(0.08, 0.4)
            for node in behind if len(behind := self._together(nodes)) > 3 else ():
                self.lose(node, start + dice.whole(0, 10), end, Cause.BUSY, share)
        for hub in (node for node in nodes if self.isp.counted[self.isp.graph.listed_parent == node].any()):
            for start in self.onsets(1 / 70):
                self.paint(hub, start, start + dice.minutes(12, 1), Cause.MISCOUNTED)

    def _left_behind(self, hub: int) -> None:
        """When a hub is back, one of its cards may be slow to start or stay dead, or its repair may be half done."""
        dice, graph = self.aside, self.isp.graph
        children = np.flatnonzero((graph.listed_parent == hub)[: graph.nodes] & ~graph.is_cpe[: graph.nodes])
        for start, back in np.flatnonzero(np.diff(self.dark[hub], prepend=False, append=False)).reshape(-1, 2).tolist():
            if not dice.chance(0.07):
                continue
            left = dice.rng.permutation(children)[: max(1, round(len(children) * dice.scale(0.05, 0.9)))].tolist()
            is_slow, is_partial = dice.chance(0.3), dice.chance(0.2)
            end = back + (dice.minutes(12, 0.8) if is_slow else dice.minutes(480, 0.5))
            for node in left:
                if is_slow:
                    self.paint(node, start, end, Cause.SHARED_PASSING if left[1:] else Cause.PASSING)
                elif is_partial and not self.isp.is_trunk[node]:
                    self.gone[node, self.paint(node, start, end, Cause.SILENT)] += dice.within(0.2, 0.9)
                else:
                    self.paint(node, start, end, Cause.SHARED_CUT if left[1:] else Cause.CUT)

    def _power_cuts(self, nodes: list[int], storm: Flags, squalls: list[int]) -> None:
        """A power line follows the map and not the tree, though neighbours in the table tend to share one."""
        dice, climate, left = self.dice, self.climate, list(nodes)
        if dice.chance(0.25):
            self.rng.shuffle(left)
        districts = [left] * dice.chance(0.1)
        while left:
            size = dice.pick(1, 1, 2, 3, 5, 8, 14)
            districts, left = [*districts, left[:size]], left[size:]
        for district in districts:
            often = np.where(storm, 22, 1) / climate.days_between_power_cuts / (1 if len(district) < 20 else 3)
            exposure = climate.squall_blackouts * (len(district) < 20)
            struck = [start + dice.whole(0, 10) for start in squalls if dice.chance(exposure)]
            for start in self.onsets(often) + struck:
                median = climate.power_cut_minutes * (1.8 if storm[min(start, self.minutes - 1)] else 1)
                self._power_cut(district, start, start + dice.minutes(median, 0.95))

    def _power_cut(self, district: Sequence[int], start: int, end: int) -> None:
        dice, isp = self.dice, self.isp
        heard, off = (
            dice.within(0.25, 0.95),
            dice.pick(0.95, 0.9, 1, 1, 1),
        )  # gasps collide, and some homes have a UPS
        for node in district:
            share = dice.within(0.15, 1) if node in (district[0], district[-1]) and dice.chance(0.65) else 1
            back = end + (dice.minutes(30, 1) if dice.chance(0.08) else 0)
            if self.unpowered[node, start : back + 2].any():  # it is in another power cut
                continue
            homes = self.paint(node, start, back + 2, Cause.BATTERY)
            self.unpowered[node, homes] = np.maximum(self.unpowered[node, homes], share * off)
            self.gasped[node, homes] = heard
            self._visit(node, start, back)
            if (isp.pinged[node] or (isp.is_trunk[node] and dice.chance(0.5))) and dice.chance(share):
                self._run_on_battery(node, start, back)
            elif dice.chance(0.015):  # a surge has broken a branch, whose homes' last word stays a dying gasp
                span = self.paint(node, back + 2, back + self._repair_minutes(), Cause.SILENT)
                self.gone[node, span] += (left := dice.within(0.1, 0.6))
                self.stale_gasps[node, span] = left * heard
            elif dice.chance(0.02):  # one phase comes back later
                span = self.paint(node, back + 2, back + dice.minutes(40, 0.9), Cause.BATTERY)
                self.unpowered[node, span], self.gasped[node, span] = share * dice.within(0.25, 0.6), heard

    def _run_on_battery(self, node: int, start: int, end: int) -> None:
        dice, isp = self.dice, self.isp
        size = dice.pick(0, 0, 1, dice.minutes(6, 1)) if dice.chance(0.3) else dice.minutes(80, 0.8)
        battery = self._batteries.setdefault(node, size * (3.5 if isp.is_trunk[node] else 1))
        battery = round(battery * dice.scale(0.85, 1.15))
        runs_out, up, stays_down = start + battery < end, end + dice.whole(1, 4), dice.chance(0.04)
        if isp.ups[node]:
            is_worn = dice.chance(0.02)  # and its UPS does not know
            told = battery * dice.scale(*((1.5, 5) if is_worn else (0.8, 1.25))) if dice.chance(0.4) else None
            late = dice.pick(0, 0, 0, 1, 3) if battery > 3 else 0
            self.mains += [(start + late, node, False, told)] * dice.chance(0.92)
            # Its report may have to wait for the equipment that carries it, and then a site that stays down sends none.
            back = up if runs_out and not stays_down and dice.chance(0.5) else end
            is_mute = runs_out and stays_down and self.aside.chance(0.5)
            self.mains += [(back, node, True, None)] * (dice.chance(0.92) and not is_mute)
        if not runs_out and dice.chance(0.02):  # what brought the power line down takes the cable too
            self.paint(node, cut := dice.whole(start, end), until := cut + self._repair_minutes(), Cause.CUT)
            self._mend(node, cut, until)
        elif runs_out:
            self.paint(node, start + battery, up, Cause.UNPOWERED)
            if stays_down:
                self.paint(node, end, until := end + dice.minutes(480, 0.5), Cause.CUT)
                self._mend(node, end, until)

    def _rain(self, radios: list[int], storm: Flags) -> None:
        """Rain comes in cells, so each radio has its own share of a shower, at its own time. A wet dish takes an hour
        to dry. Dew, fog and ducting lower a level steadily for hours, which counts as a change and not as rain."""
        dice, rng, minute = self.dice, self.rng, np.arange(self.minutes)
        showers = [
            (start, dice.minutes(90, 0.9), dice.scale(0.2, 2))
            for start in self.onsets(1 / self.climate.days_between_showers)
        ]
        reach, lag, stepwise = dice.pick(1, 1, 0.5, 0.2), dice.pick(0, 15, 60), dice.chance(0.3)
        unevenness = dice.pick(1, 1, 1, 0.3, 0.05)  # a wide front rains evenly
        calm_fades, wide = dice.pick(0, 0.05, 0.15, 0.4), self.onsets(dice.pick(1e-9, 0.1))
        least_margin = dice.pick(2, 4, 8)  # dB between the usual level and the first lost packet
        for node in radios:
            rain = storm * dice.scale(0.3, 1.5)
            for start, length, strength in showers:
                rain[start : start + length] += strength * dice.chance(reach)
            hold = dice.pick(5, 12, 20, 30)
            cells = rng.lognormal(-0.3, dice.within(0.5, 1) * unevenness, self.minutes // hold + 2)
            cells = cells[minute // hold] if stepwise else np.interp(minute / hold, np.arange(len(cells)), cells)
            fade = np.roll(rain, dice.whole(-lag, lag)) * cells * dice.minutes(38, 0.75) / 10
            for start in self.onsets(1 / 8):  # a cell of its own
                length = min(dice.minutes(35, 0.7), self.minutes - start)
                fade[start : start + length] += dice.scale(2, 35) * np.hanning(length) ** dice.pick(1, 2)
            if fade.any():
                drying = np.exp(-np.arange(160) / (slowly := dice.scale(20, 80))) / slowly
                fade = np.maximum(fade, np.convolve(np.minimum(fade, dice.within(1.5, 4)), drying)[: self.minutes])
            calm = self.onsets(calm_fades + 1e-9) + [start + dice.whole(0, 120) for start in wide if dice.chance(0.2)]
            if dice.chance(calm_fades / 2):  # a path over water or a wet roof fades on many days, at about one hour
                daily = range(dice.whole(0, DAY), self.minutes, DAY)
                calm += [start + dice.whole(0, 90) for start in daily if dice.chance(0.6)]
            steady = np.zeros(self.minutes)
            for start in calm:
                length, edge = min(dice.minutes(180, 0.8), max(0, self.minutes - start)), dice.scale(3, 90)
                ramp = np.minimum(np.arange(length), np.arange(length)[::-1]) / edge
                steady[start : start + length] += dice.scale(1.5, 9) * np.minimum(1, ramp)
            margin, width = dice.scale(least_margin, 45), dice.pick(0.3, 3, 10, 25)
            loss = np.clip((fade + steady - margin) / width, 0, 1)
            self.fade[node] += steady
            self.rain[node], self.dark[node] = fade, self.dark[node] | (loss >= 0.85)
            self.loss[node] += np.where(loss < 0.85, loss, 0)
            cause = np.select([loss >= 0.85, loss > 0.03, fade > 1.5], [Cause.RAINED_OUT, Cause.WASHED, Cause.FADED])
            self.cause[node] = np.maximum(self.cause[node], cause)
