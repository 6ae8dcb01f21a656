"""Subscribers' sessions, counts and levels."""

import random

import pytest

from tests.engine.timeline import Day, isp
from truckroll.decisions import Dispatch
from truckroll.topology import Node

HUB, CABINET = "r0-h0", "r0-h0-c2"


def pon(listed=60, homes=60, **options):
    """An area that nobody pings."""
    return Day(Node("pon", HUB, listed), unpinged=["pon"], **options).sessions("pon", range(homes), 0, up=True)


def counted(online, size=200, every=1, unpowered=lambda minute: None, **options):
    return Day(Node("pon", HUB, size), unpinged=["pon"], **options).counts("pon", online, unpowered, every)


@pytest.mark.parametrize("listed", [60, 30, 200, None])
def test_a_branch_that_loses_its_signal_gets_a_truck_with_no_caller_whatever_the_table_lists(listed):
    day = pon(listed).sessions("pon", range(20), 120, cause="signal").play(300)
    assert day.sent_to(by=240) == day.trucks == ["pon"]
    assert day.jobs()[0].subscribers == pytest.approx(20, abs=2)
    assert day.open_at(119) == []


@pytest.mark.parametrize("listed", [60, 30, 200])
def test_a_whole_area_that_loses_its_signal_gets_a_truck_for_those_who_are_offline(listed):
    day = pon(listed).sessions("pon", range(60), 120, cause="signal").play(200)
    assert day.trucks == ["pon"]
    assert day.jobs()[0].subscribers == pytest.approx(60, abs=3)


def test_the_reason_counts_those_who_lost_their_signal():
    [job] = pon(61, 61).sessions("pon", range(23), 120, cause="signal").play(240).jobs()
    assert "23 of 61" in job.reason
    assert "11:00" in job.reason


def test_sessions_that_began_before_the_daemon_did_still_show_a_cut():
    assert pon(homes=0).sessions("pon", range(40), 120, cause="signal").play(240).trucks == ["pon"]


def test_a_dispatch_is_resolved_when_the_subscribers_are_back():
    day = pon().sessions("pon", range(40), 60, cause="signal").sessions("pon", range(39), 200, up=True).play(260)
    assert day.trucks == ["pon"]
    assert day.open_at(260) == []


def test_a_branch_that_stays_offline_for_days_is_not_the_new_usual():
    day = pon(nodes=isp(hubs=2, cabinets=2), every=300).sessions("pon", range(25), 60, cause="signal").play(4400)
    assert day.trucks == ["pon"]
    assert day.open_at(4400, Dispatch)


@pytest.mark.parametrize("gasps", [35, 60])
def test_dying_gasps_from_most_homes_get_no_truck(gasps):
    day = pon().sessions("pon", range(gasps), 120, cause="power").sessions("pon", range(gasps, 60), 120, cause="signal")
    assert day.play(420).trucks == []
    assert day.told("pon", 151)


def test_a_few_gasps_do_not_hide_a_cut():
    day = pon().sessions("pon", range(2), 120, cause="power").sessions("pon", range(2, 60), 120, cause="signal")
    assert day.play(200).trucks == ["pon"]


def test_a_branch_that_stays_offline_when_the_power_cut_ends_gets_a_truck():
    day = pon().sessions("pon", range(60), 60, cause="power").sessions("pon", range(30), 180, up=True)
    assert day.callers("pon", 180, 480, 0.025).play(480).sent_to(by=180) == []
    assert day.trucks == ["pon"]


def test_homes_that_leave_one_by_one_are_no_fault():
    day = pon()
    for home in range(10):
        day.sessions("pon", [home], 100 + 17 * home)
    assert day.play(500).decisions == []


def test_sessions_that_are_ended_on_purpose_are_no_fault():
    assert pon().sessions("pon", range(25), 120, cause="user").play(400).trucks == []


def test_sessions_that_are_all_renewed_at_once_are_no_fault():
    assert pon().sessions("pon", range(60), 120).sessions("pon", range(60), 121.5, up=True).play(300).trucks == []


@pytest.mark.parametrize(("every", "hour"), [(1, 9), (5, 1), (15, 17)])
def test_a_count_that_falls_by_a_third_gets_a_truck(every, hour):
    day = counted(lambda m: 185 + m % 3 - 60 * (m >= 240), every=every, hour=hour, unpowered=lambda m: 2).play(400)
    assert day.trucks == ["pon"]
    assert day.truck_minute > 240


def test_the_nightly_dip_is_no_fault():
    def online(minute):
        return round(190 - 30 * max(0, 1 - abs((9 + minute / 60) % 24 - 4) / 4))

    assert counted(online, nodes=isp(hubs=2, cabinets=2), every=5).play(2900).trucks == []


