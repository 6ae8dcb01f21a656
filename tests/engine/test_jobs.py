"""Rings, contracts, batteries and crews."""

from itertools import pairwise

import pytest

from tests.engine.timeline import Day, isp
from truckroll.decisions import Dispatch, Notice, Staffing
from truckroll.events import Acknowledge, Override, Power
from truckroll.topology import Node

HUB, CABINET = "r0-h0", "r0-h0-c2"
CREWS = {"on_call": 1, "call_out_cost": 400, "job_minutes": 120, "on_duty": {"default": 0, "mon-fri": {"7-19": 3}}}


def loop(head, names, closes_on=None, subscribers=1000):
    return [
        Node(name, parent, subscribers, backup=(closes_on or head) if name == names[-1] else None)
        for parent, name in pairwise([head, *names])
    ]


def ring(*more, **options):
    """core, a, b, c, d and back to core."""
    return Day(*more, nodes=[Node("isp", role="region"), Node("core", "isp", 0), *loop("core", "abcd")], **options)


def places(day):
    return sorted("-".join(sorted(filter(None, (job.node, job.to)))) for job in day.jobs())


def acknowledge(name, minute, day):
    def action(engine):
        [job] = [each for each in engine.open_decisions() if isinstance(each, Dispatch) and each.node == name]
        return engine.feed([Acknowledge(time=day.at(minute), decision=job.id)])

    return day.do(minute, action)


def turns(day, minute):
    return {job.node: job.urgency for job in day.open_at(minute, Dispatch)}


@pytest.mark.parametrize(("one", "other"), [("a", "b"), ("core", "a"), ("d", "core")])
@pytest.mark.parametrize("both_ends", [True, False])
def test_a_protected_cut_gets_one_truck_to_the_span(one, other, both_ends):
    day = ring().link(one, other, 60)
    if both_ends:
        day.link(other, one, 60)
    [job] = day.play(300).jobs()
    assert ({job.node, job.to}, job.subscribers) == ({one, other}, 0)
    assert day.told(job.node, 62)


def test_a_span_that_blips_gets_no_truck_and_its_notice_ends():
    day = ring().link("a", "b", 60).link("a", "b", 63, up=True).play(200)
    assert (day.trucks, day.open_at(80)) == ([], [])


def test_a_span_that_is_up_again_resolves_its_job():
    day = ring().link("a", "b", 60).link("b", "a", 60).link("a", "b", 300, True).link("b", "a", 300, True).play(340)
    assert (places(day), day.open_at(340)) == (["a-b"], [])


def test_a_crew_reports_on_a_span_at_either_end():
    day = ring().link("a", "b", 60).link("a", "b", 299, up=True).outcome("b", 300, "repaired").play(400)
    assert (places(day), day.open_at(301)) == (["a-b"], [])


@pytest.mark.parametrize("links", [False, True])
@pytest.mark.parametrize(("site", "neighbours"), [("b", ["a", "c"]), ("d", ["c", "core"])])
def test_a_dead_site_on_a_ring_counts_only_its_own_subscribers(site, neighbours, links):
    day = ring().lose([site], 60)
    for neighbour in neighbours * links:
        day.link(neighbour, site, 60)
    assert [(job.node, job.to, job.subscribers) for job in day.play(400).jobs()] == [(site, None, 1000)]
    assert "node_table" not in day.topics


@pytest.mark.parametrize("every", [60, 300])
def test_a_second_cut_darkens_what_lies_between_and_blames_the_spans(every):
    day = ring(every=every).link("a", "b", 60).link("d", "c", 300).lose("bc", 300).play(360)
    assert places(day) == ["a-b", "c-d"]
    assert max(job.subscribers for job in day.open_at(360, Dispatch)) == 2000


def test_the_first_span_s_job_tells_of_a_second_cut_while_that_lasts():
    day = ring().link("a", "b", 60).link("d", "c", 300).lose("bc", 300, 340).link("d", "c", 340, up=True).play(360)
    second_cut, mended = (each for each in day.history(day.jobs()[0]) if each.latest)
    assert (day.minute(second_cut), day.minute(mended)) == pytest.approx((301, 341), abs=2)
    assert "2,000 subscribers" in second_cut.latest


