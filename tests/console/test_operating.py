"""In Chromium: each of an operator's jobs can be done, and none does more than was meant."""

import re

from playwright.sync_api import expect

from tests.console.pages import act, go, press, region
from tests.console.scene import TOKEN, streets
from tests.service.rig import until


def windows(isp):
    return [(each["node"], each["start"][11:16], each["end"][11:16]) for each in isp.read("maintenance")["items"]]


def test_any_window_can_be_changed_and_cancelled(stage, visit):
    isp = stage(streets(3)).play(1)
    for node, name in (("street-0", {"id": "ticket 7"}), ("street-1", {}), ("street-2", {})):
        isp.tell("schedule", node=node, start=isp.now + 3600, end=isp.now + 7200, title="New cards", **name)
    page = visit(isp, "maintenance")
    for node in ("street-0", "street-1"):
        press(page, f"Change…: {node}")
        page.get_by_label("Start").fill("2026-03-16T15:30")
        expect(page.get_by_label("End (")).to_have_value("2026-03-16T16:30")
        press(page, "Save")
        expect(page.get_by_role("status")).to_have_text(f"Maintenance at {node} from 15:30 to 16:30")
    assert sorted(windows(isp)) == [
        ("street-0", "14:30", "15:30"),
        ("street-1", "14:30", "15:30"),
        ("street-2", "11:00", "12:00"),
    ]
    press(page, "Cancel…: street-2")
    expect(page.get_by_role("dialog")).to_contain_text("“New cards” from 12:00 to 13:00 goes.")
    press(page, "Cancel the window")
    expect(region(page, "Maintenance")).not_to_contain_text("street-2")


def test_a_calendars_window_stays_cancelled_until_the_calendar_changes_it(stage, visit, tmp_path):
    def entry(name, end):
        times = f"DTSTART:20260316T120000Z\nDTEND:20260316T{end}0000Z"
        return f"BEGIN:VEVENT\nUID:{name}\nSUMMARY:Work at {name}\n{times}\nEND:VEVENT\n"

    def publish(*entries):
        (tmp_path / "work.ics").write_text(f"BEGIN:VCALENDAR\nVERSION:2.0\n{''.join(entries)}END:VCALENDAR\n")

    publish(entry("street-0", 14))
    isp = stage(streets(2), tables='[[feeds]]\nname = "work"\npath = "work.ics"').play(1)
    page = visit(isp, "maintenance")
    press(page, "Cancel…: street-0")
    press(page, "Cancel the window")
    expect(region(page, "Maintenance")).to_contain_text("No maintenance is scheduled")
    publish(entry("street-0", 14), entry("street-1", 14))
    isp.reload()
    assert until(lambda: windows(isp)) == [("street-1", "12:00", "14:00")]
    publish(entry("street-0", 15), entry("street-1", 14))
    isp.reload()
    until(lambda: ("street-0", "12:00", "15:00") in windows(isp))


def test_the_form_refuses_a_window_that_cannot_be_meant(isp, visit):
    page = visit(isp, "node?node=oak")
    press(page, "Maintenance…: oak")
    for start, end, cause in (
        ("2026-03-16T15:00", "2026-03-16T15:00", "The window ends when it starts."),
        ("2027-03-16T15:00", "2027-03-16T17:00", "check the year"),
        ("2025-03-16T15:00", "2025-03-16T17:00", "has already passed"),
    ):
        page.get_by_label("Start").fill(start)
        page.get_by_label("End (").fill(end)
        press(page, "Enter window")
        expect(page.get_by_role("dialog")).to_contain_text(cause)
    page.get_by_label("Node", exact=True).fill(" ")
    press(page, "Enter window")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text("Node is empty.")


def test_no_mute_is_shortened_unawares(stage, visit):
    isp = stage(streets(3)).play(1)
    for i in range(3):
        isp.tell("mute", node=f"street-{i}", until=isp.now + 86_400 + i)
    page = visit(isp, "maintenance")
    act(page, "Unmute…: street-0", "Unmute")

    press(page, "Mute a node…")
    page.get_by_label("Node", exact=True).fill("STREET-1")
    press(page, "Mute")
    expect(page.get_by_role("dialog")).to_contain_text("already muted until 2026-03-17 11:00")
    press(page, "Back")
    press(page, "Change…: street-1")
    page.get_by_label("Until").fill("2026-03-16T14:00")
    press(page, "Mute")
    expect(page.get_by_role("status")).to_have_text("Muted street-1 until 14:00")
    assert [mute["node"] for mute in isp.read("mutes")["items"]] == ["street-1", "street-2"]


