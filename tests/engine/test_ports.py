"""A GPON network whose ports are only counted: two OLTs, each with two cards of four ports."""

import pytest

from tests.engine.timeline import Day
from truckroll.decisions import Dispatch, Notice
from truckroll.topology import Node

PORT, SIBLING = "p1-1-1", "p1-2-4"
CARD = [f"p1-1-{port}" for port in range(1, 5)]


def gpon(gone, size=50, gasps=lambda name, minute: 0, **options):
    """`gone(name, minute)` is how many of a port's homes are offline. Minute 0 is midnight."""
    olts = [Node(f"olt-{olt}", "town", 0) for olt in (1, 2)]
    ports = [
        Node(f"p{olt}-{card}-{port}", f"olt-{olt}", size, shares=(f"card-{olt}-{card}",))
        for olt in (1, 2)
        for card in (1, 2)
        for port in range(1, 5)
    ]
    names = [port.name for port in ports]
    day = Day(nodes=[Node("town", role="region"), *olts, *ports], hour=0, unpinged=names, call_feed=False, **options)
    for name in names:
        day.counts(name, lambda m, name=name: size - gone(name, m), lambda m, name=name: gasps(name, m), every=2)
    return day


def at(port, gone):
    return lambda name, minute: gone(minute) * (name == port)


def records(day):
    return [each for each in day.engine.take_outages(and_open=True) if not each.withdrawn]


@pytest.mark.parametrize("gained_at", [120, 380])
def test_new_homes_at_a_sibling_hours_before_or_after_a_cut_are_no_move(gained_at):
    day = gpon(lambda name, m: 50 * (name == PORT and m >= 240) - 45 * (name == SIBLING and m >= gained_at)).play(480)
    assert [job.node for job in day.open_at(480, Dispatch)] == [PORT]
    assert [(each.node, each.end) for each in records(day)] == [(PORT, None)]


def test_a_job_ends_when_the_missing_homes_turn_up_at_a_sibling():
    day = gpon(lambda name, m: 20 * (name == PORT and m >= 120) - 20 * (name == SIBLING and m >= 170)).play(200)
    assert "turned up at its siblings" in day.history(*day.jobs())[-1].reason
    assert (day.open_at(200), records(day)) == ([], [])


@pytest.mark.parametrize(("size", "left", "minutes"), [(50, 7, 6), (1000, 140, 6), (200, 28, 240)])
def test_homes_that_stay_dark_after_an_outage_are_still_out(size, left, minutes):
    day = gpon(at(PORT, lambda m: 0 if m < 120 else size if m < 120 + minutes else left), size).play(480)
    [record] = records(day)
    assert (record.end, record.course[-1][1]) == (None, left)
    assert day.told(PORT, 480)


def test_a_port_that_comes_back_into_the_nightly_dip_is_back():
    def gone(name, minute):
        dip = round((26 if name == PORT else 14) * min(1, max(0, minute - 60) / 180))
        return 200 if name == PORT and 60 <= minute < 300 else dip

    day = gpon(gone, 200).play(330)
    assert [each.end is not None for each in records(day)] == [True]
    assert day.open_at(330) == []


def test_homes_that_go_dark_one_by_one_do_not_become_the_usual():
    day = gpon(at(PORT, lambda m: min(40, max(0, m - 60) // 10))).play(560)
    assert day.trucks == [PORT]
    assert records(day)[0].subscribers == pytest.approx(40, rel=0.15)


def test_a_deep_nightly_dip_at_every_port_is_no_fault():
    assert gpon(lambda name, m: min(25, max(0, m - 60) // 10)).play(400).decisions == []


def test_a_card_that_keeps_crashing_gets_one_job():
    day = gpon(lambda name, m: 50 * (name in CARD and m >= 60 and m % 20 < 6)).play(480)
    assert [sorted(job.nodes) for job in day.jobs()] == [CARD]


def test_a_dead_feeder_below_an_olt_that_answers_gets_a_truck_with_no_caller():
    assert gpon(lambda name, m: 50 * (name.startswith("p1") and m >= 60)).play(210).trucks == ["olt-1"]


def test_counts_that_are_all_zero_page_once_that_has_lasted():
    day = gpon(lambda name, m: 100 * (m >= 60), 100).play(100)
    assert [[each.severity for each in day.open_at(minute, Notice)] for minute in (85, 95)] == [
        ["warning"],
        ["critical"],
    ]


def test_a_ceiling_goes_by_the_size_of_a_whole_card():
    ceiling = {"threshold": 0.999, "max_wait_minutes": {150: 10}}
    day = gpon(lambda name, m: 50 * (name in CARD and m >= 60), dispatch=ceiling).play(80)
    assert [sorted(job.nodes) for job in day.jobs(by=73)] == [CARD]


def test_dying_gasps_hold_a_truck_past_the_ceiling():
    def gasps(name, minute):
        return 45 * (name in CARD and minute >= 60)

    assert gpon(gasps, gasps=gasps, dispatch={"max_wait_minutes": {1: 30}}).play(150).trucks == []


def test_a_wait_names_a_time_only_until_one_has_passed():
    day = gpon(at(PORT, lambda m: 6 * (m >= 60))).play(590)
    assert 1 <= len([each for each in day.decisions if isinstance(each, Notice) and each.status != "resolved"]) <= 2


@pytest.mark.parametrize(("minutes", "since"), [(15, 100), (60, 100), (200, 400)])
def test_a_count_that_reads_high_for_a_while_leaves_no_outage(minutes, since):
    day = gpon(at(PORT, lambda m: -40 * (since <= m < since + minutes)), size=200).play(since + minutes + 60)
    assert (day.decisions, records(day)) == ([], [])


def test_homes_that_have_moved_in_are_missed_when_they_go():
    day = gpon(lambda name, m: 20 * (name == PORT and m >= 120) - 20 * (name == SIBLING and 130 <= m < 180)).play(200)
    assert [(each.node, each.subscribers) for each in records(day)] == [(SIBLING, 20)]


def test_homes_that_were_out_at_the_start_are_missed_when_they_go_again():
    day = gpon(at(PORT, lambda m: 20 * (m < 30 or m >= 90))).play(110)
    assert [(each.node, each.subscribers) for each in records(day)] == [(PORT, 20)]


def restart(dead_for, lasts=5):
    """The first OLT is dark from minute 60, and one of its cards stays so for longer."""

    def gone(name, minute):
        return 50 * (name.startswith("p1") and 60 <= minute < 61 + lasts + dead_for * (name in CARD))

    return gpon(gone).cut("olt-1", 60, 60 + lasts)


def test_a_card_that_stays_dead_when_its_olt_is_back_gets_one_truck():
    day = restart(dead_for=600).play(150)
    assert [sorted(job.nodes) for job in day.jobs()] == [CARD]


def test_a_card_that_is_slow_to_follow_its_olt_gets_none():
    assert restart(dead_for=8).play(150).jobs() == []


def test_an_olt_is_not_called_healthy_without_a_word_of_the_homes_that_are_still_out():
    day = restart(dead_for=600, lasts=60).play(150)
    *_, back, over = day.history(day.jobs()[0])
    assert "below it not yet seen back" in back.latest and "200 subscribers below it not yet" in over.reason


@pytest.mark.parametrize(("until", "words"), [(90, "all 4 nodes are back"), (600, "all 4 nodes are on a dispatch")])
def test_a_notice_for_several_says_how_they_ended(until, words):
    day = gpon(lambda name, m: 50 * (name in CARD and 60 <= m < until)).mute("olt-1", 0, 100).play(120)
    assert day.history(*day.opened(Notice))[-1].reason == words