def test_a_span_s_job_tells_of_those_whom_a_dead_site_then_cuts_off():
    day = ring().link("a", "b", 60).lose("bc", 300).play(330)
    [told] = (each.latest for each in day.history(day.jobs()[0]) if each.latest)
    assert "1,000 subscribers" in told


def test_the_first_span_s_notice_tells_of_a_second_cut():
    day = ring().mute("a", 0, 999).link("a", "b", 60).link("d", "c", 100).lose("bc", 100).play(110)
    assert [each for each in day.open_at(95) if "still serves everyone" in each.reason]
    assert not [each for each in day.open_at(110) if "still serves everyone" in each.reason]


def test_a_job_tells_at_once_that_its_node_is_back_and_that_it_is_dark_again():
    day = Day().cut("r0-h0", 30, 100).cut("r0-h0", 105).play(130)
    back, again = day.history(day.jobs()[0])[1:]
    assert (day.minute(back), day.minute(again)) == pytest.approx((101, 106), abs=1)
    assert ("back since 10:40" in back.latest, "dark since 10:45" in again.latest) == (True, True)


def test_two_cuts_at_once_blame_the_spans():
    day = ring().link("a", "b", 60).link("d", "c", 60).lose("bc", 60).play(200)
    assert places(day) == ["a-b", "c-d"]


def test_a_site_that_dies_while_the_ring_is_open_takes_those_behind_it():
    day = ring().link("core", "a", 60).lose("abc", 300).play(360)
    assert places(day) in (["a-core", "c"], ["a-core", "c-d"])  # pings cannot tell the site from its span
    assert day.jobs()[1].subscribers == 3000


def test_two_sites_dark_side_by_side_with_no_link_events_are_told_and_get_a_truck():
    day = ring().lose("bc", 60).play(120)
    assert all(day.told(name, 90) for name in "bc")
    assert 1 <= len(day.trucks) <= 2


def test_the_head_of_a_ring_takes_it_all():
    [job] = ring().cut("core", 60).stop(["isp"], 0).callers("core", 60, 120).play(120).jobs()
    assert (job.node, job.subscribers) == ("core", 4000)


def test_a_cabinet_off_a_ring_site_is_dispatched_as_ever():
    day = ring(Node("elm", "b", 200)).link("a", "b", 30).cut("elm", 200).play(300)
    assert places(day) == ["a-b", "elm"]


def test_a_ring_that_hangs_on_a_ring_is_protected_too():
    day = ring(*loop("b", "xyz")).link("x", "y", 60).play(400)
    assert [({job.node, job.to}, job.subscribers) for job in day.jobs()] == [({"x", "y"}, 0)]


@pytest.mark.parametrize(("closes_on", "dark"), [("b", "bxyz"), ("c", "b")])
def test_a_dead_site_takes_a_ring_that_hangs_on_it_alone(closes_on, dark):
    day = ring(*loop("b", "xyz", closes_on)).lose(dark, 60).play(200)
    assert [(job.node, job.subscribers) for job in day.jobs()] == [("b", 1000 * len(dark))]


def test_a_site_with_two_uplinks_is_not_counted_behind_either():
    day = Day(Node("town", HUB, 2000, backup="r0-h1")).lose([HUB, *(f"{HUB}-c{c}" for c in range(6))], 60).play(150)
    assert [(job.node, job.subscribers) for job in day.jobs()] == [(HUB, 900)]
    assert "node_table" not in day.topics


def test_one_of_two_uplinks_that_is_cut_gets_a_job_for_the_span():
    day = Day(Node("town", HUB, 2000, backup="r0-h1")).link("town", "r0-h1", 60).play(500)
    assert places(day) == ["r0-h1-town"]


def test_a_node_that_answers_below_a_dark_one_is_told_with_the_backup_cell():
    day = Day(Node("town", HUB, 2000)).lose([HUB, *(f"{HUB}-c{c}" for c in range(6))], 60).play(150)
    assert any("backup" in each.reason and "town" in each.reason for each in day.open_at(120))


def test_a_span_in_maintenance_gets_no_truck():
    assert ring().schedule("b", 50, 400).link("a", "b", 60).link("a", "b", 380, up=True).play(450).trucks == []