def test_a_crews_answer_counts_though_the_dispatch_resolved_while_the_form_was_open(stage, visit):
    isp = stage(streets(4)).play(10)
    isp.dark.add("street-0")
    page = visit(isp.play(90))
    press(page, "Close…: street-0")
    expect(page.get_by_role("dialog")).to_contain_text("held for up to 24 h")
    page.get_by_label("Repaired").check()
    isp.dark.clear()
    assert isp.play(60).dispatch("street-0") is None
    press(page, "Close dispatch")
    expect(page.get_by_role("status")).to_have_text("street-0: repaired")
    assert isp.metric("truckroll_events_total", type="outcome") == 1


def test_search_and_forms_find_a_node_by_whatever_is_known_of_it(stage, visit):
    hosts = [f"10.0.2.{number}" for number in (20, 21, 22, 23, 2, 24)]
    rows = [{"node": f"cab-{i}", "hosts": host, "address": "Hafenweg 1"} for i, host in enumerate(hosts)]
    rows.append({"node": "Mühle-Süd", "address": "Rue de l'Église 4, Tromsø"})
    isp = stage(rows, tables='[columns]\ndetails = ["address"]').play(1)
    page = visit(isp, "network?q=10.0.2.2")
    first = region(page, "Search").locator("tbody tr").first
    expect(first).to_contain_text("cab-4host: 10.0.2.2")
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("header.title")).to_contain_text(re.compile("cab-4.*10.0.2.2"))

    go(page, "network?q=TROMSO+muhle+eglise")
    expect(first).to_contain_text("Mühle-Südaddress: Rue de l'Église 4, Tromsø")
    go(page, "maintenance")
    press(page, "Mute a node…")
    page.get_by_label("Node", exact=True).fill("hafenweg 1")
    press(page, "Mute")
    expect(page.get_by_role("dialog")).to_contain_text("fits 6 nodes")
    page.get_by_label("Node", exact=True).fill("10.0.2.2")
    press(page, "Mute")
    expect(page.get_by_role("status")).to_contain_text("Muted cab-4")


def test_each_page_has_its_title_and_back_returns_to_the_same_place(isp, visit):
    page = visit(isp, "network?under=hub-3", viewport={"width": 800, "height": 400})
    expect(page).to_have_title("(4) hub-3 · truckroll")
    link = region(page, "Tree").get_by_role("link", name="spare-20")
    link.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    link.click()
    expect(page).to_have_title("(4) spare-20 · truckroll")
    assert page.evaluate("scrollY") == 0 < scrolled
    press(page, "Mute…: spare-20")
    page.go_back()
    expect(page).to_have_title("(4) hub-3 · truckroll")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert page.evaluate("scrollY") == scrolled


def test_a_late_search_answer_pulls_nobody_away(isp, visit):
    page, late = visit(isp), []
    page.route("**/api/nodes?q=harbour&limit=2", lambda route: late.append(route))
    with page.expect_request("**/api/nodes?q=harbour&limit=2") as asked:
        page.get_by_role("searchbox").fill("harbour")
        page.keyboard.press("Enter")
    go(page, "system")
    late[0].continue_()
    asked.value.response().finished()
    page.evaluate("fetch('api/mutes').then((answer) => answer.json())")
    assert page.url.endswith("#/system")


def test_the_rest_of_a_large_group_can_be_reached(stage, visit):
    isp = stage([{"node": f"home-{i:03}"} for i in range(650)]).play(1)
    page = visit(isp, "network")
    region(page, "Map").get_by_role("link", name="+50").click()
    expect(region(page, "Map").locator("a.tile")).to_have_count(50)
    expect(region(page, "Map").get_by_role("link", name="home-649")).to_be_visible()


def test_a_refused_sign_in_is_told_in_words(isp, browser):
    with browser.new_context(http_credentials={"username": "noc", "password": f"not-{TOKEN}"}) as context:
        page = context.new_page()
        assert page.goto(isp.url).status == 401
        expect(page.locator("body")).to_have_text(re.compile("^Not signed in"))


