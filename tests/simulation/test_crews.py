"""The simulated field team, and the bill of the benchmark that plays it against the engine."""

import pytest

from benchmarks.crews import AT_WORK, CALL_OUTS, CREWS, QUEUED, UNNAMED, UNNOTICED, WASTED, bill, play
from truckroll.decisions import Dispatch
from truckroll.simulation.crews import MENDED_BY_HAND, FieldTeam
from truckroll.simulation.files import START
from truckroll.simulation.network import Climate, build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.world import begin

CLIMATE = Climate(regions=1, hubs_per_region=2, areas_per_hub=5)
NETWORK = build_network(CLIMATE, 1)
AREAS = range(2, 7)


def worked(cut, jobs):
    """Areas are cut at 01:00. `jobs` lists (minute, node, status, urgency)."""
    simulation = begin(NETWORK, CLIMATE, 1, days=1)
    for node in cut:
        simulation.damage(node, 60, 1439, "cut")
    recording, team, outcomes = Recording(simulation.observe(), START, outcomes=False), FieldTeam(CREWS), []
    figures = {"probability": 1, "threshold": 0, "subscribers": 0, "cost_per_hour": 0, "reason": "", "incident": ""}
    for minute in range(simulation.minutes):
        for _, node, status, urgency in (job for job in jobs if job[0] == minute):
            name, now = NETWORK.topology.names[node], recording.time(minute)
            team.receive([Dispatch(id=name, node=name, status=status, urgency=urgency, time=now, since=now, **figures)])
        outcomes += [each.result for each in team.work(simulation, recording, minute) if hasattr(each, "result")]
    return simulation.world, team, outcomes


def test_without_urgencies_the_night_is_one_call_out_after_another_and_the_day_shift_takes_the_rest():
    world, team, outcomes = worked(AREAS, [(90, node, "open", None) for node in AREAS])
    assert [damage.end for damage in world.damages] == [210, 330, 450, 540, 540]
    assert (outcomes, (world.lost[2, 210:] < 10).all()) == (["repaired"] * 5, True)
    hourly = 2 * NETWORK.topology.subscribers[AREAS]
    parts = {UNNOTICED: hourly.sum() / 2, QUEUED: hourly @ [0, 2, 4, 5.5, 5.5], AT_WORK: 2 * hourly.sum()}
    assert bill(world, team) == pytest.approx({**parts, UNNAMED: 0, WASTED: 0, CALL_OUTS: 1200}, abs=1e-6)


def test_a_scheduled_job_waits_and_costs_nothing_if_it_is_withdrawn():
    jobs = [(90, 2, "open", "scheduled"), (90, 3, "open", "scheduled"), (200, 3, "resolved", "scheduled")]
    world, team, outcomes = worked([2], [*jobs, (420, 2, "updated", "now"), (500, 4, "open", "now")])
    assert (world.damages[0].end, outcomes) == (540, ["repaired", "no_fault"])
    assert [bill(world, team)[part] for part in (WASTED, CALL_OUTS)] == [300, 0]


def test_damage_that_no_job_names_is_mended_by_hand():
    world, team, _ = worked([2], [])
    assert bill(world, team)[UNNAMED] == MENDED_BY_HAND / 60 * 2 * NETWORK.topology.subscribers[2]


def test_the_team_and_the_engine_mend_a_cut_hub_with_one_truck():
    simulation = begin(NETWORK, CLIMATE, 1, days=1)
    simulation.damage(1, 600, 1439, "cut")
    [trip] = play(simulation, CREWS).done
    assert (trip.job.node, trip.called_out) == ("r0-h0", False)
    assert 720 < trip.mended.end < 780
