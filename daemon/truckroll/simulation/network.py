"""A made-up ISP's climate and tree of nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truckroll.topology import Node, Topology


@dataclass(frozen=True)
class Access:
    """What an access network can report, and how its mains fails."""

    pinged_share: float = 1  # of areas; these have powered equipment, and the rest are passive
    counted_share: float = 1  # of hubs, whose areas report how many subscribers are online
    gasp_share: float = 0  # of those hubs; these are polled and report gasps, and a RADIUS server counts the rest
    level_share: float = 0.5  # of hubs, which report levels for themselves and their areas
    ups_share: float = 0.5  # of powered nodes, which report mains
    count_minutes: int = 1
    days_between_mains_cuts: float = 25
    median_mains_minutes: float = 60
    radio: bool = False


@dataclass(frozen=True)
class Climate:
    """What differs from one ISP to the next. The intervals between faults are for one area."""

    regions: int = 4
    hubs_per_region: int = 5
    areas_per_hub: int = 15
    median_subscribers: float = 150
    days_between_damage: float = 60
    median_damage_minutes: float = 480
    days_between_outages: float = 4
    median_outage_minutes: float = 3
    days_between_storms: float = 6
    noisy_share: float = 0.08
    silent_share: float = 0.2
    degraded_share: float = 0.25
    calls_per_subscriber_day: float = 0.004
    calls_per_affected_hour: float = 0.05
    access: Access | None = None  # without it, there are only pings and calls
    rings: bool = False  # each two hubs are linked, and so form a ring with their region
    days_between_span_cuts: float = 10

    @property
    def nodes(self) -> int:
        return self.regions * (1 + self.hubs_per_region * (1 + self.areas_per_hub))


CLIMATES = {
    "fibre": Climate(),
    "wireless": Climate(
        median_subscribers=60, days_between_outages=2, median_outage_minutes=2, days_between_storms=4, noisy_share=0.3
    ),
    "cable": Climate(
        median_subscribers=300, median_outage_minutes=5, degraded_share=0.4, calls_per_affected_hour=0.025
    ),
}
ACCESS_CLIMATES = {
    "pon": Climate(
        median_subscribers=60,
        days_between_outages=12,
        silent_share=0.35,
        access=Access(pinged_share=0, gasp_share=0.8, level_share=0.8),
    ),
    "wisp": Climate(
        median_subscribers=50,
        days_between_outages=3,
        median_outage_minutes=2,
        noisy_share=0.3,
        access=Access(counted_share=0.9, level_share=1, radio=True, days_between_mains_cuts=15),
    ),
    "mixed": Climate(
        median_subscribers=220,
        days_between_outages=6,
        access=Access(pinged_share=0.7, counted_share=0.8, gasp_share=0.5, count_minutes=2),
    ),
}


@dataclass(frozen=True)
class Equipment:
    """What each node reports, and which nodes share a power line."""

    pinged: NDArray[np.bool_]
    counted: NDArray[np.bool_]
    gasps: NDArray[np.bool_]
    levelled: NDArray[np.bool_]
    ups: NDArray[np.bool_]
    usual_dbm: NDArray[np.float64]
    districts: dict[int, list[range]]  # by region


@dataclass(frozen=True)
class SimulatedNetwork:
    """Regions feed hubs, and hubs feed areas, which have the subscribers."""

    topology: Topology
    usual_loss: NDArray[np.float64]
    equipment: Equipment | None = None

    @cached_property
    def aerial(self) -> NDArray[np.bool_]:
        return np.array([node.plant == "aerial" for node in self.topology.nodes])

    @cached_property
    def rings(self) -> list[tuple[int, int, int]]:
        """Each one's region and two hubs."""
        nodes, index = self.topology.nodes, self.topology.index
        linked = ((node.parent, node.backup, node.name) for node in nodes if node.parent and node.backup)
        return [(index[region], index[other], index[hub]) for region, other, hub in linked]

    def node_table(self) -> str:
        rows = [("node", "parent", "subscribers", "plant", "backup")]
        for node in self.topology.nodes:
            rows.append((node.name, node.parent or "", str(node.subscribers), node.plant, node.backup or ""))
        return "".join(",".join(row if self.rings else row[:-1]) + "\n" for row in rows)


def build_network(climate: Climate, seed: int) -> SimulatedNetwork:
    rng = np.random.default_rng([seed, 0])
    rows: list[tuple[str, str | None, int]] = []
    backups: dict[str, str] = {}
    for region in (f"r{r}" for r in range(climate.regions)):
        rows.append((region, None, 0))
        hubs = [f"{region}-h{h}" for h in range(climate.hubs_per_region)]
        backups.update(zip(hubs[1::2], hubs[::2], strict=False) if climate.rings else ())
        for hub in hubs:
            counts = np.clip(climate.median_subscribers * rng.lognormal(0, 0.8, climate.areas_per_hub), 15, 1500)
            rows.append((hub, region, 0))
            rows += [(f"{hub}-a{a}", hub, int(count)) for a, count in enumerate(counts)]
    is_area = np.array([count > 0 for _, _, count in rows])
    noisy = is_area & (rng.random(len(rows)) < climate.noisy_share)
    usual_loss = np.where(noisy, rng.uniform(0.03, 0.1, len(rows)), 0.003 * rng.lognormal(0, 0.7, len(rows)))
    plants = np.where(is_area & (rng.random(len(rows)) < 0.5), "aerial", "buried").tolist()
    topology = Topology(
        Node(name, parent, count, plant if parent else "", backup=backups.get(name))
        for (name, parent, count), plant in zip(rows, plants, strict=True)
    )
    return SimulatedNetwork(topology, usual_loss, _equip(topology, climate.access, seed) if climate.access else None)


def _equip(topology: Topology, access: Access, seed: int) -> Equipment:
    rng, count, area = np.random.default_rng([seed, 100]), len(topology), topology.is_leaf

    def by_hub(share: float) -> NDArray[np.bool_]:
        hubs = ~area & ~topology.is_region & (rng.random(count) < share)
        return np.asarray(hubs | (area & hubs[topology.parent]))

    pinged = ~area | (rng.random(count) < access.pinged_share)
    counted = area & by_hub(access.counted_share)
    districts: dict[int, list[range]] = {}
    for region in topology.children(-1):
        rest, districts[region] = range(region + 1, topology.end[region]), []
        while rest:
            size = int(rng.choice([1, 1, 2, 3, 5, 8, 14]))
            districts[region].append(rest[:size])
            rest = rest[size:]
    ups = pinged & ~topology.is_region & (rng.random(count) < access.ups_share)
    usual_dbm = rng.uniform(*((-68, -50) if access.radio else (-25, -16)), count)
    gasps = counted & by_hub(access.gasp_share)
    return Equipment(pinged, counted, gasps, by_hub(access.level_share), ups, usual_dbm, districts)
