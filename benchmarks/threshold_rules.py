"""What a good NOC runs today, in a simulated world. The bill is that of `truckroll compare`.

Three conditions (down, lossy, callers) with maintenance muting, congestion muting, parent inhibition and one open
ticket for each node. The wait on a dark node depends on its size, weather alerts and maintenance.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from benchmarks.intervals import NEVER, Intervals
from truckroll.learning.bill import NOTICED_BY_HAND, Bill, Fault, Truck
from truckroll.settings.policy import DispatchPolicy
from truckroll.simulation.facts import DAY, PROBES

TRUCK, SUBSCRIBER_HOUR = DispatchPolicy().truck_cost, DispatchPolicy().subscriber_hour_cost


def bill(world, dispatches):
    """For trucks given as (minute, node), and one fault for each of the world's damages, in their order."""
    faults = []
    for damage in world.damages:
        met, waiting = _in_an_access_network(world, damage) if world.access else (damage.start, damage.start)
        out = 60 * waiting, 60 * damage.end
        faults.append(
            Fault((damage.node,), 60 * met, 60 * damage.end, out, damage.affected, damage.affected * SUBSCRIBER_HOUR)
        )
    trucks = (Truck(60 * minute, (node,), 60 * minute + 1) for minute, node in dispatches)
    # Access networks have small areas, and with the shorter limit it would pay never to send a truck.
    return Bill(faults, trucks, 10 * 3600 if world.access else NOTICED_BY_HAND)


def _in_an_access_network(world, damage):
    """The first minute in which a truck meets the damage, and the first in which its subscribers are billed."""
    lineage, start = world.network.topology.lineage(damage.node), damage.start
    for window in Intervals(each[2:] for each in world.schedules if each.node in lineage).touching(start, start + 1):
        return window.end, window.end  # no truck goes inside it
    # A crew that is sent to trouble which lasts until the damage begins, up to two hours later, finds the damage.
    before = [each for each in world.passing if each.node in lineage and each.kind in ("outage", "maintenance")]
    before += [each for each in world.passing if each.node == damage.node and each.kind == "mains"]
    trouble = Intervals((each.start, each.end) for each in before).touching(start - 1, start)
    return max(start - 120, min((each.start for each in trouble), default=start)), start


def cost(bill):
    return TRUCK * (len(bill.repeats) + len(bill.unmatched)) + bill.waiting_cost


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


def recent(values, minutes):
    """The sum over each node's last `minutes`."""
    total = np.cumsum(values, axis=1, dtype=np.int32)
    total[:, minutes:] -= total[:, :-minutes].copy()
    return total


def spells(holds):
    """For each node, the minutes in which a condition holds."""
    edges = (np.flatnonzero(row).tolist() for row in np.diff(holds, axis=1, prepend=False, append=False))
    return [Intervals(zip(each[::2], each[1::2], strict=True)) for each in edges]


def lasted(condition, wait):
    """A `for:` clause."""
    return Intervals((start + wait, end) for start, end in condition)


def tickets(node, firing, quiet):
    """(minute, node) for each time that it fires after so many quiet minutes."""
    return {(fired.hull.start, node) for ticket in firing.extended(quiet - 1) if (fired := firing.within(*ticket))}


