"""The console in Chromium, against the real daemon."""

import json
import re
import shlex
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.console.pages import act, card, go, press, region
from tests.console.scene import BY_COST, COLUMNS, MARKUP, NAMES, NODES, NOW, TOKEN, dark
from tests.service.rig import http, pings

MARKED_UP_NODE = f"node?{urlencode({'node': MARKUP})}"
VIEWS = ["", "incidents", "network", "network?q=spare", "maintenance", "system", "node?node=hub-2", MARKED_UP_NODE]


@pytest.fixture(scope="module")
def lasting_page(isp, lasting_visit):
    return lasting_visit(isp)


@pytest.fixture
def look_at(lasting_page):
    """For tests that change nothing. They share a page, since opening one costs more than most of them do."""

    def at(place=""):
        go(lasting_page, place)
        return lasting_page

    return at


def test_every_action_takes_effect_and_survives_a_crash(new_isp, visit):
    isp = new_isp.break_down()
    page, colleague = visit(isp), visit(isp)

    press(page, "Acknowledge: harbour")
    expect(card(page, "harbour")).to_contain_text("Acknowledged")
    expect(card(colleague, "harbour")).to_contain_text("Acknowledged")
    colleague.close()

    closed = isp.dispatch("elm")["id"]
    press(page, "Close…: elm")
    page.get_by_label("No fault found").check()
    press(page, "Close dispatch")
    expect(card(page, "elm")).to_have_count(0)

    go(page, "node?node=oak")
    press(page, "Report an outcome…: oak")
    page.get_by_label("Repaired").check()
    press(page, "Report")
    expect(page.get_by_role("status")).to_have_text("oak: repaired")

    for node in ("flicker", "hub-3"):
        go(page, f"node?node={node}")
        press(page, f"Mute…: {node}")
        page.get_by_label("Until (Europe/Berlin)").fill("2026-03-17T08:00")
        press(page, "Mute")
        expect(region(page, "Holds")).to_contain_text(re.compile(f"{node}Muted.*17 Mar 08:00"))
    go(page, "node?node=spare-03")
    act(page, "Unmute…: hub-3", "Unmute")
    expect(region(page, "Holds")).to_have_count(0)

    go(page, "maintenance")
    for node in ("oak", "hub-3"):
        press(page, "Enter a window…")
        page.get_by_label("Node", exact=True).fill(node)
        page.get_by_label("Start").fill("2026-03-16T13:00")
        page.get_by_label("End").fill("2026-03-16T18:30")
        page.get_by_label("Title").fill(f"New cards at {node}")
        press(page, "Enter window")
        expect(region(page, "Maintenance")).to_contain_text(f"New cards at {node}")
    press(page, "Cancel…: hub-3")
    press(page, "Cancel the window")
    expect(region(page, "Maintenance")).not_to_contain_text("hub-3")

    isp.kill()
    expect(page.get_by_role("alert")).to_contain_text("Lost the daemon.")
    press(page, "Unmute…: flicker")
    press(page, "Unmute")
    expect(page.get_by_role("dialog")).to_contain_text("The daemon does not answer")
    press(page, "Back")
    isp.start()
    expect(page.locator("#pulse")).to_contain_text("Live")
    expect(page.locator("#banners")).to_be_empty()

    [window] = isp.read("maintenance")["items"]
    assert (window["node"], window["start"], window["end"]) == ("oak", "2026-03-16T12:00:00Z", "2026-03-16T17:30:00Z")
    assert isp.read("mutes")["items"] == [{"node": "flicker", "until": "2026-03-17T07:00:00Z"}]
    assert "no fault" in isp.read(f"decisions/{closed}")[-1]["reason"]
    assert isp.metric("truckroll_events_total", type="outcome") == 2
    deeds = ["acknowledge", "close", "report", "mute", "mute", "unmute", "window", "window", "cancel"]
    assert [(each["action"], each["by"]) for each in isp.read("audit")][::-1] == [(deed, "noc") for deed in deeds]
    go(page, "")
    expect(card(page, "harbour")).to_contain_text("Acknowledged")

    isp.post(pings(NOW + 60, 240, lambda node, _: dark(node, 1000), NAMES))
    assert isp.dispatch("flicker") is None
    go(page, "node?node=flicker")
    act(page, "Unmute…: flicker", "Unmute")
    expect(region(page, "Holds")).to_have_count(0)
    isp.post(pings(NOW + 60 * 241, 2, lambda node, _: dark(node, 1000), NAMES))
    expect(region(page, "Verdict")).to_contain_text("Why a truck was sent")


def test_with_no_data_it_gives_a_command_that_works(stage, visit):
    page = visit(stage([dict(zip(COLUMNS, row, strict=True)) for row in NODES]))
    expect(page.get_by_role("heading", name="No events yet")).to_be_visible()
    words = shlex.split(page.locator("pre").first.inner_text().replace("\\\n", "").replace("$TOKEN", TOKEN))
    _, _, header, url, _, event = words
    for place in VIEWS[1:]:
        go(page, place)
    go(page, "")
    assert http(url, event.encode(), dict([header.split(": ")])).json["accepted"] == 1
    expect(region(page, "Jobs")).to_contain_text("No open jobs")