def test_a_node_that_answers_no_ping_while_its_subscribers_stay_online_gets_a_truck_only_when_they_go():
    day = Day().cut(CABINET, 120).counts(CABINET, lambda m: (140 + m // 7 % 3) * (m < 400)).play(460)
    assert day.sent_to(by=400) == []
    assert day.told(CABINET, 200)
    assert day.trucks == [CABINET]


def test_a_frozen_count_does_not_hide_a_cut_with_callers():
    day = Day().cut(CABINET, 120).callers(CABINET, 120, 300).counts(CABINET, lambda m: 140 + min(m, 100) // 7 % 3)
    assert day.play(300).trucks == [CABINET]


def restart(since, until):
    day = Day()
    for name in [name for name in day.pinged if "-c" in name]:
        day.counts(name, lambda m, name=name: 0 if since <= m < until or (name == CABINET and m >= 130) else 140)
    return day


def test_a_session_server_that_restarts_gets_no_truck_and_hides_no_cut():
    assert restart(120, 145).cut(CABINET, 130).play(240).trucks == [CABINET]


def test_a_session_server_that_stays_down_is_told_and_gets_no_truck():
    day = restart(120, 999).play(480)
    assert day.trucks == []
    assert all(day.told(CABINET, minute) for minute in range(150, 480))


def test_counts_that_stop_are_told():
    day = counted(lambda m: 185)
    day.others += [day.polls[0][1](minute) for minute in range(100)]
    day.polls.clear()
    assert day.play(200).told("pon", 135)
    assert day.trucks == []


def test_areas_that_all_go_offline_with_their_olt_get_one_truck():
    areas = [Node(f"pon-{i}", "olt", 50) for i in range(8)]
    day = Day(Node("olt", HUB, 0), *areas, unpinged=[area.name for area in areas]).cut("olt", 120)
    for area in areas:
        day.counts(area.name, lambda m: 47 * (m < 123), every=5)
    assert day.play(200).trucks == ["olt"]


def test_loss_with_a_fall_in_level_gets_its_truck_sooner_than_loss_with_none():
    def sent(fall):
        day = Day(nodes=isp(hubs=2)).lose([CABINET], 600, share=0.2).levels(CABINET, lambda m: fall * (m >= 600))
        return min(map(day.minute, day.play(900).jobs()), default=9999)

    assert sent(6) < min(640, sent(0) - 20)


@pytest.mark.parametrize("step", [1.5, -3])
def test_a_lasting_small_step_in_level_becomes_the_usual(step):
    day = Day(nodes=isp(hubs=2, cabinets=3), every=300).levels(CABINET, lambda m: step * (m >= 600)).play(3000)
    assert day.trucks == []
    assert day.open_at(3000) == []


@pytest.mark.parametrize("a_day", [1, 2.5])
def test_a_level_that_sinks_over_days_is_told_before_anyone_is_dark(a_day):
    end, day = round(1440 * (1 + 6 / a_day)), Day(nodes=isp(hubs=2, cabinets=3), every=600)
    day.levels(CABINET, lambda m: a_day * max(0, m / 1440 - 1), every=15).play(end)
    assert day.told(CABINET, end)
    assert len(day.opened(object)) <= 2


def rain(stays):
    towers = [Node(f"tower-{i}", HUB, 120, "wireless") for i in range(6)]
    day = Day(*towers, nodes=isp(hubs=2, cabinets=2)).alert("r0", 280, 420)
    for tower in towers:
        until = 999 if tower.name in stays else 380
        falls = [(9 + day.random.uniform(-3, 3) * (m < 380)) * (300 <= m < until) for m in range(600)]
        day.lose([tower.name], 300, until, 0.25).levels(tower.name, falls.__getitem__, usual=-58)
    return day


def test_rain_fade_gets_no_truck():
    day = rain([]).play(500)
    assert day.trucks == []
    assert day.told("tower-3", 335)


def test_a_dish_that_stays_faded_after_the_rain_gets_a_truck():
    assert rain(["tower-2"]).play(520).trucks == ["tower-2"]


def test_rain_is_one_notice_that_names_it():
    notices = rain([]).play(370).open_at(370)
    assert len(notices) == 1
    assert "rain" in notices[0].reason


def test_sixty_of_six_hundred_that_lose_their_signal_in_one_minute_are_told():
    assert pon(600, 600).sessions("pon", range(60), 120, cause="signal").play(160).told("pon", 151)


def test_a_second_fault_at_an_area_with_sessions_gets_a_truck_of_its_own():
    day = pon().sessions("pon", range(40), 60, cause="signal").sessions("pon", range(40), 200, up=True)
    assert day.sessions("pon", range(60), 450, cause="signal").play(560).trucks == ["pon", "pon"]


def test_a_half_written_table_loses_no_session():
    day = pon(600, 600, call_feed=False).sessions("pon", range(400), 30, cause="signal")
    day.table(150, [node for node in day.topology.nodes if node.name != "pon"]).table(152, day.topology.nodes)
    day.sessions("pon", [500], 160, cause="user").play(300)
    assert day.open_at(300) == day.jobs(by=150) != []


def test_a_job_ends_when_the_homes_are_back_whatever_the_model_still_suspects():
    noise = random.Random(1)
    counts = [round(50 + noise.gauss(0, 0.5)) - 8 * (600 <= minute < 2400) for minute in range(2500)]
    day = counted(counts.__getitem__, 53, 5, lambda minute: 2, nodes=isp(hubs=1, cabinets=1), call_feed=False)
    assert (day.play(2500).trucks, day.open_at(2470)) == (["pon"], [])
