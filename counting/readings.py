"""What an ISP's monitoring and its subscribers report of its troubles, with all their own faults."""

import numpy as np

from counting.isps import DAY
from counting.troubles import Troubles
from truckroll_models.arrays import Flags, Floats, Singles
from truckroll_models.fleet.detectors.counts import POLLED, SESSIONS
from truckroll_models.fleet.states import OWN_DARK, Cause


class Readings:
    """The arrays are [vertex, minute], and are NaN where no reading came."""

    def __init__(self, troubles: Troubles) -> None:
        self.troubles, self.isp, self.dice, self.rng = troubles, troubles.isp, troubles.dice, troubles.rng
        self.minute, self._staggered = np.arange(troubles.minutes), self.dice.chance(0.5)
        self._inherit()
        self.packets = self.dice.pick(1, 3, 5, 5, 10, 10, 10, 10, 20)
        self.lost, self.dbm, self.callers = self._pings(), self._levels(), self._calls()
        self.counter = np.where(self.isp.gasps & self.dice.chance(0.8) | self.dice.chance(0.6), POLLED, SESSIONS)
        self.online, self.unpowered = self._counts()
        self.links = self._links()

    def _inherit(self) -> None:
        """Hands each vertex's troubles down the true tree. `struck` is the cause that makes a vertex look out."""
        troubles, graph, cause = self.troubles, self.isp.graph, self.troubles.cause
        self.dark, self.unreached = troubles.dark.copy(), (troubles.dark & ~troubles.hung) | troubles.deaf
        self.blind, self.miscounted = cause == Cause.BLIND, cause == Cause.MISCOUNTED
        self.delivered = 1 - np.minimum(0.9, troubles.loss)
        self.struck = np.where(OWN_DARK[cause] | self.blind | self.miscounted, cause, 0).astype(np.uint8)
        for vertex in sorted(range(graph.root), key=self._depth):
            above = self.isp.true_parent[vertex]
            self.dark[vertex] |= self.dark[above]
            self.unreached[vertex] |= self.dark[above]
            self.blind[vertex] |= self.blind[above]
            self.miscounted[vertex] |= self.miscounted[above]
            np.maximum(self.struck[vertex], self.struck[above], out=self.struck[vertex])
            handed = self.delivered[above]
            if above >= graph.sites:  # congestion reaches each node to its own degree, or only the Internet ping
                handed = 1 - (1 - handed) * (cause[above] != Cause.TRANSIT) * self.dice.within(0.5, 1)
            self.delivered[vertex] *= 1 - (1 - handed) * self.dice.pick(1, 1, 0.7)
            if graph.is_cpe[vertex]:
                luck = self.rng.random(2)
                self.unreached[vertex] |= (troubles.gone[above] > luck[0]) | (
                    off := troubles.unpowered[above] > luck[1]
                )
                for minute in np.flatnonzero(np.diff(off)).tolist() if self.isp.ups[vertex] else ():
                    troubles.mains.append((minute + 1, vertex, bool(off[minute]), None))

    def _depth(self, vertex: int) -> int:
        return 0 if vertex == self.isp.graph.root else 1 + self._depth(self.isp.true_parent[vertex])

    def _polls(self, every: int) -> Flags:
        """A few results go missing, and now and then they stop."""
        due = (self.minute + self.dice.whole(0, every) * self._staggered) % every == 0
        due[self.rng.integers(0, len(due), len(due) // 200)] = False
        for start in self.troubles.onsets(1 / 30):
            due[start : start + self.dice.minutes(25, 1)] = False
        return np.asarray(due)

    def _empty(self) -> Singles:
        return np.full(self.dark.shape, np.nan, np.float32)

    def _pings(self) -> Singles:
        dice, lost, every = self.dice, self._empty(), self.dice.pick(1, 1, 1, 1, 1, 2, 5, 5)
        clean = dice.pick(0.0002, 0.001, 0.003, 0.003)
        for vertex in np.flatnonzero(self.isp.pinged).tolist():
            usual = (
                dice.within(0.02, 0.12)
                if dice.chance(self.troubles.climate.noisy_share)
                else clean * dice.scale(0.3, 3)
            )
            due = np.flatnonzero(self._polls(every))
            delivered = self.delivered[vertex, due] * (
                1 - np.minimum(0.9, usual * self.troubles.bursts(len(self.minute))[due])
            )
            delivered[self.unreached[vertex, due] | self.blind[vertex, due]] = 0
            delivered[self.rng.integers(0, len(due), self.rng.poisson(0.3))] = (
                self.rng.random()
            )  # a result that means nothing
            lost[vertex, due] = self.rng.binomial(self.packets, 1 - delivered)
        return lost

    def _levels(self) -> Singles:
        dice, troubles, dbm, is_radio = self.dice, self.troubles, self._empty(), self.troubles.climate.radio
        every, grain = dice.pick(1, 5, 5, 5, 5, 15, 30), dice.pick(0.1, 0.1, 0.5, 1) if is_radio else 0.1
        noise, when_dark = (
            dice.scale(0.15, 1.1) if is_radio else dice.scale(0.04, 0.3),
            dice.pick("none", "none", "none", "last", "floor"),
        )
        for node in np.flatnonzero(self.isp.levelled).tolist():
            due = np.flatnonzero(self._polls(every) & ~troubles.deaf[node] & (~self.dark[node] | (when_dark != "none")))
            swing = dice.scale(0.1, 1.5 if is_radio else 0.8) * np.sin(2 * np.pi * (due / DAY + dice.within(0.4, 0.8)))
            # The air's layers shift, so a radio's level wanders over hours.
            knots = self.rng.normal(0, dice.scale(0.1, 1.2) * is_radio, len(self.minute) // 90 + 2)
            swing += np.interp(due / 90, np.arange(len(knots)), knots)
            level = swing + self.rng.normal(0, noise * dice.scale(0.7, 1.5), len(due)) - troubles.fade[node, due]
            level[self.rng.integers(0, len(due), self.rng.poisson(0.3))] -= dice.scale(2, 30)
            level = np.where(self.dark[node, due], -40 * (when_dark == "floor"), level - troubles.rain[node, due])
            dbm[node, due] = np.round(level / grain) * grain - 30
        return dbm

    def _counts(self) -> tuple[Singles, Singles]:
        dice, troubles, isp, minute, graph = self.dice, self.troubles, self.isp, self.minute, self.isp.graph
        online, unpowered, every = self._empty(), self._empty(), dice.pick(1, 1, 1, 2, 2, 5, 5, 5, 10)
        night = np.exp(-((((troubles.hour + 9) % 24 - 12) / 3.2) ** 4))
        hold, restless, dip = dice.pick(5, 15, 45, 45, 90), dice.within(0.2, 0.9), dice.pick(0.02, 0.12, 0.12, 0.2)
        gives_causes, knows_power = dice.chance(0.6), dice.chance(0.7)  # of sessions' ends
        # Some routers reconnect only minutes after their line is back.
        slow_share, slow_minutes = troubles.aside.pick(0, 0, 0.05, 0.15), troubles.aside.scale(2, 20)
        for hub in np.unique(graph.listed_parent[isp.counted]).tolist():
            nodes = np.flatnonzero(isp.counted & (graph.listed_parent == hub)).tolist()
            at_the_hub, by_sessions = bool(isp.gasps[nodes[0]]), self.counter[nodes[0]] == SESSIONS
            as_of = np.maximum(0, minute - (0 if at_the_hub else dice.whole(0, 3)))  # sessions take time to expire
            for start in troubles.onsets(1 / 15):  # the source freezes
                as_of[start : start + dice.minutes(14, 1.6)] = as_of[start]
            due = self._polls(1 if by_sessions else every) & ~(at_the_hub & self.unreached[hub] & dice.chance(0.8))
            times_out = self.rng.random(len(minute)) < (
                dice.scale(0.005, 0.2) if dice.chance(0.06) and not by_sessions else 0
            )
            self.struck[[hub, *nodes]] = np.maximum(
                self.struck[[hub, *nodes]], times_out * due * np.uint8(Cause.MISCOUNTED)
            )
            for node in nodes:
                size, off = graph.subscribers[node], dice.within(0.02, 0.1) + dice.within(0, dip) * night
                wobble = np.repeat(self.rng.normal(0, restless, len(minute) // hold + 1), hold)[: len(minute)]
                in_use = np.round(size * np.clip(1 - off + wobble * np.sqrt(off / size), 0, 1))
                without_power = np.round(in_use * troubles.unpowered[node])
                # A few homes are filed under the wrong node, the ends of some sessions are never told, and
                # some pollers repeat their last count for a node that does not answer.
                left_on = (
                    dice.pick(0, 0, 0.05, 0.4, 1)
                    if by_sessions and not at_the_hub
                    else dice.pick(0.06, 0.06, 1) * dice.chance(0.1)
                )
                served = np.where(
                    self.dark[node], left_on, np.clip(1 - troubles.gone[node] - troubles.moved[node], 0, 1)
                )
                since_dark = minute - np.maximum.accumulate(np.where(self.dark[node], minute, -len(minute)))
                served *= 1 - slow_share * np.exp(-since_dark / slow_minutes)
                count = np.round((in_use - without_power) * served)[as_of]
                count[troubles.onsets(1 / 30)] *= dice.pick(dice.within(1.15, 2), dice.within(0.3, 0.9))
                count[self.miscounted[node] | times_out] = 0
                online[node, due] = count[due]
                if at_the_hub:  # a gasp cannot cross a line that was dark already
                    gasped = np.round(0.7 * (size - in_use) + without_power * troubles.gasped[node])
                    gasped += np.round(in_use * troubles.stale_gasps[node])
                    lit = np.maximum.accumulate(np.where(self.dark[node] & np.roll(self.dark[node], 1), 0, minute))
                    unpowered[node, due] = (gasped[lit][as_of] * ~(self.miscounted[node] | times_out))[due]
                elif by_sessions and gives_causes:  # a line that drops is told as such, and so are some that idle out
                    gasped = without_power * troubles.gasped[node] + in_use * troubles.stale_gasps[node]
                    gasped = np.round(gasped) * knows_power
                    dropped = self.dark[node] | (troubles.gone[node] + troubles.unpowered[node] > 0.02)
                    unpowered[node, due] = np.where(dropped[as_of] | dice.chance(0.04), gasped[as_of], np.nan)[due]
        return online, unpowered

    def _links(self) -> list[tuple[int, int, bool]]:
        graph, dice = self.isp.graph, self.dice
        uplinks = np.flatnonzero(self.rng.random(graph.nodes) < dice.pick(0, 0, 0, 0.3)).tolist()
        found = [(0, span, True) for span in range(graph.nodes, graph.sites) if dice.chance(0.5)]
        for site in [*uplinks, *range(graph.nodes, graph.sites)]:
            down = self.troubles.dark[site] & ~self.troubles.hung[site]
            for end in graph.spans[site - graph.nodes] if site >= graph.nodes else ():
                down = down | self.troubles.dark[end] & ~self.troubles.hung[end]
            changes = np.flatnonzero(np.diff(down)).tolist()
            found += [(minute + 1, site, bool(down[minute])) for minute in changes if dice.chance(0.985)]
        return found

    def _calls(self) -> np.ndarray:
        dice, troubles, graph, hour = self.dice, self.troubles, self.isp.graph, self.troubles.hour
        callers = np.zeros(self.dark.shape, np.uint16)
        if dice.chance(0.2):
            return callers
        rhythm = dice.scale(0.03, 0.2) + np.exp(-(((hour - dice.within(10, 12)) / 3.5) ** 2))
        rhythm += dice.within(0.5, 1.3) * np.exp(-(((hour - dice.within(17, 20)) / 2.8) ** 2))
        rhythm /= rhythm.mean()
        ordinary = dice.scale(0.0015, 0.015) / DAY * troubles.bursts(len(hour), DAY // 2) ** 0.3
        for start in troubles.onsets(rhythm / dice.scale(4, 40)):  # bills have gone out, or the mail server is down
            after = np.arange(len(hour) - start)
            ordinary[start:] += dice.scale(0.0007, 0.008) * np.exp(-after / (lasts := dice.scale(30, 200))) / lasts
        for start in troubles.onsets(rhythm / 14):  # or something has gone badly wrong with them
            span = troubles.paint(graph.root, start, start + dice.minutes(80, 0.6), Cause.STIRRED)
            ordinary[span] += dice.scale(0.002, 0.5) / 60 / rhythm[start]
        eagerness = (dice.scale(0.012, 0.13) if dice.chance(0.6) else dice.scale(0.0003, 0.012)) / 60
        fades, notices, calls_back = dice.scale(200, 900), dice.whole(3, 12), dice.pick(0, 0.1, 0.3)
        knowing, morning = dice.within(0.7, 0.95), np.clip(rhythm - 0.5, 0, 1)  # people without power know why
        complaints = self._complaints()
        for node in np.flatnonzero(graph.subscribers).tolist():
            upset = (
                np.where(self.dark[node], 1, troubles.gone[node] + 0.15 * (1 - self.delivered[node]))
                + troubles.upset[node]
            )
            upset = np.minimum(upset, 2.5 if graph.is_cpe[node] else 1) * (
                1 - knowing * dice.chance(0.95) * troubles.unpowered[node]
            )
            began = np.maximum.accumulate(np.where(upset > 0.1, 0, self.minute))
            upset = upset * np.exp(-(self.minute - began) / fades / (1 + 9 * graph.is_cpe[node]))
            rate = self._lagged(upset, notices) * troubles.bursts(len(hour), 400) ** 0.6
            if calls_back:
                rate += calls_back * morning * self._lagged(upset * (rhythm < 0.3), 420)
            rate = graph.subscribers[node] * rhythm * (ordinary + eagerness * rate)
            rate += graph.subscribers[node] * complaints[node]
            for start in troubles.onsets(1 / 150):  # neighbours who have talked to each other
                rate[start : start + 90] += min(graph.subscribers[node] / 30, 2) / 90
            callers[node] = self.rng.poisson(rate)
        for start in troubles.onsets(1 / 25):  # the feed stops
            callers[:, start : start + dice.minutes(200, 1)] = 0
        return callers

    def _complaints(self) -> Singles:
        """The share of subscribers who ring about an outage that is over. After a night's they wait for the morning."""
        dice, troubles, isp, found = self.dice, self.troubles, self.isp, np.zeros(self.dark.shape, np.float32)
        for node in np.flatnonzero(isp.pinged | isp.counted).tolist():
            edges = np.flatnonzero(np.diff(troubles.dark[node], prepend=False, append=False)).reshape(-1, 2)
            for end in edges[edges[:, 1] - edges[:, 0] > 15, 1].tolist():
                is_night = (until_morning := (dice.whole(7 * 60, 9 * 60) - end) % DAY) < 10 * 60
                if dice.chance(0.7 if is_night else 0.2):
                    start, length = end + until_morning * is_night, dice.minutes(100 if is_night else 35, 0.5)
                    span = troubles.paint(node, start, start + length, Cause.STIRRED)
                    found[isp.below(node), span] += dice.scale(0.01, 0.25) / length
        return found

    @staticmethod
    def _lagged(values: Floats, minutes: int) -> Floats:
        """The mean over the last minutes."""
        total = np.cumsum(values)
        total[minutes:] -= total[:-minutes].copy()
        return np.maximum(0, total / minutes)
