import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from truckroll.events import Link, Ping, seconds
from truckroll.inputs.native.payload import decode
from truckroll.simulation.facts import PROBES
from truckroll.simulation.files import START, write_files
from truckroll.simulation.network import ACCESS_CLIMATES, CLIMATES, Climate, build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.world import begin, simulate

ROUGH = Climate(regions=2, hubs_per_region=2, areas_per_hub=4, days_between_damage=3, days_between_storms=1)


@pytest.fixture(scope="module")
def world():
    return simulate(build_network(ROUGH, 1), ROUGH, 1, days=4)


def test_a_seed_gives_the_world_that_the_figures_were_measured_on(shared, tmp_path):
    make = ["make", tmp_path / "theirs", "--climate=wireless", "--seed=3", "--days=2", "--regions=2"]
    subprocess.run([sys.executable, "-B", shared / "judge/judge.py", *make], check=True)
    climate = replace(CLIMATES["wireless"], regions=2)
    write_files(tmp_path / "ours", build_network(climate, 3), climate, 3, days=2)
    for name in ("nodes.csv", "history.jsonl", "events.jsonl"):
        same = (tmp_path / "ours" / name).read_bytes() == (tmp_path / "theirs" / name).read_bytes()
        assert same, name


def test_a_cut_darkens_all_below_it_and_silent_damage_shows_in_no_ping(world):
    assert {damage.mode for damage in world.damages} == {"cut", "degraded", "silent"}
    for damage in world.damages:
        lost = world.lost[world.network.topology.below(damage.node), damage.start : damage.end]
        if damage.mode == "cut":
            assert (lost[lost >= 0] == PROBES).all()
    silent = [world.lost[each.node, each.start : each.end].mean() for each in world.damages if each.mode == "silent"]
    assert min(silent) < 0.2


def test_the_events_are_valid_and_in_order(world):
    recording = Recording(world, START)
    kinds, latest = Counter(), 0
    for minute in range(world.minutes):
        for message in recording.messages(minute):
            parsed = decode(message.payload.encode())
            assert not parsed.problems
            for event in parsed.events:
                assert latest <= seconds(event.time) <= recording.time(minute, message.second).timestamp()
                assert event.node.startswith(message.region)
                latest = seconds(event.time)
                kinds["ping" if isinstance(event, Ping) else type(event).__name__] += 1
    assert kinds == {
        "ping": (world.lost >= 0).sum(),
        "Call": len(world.calls),
        "Alert": len(world.alerts),
        "Schedule": len(world.schedules),
        "Outcome": len(world.damages) - len(world.damages[::5]),
    }


def test_a_late_listener_hears_of_earlier_windows(world):
    recording, minute = Recording(world, START), world.alerts[0].announced + 1
    events = [json.loads(message.payload) for message in recording.earlier_windows(minute)]
    assert recording.stamp(world.alerts[0].end) in [event["end"] for event in events]
    assert all(datetime.fromisoformat(event["time"]) >= recording.time(minute) for event in events)


def test_an_access_network_reports_what_the_reference_does(shared, tmp_path):
    make = [tmp_path / "theirs", "--climate=wisp", "--days=1", "--regions=1"]
    subprocess.run([sys.executable, "-B", shared / "judge/access.py", *make], check=True)
    climate = replace(ACCESS_CLIMATES["wisp"], regions=1)
    write_files(tmp_path / "ours", build_network(climate, 1), climate, 1, days=1)
    ours, theirs = (
        {line for line in (tmp_path / side / "events.jsonl").read_text().splitlines() if '"power"' not in line}
        for side in ("ours", "theirs")
    )
    assert {line.split('"')[3] for line in ours} >= {"ping", "presence", "level", "call"}
    assert len(ours - theirs) <= len(ours) / 10_000  # it rounds in single precision


def test_a_branch_shows_in_counts_a_mains_cut_in_gasps_and_a_repair_changes_nothing_else():
    climate = replace(ROUGH, access=replace(ACCESS_CLIMATES["pon"].access, gasp_share=1))
    simulation = begin(build_network(climate, 1), climate, 1, days=1)
    branch = simulation.damage(2, 100, 1000, "silent")
    simulation.cut_mains([3], 100, 200)
    online, unpowered, _ = (each.copy() for each in simulation.observe().access)
    assert (simulation.world.lost[2] < 0).all()
    assert online[2, 99] - online[2, 101] == pytest.approx(branch.affected, rel=0.25)
    assert unpowered[2, 99] == unpowered[2, 101]
    assert unpowered[3, 101] - unpowered[3, 99] > 0.25 * (online[3, 99] - online[3, 101]) > 0

    simulation.repair(branch, 300)
    nodes, minutes = np.nonzero(simulation.world.access.online != online)
    assert (set(nodes), minutes.min(), minutes.max()) == ({2}, 300, 999)


def test_a_cut_in_a_ring_is_told_by_both_ends_and_darkens_nobody():
    climate = replace(ROUGH, rings=True, days_between_span_cuts=1)
    world = simulate(network := build_network(climate, 1), climate, 1, days=4)
    assert "r0-h1,r0,0,buried,r0-h0\n" in network.node_table()
    assert world.span_cuts
    for node, start, end, to in world.span_cuts:
        assert (world.lost[[node, to], start:end] < PROBES).mean() > 0.95
        ends = network.topology.names[node], network.topology.names[to]
        for minute, up in ((start, False), (end, True)):
            events = decode("".join(each.payload for each in Recording(world, START).messages(minute)).encode()).events
            assert {(*ends, up), (*ends[::-1], up)} <= {(e.node, e.to, e.up) for e in events if isinstance(e, Link)}