SPLIT_TIMES = r"""() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), split = [];
  while (walker.nextNode()) for (const found of walker.currentNode.data.matchAll(/\d\d:\d\d/g)) {
    const range = new Range();
    range.setStart(walker.currentNode, found.index);
    range.setEnd(walker.currentNode, found.index + 5);
    if (range.getClientRects().length > 1) split.push(walker.currentNode.data);
  }
  return split;
}"""


def test_on_a_phone_long_names_wrap_and_times_do_not(stage, visit):
    hub, cabinet = "h" * 120, "c" * 120
    rows = [{"node": hub}, {"node": cabinet, "parent": hub, "backup": "d"}, {"node": "d", "parent": hub}]
    isp = stage(rows).play(10)
    isp.dark.add(cabinet)
    isp.play(90)
    isp.tell("schedule", node=hub, start=isp.now + 86_400, end=isp.now + 2 * 86_400, title="t" * 120)
    isp.tell("mute", node=hub, until=isp.now + 86_400)
    page = visit(isp, "system", viewport={"width": 320, "height": 740})
    for place in ("", "incidents", "maintenance", "network", f"network?under={hub}", f"node?node={cabinet}"):
        go(page, place)
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(SPLIT_TIMES)) == (320, []), place


def test_a_generator_job_has_no_odds_and_only_it_is_closed_by_a_generator(stage, visit, truckroll):
    def battery(time):
        return [{"type": "power", "node": "street-0", "mains": False, "battery_minutes": (empty_at - time) / 60}]

    isp = stage(streets(4)).play(10)
    empty_at = isp.now + 3600
    isp.play(40, battery).tell("override", node="street-0", action="send")
    jobs = {job.get("job", "repair"): job["id"] for job in isp.read("decisions") if job["kind"] == "dispatch"}
    status, answer = isp.send(
        "POST", "outcomes", {"node": "street-0", "result": "generator_placed", "decision": jobs["repair"]}
    )
    assert (status, answer["error"]) == (409, "that dispatch is for a repair, which a generator does not close")
    assert truckroll("status", "--config", isp.config).stdout.count("% damage") == 1

    page = visit(isp)
    generator, repair = (page.locator(f"article[data-key='{jobs[job]}']") for job in ("generator", "repair"))
    expect(generator).to_contain_text("The battery lasts until 12:09")
    expect(generator.locator(".gauge")).to_have_count(0)
    expect(repair.locator(".gauge")).to_have_count(1)
    press(repair, "Close…: street-0")
    expect(page.get_by_label("Repaired")).to_be_visible()
    expect(page.get_by_label("Generator placed")).to_have_count(0)
    press(page, "Back")
    press(generator, "Close…: street-0")
    page.get_by_label("Generator placed").check()
    press(page, "Close dispatch")
    expect(page.get_by_role("status")).to_have_text("street-0: generator placed")
    expect(generator).to_have_count(0)
    expect(repair).to_be_visible()


def test_a_nodes_page_gives_the_battery_as_the_reason_for_a_generator(stage, visit):
    isp = stage(streets(4)).play(10)
    isp.tell("power", node="street-0", mains=False, battery_minutes=60)
    verdict = region(visit(isp.play(40), "node?node=street-0"), "Verdict")
    expect(verdict).to_contain_text(re.compile("Why a generator was sent.*The battery lasts until 12:09"))
    expect(verdict).not_to_contain_text("chance of damage")


def test_a_node_that_is_gone_can_be_retired_with_all_below_it(stage, visit):
    isp = stage([*streets(6), {"node": "lane", "parent": "street-0", "subscribers": 40}]).play(30)
    isp.dark = {"street-0", "lane"}
    page = visit(isp.play(180), "node?node=street-0")
    expect(region(page, "Verdict")).to_contain_text("Why a truck was sent")
    press(page, "Retire…: street-0")
    expect(page.get_by_role("dialog")).to_contain_text("as do those of the 1 node below it")
    press(page, "Retire the node")
    expect(page.get_by_role("status")).to_have_text("Retired street-0")
    expect(region(page, "Earlier decisions")).to_contain_text("street-0 has been retired")
    assert isp.play(180).read("summary")["open"]["dispatch"] == 0
    assert isp.send("POST", "retirements", {"node": "nowhere"})[0] == 404