def test_the_overview_has_it_all_at_a_glance(isp, look_at):
    page = look_at()
    expect(page.locator("article.dispatch h3 a")).to_have_text(BY_COST)
    expect(card(page, "hub-2")).to_contain_text(isp.dispatch("hub-2")["reason"])
    expect(page).to_have_title("(4) Overview · truckroll")
    expect(page.locator("#pulse")).to_contain_text("13:29")
    expect(region(page, "No truck yet").get_by_role("link", name="flicker")).to_be_visible()
    expect(region(page, "Calls per half hour")).to_contain_text("Roster can take")
    health = region(page, "Feeds and receivers")
    for words in ("calendar", "Failing", "1 name with no node", "ghost", "version 1"):
        expect(health).to_contain_text(words)


def test_the_map_tells_states_apart_without_colour(look_at):
    tiles = region(look_at(), "Network")
    shapes = [
        tiles.get_by_role("link", name=f"{node}: {state}").evaluate("tile => tile.innerHTML")
        for node, state in (("harbour", "truck sent"), ("mill", "dark"), ("oak", "healthy"))
    ]
    assert len(set(shapes)) == 3


def test_a_nodes_page_says_why_and_why_not(look_at):
    page = look_at("node?node=hub-2")
    expect(region(page, "Verdict")).to_contain_text("Why a truck was sent")
    expect(region(page, "Most probable cause")).to_contain_text(re.compile("since 11:25.*Damage that has cut it off"))
    expect(region(page, "What moved the belief").get_by_role("row").nth(1)).to_contain_text("Pings▲")
    expect(region(page, "Beliefs over time").locator("canvas")).to_have_count(3)
    plot = page.locator(".u-over").first
    plot.hover(position={"x": plot.bounding_box()["width"] - 5, "y": 40})
    expect(region(page, "Beliefs over time")).to_contain_text(re.compile(r"Threshold\d+%.*Packets lost100%"))

    region(page, "Directly below").get_by_role("link", name="mill").click()
    expect(region(page, "Verdict")).to_contain_text("Why no truck has been sent")
    expect(region(page, "Verdict")).to_contain_text("at hub-2, and a truck has been sent there")
    go(page, "node?node=nowhere")
    expect(page.get_by_role("heading", level=1)).to_have_text("There is no node 'nowhere'")


def test_the_tree_unfolds_and_lists_are_paged(look_at):
    page = look_at("network")
    tree = region(page, "Tree")
    tree.get_by_role("link", name="Nodes below hub-3").click()
    tree.get_by_role("link", name="All 30").click()
    expect(tree).to_contain_text(re.compile(r"1\D25 of 30"))
    tree.get_by_role("link", name="Next").click()
    expect(tree.locator("tbody .name")).to_have_text([f"spare-{number}" for number in range(25, 30)])


def test_the_keyboard_alone_will_do(look_at):
    page = look_at()
    page.get_by_role("link", name="hub-1: healthy").focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("elm")

    page.keyboard.press("/")
    page.keyboard.type("192.0.2.21")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("harbour")

    mute = page.get_by_role("button", name="Mute…: harbour")
    for _ in range(20):
        page.keyboard.press("Tab")
        if mute.evaluate("button => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Mute a node")
    page.keyboard.press("Escape")
    page.locator("main").evaluate("main => main.firstChild.classList.add('old')")
    page.wait_for_selector(".view:not(.old)")
    expect(mute).to_be_focused()


def test_a_refused_form_stays_open_and_names_the_cause(look_at):
    page = look_at("maintenance")
    press(page, "Enter a window…")
    dialog = page.get_by_role("dialog")
    page.get_by_label("Node", exact=True).fill("harb")
    expect(dialog.locator("option")).to_have_attribute("value", "harbour")
    press(page, "Enter window")
    expect(dialog).to_contain_text("There is no node 'harb'.")
    page.get_by_label("Node", exact=True).fill("harbour")
    page.get_by_label("Start").fill("2026-03-20T10:00")
    page.get_by_label("End").fill("2026-03-19T10:00")
    press(page, "Enter window")
    expect(dialog).to_contain_text("The window ends before it starts.")


def test_outside_text_stays_text_and_every_view_fits_a_phone(isp, visit):
    page = visit(isp, VIEWS[-1], viewport={"width": 360, "height": 740})
    for place in VIEWS:
        go(page, place)
        if place not in ("network", "network?q=spare", "node?node=hub-2"):
            expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place


CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
  const worded = [...document.querySelectorAll("body *")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.data?.trim()));
  const ratios = worded.map((e) => luminance(behind(e)) / luminance([getComputedStyle(e).color]));
  return [worded.length, worded.filter((_, i) => ratios[i] < 4.5 && ratios[i] > 1 / 4.5).map((e) => e.outerHTML)];
}"""


def test_both_themes_have_the_contrast_that_wcag_asks_and_the_choice_is_kept(isp, visit):
    page = visit(isp, color_scheme="dark")

    def paper():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    papers = []
    for _ in range(2):
        papers.append(paper())
        for place in ("node?node=hub-2", "network", ""):
            go(page, place)
            checked, too_faint = page.evaluate(CONTRAST)
            assert checked > 30
            assert too_faint == []
        press(page, "Switch between light and dark")
    press(page, "Switch between light and dark")
    page.reload()
    assert papers[0] != papers[1] == paper()


def test_it_says_so_when_its_token_is_refused(isp, visit):
    page = visit(isp)
    page.route("**/api/**", lambda route: route.fulfill(status=401, body=json.dumps({"error": "no"})))
    page.evaluate("location.hash = '#/system'")
    expect(page.get_by_role("alert")).to_contain_text("sign in again")