def test_a_costly_customer_gets_a_quick_truck_and_no_call_centre():
    day = Day(Node("bank", HUB, 1, hourly_cost=4000), staffing={"agents": 4}).cut("bank", 60).play(200)
    assert day.sent_to(by=90) == ["bank"]
    assert day.opened(Staffing) == []


def test_a_contract_counts_in_the_cost_of_the_nodes_above_it():
    [job] = Day(Node("bank", HUB, 1, hourly_cost=40_000)).cut(HUB, 60).play(100).jobs()
    assert job.cost_per_hour == pytest.approx(job.probability * (40_000 + 2 * 900), rel=0.25)


def test_a_node_that_costs_nothing_is_still_told():
    assert Day(Node("lab", HUB, 50, hourly_cost=0)).cut("lab", 60).play(120).told("lab", 91)


def test_a_battery_that_will_not_last_gets_a_generator_in_time_and_its_outage_is_told():
    day = Day(nodes=isp(subscribers=550)).battery(HUB, 60, 240).cut(HUB, 300).play(400)
    assert [(job.node, job.job) for job in day.jobs()] == [(HUB, "generator")]
    assert day.truck_minute <= 240
    assert any("dark" in f"{each.reason} {getattr(each, 'latest', '')}" for each in day.told(HUB, 310))


def test_a_battery_that_is_already_too_short_for_the_drive_still_gets_a_generator():
    day = Day(nodes=isp(subscribers=550)).battery(HUB, 60, 30).cut(HUB, 90).play(120)
    assert [job.job for job in day.jobs(by=65)] == ["generator"]


@pytest.mark.parametrize(("subscribers", "lasts"), [(550, 900), (2, 240)])
def test_no_generator_goes_to_a_long_battery_or_to_a_handful_of_subscribers(subscribers, lasts):
    day = Day(nodes=isp(subscribers=subscribers)).battery(HUB, 60, lasts, until=280).play(320)
    assert (day.trucks, day.open_at(320)) == ([], [])


def test_a_generator_job_is_withdrawn_when_mains_is_back():
    day = Day(nodes=isp(subscribers=550)).battery(HUB, 60, 120, until=150).play(200)
    assert (day.trucks, day.open_at(152)) == ([HUB], [])


def test_a_site_that_gives_no_minutes_gets_a_generator_by_what_it_lasted_before():
    day = Day(nodes=isp(hubs=2, subscribers=550)).mains(HUB, 30, False).cut(HUB, 210, 260).mains(HUB, 260, True)
    day.mains(HUB, 600, False).play(780)
    assert [job.job for job in day.jobs(by=725) if day.minute(job) > 600] == ["generator"]


def test_a_cut_while_the_battery_is_still_full_is_a_cut():
    day = Day(nodes=isp(subscribers=550)).battery(HUB, 60, 600, until=101)
    day.others.pop()  # mains stays off, and the reports end with the line
    day.cut(HUB, 100).callers(HUB, 100, 220).play(220)
    assert not any("run out" in each.reason for each in day.decisions)
    assert [job.job for job in day.jobs()] == ["repair"]


def test_a_small_fault_at_night_waits_for_the_morning_shift():
    day = Day(nodes=isp(subscribers=20), hour=1, crews=CREWS).cut(CABINET, 60).play(400)
    [job] = day.jobs()
    assert (job.urgency, job.start.timestamp()) == ("scheduled", day.at(360))
    assert (turns(day, 359), turns(day, 361)) == ({CABINET: "scheduled"}, {CABINET: "now"})


def test_a_scheduled_job_is_withdrawn_if_the_fault_clears():
    day = Day(nodes=isp(subscribers=20), hour=0, crews=CREWS).cut(CABINET, 30, 300).play(440)
    assert {each.urgency for each in day.history(day.jobs()[0])} == {"scheduled"}
    assert day.open_at(330) == []


def test_a_large_fault_at_night_wakes_the_crew_on_call_and_a_second_waits_for_it():
    day = Day(nodes=isp(subscribers=300), hour=0, crews=CREWS).cut(HUB, 60).cut("r0-h1", 100).play(220)
    assert turns(day, 130) == {HUB: "now", "r0-h1": "scheduled"}
    assert turns(day, 220)["r0-h1"] == "now"


