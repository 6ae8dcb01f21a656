"""In Chromium: crews' jobs, holds, shared causes, rings, and evidence other than pings."""

import re

from playwright.sync_api import expect

from tests.console.pages import act, figure, go, press, region
from tests.console.scene import streets


def darken(isp, *nodes):
    """One after the other, so that they seem to have no shared cause."""
    for node in nodes:
        isp.dark.add(node)
        isp.play(25)
    return isp.play(60)


def test_the_overview_leads_with_the_queue_and_says_where_the_crews_are(stage, visit):
    isp = stage(streets(8), tables="[crews]\non_duty = 1\njob_minutes = 240").play(10)
    page = visit(darken(isp, "street-0", "street-1"))
    expect(region(page, "Jobs")).to_contain_text("1 crew on duty, none out")
    expect(region(page, "Now").locator("h3 a")).to_have_text(["street-0"])
    expect(region(page, "Scheduled")).to_contain_text(re.compile(r"street-1.*Starts \d\d:\d\d"))
    expect(region(page, "Network").get_by_role("link", name="street-1: job scheduled")).to_be_visible()
    expect(figure(page, "Open dispatches")).to_contain_text("1 not acknowledged, 1 scheduled")
    press(page, "Acknowledge: street-0")
    expect(region(page, "Jobs")).to_contain_text(re.compile(r"1 crew on duty, 1 out:street-0 until \d\d:\d\d"))
    act(page, "Start now: street-1", "Start all the same")
    expect(region(page, "Taken on")).to_contain_text(re.compile(r"street-1.*Crew out until \d\d:\d\d"))
    expect(region(page, "Scheduled")).to_have_count(0)


def test_an_outcome_can_be_corrected_its_hold_lifted_and_a_truck_sent(stage, visit):
    isp = stage(streets(6)).play(10)
    page = visit(darken(isp, "street-0"), "node?node=street-0")
    for action, confirm, result, words in (
        ("Close…", "Close dispatch", "Upstream", "upstream"),
        ("Correct the outcome…", "Report", "No fault found", "no fault found"),
    ):
        press(page, f"{action}: street-0")
        page.get_by_label(result).check()
        press(page, confirm)
        expect(region(page, "Verdict")).to_contain_text(f"A crew reported at 12:34: {words}.")
    go(page, "maintenance")
    expect(region(page, "Holds")).to_contain_text("street-0Held after a crew's report17 Mar 12:34")
    act(page, "Lift…: street-0", "Lift the hold")
    expect(region(page, "Holds")).not_to_contain_text("street-0")

    go(page, "node?node=street-1")
    press(page, "Send a truck now…: street-1")
    press(page, "Send the truck")
    expect(region(page, "Verdict")).to_contain_text(re.compile("Why a truck was sent.*Sent by noc"))


def test_a_shared_cause_is_one_card_with_its_members(stage, visit):
    isp = stage(streets(40), tables="[dispatch]\nthreshold = 0.99").play(30)
    isp.dark = {f"street-{i}" for i in range(16)}
    page = visit(isp.play(15))
    shared = region(page, "Notices").locator("article")
    expect(shared).to_contain_text(re.compile("Many failed together.*16 nodes.*No truck yet"))
    shared.get_by_text("4 more", exact=True).click()
    page.locator(".view").evaluate("view => view.classList.add('old')")
    page.wait_for_selector(".view:not(.old)")
    expect(shared.locator(".members a:visible")).to_have_count(16)
    expect(region(page, "No truck yet").get_by_role("listitem")).to_have_count(0)
    shared.get_by_role("link", name="street-15").click()
    expect(region(page, "Also open")).to_contain_text("Many failed together")


