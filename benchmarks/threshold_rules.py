"""What a good NOC runs today, and the bill for any set of dispatches in a simulated world.

Three threshold rules (down, lossy, callers) with maintenance muting, congestion muting, parent inhibition and one open
ticket for each node. The wait on a dark node depends on its size, weather alerts and maintenance. These are Prometheus
`for:` rules behind Alertmanager, computed on arrays.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from truckroll.simulation.world import DAY, PROBES

TRUCK = 300
SUBSCRIBER_HOUR = 2
NOTICED_BY_HAND = 180  # minutes


class Bill:
    """A truck, given as (minute, node), is wasted unless it is the first sent to a node that is damaged just then.

    Damage costs its subscribers' time until its truck is sent, it ends, or somebody notices it without any monitor.
    """

    def __init__(self, damages, dispatches):
        at_node = defaultdict(list)
        for damage in damages:
            at_node[damage.node].append(damage)
        self.sent, self.wasted = {}, []
        for minute, node in sorted(dispatches):
            met = [each for each in at_node[node] if each.start <= minute < each.end and each not in self.sent]
            if met:
                self.sent[met[0]] = minute
            else:
                self.wasted.append((minute, node))
        self.waiting = {
            each: min(NOTICED_BY_HAND, self.sent.get(each, each.end) - each.start)
            / 60
            * each.affected
            * SUBSCRIBER_HOUR
            for each in damages
        }
        self.cost = len(self.wasted) * TRUCK + sum(self.waiting.values())


@dataclass(frozen=True)
class Settings:
    down_for: int = 30  # at 150 subscribers
    size_power: float = 0.3
    aerial_alert_factor: float = 1.5
    buried_alert_factor: float = 3
    maintenance_extra: int = 60
    lossy_share: float = 0.17  # above the node's usual loss
    lossy_over: int = 30
    hub_lossy_share: float = 0.1
    hub_lossy_over: int = 10
    callers: int = 3
    callers_per_thousand: int = 2
    callers_within: int = 60
    mute_after_maintenance: int = 0
    hold: int = 480


# What most NOCs run: one `for: 15m` for every node, whatever its size or the weather.
PLAIN = Settings(down_for=15, size_power=0, aerial_alert_factor=1, buried_alert_factor=1)

CHOICES = {
    "down_for": [5, 10, 15, 20, 25, 30, 40, 60],
    "lossy_share": [0.08, 0.11, 0.14, 0.17, 0.2, 0.25, 0.3],
    "lossy_over": [10, 20, 30, 45, 60],
    "hub_lossy_share": [0.05, 0.1, 0.15, 0.2],
    "hub_lossy_over": [5, 10, 15, 30],
    "callers": [2, 3, 4, 5, 8],
    "callers_within": [15, 30, 60, 120],
    "mute_after_maintenance": [0, 15, 45],
    "hold": [15, 60, 180, 480],
    "size_power": [0.15, 0.3, 0.5],
    "aerial_alert_factor": [1, 1.5, 2],
    "buried_alert_factor": [1.5, 2, 3, 4],
    "callers_per_thousand": [0, 2, 4, 8],
    "maintenance_extra": [30, 60, 120],
}


def recent(values, minutes):
    """The sum over each node's last `minutes`."""
    total = np.cumsum(values, axis=1, dtype=np.int32)
    total[:, minutes:] -= total[:, :-minutes].copy()
    return total


def onsets(firing, quiet):
    return firing & (recent(firing, quiet + 1) == 1)


class Rules:
    def __init__(self, world):
        self.world, self.topology = world, world.network.topology
        minutes = np.arange(world.minutes)
        last_heard = np.maximum.accumulate(np.where(world.lost >= 0, minutes, 0), axis=1)
        lost = np.maximum(0, np.take_along_axis(world.lost, last_heard, axis=1))
        self.down = lost == PROBES
        self.just_down = recent(self.down, 6) > 0
        self.down_minutes = minutes - np.maximum.accumulate(np.where(self.down, -1, minutes), axis=1)
        congested = recent(recent(lost, 5) >= 3, 15)[self.topology.region] > 0
        self.partly_lost = np.where(self.down | congested, 0, lost)
        self.usual_share = np.cumsum(self.partly_lost, axis=1) / PROBES / (minutes + DAY)
        self.alerted = self.covered(world.alerts)
        self.new_callers = np.zeros(lost.shape, np.int8)
        last_call = {}
        for minute, node, caller in world.calls:
            self.new_callers[node, minute] += minute - last_call.get((node, caller), -999) > 240
            last_call[node, caller] = minute
        self.new_callers[self.just_down | congested] = 0

    def covered(self, windows, extra=0):
        covered = np.zeros_like(self.down)
        for window in windows:
            covered[self.topology.below(window.node), window.start : window.end + extra] = True
        return covered

    def dispatches(self, s):
        topology, area = self.topology, self.topology.is_leaf
        hub = ~area & ~topology.is_region
        muted = self.covered(self.world.schedules, s.mute_after_maintenance)
        wait = (s.down_for * (150 / topology.behind) ** s.size_power)[:, None]
        factor = np.where(self.world.network.aerial, s.aerial_alert_factor, s.buried_alert_factor)[:, None]
        dark = self.down_minutes >= np.where(self.alerted, wait * factor, wait) + muted * s.maintenance_extra
        dark[topology.is_region] = False
        lossy = np.zeros_like(self.down)
        for rows, share, over in ((hub, s.hub_lossy_share, s.hub_lossy_over), (area, s.lossy_share, s.lossy_over)):
            lossy[rows] = recent(self.partly_lost[rows], over) >= (share + self.usual_share[rows]) * over * PROBES
        enough_callers = s.callers + topology.subscribers[:, None] * s.callers_per_thousand // 1000
        firing = dark | lossy | (recent(self.new_callers, s.callers_within) >= enough_callers)
        trouble = self.just_down | (recent(firing, max(s.lossy_over, s.callers_within)) > 0)
        firing[area] &= ~trouble[topology.parent[area]]
        firing &= dark | ~muted
        # An old ticket holds back the other rules, but not a node that has gone dark anew.
        nodes, minutes = np.nonzero(onsets(firing, s.hold) | onsets(firing & dark, 15))
        return list(zip(minutes.tolist(), nodes.tolist(), strict=True))

    def tune(self):
        """Coordinate descent on the true bill: no NOC could tune its rules this well."""

        @cache
        def cost(settings):
            return Bill(self.world.damages, self.dispatches(settings)).cost

        best = Settings()
        for _ in range(2):
            for name, values in CHOICES.items():
                best = min((replace(best, **{name: value}) for value in values), key=cost)
        return best