def test_a_job_that_waits_for_the_crew_on_call_is_told_to_start_when_that_is_free():
    day = Day(nodes=isp(subscribers=300), hour=0, crews=CREWS).cut(HUB, 60).cut("r0-h1", 100).play(130)
    assert day.jobs()[1].start.timestamp() < day.at(240)


def test_a_truck_that_an_operator_sends_at_night_is_for_now():
    day = Day(hour=1, crews=CREWS).add(Override, 40, node=CABINET, action="send").play(60)
    assert turns(day, 41) == {CABINET: "now"}


def test_a_scheduled_job_wakes_the_crew_when_it_gets_worse():
    day = Day(Node("pon", HUB, 600), unpinged=["pon"], hour=20, crews=CREWS | {"call_out_cost": 4500})
    day.counts("pon", lambda m: 580 - 130 * (m >= 60) - 400 * (m >= 180), lambda m: 0).play(220)
    assert (turns(day, 175), turns(day, 220)) == ({"pon": "scheduled"}, {"pon": "now"})


def test_three_crews_take_the_costliest_faults_first():
    sizes = [100, 900, 200, 800, 300, 700, 400]
    struck = [Node(f"n{size}", f"r0-h{i % 2}", size, "aerial") for i, size in enumerate(sizes)]
    day = Day(*struck, nodes=isp(hubs=2, cabinets=20), hour=8, crews=CREWS).alert("r0", 0, 600)
    for i, node in enumerate(struck):
        day.cut(node.name, 30 + 4 * i).callers(node.name, 30 + 4 * i, 200)
    jobs = day.play(150).open_at(150, Dispatch)
    now = {job.node for job in jobs if job.urgency == "now"}
    waiting = sorted((job for job in jobs if job.start), key=lambda job: (job.start, -job.subscribers))
    assert "n900" in now
    assert len(now) <= 4
    assert len(waiting) >= 2
    assert [job.subscribers for job in waiting] == sorted((job.subscribers for job in waiting), reverse=True)


def one_crew():
    nodes = [Node(name, f"r0-h{i}", size) for i, (name, size) in enumerate({"a": 400, "b": 200, "c": 900}.items())]
    return Day(*nodes, crews={"on_duty": 1, "job_minutes": 180}).cut("a", 10).cut("b", 50).cut("c", 100)


def test_a_job_that_nobody_acknowledges_does_not_block_the_queue():
    day = one_crew().play(420)
    assert turns(day, 150) == {"a": "now", "b": "scheduled", "c": "scheduled"}
    assert turns(day, 240) == {"a": "now", "b": "scheduled", "c": "now"}
    assert turns(day, 420)["b"] == "now"


def test_a_job_that_is_taken_holds_its_crew_until_the_outcome():
    day = acknowledge("a", 60, one_crew()).outcome("a", 330, "repaired")
    day.losses[0] = ({"a"}, 10, 329, 1.0)
    assert turns(day.play(340), 325) == {"a": "now", "b": "scheduled", "c": "scheduled"}
    assert turns(day, 331) == {"b": "scheduled", "c": "now"}
    assert max(len(day.history(job)) for job in day.jobs()) <= 8


def test_acknowledging_a_scheduled_job_takes_a_crew():
    day = acknowledge("b", 150, one_crew()).play(300)
    assert turns(day, 151)["b"] == "now"
    assert turns(day, 300)["c"] == "scheduled"


def test_a_job_whose_fault_clears_frees_its_crew():
    day = one_crew()
    day.losses[0] = ({"a"}, 10, 130, 1.0)
    assert turns(day.play(150), 150) == {"b": "scheduled", "c": "now"}


def test_with_no_crew_ever_on_duty_a_job_is_still_told():
    assert turns(Day(crews={"on_duty": 0}).cut(HUB, 30).play(90), 90) == {HUB: "scheduled"}


def test_a_window_at_one_site_of_a_whole_ring_holds_no_truck_to_another():
    assert ring().schedule("a", 10, 400).lose("c", 60).play(200).trucks == ["c"]


def test_a_rings_job_lasts_through_a_table_with_its_rows_in_another_order():
    nodes = [Node("isp", role="region"), Node("a", "isp", 900), Node("b", "isp", 900, backup="a")]
    day = Day(nodes=nodes).link("a", "b", 30).table(400, [nodes[0], nodes[2], nodes[1]]).play(500)
    assert [each.status for each in day.history(day.jobs()[0])] == ["open"]
    assert day.open_at(500) == day.jobs()


