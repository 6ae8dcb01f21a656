"""The demo's ISP: one scripted evening and night, and then days of faults drawn at random."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count, product

import numpy as np
from msgspec import structs

from truckroll.decisions import Dispatch
from truckroll.events import Event, Mute, Note
from truckroll.settings.policy import CrewPolicy
from truckroll.simulation.access import AccessSimulation
from truckroll.simulation.crews import UNTIL_MENDED
from truckroll.simulation.facts import DAY, Announcement, Passing, SpanCut
from truckroll.simulation.network import Access, Climate, SimulatedNetwork, build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.trouble import Simulation
from truckroll.topology import Topology

AGENTS = 4
CREWS = CrewPolicy.model_validate(
    {"on_duty": {"default": 0, "mon-sun": {"7-19": 3}}, "on_call": 1, "call_out_cost": 1000, "job_minutes": 75}
)
FIRST_HOUR = 17
_SEED = 1
_FIRST_ACCOUNT = 100_001
_DAYS = 5  # so many are drawn at a time, so that memory stays bounded
_TREES = ("elm", "oak", "ash", "birch", "cedar", "hazel", "larch", "lime", "maple", "pine", "rowan", "willow")
_WAYS = ("street", "road", "lane", "park", "hill", "court")
_CLIMATE = Climate(
    regions=2,
    hubs_per_region=3,
    areas_per_hub=len(_TREES),
    days_between_damage=20,
    median_damage_minutes=UNTIL_MENDED,
    days_between_storms=3,
    access=Access(gasp_share=1, level_share=1),
    rings=True,
)


def demo_network() -> SimulatedNetwork:
    drawn = build_network(_CLIMATE, _SEED)
    regions, hubs = iter(("north", "south")), (f"hub-{n}" for n in range(1, len(_WAYS) + 1))
    areas = (f"{tree}-{way}" for way, tree in product(_WAYS, _TREES))
    nodes = drawn.topology.nodes
    names = {node.name: next(areas if node.subscribers else hubs if node.parent else regions) for node in nodes}
    topology = Topology(
        structs.replace(
            node, name=names[node.name], parent=names.get(node.parent or ""), backup=names.get(node.backup or "")
        )
        for node in nodes
    )
    assert drawn.equipment
    drawn.equipment.counted[topology.below(topology.index["hub-4"])] = False  # only calls show a fault there
    return replace(drawn, topology=topology)


def demo_accounts(network: SimulatedNetwork) -> list[tuple[int, str]]:
    """The subscriber table: an account for each subscriber, and its node."""
    nodes = [node.name for node in network.topology.nodes for _ in range(node.subscribers or 0)]
    return list(enumerate(nodes, _FIRST_ACCOUNT))


def noc_actions(recording: Recording, minute: int, jobs: Iterable[Dispatch]) -> Iterator[Event]:
    """The notes and mutes that the evening shift makes each day, and that the night shift takes over."""
    now, by = recording.time(minute), "evening shift"
    notes = {_at(17, 50): (by, "the call centre has been told"), _at(19, 20): ("night shift", "I have taken this over")}
    if (said := notes.get(minute % DAY)) and (job := max(jobs, key=lambda job: job.subscribers, default=None)):
        yield Note(time=now, incident=job.incident, node=job.node, by=said[0], note=said[1])
    if minute % DAY == _at(18, 0):
        until, note = now + timedelta(hours=2), "the landlord is rewiring"
        yield Mute(time=now, node="willow-court", until=until, by=by, note=note, ticket="T-100")
    if minute % DAY == _at(19, 25):
        yield Mute(time=now, node="willow-court", until=now, by="night shift", note="done early", ticket="T-100")


def demo_minutes(network: SimulatedNetwork, midnight: datetime) -> Iterator[tuple[Simulation, Recording, int]]:
    for stretch in count():
        simulation = AccessSimulation(network, _CLIMATE, _DAYS * DAY, np.random.default_rng([_SEED, stretch]))
        if not stretch:
            _script(simulation)
        # The last hours are calm, so that the crews can finish.
        simulation.draw_trouble(range(0 if stretch else DAY + _at(9, 0), _DAYS * DAY - _at(12, 0)))
        recording = Recording(simulation.observe(), midnight + timedelta(days=stretch * _DAYS), outcomes=False)
        for minute in range(0 if stretch else _at(FIRST_HOUR, 0), simulation.minutes):
            yield simulation, recording, minute


def _script(simulation: AccessSimulation) -> None:
    world, topology, node = simulation.world, simulation.topology, simulation.topology.index
    unmended = 2 * DAY

    def by_size(hub: str) -> list[int]:
        return sorted(topology.children(node[hub]), key=topology.subscribers.__getitem__)

    simulation.darken(node["elm-street"], _at(17, 6), _at(17, 10))
    simulation.damage(node["hub-2"], _at(17, 20), unmended, "cut")
    world.span_cuts.append(SpanCut(node["hub-5"], _at(17, 45), unmended, node["hub-4"]))
    simulation.damage(by_size("hub-1")[-1], _at(18, 5), unmended, "silent")
    simulation.cut_mains(range(node["ash-lane"], node["hazel-lane"]), _at(18, 25), _at(19, 5))
    simulation.damage(by_size("hub-4")[-1], _at(18, 55), unmended, "silent")

    world.schedules.append(Announcement(node["hub-6"], _at(18, 45), _at(19, 15), _at(21, 15)))
    simulation.darken(node["hub-6"], _at(19, 30), _at(19, 50), "maintenance")
    simulation.damage(by_size("hub-1")[0], _at(19, 10), unmended, "cut")  # too small to wake a crew for
    simulation.congest(node["south"], _at(20, 15), _at(20, 55))

    simulation.alert(node["north"], _at(21, 30), _at(23, 30))
    world.passing.append(Passing(node["north"], _at(21, 35), _at(23, 10), "storm"))
    for minute, length, name in ((40, 3, "oak-street"), (46, 6, "pine-lane"), (71, 2, "ash-road")):
        simulation.darken(node[name], _at(21, minute), _at(21, minute + length))
    aerial = [area for area in by_size("hub-3") if world.network.aerial[area]]
    simulation.damage(aerial[-1], _at(21, 55), unmended, "cut")
    simulation.damage(by_size("hub-5")[-1], _at(22, 20), unmended, "degraded")


def _at(hour: int, minute: int) -> int:
    return 60 * hour + minute