class Rules:
    untuned, rounds = Settings(), 2
    choices = (
        ("down_for", [5, 10, 15, 20, 25, 30, 40, 60]),
        ("lossy_share", [0.08, 0.11, 0.14, 0.17, 0.2, 0.25, 0.3]),
        ("lossy_over", [10, 20, 30, 45, 60]),
        ("hub_lossy_share", [0.05, 0.1, 0.15, 0.2]),
        ("hub_lossy_over", [5, 10, 15, 30]),
        ("callers", [2, 3, 4, 5, 8]),
        ("callers_within", [15, 30, 60, 120]),
        ("mute_after_maintenance", [0, 15, 45]),
        ("hold", [15, 60, 180, 480]),
        ("size_power", [0.15, 0.3, 0.5]),
        ("aerial_alert_factor", [1, 1.5, 2]),
        ("buried_alert_factor", [1.5, 2, 3, 4]),
        ("callers_per_thousand", [0, 2, 4, 8]),
        ("maintenance_extra", [30, 60, 120]),
    )

    def __init__(self, world):
        self.world, self.topology = world, world.network.topology
        minutes = np.arange(world.minutes)
        last_heard = np.maximum.accumulate(np.where(world.lost >= 0, minutes, 0), axis=1)
        lost = np.maximum(0, np.take_along_axis(world.lost, last_heard, axis=1))
        self.no_answer = lost == PROBES
        self.down, self.just_down = spells(self.no_answer), recent(self.no_answer, 6) > 0
        self.congested = recent(recent(lost, 5) >= 3, 15)[self.topology.region] > 0
        self.partly_lost = np.where(self.no_answer | self.congested, 0, lost)
        self.usual_share = np.cumsum(self.partly_lost, axis=1) / PROBES / (minutes + DAY)
        self.first_calls = np.zeros(lost.shape, np.int8)
        last_call = {}
        for minute, node, caller in world.calls:
            self.first_calls[node, minute] += minute - last_call.get((node, caller), -999) > 240
            last_call[node, caller] = minute

    def covered(self, windows, node, extra=0):
        lineage = self.topology.lineage(node)
        return Intervals((window.start, window.end + extra) for window in windows if window.node in lineage)

    def dark(self, s, node, muted):
        """A weather alert and maintenance each make the wait longer."""
        down, alerted = self.down[node], self.covered(self.world.alerts, node)
        usual = s.down_for * (150 / self.topology.behind[node]) ** s.size_power
        stormy = usual * (s.aerial_alert_factor if self.world.network.aerial[node] else s.buried_alert_factor)
        dark = down
        for when, wait in (
            (down, usual),
            (alerted, stormy),
            (muted, usual + s.maintenance_extra),
            (alerted & muted, stormy + s.maintenance_extra),
        ):
            dark -= when - lasted(down, math.ceil(wait) - 1)  # the first dark minute counts
        return NEVER if self.topology.is_region[node] else dark

    def lossy(self, s):
        lossy, area = np.zeros_like(self.no_answer), self.topology.is_leaf
        hub = ~area & ~self.topology.is_region
        for rows, share, over in ((hub, s.hub_lossy_share, s.hub_lossy_over), (area, s.lossy_share, s.lossy_over)):
            lossy[rows] = recent(self.partly_lost[rows], over) >= (share + self.usual_share[rows]) * over * PROBES
        return lossy

    def called(self, s, explained):
        enough = s.callers + self.topology.subscribers[:, None] * s.callers_per_thousand // 1000
        return recent(self.first_calls * ~(explained | self.congested), s.callers_within) >= enough

    def inhibition(self, node, trouble):
        return trouble[self.topology.parent[node]] if self.topology.is_leaf[node] else NEVER

    def dispatches(self, s):
        trucks, trouble = set(), {}
        for node, ailing in enumerate(spells(self.lossy(s) | self.called(s, self.just_down))):
            muted = self.covered(self.world.schedules, node, s.mute_after_maintenance)
            dark, held = self.dark(s, node, muted), self.inhibition(node, trouble)
            lingering = max(s.lossy_over, s.callers_within) - 1
            trouble[node] = self.down[node].extended(5) | (dark | ailing).extended(lingering)
            # An old ticket holds back the other conditions, but not a node that has gone dark anew.
            trucks |= tickets(node, (dark | (ailing - muted)) - held, s.hold) | tickets(node, dark - held, 15)
        return sorted(trucks)

    def tune(self):
        """Coordinate descent on the true bill: no NOC could tune its rules this well."""
        billed, best = cache(lambda settings: cost(bill(self.world, self.dispatches(settings)))), self.untuned
        for name, values in self.choices * self.rounds:
            best = min((replace(best, **{name: value}) for value in values), key=billed)
        return best