def test_a_ceiling_sends_the_truck_whatever_the_odds_and_says_so():
    day = Day(Node("clinic", HUB, 1, max_wait_minutes=15), dispatch={"max_wait_minutes": {100: 20}})
    clinic, cabinet = day.cut("clinic", 30).cut("r0-h1-c1", 100).play(130).jobs()
    assert (day.minute(clinic), day.minute(cabinet)) == pytest.approx((45, 120), abs=2)
    assert "whatever the odds" in clinic.reason


def test_a_mute_a_window_and_lost_mains_hold_a_truck_past_the_ceiling():
    day = Day(dispatch={"max_wait_minutes": {1: 10}}).mute(CABINET, 1, 900).schedule("r0-h1-c0", 20, 900)
    day.mains("r0-h2-c1", 65, False).cut(CABINET, 30).cut("r0-h1-c0", 50).cut("r0-h2-c1", 70)
    assert day.play(120).trucks == []


def test_nodes_on_one_named_cable_get_one_job_and_those_that_it_leaves_out_get_their_own():
    struck = [Node(f"n{i}", f"r0-h{i}", 300, shares=("duct-17",)) for i in range(3)]
    day = Day(*struck, call_feed=False).lose(["n0", "n1"], 60, 200).lose(["n2"], 60).outcome("n0", 200, "repaired")
    shared, own = day.play(330).jobs()
    assert (sorted(shared.nodes), own.node, own.nodes) == (["n0", "n1", "n2"], "n2", ())
    assert "duct-17" in shared.reason


def test_a_report_of_a_power_cut_at_a_node_that_is_back_leaves_nothing_open():
    day = Day().cut("r0-h0-c1", 30, 60).outcome("r0-h0-c1", 90, "power").play(240)
    assert [each for each in day.decisions if day.minute(each) > 80] == []


def test_the_longest_wait_of_a_node_that_is_held_sends_no_truck_to_its_small_companion():
    day = Day(Node("large", "r0-h0", 500), Node("small", "r0-h0", 5), dispatch={"max_wait_minutes": {400: 10}})
    assert day.mute("large", 0, 999).cut("large", 60).cut("small", 60).play(80).trucks == []


def test_an_outage_that_has_outlasted_the_blips_is_no_longer_on_record_as_passing():
    def cause(minutes):
        [record] = Day(call_feed=False).cut("r0-h0-c1", 30).play(minutes).engine.take_outages(and_open=True)
        return record.cause

    assert (cause(33), cause(70)) in (("passing", "unknown"), ("passing", "damage"))


def test_a_span_is_down_for_as_long_as_one_end_says_so():
    day = ring()
    for minute in range(0, 200, 5):
        day.link("a", "b", minute, up=minute < 30).link("b", "a", minute + 2, up=True)
    assert places(day.play(200)) == ["a-b"]
    assert not any("is back" in each.reason for each in day.decisions)


def test_those_whom_two_dead_sites_of_a_ring_cut_off_stay_on_record_when_one_is_back():
    day = ring().lose(["b"], 30, 150).lose(["c"], 60, 150).lose(["d"], 60)
    day.link("a", "b", 30).link("a", "b", 150, up=True).link("core", "d", 60).play(220)
    records = [each for each in day.engine.take_outages(and_open=True) if not each.withdrawn]
    at_minute_100 = [each for each in records if each.start.timestamp() < day.at(100)]
    assert sum(each.subscribers for each in at_minute_100) >= 3000
    assert len(day.open_at(220, Dispatch)) == 1


def test_a_self_test_that_one_poll_catches_sends_no_generator():
    day = Day(nodes=isp(subscribers=550))
    for minute in range(0, 120, 5):
        day.add(Power, minute, node=HUB, mains=minute != 60, battery_minutes=45)
    assert day.play(120).trucks == []


def test_a_site_that_outlasts_its_battery_needs_no_generator_and_is_not_said_to_have_mains():
    day = Day(nodes=isp(subscribers=550)).add(Power, 10, node=HUB, mains=False, battery_minutes=90).play(220)
    assert "has not said that mains is back" in day.history(*day.jobs())[-1].reason
    assert day.open_at(220) == []


