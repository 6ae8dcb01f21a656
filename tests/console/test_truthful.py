"""In Chromium: the console gives no false all-clear, and its figures agree."""

import re
import socket

from playwright.sync_api import expect

from tests.console.pages import card, figure, go, press, region
from tests.console.scene import streets
from tests.inputs.samples import calendar
from tests.service.rig import until

ALL_CLEAR = "No truck is needed"


def test_green_is_only_for_a_network_that_is_seen_to_be_well(stage, visit):
    isp = stage(streets(6)).play(30)
    page = visit(isp)
    expect(region(page, "Jobs")).to_contain_text(ALL_CLEAR)

    isp.tell("mute", node="street-0", until=isp.now + 86_400)
    isp.dark.add("street-0")
    isp.play(14)
    go(page, "")
    expect(region(page, "Jobs")).to_contain_text("Not all clear: 1 node in trouble with no truck")

    isp.silent.add("street-0")
    isp.play(30)
    for place in ("incidents", ""):
        go(page, place)
        expect(region(page, "No truck yet")).to_contain_text(re.compile("street-0.*Last seen dark"))
        expect(page.locator("main")).not_to_contain_text(ALL_CLEAR)
    expect(figure(page, "Subscribers dark")).to_contain_text(re.compile("dark500of .* 500 as last seen"))


def test_stopped_pings_show_with_their_present_age(stage, visit):
    isp = stage(streets(9)).play(30)
    isp.silent = {f"street-{i}" for i in range(8)}
    page = visit(isp.play(20))
    pings = region(page, "Feeds and receivers").get_by_role("listitem").filter(has_text="Pings")
    expect(pings).to_have_text("PingsFailing: stopped at 8 of 10 nodes")
    expect(figure(page, "Feeds and receivers")).to_contain_text("1 failing")
    expect(region(page, "Jobs")).to_contain_text("8 nodes out of sight")

    isp.silent |= {"north", "street-8"}
    isp.play(60, lambda _: [{"type": "call"}])
    go(page, "")
    expect(pings).to_contain_text("none for 1 h")
    expect(region(page, "Notices").locator("h3").last).to_contain_text(re.compile(r"since \d\d:\d\d · \d+ (h|min)"))


def test_a_feed_is_green_only_once_it_has_answered_and_a_matched_name_leaves_the_list(stage, visit, tmp_path):
    (tmp_path / "work.ics").write_bytes(calendar())
    with socket.create_server(("127.0.0.1", 0)) as mute_server:
        slow = f'[[feeds]]\nname = "slow"\nurl = "http://127.0.0.1:{mute_server.getsockname()[1]}/"'
        work = '[[feeds]]\nname = "work"\npath = "work.ics"'
        isp = stage(streets(2), tables=f"{work}\n{slow}").play(2)
        isp.post([{"type": "call", "time": isp.now, "node": name} for name in ("new-street", "ghost")])
        page = visit(isp, "system")
        expect(region(page, "Feeds").locator(".ok", has_text="work")).to_have_text("workanswering")
        expect(region(page, "Feeds").locator("li:not(.ok)", has_text="slow")).to_be_visible()
        expect(region(page, "Names that matched no node").locator("code")).to_have_text(["ghost", "new-street"])

        isp.config.write_text(isp.config.read_text().replace(work, "").replace(slow, ""))
        isp.rows.append({"node": "new-street", "parent": "north"})
        isp.write_table()
        isp.reload()
    until(lambda: all(feed["name"] != "slow" for feed in isp.read("summary")["feeds"]))
    go(page, "system")
    expect(region(page, "Feeds")).not_to_contain_text("work")
    expect(region(page, "Names that matched no node").locator("code")).to_have_text(["ghost"])


def test_what_nobody_has_taken_comes_first_and_an_emptied_page_is_not_shown(stage, visit):
    isp = stage(streets(30), tables="[dispatch]\nthreshold = 0.5\nnotice_subscribers = 100000").play(10)
    for i in range(21):  # far enough apart to have no shared cause
        isp.dark.add(f"street-{i}")
        isp.play(25)
    isp.play(120)
    for i in range(6):
        isp.send("POST", f"decisions/{isp.dispatch(f'street-{i}')['id']}/acknowledge")
    page = visit(isp)
    jobs = [each for incident in isp.read("incidents")["items"] for each in incident["decisions"]]
    costs = {each["decision"].get("node"): each.get("cost_per_hour") for each in jobs}
    waiting = sorted((f"street-{i}" for i in range(6, 21)), key=costs.get, reverse=True)
    expect(region(page, "Now").locator("h3 a")).to_have_text(waiting[:8])
    expect(region(page, "Now")).to_contain_text("7 more")
    expect(region(page, "Taken on")).to_contain_text("Taken on · 6")

    go(page, "incidents?open=20")
    expect(region(page, "Open incidents")).to_contain_text(re.compile(r"21\D2\d of"))
    isp.dark -= {"street-18", "street-19", "street-20"}
    isp.play(60)
    go(page, "incidents?open=20")
    expect(region(page, "Open incidents").locator("article.dispatch")).to_have_count(18)
    expect(region(page, "Open incidents").locator("article.dispatch h3 a").first).to_have_text(
        re.compile(r"street-([6-9]|1\d)")
    )


def test_a_nodes_page_dates_its_words_and_owns_up_to_what_it_has_not_kept(stage, visit):
    isp = stage(streets(4)).play(10)
    isp.dark.add("street-0")
    isp.play(120)
    page = visit(isp, "node?node=street-0&hours=12")
    expect(region(page, "Verdict").locator(".said").first).to_contain_text(re.compile(r"^\d\d:\d\d · street-0 dark"))
    expect(region(page, "Beliefs over time")).to_contain_text("There is no record before 11:")

    press(page, "Close…: street-0")
    page.get_by_label("No fault found").check()
    press(page, "Close dispatch")
    expect(region(page, "Verdict")).to_contain_text("Why no further truck is going")
    expect(region(page, "Verdict")).to_contain_text("A crew reported at 13:09: no fault found.")
    go(page, "")
    expect(card(page, "street-0").and_(page.locator(".dispatch"))).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text(ALL_CLEAR)


def test_a_dispatch_that_outlasts_its_node_is_still_shown(stage, visit):
    isp = stage(streets(4)).play(10)
    isp.dark.add("street-0")
    del isp.play(90).rows[1]
    isp.write_table()
    isp.reload()
    assert isp.read("summary")["open"]["dispatch"] == 1
    expect(card(visit(isp), "street-0")).to_be_visible()
