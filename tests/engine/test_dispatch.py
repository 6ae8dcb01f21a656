"""One fault gets one truck, at the right level and the right time. All on default settings, unless they say not."""

import pytest
from msgspec.structs import replace

from tests.engine.timeline import MONDAY_NOON, Timeline, flat, isp
from truckroll.decisions import Dispatch, Notice, Staffing
from truckroll.events import Acknowledge, Call, Mute, Schedule
from truckroll.topology import Node
from truckroll_models.fleet import Model

AERIAL, BURIED, HUB = "r0-h0-c0", "r0-h0-c1", "r0-h0"
MIDNIGHT = MONDAY_NOON + 12 * 3600


def cabinets(timeline):
    return [name for name in timeline.pinged if "-c" in name]


@pytest.mark.parametrize("node", [AERIAL, HUB, "r0"])
@pytest.mark.parametrize("storm", [False, True])
def test_a_four_minute_outage_gets_no_truck(node, storm):
    timeline = Timeline(isp(regions=2, subscribers=2000)).cut(node, 60, 64)
    assert (timeline.alert("r0", 0, 200) if storm else timeline).run(120).trucks == []


def test_a_lasting_outage_gets_one_truck_with_a_reason_and_resolves_when_mended():
    timeline = Timeline().cut(HUB, 30, 200).alert("r0", 0, 300).calls([AERIAL, BURIED], 9, 31, 35).run(240)
    [truck] = timeline.opened(Dispatch)
    assert truck.reason == (
        "r0-h0 dark since 12:30 UTC, 5 nodes and 750 subscribers behind it. "
        "No maintenance scheduled, storm warning in force, 9 callers."
    )
    assert truck.since.timestamp() == timeline.at(30)
    assert truck.probability >= truck.threshold
    assert truck.cost_per_hour == pytest.approx(truck.probability * 750 * 2, rel=0.01)
    later = [(step.status, timeline.minute(step)) for step in timeline.history(truck)][1:]
    assert later == [("updated", 201), ("resolved", 210)]


def test_the_wait_follows_maintenance_weather_plant_and_size():
    def wait(node, timeline):
        return timeline.cut(node, 60).run(400).truck_minute

    plain = wait(BURIED, Timeline())
    assert wait(BURIED, Timeline().schedule(BURIED, 30, 270)) > plain + 15
    assert wait(AERIAL, Timeline().alert("r0", 0, 400)) < wait(BURIED, Timeline().alert("r0", 0, 400))
    assert wait(BURIED, Timeline(isp(subscribers=1500))) < plain < wait(BURIED, Timeline(isp(subscribers=15)))


def test_an_alert_counts_on_a_flat_list_too():
    nodes = [Node("pole", plant="aerial"), Node("duct", plant="buried")]
    waits = [Timeline(nodes).alert(name, 0, 400).cut(name, 60).run(400).truck_minute for name in ("pole", "duct")]
    assert waits[0] < waits[1]


def test_the_threshold_follows_the_costs_and_the_durations():
    def truck(model=None, **dispatch):
        [found] = Timeline(dispatch=dispatch).cut(BURIED, 10).run(400, model=model).opened(Dispatch)
        return found

    slow = Model(endings={"passing": 0.4})
    assert truck(truck_cost=50).threshold < truck().threshold < truck(truck_cost=2000).threshold
    assert truck(slow).time > truck().time
    assert truck(threshold=0.4).threshold == 0.4
    assert truck(min_dark_minutes=150).time.timestamp() == pytest.approx(MONDAY_NOON + 160.5 * 60, abs=30)


@pytest.mark.parametrize(("node", "callers"), [(AERIAL, 5), (HUB, 10)])
def test_several_callers_bring_a_truck_to_a_node_that_pings_well(node, callers):
    timeline = Timeline().calls([node], callers, 30, 50).run(120)
    [truck] = timeline.opened(Dispatch)
    assert truck.node == node
    assert truck.time.timestamp() in [pytest.approx(call.time) for call in timeline.others]  # at once, not at the step