def test_a_site_that_does_not_restart_after_a_power_cut_gets_a_truck_when_people_ring():
    day = Day(hour=3).battery(CABINET, 10, 30).cut(CABINET, 40).callers(CABINET, 300, 590)
    assert [job.node for job in day.play(590).jobs() if job.job == "repair" and day.minute(job) > 300] == [CABINET]


@pytest.mark.parametrize("packets", [1, 10])
def test_subscriber_minutes_are_those_between_a_record_s_start_and_end(packets):
    [record] = Day(packets=packets).cut(CABINET, 30, 42).play(60).engine.take_outages()
    assert record.subscriber_minutes == 12 * 150


def test_a_flat_battery_gets_no_repair_truck_because_a_neighbour_has_mains_again():
    day = Day(nodes=isp(subscribers=550)).battery(HUB, 30, 100).cut(HUB, 130)
    day.battery("r0-h1", 30, 100, until=250).cut("r0-h1", 130, 250)
    assert {job.job for job in day.play(480).jobs()} == {"generator"}


def test_a_large_outage_gets_its_truck_once_waiting_has_cost_as_much():
    """In a storm, and with a power cut far likelier than damage."""
    day = Day(nodes=isp(subscribers=2000), call_feed=False).alert("r0", 0, 300).cut(HUB, 30).play(90)
    assert day.sent_to(by=50) == [HUB]


def test_a_notice_below_a_later_outage_says_so_and_nobody_is_counted_twice():
    day = Day(nodes=isp(subscribers=20), call_feed=False).cut("r0-h0-c0", 60).cut("r0-h0", 90).play(300)
    [notice] = [each for each in day.open_at(300, Notice) if each.node == "r0-h0-c0"]
    assert "r0-h0 above it is out too" in notice.reason.lower()
    minutes = sum(each.subscriber_minutes for each in day.engine.take_outages(and_open=True))
    assert minutes == pytest.approx(20 * 30 + 100 * 210, rel=0.01)


def test_a_job_for_several_grows_when_their_parent_goes_dark():
    day = Day(nodes=isp(cabinets=6, subscribers=600))
    for name in day.below("r0-h0")[1:4]:
        day.cut(name, 60).callers(name, 60, 200)
    [job] = day.cut("r0-h0", 120).play(200).jobs()
    assert (job.node, job.subscribers, day.history(job)[-1].subscribers) == ("r0-h0", 1800, 3600)
    assert day.open_at(200, Notice) == []


def test_loss_that_has_ended_leaves_no_notice_below():
    assert Day(call_feed=False).cut("r0-h0", 60, 120, 0.3).play(200).open_at(141, Notice) == []


def test_a_ups_that_has_yet_to_notice_the_generator_gets_no_second_one():
    day = Day(nodes=isp(subscribers=600)).outcome(HUB, 150.5, "generator_placed")
    for minute in range(60, 155):
        day.add(Power, minute, node=HUB, mains=False, battery_minutes=180 - minute)
    assert [job.job for job in day.mains(HUB, 155, True).play(170).jobs()] == ["generator"]


def test_an_evening_of_congestion_has_one_notice():
    towers = [Node(f"t{i}", "r", 100, "wireless") for i in range(8)]
    day = Day(nodes=[Node("r", role="region"), *towers], hour=17).lose([f"t{i}" for i in range(5)], 120, 300, 0.15)
    assert (len(day.play(340).topics), day.trucks, day.open_at(340)) == (1, [], [])


@pytest.mark.parametrize("is_warned", [False, True])
def test_a_storm_that_no_warning_names_is_said_to_be_a_guess(is_warned):
    day = Day(nodes=isp(hubs=4, cabinets=6))
    for i, name in enumerate(["r0-h0-c0", "r0-h1-c2", "r0-h2-c4", "r0-h3-c0", "r0-h3-c4", "r0-h1-c0"]):
        day.cut(name, 60 + 7 * i)
    day = day.alert("r0", 30, 200) if is_warned else day
    told = [each.reason for each in day.play(120).decisions if getattr(each, "topic", "") == "storm"]
    assert told and any("looks like a storm" in reason for reason in told) != is_warned
