import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from datetime import datetime

import pytest

from truckroll.events import Ping, seconds
from truckroll.inputs.payload import decode
from truckroll.simulation.files import START, write_files
from truckroll.simulation.network import CLIMATES, Climate, build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.world import PROBES, simulate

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
    recording = Recording(world, START, tidy=True)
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
        "Outcome": len(world.damages),
    }


def test_a_late_listener_hears_of_earlier_windows(world):
    recording, minute = Recording(world, START), world.alerts[0].announced + 1
    events = [json.loads(message.payload) for message in recording.earlier_windows(minute)]
    assert recording.stamp(world.alerts[0].end) in [event["end"] for event in events]
    assert all(datetime.fromisoformat(event["time"]) >= recording.time(minute) for event in events)