def test_a_ring_shows_the_span_that_is_down_with_its_job_and_its_hold(stage, visit):
    rows = [{"node": "core"}, {"node": "east", "parent": "core"}, {"node": "west", "parent": "core"}]
    isp = stage([*rows, {"node": "far", "parent": "east", "backup": "west", "subscribers": 20_000}]).play(10)
    page = visit(isp, "network")
    expect(region(page, "Rings").get_by_role("link")).to_have_text(["core", "east", "far", "west", "core"])
    expect(region(page, "Rings").locator(".down")).to_have_count(0)
    isp.play(240, lambda _: [{"type": "link", "node": "far", "to": "east", "up": False}])
    for place in ("node?node=west", ""):
        go(page, place)
        expect(region(page, "Rings").locator(".down")).to_have_accessible_name("east to far: down")
    expect(page.locator("main")).not_to_contain_text("No truck is needed")
    expect(region(page, "Now").locator("h3")).to_contain_text("↔")

    region(page, "Now").get_by_role("button", name="Close…").click()
    page.get_by_label("No fault found").check()
    press(page, "Close dispatch")
    expect(region(page, "Now")).to_have_count(0)
    go(page, "maintenance")
    expect(region(page, "Holds")).to_contain_text("↔")
    region(page, "Holds").get_by_role("button", name="Lift").click()
    press(page, "Lift the hold")
    expect(region(page, "Holds")).not_to_contain_text("↔")


def test_a_nodes_page_plots_all_that_it_reports(stage, visit):
    def readings(online, dbm, mains):
        return lambda _: [
            {"type": "presence", "node": "street-0", "online": online, "unpowered": 480 - online},
            {"type": "level", "node": "street-0", "dbm": dbm},
            {"type": "power", "node": "street-0", "mains": mains, "battery_minutes": 200},
        ]

    isp = stage(streets(3)).play(60, readings(480, -21.5, True))
    page = visit(isp, "node?node=street-0")
    expect(page.locator("header.title")).to_contain_text("480 online")
    isp.play(20, readings(30, -24.5, False))
    go(page, "node?node=street-0")
    expect(page.locator("header.title")).to_contain_text("Subscribers offline")
    plot = page.locator(".u-over").first
    plot.hover(position={"x": plot.bounding_box()["width"] - 5, "y": 40})
    for words in ("Subscribers online30", "Dying gasps450", "dBm-24.5", "Mainslost", "Battery minutes"):
        expect(region(page, "Beliefs over time")).to_contain_text(words)

    isp.post([{"type": "call", "time": isp.now + 30, "node": "street-0", "caller": i} for i in range(3)])
    go(page, "node?node=street-0")
    plotted = page.locator("time-chart").first.evaluate("chart => chart.spec.series[2].values.at(-1)")
    assert figure(page, "Threshold").locator("strong").inner_text().strip("<>%") == str(
        min(99, max(1, round(100 * plotted)))
    )


def test_a_nodes_page_says_which_source_it_distrusts(stage, visit):
    def online(_):
        return [{"type": "presence", "node": "street-0", "online": 480}]

    isp = stage(streets(3)).play(60, online)
    isp.dark.add("street-0")
    page = visit(isp.play(40, online), "node?node=street-0")
    expect(region(page, "Verdict")).to_contain_text("Not trusting its pings")


def test_a_late_call_is_drawn_when_it_was_made(stage):
    isp = stage(streets(3)).play(30)
    isp.tell("call", node="street-0", time=isp.now - 330)
    history = isp.play(2).read("history", node="street-0")
    assert history["time"][history["callers"].index(1)] == isp.now - 120 - 300


def test_a_need_that_has_risen_asks_to_be_acknowledged_again(stage, visit):
    def calls(count):
        return lambda time: [{"type": "call", "id": f"{time}-{i}"} for i in range(count)]

    isp = stage(streets(6), tables="[staffing]\nagents = 1").play(30).play(20, calls(3))
    page = visit(isp)
    staffing = page.locator("article.staffing")
    press(staffing, "Acknowledge")
    expect(staffing).to_contain_text("Acknowledged")
    isp.play(20, calls(20))
    go(page, "")
    expect(staffing).not_to_contain_text("Acknowledged")


def test_levels_that_stop_are_a_fault_of_their_feed_only_where_the_node_is_up(stage, visit):
    def levels(*numbers):
        return lambda _: [{"type": "level", "node": f"street-{i}", "dbm": -20} for i in numbers]

    isp = stage(streets(5)).play(30, levels(0, 1, 2, 3, 4))
    isp.dark.add("street-0")
    page = visit(isp.play(30, levels(2, 3, 4)), "system")
    expect(region(page, "Feeds").locator(".patchy")).to_have_text("Levelsstopped at 1 of 5 nodes")
