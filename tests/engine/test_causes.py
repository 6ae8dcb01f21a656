"""Each thing that holds a truck back, and the real fault that looks the same."""

import pytest
from msgspec.structs import replace

from tests.engine.timeline import FOREVER, Day, isp
from truckroll.decisions import Dispatch, Staffing
from truckroll.events import Call, Outcome, Override, Ping, Schedule
from truckroll.topology import Node

REGION, HUB, CABINET = "r0", "r0-h0", "r0-h0-c2"


def squall(hour=13, **options):
    day = Day(nodes=isp(hubs=6, cabinets=10), hour=hour, **options).alert(REGION, 30, 300)
    struck = [f"r0-h{h}-c{c}" for h in range(6) for c in (0, 4, 8)]
    for i, name in enumerate(struck):
        day.cut(name, 60 + i // 2).callers(name, 60 + i // 2, 400)
    return day, sorted(struck)


def forty(until, **options):
    day = Day(nodes=isp(hubs=10, cabinets=8), **options)
    struck = [f"r0-h{h}-c{c}" for h in range(10) for c in range(4)]
    for i, name in enumerate(struck):
        day.cut(name, 60 + i // 10, until)
    return day, struck


def splitter(homes, **options):
    devices = [Node(f"home-{i}", "split", 1, role="cpe") for i in range(homes)]
    day = Day(Node("split", HUB, 0), *devices, nodes=isp(hubs=2, cabinets=3), unpinged=["split"], **options)
    return day, [device.name for device in devices]


def plain_wait(name):
    return Day().cut(name, 60).play(200).truck_minute


@pytest.mark.parametrize("every", [60, 300])
def test_a_squall_with_callers_gets_every_truck_within_three_hours(every):
    day, struck = squall(every=every)
    assert day.play(250).sent_to() == struck


def test_muting_the_first_of_a_group_silences_no_other():
    first = squall()[0].play(250).trucks[0]
    day, struck = squall()
    assert day.mute(first, 5, 9000).play(250).sent_to() == [name for name in struck if name != first]


@pytest.mark.parametrize("hour", [2, 9])
def test_forty_that_come_back_together_are_told_as_one_and_get_few_trucks(hour):
    day, struck = forty(160, hour=hour)
    assert len(day.play(240).trucks) <= 3
    assert all(day.told(name, 80) for name in struck)
    assert len({each.incident for each in day.open_at(80)}) == len(day.open_at(80)) == 1
    assert day.open_at(200) == []


def test_forty_that_stay_dark_all_get_a_truck_within_twelve_hours():
    day, struck = forty(FOREVER, call_feed=False)
    assert day.play(790).sent_to() == struck


def test_the_one_that_stays_dark_when_forty_come_back_gets_its_truck():
    day, struck = forty(160)
    assert struck[17] in day.cut(struck[17], 61).play(220).trucks


def test_silence_is_not_recovery_for_a_group():
    day, struck = forty(FOREVER, call_feed=False, every=300)
    day.stop(struck, 90).play(1500)
    assert all(day.told(name, 1490) for name in struck)


def test_a_cut_among_lossy_nodes_is_still_a_cut():
    day = Day(nodes=isp(hubs=10, cabinets=10, subscribers=1200)).lose([f"r0-h{h}-c0" for h in range(5)], 120, share=0.3)
    assert "r0-h0-c0" in day.cut("r0-h0-c0", 180).callers("r0-h0-c0", 180, 300, 0.025).play(225).trucks


def test_a_cut_during_congestion_gets_its_truck():
    day = Day()
    day.lose([*day.pinged, REGION], 30, share=0.1).cut(CABINET, 60).play(150)
    assert day.trucks == [CABINET]


@pytest.mark.parametrize("ups", [HUB, CABINET])
def test_a_healthy_ups_that_reports_often_holds_nothing_back(ups):
    day = Day().cut(CABINET, 60)
    for minute in range(0, 60 if ups == CABINET else 200, 5):
        day.mains(ups, minute, True)
    assert day.play(200).truck_minute <= plain_wait(CABINET) + 3
    assert not any("mains" in each.reason for each in day.decisions)


def test_a_cut_below_a_node_on_battery_gets_a_truck_when_many_ring():
    day = Day(nodes=isp(subscribers=1200)).mains(HUB, 40, False).cut(CABINET, 200).callers(CABINET, 200, 400)
    assert CABINET in day.play(320).trucks


def test_a_cut_under_a_power_cut_shows_when_mains_is_back_and_people_ring():
    day, names = Day(), [f"{HUB}-c{c}" for c in range(5)]
    for name in names:
        day.mains(name, 59, False).cut(name, 60, FOREVER if name == CABINET else 180)
        if name != CABINET:
            day.mains(name, 180, True)
    assert day.callers(CABINET, 180, 420).play(420).sent_to(by=180) == []
    assert day.trucks == [CABINET]


def test_a_lost_report_that_mains_is_back_does_not_hide_a_cut_days_later():
    day = Day(nodes=isp(hubs=2, cabinets=3), every=300).mains(CABINET, 30, False).cut(CABINET, 2900)
    assert day.callers(CABINET, 2900, 3100).play(3100).trucks == [CABINET]
    assert not [each for each in day.open_at(2880) if each.topic == "mains"]


def test_a_repair_that_did_not_work_gets_another_truck_that_mentions_the_first_crew():
    day = Day().cut(HUB, 30).callers(HUB, 30, 300).outcome(HUB, 150, "repaired").play(210)
    assert day.trucks == [HUB, HUB]
    assert "crew" in day.jobs()[1].reason
    assert all(day.told(HUB, minute) for minute in range(60, 210) if not 150 <= minute < 155)


def test_a_new_cut_soon_after_a_repair_gets_a_truck_and_its_own_start():
    day = Day().cut(HUB, 30, 100).outcome(HUB, 101, "repaired").cut(HUB, 140).play(180)
    assert day.trucks == [HUB, HUB]
    assert day.jobs()[1].since.timestamp() == pytest.approx(day.at(140), abs=120)


def test_crews_that_find_nothing_are_not_sent_in_a_loop():
    day = Day().cut(CABINET, 30)
    for minute in range(120, 780, 60):
        day.outcome(CABINET, minute, "no_fault")
    assert len(day.play(800).trucks) <= 3
    assert day.told(CABINET, 790)


def test_a_cut_after_a_crew_found_no_fault_in_a_lossy_line_gets_a_truck():
    day = Day(nodes=isp(subscribers=600)).cut(CABINET, 30, share=0.3).callers(CABINET, 30, 150, 0.01)
    day.outcome(CABINET, 150, "no_fault")
    day.cut(CABINET, 200).callers(CABINET, 200, 330).play(330)
    assert day.sent_to(by=150) == [CABINET]
    assert day.trucks == [CABINET, CABINET]


def test_an_outcome_at_one_node_holds_no_neighbour():
    day = Day().cut("r0-h0-c1", 10).outcome("r0-h0-c1", 55, "no_fault").cut(CABINET, 60).play(200)
    assert CABINET in day.sent_to(by=plain_wait(CABINET) + 10)


def test_mains_back_after_a_power_outcome_starts_the_wait_afresh():
    day = Day().cut(CABINET, 30).outcome(CABINET, 120, "power").mains(CABINET, 200, True).play(320)
    assert day.sent_to(by=120) == day.sent_to(by=200) == [CABINET]
    assert day.trucks == [CABINET, CABINET]


def test_a_late_outcome_does_not_close_a_newer_dispatch():
    day = Day().cut(CABINET, 10, 100).cut(CABINET, 400).add_late(Outcome, 100, 520, node=CABINET, result="repaired")
    assert [job.id for job in day.play(600).open_at(590, Dispatch)] == [day.jobs()[1].id]


def test_a_later_outcome_corrects_an_earlier_one():
    day = Day().cut(HUB, 30).outcome(HUB, 100, "power").outcome(HUB, 105, "repaired").callers(HUB, 30, 240).play(240)
    assert day.trucks == [HUB, HUB]
    assert "mains" not in day.jobs()[1].reason


@pytest.mark.parametrize(("hours", "every"), [(9, 60), (70, 300)])
def test_no_truck_goes_inside_a_window_and_one_goes_soon_after_it(hours, every):
    end, day = 60 + 60 * hours, Day(nodes=isp(hubs=2, subscribers=300), hour=23, every=every)
    day.schedule(HUB, 60, end).cut(HUB, 65).play(end + 30)
    assert (day.sent_to(by=end), day.trucks) == ([], [HUB])
    assert day.told(HUB, 400)


def test_a_window_holds_neither_a_neighbour_nor_the_node_above():
    day = Day().schedule(CABINET, 30, 400).schedule("r0-h1-c0", 30, 400).cut(HUB, 60).cut("r0-h1-c2", 90).play(160)
    assert day.sent_to() == [HUB, "r0-h1-c2"]


@pytest.mark.parametrize("entered", [20, 62])
@pytest.mark.parametrize("moved", [False, True])
def test_a_window_that_is_cancelled_or_moved_delays_nothing(entered, moved):
    day = Day().cut(CABINET, 60)
    day.add(Schedule, entered, id="m", node=CABINET, start=day.at(50), end=day.at(300))
    change = {"node": CABINET, "start": day.at(1500), "end": day.at(1700)} if moved else {"cancelled": True}
    assert day.add(Schedule, 72, id="m", **change).play(200).truck_minute <= max(72, plain_wait(CABINET)) + 3


def test_losing_the_internet_is_told_at_once():
    day = Day().lose([REGION], 60).play(240)
    assert all(day.told(REGION, minute) for minute in range(70, 240))
    assert set(day.trucks) <= {REGION}


def test_a_cut_while_the_internet_is_lost_gets_its_truck():
    plain, day = Day().cut(CABINET, 60).play(240), Day().lose([REGION], 30).cut(CABINET, 60).play(240)
    assert CABINET in day.sent_to(by=plain.truck_minute + 5)


@pytest.mark.parametrize("every", [60, 300])
def test_one_node_whose_results_stop_is_told(every):
    day = Day(every=every).stop([CABINET], 60).play(150)
    assert day.told(CABINET, 91)
    assert not day.trucks


def test_callers_bring_a_truck_to_a_node_whose_results_have_stopped():
    assert Day().stop([CABINET], 60).callers(CABINET, 100, 300).play(300).trucks == [CABINET]


def test_a_prober_that_is_cut_off_sends_no_truck_in_a_network_of_two_regions():
    day = Day(nodes=isp(regions=2)).stop(["r0", "r1"], 0).cut("r0", 60, 100).cut("r1", 60, 100).play(140)
    assert not day.trucks
    assert [notice.topic for notice in day.open_at(80)] == ["prober"]


def test_what_stays_dark_when_the_prober_is_back_gets_its_truck():
    day = Day(nodes=isp(regions=2))
    assert day.lose(day.topology.names, 60, 100).cut(HUB, 80).play(125).trucks == [HUB]


@pytest.mark.parametrize("field", ["target", "prober"])
@pytest.mark.parametrize("both_die", [False, True])
def test_one_dead_series_of_two_is_not_loss_and_hides_no_cut(field, both_die):
    day = Day(unpinged=[CABINET])
    for minute in range(260):
        day.add(Ping, minute, node=CABINET, sent=5, lost=5 * (both_die and minute > 200), **{field: "first"})
        day.add(Ping, minute, node=CABINET, sent=5, lost=5 * (minute > 60), **{field: "second"})
    assert day.play(260).trucks == [CABINET] * both_die
    assert any("second" in notice.reason for notice in day.open_at(120))


def nightly():
    day = Day(nodes=isp(hubs=1), hour=0, every=120)
    for night in range(6):
        day.cut(CABINET, 1440 * night + 180, 1440 * night + 255)
    return day


def test_an_outage_that_heals_itself_each_night_stops_getting_trucks_until_it_does_not_heal():
    last = 5 * 1440
    day = nightly().cut(CABINET, last + 180).play(last + 500)
    assert len(day.sent_to(by=last + 255)) <= 3
    assert day.told(CABINET, last + 250)
    assert day.open_at(last + 500, Dispatch)


@pytest.mark.parametrize(("dark", "period"), [(3, 40), (1, 10), (8, 25)])
def test_a_link_that_keeps_dropping_is_told(dark, period):
    day = Day()
    for start in range(60, 500, period):
        day.cut(CABINET, start, start + dark)
    day.play(500)
    assert [minute for minute in range(200, 500) if not day.told(CABINET, minute)] == []
    assert len(day.trucks) <= 1


def test_a_blip_of_the_parent_does_not_reset_how_long_a_node_has_been_dark():
    day = Day().cut(CABINET, 60).cut(HUB, 70, 75).play(200)
    [job] = [job for job in day.jobs() if job.node == CABINET]
    assert job.since.timestamp() == pytest.approx(day.at(60), abs=120)


@pytest.mark.parametrize("homes", [16, 64])
def test_a_whole_splitter_that_drops_in_one_minute_at_night_is_no_bedtime(homes):
    day, devices = splitter(homes, hour=1)
    assert day.lose(devices, 60).play(370).trucks == ["split"]
    assert day.told("split", 80)


def test_half_a_splitter_with_callers_gets_a_truck():
    day, devices = splitter(16)
    for i, home in enumerate(devices[:6]):
        day.add(Call, 70 + 12 * i, node=home, caller=home)
    assert day.lose(devices[:8], 60).play(300).trucks == ["split"]


def test_one_home_filed_under_the_wrong_splitter_hides_nothing():
    day, devices = splitter(16)
    assert day.lose(devices[1:], 60).play(400).trucks == ["split"]


def test_homes_that_all_report_lost_mains_get_no_truck():
    day, devices = splitter(32)
    for home in devices:
        day.mains(home, 60, False)
    assert day.lose(devices, 60).play(400).trucks == []
    assert day.told("split", 95)


def test_one_dark_home_whose_owner_keeps_ringing_gets_a_visit():
    day, devices = splitter(16)
    for minute in (90, 400, 1420):
        day.add(Call, minute, node=devices[3], caller="owner")
    assert day.lose([devices[3]], 60).play(1600).trucks == [devices[3]]


def test_lifting_a_mute_sends_the_truck_at_once():
    assert 120 <= Day().mute(HUB, 5, 900).cut(CABINET, 30).mute(HUB, 120, 0).play(130).truck_minute <= 122


def test_an_operator_can_lift_the_hold_after_a_crews_report():
    day = Day().cut(HUB, 30).outcome(HUB, 90, "no_fault").add(Override, 100, node=HUB, action="lift").play(300)
    assert day.sent_to(by=100) == Day().cut(HUB, 30).outcome(HUB, 90, "no_fault").play(300).trucks == [HUB]
    assert day.trucks == [HUB, HUB]


@pytest.mark.parametrize("dark", [False, True])
def test_a_truck_that_an_operator_sends_goes_at_once_and_stays_open(dark):
    day = Day().schedule(CABINET, 20, 400).cut(CABINET, 30 if dark else FOREVER)
    day.add(Override, 40, node=CABINET, action="send", by="night desk").play(120)
    assert day.truck_minute == 40
    assert "night desk" in day.jobs()[0].reason
    assert day.open_at(120, Dispatch)


@pytest.mark.parametrize("gone_for", [5, 60])
def test_a_dark_node_that_leaves_the_table_and_comes_back_has_a_dispatch_again(gone_for):
    day = Day().cut(CABINET, 30)
    day.table(100, [node for node in day.topology.nodes if node.name != CABINET])
    day.table(100 + gone_for, day.topology.nodes).play(200)
    [job] = day.open_at(105 + gone_for, Dispatch)
    assert job.since.timestamp() == pytest.approx(day.at(30), abs=120)
    assert len(day.trucks) == (1 if gone_for == 5 else 2)


@pytest.mark.parametrize("muted", [False, True])
def test_a_node_that_is_renamed_keeps_its_dispatch_and_its_mute(muted):
    old = Node("elm", HUB, 200, hosts=("192.0.2.1",))
    day = Day(old).cut("elm", 30).stop(["elm"], 100).mute("elm", 5, 900 * muted)
    day.table(100, [*isp(cabinets=6), replace(old, name="oak")])
    for minute in range(100, 200):
        day.add(Ping, minute + 0.5, node="oak", sent=10, lost=10)
    assert day.play(200).trucks == ([] if muted else ["elm"])
    assert [[each.node for each in day.open_at(minute)] for minute in range(103, 200)] == [["oak"]] * 97


def test_darkness_on_both_sides_of_two_hours_of_downtime_is_not_called_two_hours_of_darkness():
    day = Day(call_feed=False).cut(CABINET, 57).silence(60, 180).play(260)
    [job] = day.jobs()
    assert 180 < day.minute(job) < 180 + plain_wait(CABINET) - 60 + 5
    assert "dark for 2 h" not in job.reason


def test_a_dispatch_lasts_through_two_hours_of_downtime():
    day = Day(call_feed=False).cut(HUB, 30).silence(60, 180).play(240)
    assert day.trucks == [HUB]
    assert [each.node for each in day.open_at(240)] == [HUB]


@pytest.mark.parametrize("subscribers", [150, 3000])
def test_a_desk_that_is_closed_is_not_asked_for_staff_on_a_quiet_night(subscribers):
    roster = {"default": 0, "mon-sun": {"8-22": 12}}
    day = Day(nodes=isp(subscribers=subscribers), hour=18, every=300, staffing={"agents": roster})
    assert day.play(900).opened(Staffing) == []


def test_a_desk_that_is_closed_is_asked_for_staff_when_thousands_are_dark():
    roster = {"default": 0, "mon-sun": {"8-22": 12}}
    day = Day(nodes=isp(subscribers=3000), hour=21, staffing={"agents": roster})
    assert day.cut(HUB, 90).callers(HUB, 90, 150, 0.02).play(150).opened(Staffing)


def test_ordinary_callers_send_no_truck_while_no_pings_come():
    assert Day().silence(60).play(600).trucks == []


def test_a_node_that_has_been_told_stays_told_when_its_parent_goes_dark():
    day = Day(nodes=isp(subscribers=20)).cut(CABINET, 20).cut(HUB, 60).play(100)
    assert [minute for minute in range(50, 100) if not day.told(CABINET, minute)] == []