def test_one_caller_ringing_again_and_again_is_one_caller():
    timeline = Timeline()
    for minute in range(30, 50, 2):
        timeline.add(Call, minute, node=AERIAL, caller="account-77")
    assert timeline.run(120).trucks == []


def test_callers_from_all_of_one_hub_bring_one_truck_to_it():
    timeline = Timeline(isp(hubs=10, cabinets=10))
    assert timeline.calls(timeline.below(HUB)[1:], 60, 30, 120).run(130).trucks == [HUB]


@pytest.mark.parametrize("hub_is_pinged", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_a_dead_hub_with_200_nodes_gets_one_truck_whatever_the_order_of_pings(seed, hub_is_pinged):
    timeline = Timeline(isp(hubs=2, cabinets=200), seed=seed).cut(HUB, 10.2 + seed / 5, 90.3 + seed / 5)
    timeline.random.shuffle(timeline.pinged)
    if not hub_is_pinged:
        timeline.pinged.remove(HUB)
    assert timeline.run(130).trucks == [HUB]
    assert timeline.topics == ["outage"]
    assert {decision.kind for decision in timeline.engine.open_decisions()} <= {"staffing"}


@pytest.mark.parametrize("internet_is_pinged", [True, False])
@pytest.mark.parametrize("share", [0.05, 0.2, 0.4])
def test_congestion_gets_no_truck(share, internet_is_pinged):
    timeline = Timeline().cut("r0", 60, 240, share).lose(["r0"], 60, 240, share)
    timeline.regions *= internet_is_pinged
    assert timeline.run(300).trucks == []


@pytest.mark.parametrize("node", [BURIED, HUB])
def test_lasting_loss_gets_one_truck(node):
    assert Timeline().cut(node, 60, share=0.3).run(600).trucks == [node]


def test_a_node_that_has_always_been_noisy_gets_no_truck():
    assert Timeline().cut(BURIED, 0, share=0.1).run(1440).trucks == []


@pytest.mark.parametrize("table", [True, False])
def test_a_flat_list_and_no_list_both_dispatch(table):
    assert Timeline(flat(8)).cut("n3", 20).run(120, table).trucks == ["n3"]


@pytest.mark.parametrize("hub_is_pinged", [True, False])
def test_the_only_hub_of_a_region_gets_the_truck(hub_is_pinged):
    timeline = Timeline(isp(hubs=1)).cut(HUB, 20)
    if not hub_is_pinged:
        timeline.pinged.remove(HUB)
    assert timeline.run(200).trucks == [HUB]


def test_a_belief_that_hovers_at_the_threshold_opens_one_dispatch():
    timeline = Timeline(dispatch={"threshold": 0.3})
    for minute in range(10, 250, 40):
        timeline.cut(BURIED, minute, minute + 38)
    assert timeline.run(300).trucks == [BURIED]
    assert Timeline().calls([BURIED], 6, 10, 20).calls([BURIED], 6, 20, 400).run(420).trucks == [BURIED]


def test_pings_that_stop_leave_a_dispatch_open_and_stale():
    timeline = Timeline().cut(HUB, 10).silence(100, 3000).run(3010)
    [truck] = timeline.opened(Dispatch)
    assert [(step.status, step.stale) for step in timeline.history(truck)] == [
        ("open", False),
        ("updated", True),
        ("updated", False),
    ]
    assert timeline.topics[-1:] == ["no_pings"]


def test_silence_is_not_loss():
    assert Timeline().cut(BURIED, 10).silence(20).run(600).trucks == []


def test_a_child_that_stays_dark_after_its_parent_gets_its_own_truck():
    timeline = Timeline().cut(HUB, 10, 120).cut(BURIED, 10).run(240)
    assert timeline.trucks == [HUB, BURIED]
    assert len({truck.incident for truck in timeline.opened(Dispatch)}) == 2


@pytest.mark.parametrize("backhaul_is_pinged", [True, False])
def test_a_cut_backhaul_to_three_regions_gets_one_truck(backhaul_is_pinged):
    nodes = [*isp(regions=3, top="backhaul"), Node("elsewhere")]
    timeline = Timeline(nodes).cut("backhaul", 30.5).lose(["r0", "r1", "r2"], 30.5)
    if not backhaul_is_pinged:
        timeline.pinged.remove("backhaul")
    [truck] = timeline.run(200).opened(Dispatch)
    assert (truck.node, truck.regions) == ("backhaul", ("backhaul", "r0", "r1", "r2"))


@pytest.mark.parametrize("pace", [{}, {"every": 300}, {"step_seconds": 20}])
def test_a_hub_that_answers_from_below_a_dead_one_brings_a_notice_and_no_more_trucks(pace):
    nodes = [replace(node, parent=HUB) if node.name == "r0-h1" else node for node in isp(cabinets=12)]
    timeline = Timeline(nodes, **pace)
    timeline.lose([name for name in timeline.pinged if name.startswith(HUB)], 30).run(900)
    assert timeline.trucks == [HUB]
    [notice] = [notice for notice in timeline.opened(Notice) if notice.topic == "node_table"]
    assert "r0-h0 is dark while r0-h1, listed below it, still answers" in notice.reason


@pytest.mark.parametrize("node", [HUB, BURIED])
def test_a_parents_maintenance_covers_its_children(node):
    assert Timeline().cut(node, 40, 130).run(200).trucks == [node]
    timeline = Timeline().schedule(HUB, 30, 150).cut(node, 40, 130).run(200)
    assert (timeline.trucks, timeline.topics) == ([], ["maintenance"])


@pytest.mark.parametrize("node", [HUB, BURIED])
def test_a_fault_that_outlasts_the_window_is_dispatched(node):
    timeline = Timeline().schedule(HUB, 30, 120).cut(node, 40).run(300)
    assert timeline.trucks == [node]
    assert 120 < timeline.truck_minute < 210


@pytest.mark.parametrize("reported", [30, 44.5, 50])
def test_no_truck_without_mains_until_it_is_back_and_the_node_stays_dark(reported):
    timeline = Timeline().mains(BURIED, reported, False).cut(BURIED, 45).mains(BURIED, 400, True).run(500)
    assert timeline.topics == ["mains"]
    assert 405 <= timeline.truck_minute < 470


def test_forty_nodes_without_mains_are_one_incident_and_no_truck():
    timeline = Timeline(isp(hubs=10, cabinets=8))
    for i, name in enumerate(cabinets(timeline)[::2]):
        timeline.mains(name, 30 + i / 20, False).cut(name, 30 + i / 20, 200)
    assert timeline.run(260).trucks == []
    assert len({notice.incident for notice in timeline.opened(Notice)}) == 1
    assert timeline.engine.open_decisions() == []  # though none said that mains was back


@pytest.mark.parametrize("size", [{"hubs": 10, "cabinets": 8}, {"regions": 8, "hubs": 5, "cabinets": 15}])
@pytest.mark.parametrize("subscribers", [150, 1500])
def test_forty_nodes_that_go_dark_together_are_one_incident(size, subscribers):
    timeline = Timeline(isp(**size, subscribers=subscribers))
    names = cabinets(timeline)
    names = names[:: len(names) // 40]
    for i, name in enumerate(names):
        timeline.cut(name, 30 + i / 10, 400 if i == 17 else 200)
    timeline.run(300)
    told = [each for each in timeline.opened(Notice | Dispatch) if timeline.minute(each) < 200]
    assert len({each.incident for each in told}) == 1
    steps = [step for each in told for step in timeline.history(each) if timeline.minute(step) < 50]
    assert {name for step in steps for name in step.nodes or [step.node]} == set(names)
    *first, straggler = timeline.opened(Dispatch)
    assert len(first) <= 2
    assert all(
        timeline.minute(job) > 180 for job in first[1:]
    )  # the first crew has said nothing for two and a half hours
    assert (straggler.node, timeline.minute(straggler) > 200) == (names[17], True)


def test_a_repair_that_mends_only_its_own_node_speeds_the_trucks_to_the_others():
    def trucks(repaired):
        timeline = Timeline(isp(hubs=10, cabinets=8))
        first, *rest = cabinets(timeline)[::8]
        timeline.lose(rest, 30).cut(first, 30, 120 if repaired else 900)
        sent = (timeline.outcome(first, 120, "repaired") if repaired else timeline).run(180).opened(Dispatch)
        assert [truck.node for truck in sent if timeline.minute(truck) <= 125] == [first]
        return len(sent)

    assert (trucks(repaired=True), trucks(repaired=False)) == (10, 1)


@pytest.mark.parametrize("nodes", [isp(regions=3), isp(), flat(30)], ids=["regions", "region", "flat"])
@pytest.mark.parametrize("since", [30, 30.5])
@pytest.mark.parametrize("every", [60, 300])
def test_a_prober_that_is_cut_off_gets_one_notice_and_no_truck(nodes, since, every):
    timeline = Timeline(nodes, every=every)
    timeline.lose(timeline.pinged + timeline.regions, since, 200.5).run(260)
    told = [(each.topic, each.status, each.severity) for each in timeline.decisions if each.kind != "staffing"]
    assert told == [
        ("prober", "open", "warning"),
        ("prober", "updated", "critical"),
        ("prober", "resolved", "critical"),
    ]


def test_callers_show_that_it_is_the_network_and_not_the_prober():
    timeline = Timeline(isp(regions=3, top="backhaul"))
    timeline.lose(timeline.pinged + timeline.regions, 30).calls(cabinets(timeline), 200, 31, 100)
    assert timeline.run(100).trucks == ["backhaul"]


def test_a_target_that_has_never_answered_gets_a_notice_and_no_truck():
    timeline = Timeline().cut(BURIED, 0).run(1500)
    assert (timeline.trucks, timeline.topics) == ([], ["never_answered"])
    assert Timeline(dispatch={"assume_reachable": True}).cut(BURIED, 0).run(100).trucks == [BURIED]


@pytest.mark.parametrize("cabinet_is_pinged", [True, False])
def test_devices_that_are_switched_off_each_night_get_no_truck(cabinet_is_pinged):
    devices = [Node(f"cpe-{i}", BURIED, role="cpe") for i in range(12)]
    timeline = Timeline([*isp(hubs=2, cabinets=2), *devices], every=300)
    for night in (600, 2040):
        for i, device in enumerate(devices):
            timeline.cut(device.name, night + 10 * i, night + 540)
    if not cabinet_is_pinged:
        timeline.pinged.remove(BURIED)
    timeline.run(2700)
    assert (timeline.trucks, timeline.topics) == ([], [])


def test_devices_are_evidence_on_their_parent():
    timeline = Timeline([*isp(), *(Node(f"cpe-{i}", BURIED, role="cpe") for i in range(12))]).cut(BURIED, 30)
    timeline.pinged.remove(BURIED)
    assert timeline.run(200).trucks == [BURIED]


@pytest.mark.parametrize("size", [(1, 1, 5), (1, 3, 5), (2, 3, 10), (4, 5, 15)])
@pytest.mark.parametrize("seed", range(3))
def test_billing_calls_get_staffing_and_no_truck(size, seed):
    timeline = Timeline(isp(*size), seed=seed)
    timeline.calls(cabinets(timeline), 300, 60, 120).run(180)
    assert timeline.trucks == []
    assert timeline.opened(Staffing)


@pytest.mark.parametrize("outage", [(120, 240), (60, 105), (-60, 300)])
def test_callbacks_after_a_mended_night_outage_get_staffing_and_no_truck(outage):
    timeline = Timeline(isp(cabinets=15), start=MIDNIGHT - 7200).cut(HUB, outage[0] + 120, outage[1] + 120)
    timeline.calls(timeline.below(HUB)[1:], 150, 120 + 7 * 60, 120 + 10 * 60).run(900)
    assert timeline.trucks == [HUB]
    assert [decision for decision in timeline.opened(Staffing) if timeline.minute(decision) > 540]


@pytest.mark.parametrize("share", [1, 0.3])
def test_a_call_feed_that_is_absent_or_has_stopped_is_not_read_as_no_callers(share):
    def wait(timeline):
        return timeline.cut(HUB, 300, share=share).run(600).truck_minute - 300

    stopped = Timeline(isp(subscribers=1000))
    absent, stopped = wait(Timeline(isp(subscribers=1000))), wait(stopped.calls(cabinets(stopped), 40, 0, 180))
    assert stopped <= absent + 2


@pytest.mark.parametrize("result", ["no_fault", "power", "upstream"])
def test_an_outcome_on_a_node_that_is_still_dark_starts_no_loop(result):
    timeline = Timeline().cut(HUB, 10, 800).outcome(HUB, 120, result).cut(HUB, 900).run(1000)
    first, second = timeline.opened(Dispatch)
    assert timeline.minute(timeline.history(first)[-1]) == 120
    assert timeline.minute(second) > 900


def test_the_hold_after_an_outcome_ends():
    timeline = Timeline(dispatch={"hold_hours": 5}).cut(HUB, 10).outcome(HUB, 120, "no_fault").run(600)
    _, second = timeline.opened(Dispatch)
    assert 420 <= timeline.minute(second) < 480


def test_calls_that_go_on_after_no_fault_was_found_start_no_loop():
    timeline = Timeline().calls([BURIED], 60, 10, 600)
    for minute in range(120, 600, 60):
        timeline.outcome(BURIED, minute, "no_fault")
    assert timeline.run(600).trucks == [BURIED]


@pytest.mark.parametrize("every", [10, 300])
@pytest.mark.parametrize("packets", [1, 20])
def test_the_pace_of_pings_hardly_matters(every, packets):
    def run(timeline):
        return timeline.cut(AERIAL, 30, 34).cut(HUB, 100).cut("r0-h1-c1", 60).run(200)

    usual, other = run(Timeline()), run(Timeline(every=every, packets=packets))
    assert sorted(other.trucks) == sorted(usual.trucks) == [HUB, "r0-h1-c1"]
    minutes = [sorted(map(timeline.minute, timeline.opened(Dispatch))) for timeline in (usual, other)]
    assert minutes[1] == pytest.approx(minutes[0], abs=15)


@pytest.mark.parametrize("every", [10, 60, 300, 600])
@pytest.mark.parametrize("share", [1, 0.95, 0.5])
def test_one_bad_sample_never_sends_a_truck(every, share):
    timeline = Timeline(isp(subscribers=20_000), every=every, packets=20).alert("r0", 0, 200)
    assert timeline.cut(HUB, 60, 60 + every / 60, share).run(120).trucks == []


def test_a_large_outage_raises_a_notice_at_once_in_the_same_incident():
    timeline = Timeline(isp(cabinets=10)).cut(HUB, 30).run(120)
    [notice], [truck] = timeline.opened(Notice), timeline.opened(Dispatch)
    assert (notice.node, timeline.minute(notice), notice.incident) == (HUB, 31, truck.incident)
    assert timeline.history(notice)[-1].time == truck.time


def test_a_mute_holds_trucks_below_the_node_until_it_ends():
    timeline = Timeline().cut(BURIED, 10)
    assert timeline.add(Mute, 5, node=HUB, until=timeline.at(200)).run(300).truck_minute == 200


def test_an_acknowledgement_updates_the_dispatch():
    timeline = Timeline().cut(HUB, 10).run(100)
    [truck] = timeline.opened(Dispatch)
    [update] = timeline.engine.feed([Acknowledge(decision=truck.id), Acknowledge(decision="no-such")])
    assert (update.id, update.status, update.acknowledged) == (truck.id, "updated", True)
    assert timeline.engine.rejected == {"unknown_decision": 1}


@pytest.mark.parametrize(("dark_from", "entered"), [(57, 0), (62, 66)])
def test_work_may_begin_a_little_early_and_its_window_may_be_entered_late(dark_from, entered):
    timeline = Timeline(isp(subscribers=300)).cut(HUB, dark_from, 140)
    assert timeline.add(Schedule, entered, node=HUB, start=timeline.at(60), end=timeline.at(180)).run(200).trucks == []


def test_a_node_may_be_dark_for_all_of_a_two_hour_window():
    assert Timeline(isp(subscribers=2000)).schedule(HUB, 30, 150).cut(HUB, 30, 150).run(200).trucks == []


def test_loss_and_calls_during_maintenance_get_no_truck():
    timeline = Timeline().schedule(HUB, 30, 150).cut(BURIED, 40, 130, share=0.3)
    assert timeline.calls([AERIAL], 6, 40, 70).run(300).trucks == []


def test_callers_during_a_power_cut_get_no_truck():
    assert Timeline().mains(BURIED, 10, False).calls([BURIED], 10, 10, 60).run(120).trucks == []


def test_the_first_truck_to_a_group_goes_to_a_node_that_is_still_dark():
    timeline = Timeline(isp(hubs=10, cabinets=8))
    names = cabinets(timeline)[::8]
    assert timeline.lose(names[1:], 30).cut(names[0], 30, 34).run(200).trucks == [names[1]]


def test_a_job_for_several_goes_to_another_if_its_own_node_comes_back():
    timeline = Timeline(isp(hubs=10, cabinets=8))
    names = cabinets(timeline)[::8]
    first, job = timeline.lose(names[1:], 30).cut(names[0], 30, 100).run(200).opened(Dispatch)
    assert timeline.history(first)[-1].status == "resolved"
    assert (job.node, job.nodes) == (names[1], tuple(names[1:]))


def test_many_nodes_that_outlast_a_window_together_are_one_job():
    timeline = Timeline(isp(cabinets=12)).schedule(HUB, 30, 120)
    [truck] = timeline.lose(timeline.below(HUB)[1:9], 40).run(900).opened(Dispatch)
    assert (truck.node, truck.nodes) == (HUB, tuple(timeline.below(HUB)[1:9]))


@pytest.mark.parametrize(("off", "since", "trucks"), [(2, 60, []), (18, 60, [BURIED]), (20, 660, [BURIED])])
def test_devices_alone_bring_a_truck_if_many_go_dark_at_once_at_any_hour(off, since, trucks):
    devices = [Node(f"cpe-{i}", BURIED, role="cpe") for i in range(20)]
    timeline = Timeline([*isp(hubs=2, cabinets=2), *devices], every=300)
    timeline.pinged.remove(BURIED)
    assert timeline.lose([device.name for device in devices[:off]], since, since + 480).run(1200).trucks == trucks


def test_an_evening_of_congestion_gets_no_truck_at_a_top_node_that_is_pinged():
    nodes = [Node("core"), *(Node(f"n{i}", "core", 500) for i in range(6))]
    assert Timeline(nodes, start=MIDNIGHT - 7 * 3600).cut("core", 60, 360, share=0.3).run(400).trucks == []


def test_callers_bring_a_truck_to_a_node_that_nobody_pings():
    timeline = Timeline().calls([BURIED], 12, 30, 120)
    timeline.pinged.remove(BURIED)
    assert timeline.run(130).trucks == [BURIED]


def test_an_outcome_does_not_pass_the_blame_up_the_tree():
    assert Timeline(isp(hubs=1)).cut(HUB, 10).outcome(HUB, 120, "no_fault").run(1200).trucks == [HUB]


def test_calls_without_a_node_also_show_that_the_network_is_down():
    timeline = Timeline(isp(regions=3, top="backhaul"))
    timeline.lose(timeline.pinged + timeline.regions, 30).calls([None], 200, 31, 100)
    assert timeline.run(100).trucks == ["backhaul"]


def test_a_vast_power_cut_is_one_notice():
    timeline = Timeline(flat(200), every=300)
    for name in timeline.pinged:
        timeline.mains(name, 10, False).mains(name, 40, True)
    [notice] = timeline.run(60).opened(Notice)
    assert notice.reason.startswith("200 nodes without mains since 12:10")
    assert not [decision for decision in timeline.engine.open_decisions() if isinstance(decision, Notice)]


@pytest.mark.parametrize("warm_up", [5, 10])
def test_loss_soon_after_the_start_is_not_learned_as_usual(warm_up):
    assert Timeline().cut(BURIED, warm_up, share=0.4).run(400).trucks == [BURIED]


@pytest.mark.parametrize(("dark", "up"), [(8, 2), (20, 5), (3, 3)])
def test_a_node_that_flaps_for_hours_gets_one_truck(dark, up):
    timeline = Timeline()
    for minute in range(30, 500, dark + up):
        timeline.cut(BURIED, minute, minute + dark)
    assert timeline.run(500).trucks == [BURIED]


def test_a_hub_whose_own_address_is_dead_gets_a_notice_and_no_truck():
    timeline = Timeline().lose([HUB], 30).run(400)
    assert (timeline.trucks, timeline.topics) == ([], ["node_table"])


def test_callers_show_that_a_top_nodes_loss_is_not_congestion():
    timeline = Timeline([Node("core"), *(Node(f"n{i}", "core", 400) for i in range(6))]).cut("core", 60, share=0.4)
    assert timeline.calls(timeline.below("core")[1:], 100, 60, 180).run(120).trucks == ["core"]


def test_calls_that_trail_on_after_a_repair_get_no_truck():
    timeline = Timeline().cut(HUB, 10, 70).outcome(HUB, 70, "repaired")
    assert timeline.calls([BURIED], 10, 70, 100).run(160).trucks == [HUB]


@pytest.mark.parametrize("hour", [-1, 2, 4])
def test_callbacks_after_a_short_night_outage_get_no_truck(hour):
    timeline = Timeline(start=MIDNIGHT - 7200, every=300).cut(BURIED, 120 + 60 * hour, 140 + 60 * hour)
    assert timeline.calls([BURIED], 20, 600, 660).run(720).trucks == []


def test_callers_bring_a_truck_to_a_target_that_never_answers_and_inside_a_window_of_weeks():
    timeline = Timeline().cut(BURIED, 0).schedule("r0-h1", 0, 40_000)
    assert sorted(timeline.calls([BURIED, "r0-h1-c0"], 40, 30, 150).run(160).trucks) == [BURIED, "r0-h1-c0"]


def test_a_hub_on_battery_covers_its_dark_cabinets():
    timeline = Timeline().mains(HUB, 10, False).lose([AERIAL, BURIED], 10, 205).mains(HUB, 200, True)
    assert timeline.run(260).trucks == []


@pytest.mark.parametrize("warm_up", [2, 30])
def test_a_burst_of_callers_tips_a_dispatch_before_the_next_ping(warm_up):
    timeline = Timeline(isp(subscribers=1000)).run(warm_up)
    calls = [Call(time=timeline.at(warm_up) + i / 10, node=BURIED, caller=i) for i in range(20)]
    assert [(decision.kind, decision.node) for decision in timeline.engine.feed(calls)] == [("dispatch", BURIED)]


@pytest.mark.parametrize("node", [None, BURIED])
def test_a_burst_of_calls_within_one_step_gets_staffing(node):
    assert Timeline(staffing={"agents": 2}).calls([node], 60, 60, 60.8).run(70).opened(Staffing)


def test_steps_of_a_second_give_the_same_truck():
    usual, fine = (Timeline(step_seconds=step, every=10).cut(HUB, 5).run(45).truck_minute for step in (60, 1))
    assert fine == pytest.approx(usual, abs=3)


@pytest.mark.parametrize(("storm", "trucks"), [(False, 0), (True, 6)])
def test_loss_that_many_share_is_congestion_in_fair_weather_and_damage_in_a_storm(storm, trucks):
    timeline = Timeline(isp(hubs=6, cabinets=10)).alert("r0", 0, 300 * storm)
    for i, name in enumerate(cabinets(timeline)[::10]):
        timeline.cut(name, 60 + 2 * i, share=0.3)
    assert len(timeline.run(240).trucks) == trucks


def test_a_large_lossy_hub_gets_its_truck_though_few_of_its_subscribers_call():
    timeline = Timeline(isp(cabinets=15, subscribers=500)).cut(HUB, 60, share=0.2)
    timeline.calls(cabinets(timeline), 20, 0, 180).calls(timeline.below(HUB)[1:], 140, 65, 180)
    assert timeline.run(180).trucks == [HUB]
    assert timeline.truck_minute < 100
