"""In Chromium: the console agrees with itself, and a form that has stayed open undoes nobody's work.

The tests share one daemon and one page, and each has nodes of its own. A ceiling on the wait sends the trucks.
"""

import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import act, card, figure, fill_in, go, press, refusal, region
from tests.console.scene import Stage, streets
from tests.service.rig import http, until

RING = ("ring-a", "ring-b", "ring-c", "ring-d")
DEEP = [f"distribution-cabinet-{level}" for level in range(12)]
ROWS = [
    *streets(12),
    {"node": "south", "subscribers": 0},
    *({"node": name, "parent": "south", "subscribers": 1450} for name in ("twin-1", "twin-2", "calm-1", "calm-2")),
    {"node": "port", "parent": "south", "subscribers": 50, "hosts": "olt9:gpon0/1/3 192.0.2.9/24"},
    {"node": "tower", "parent": "south", "subscribers": 5},
    {"node": "old-name", "parent": "south", "hosts": "192.0.2.77", "circuits": "CIRCUIT-77"},
    {"node": "core", "subscribers": 0},
    *(
        {"node": name, "parent": above, "subscribers": 700}
        for above, name in zip(("core", *RING), RING[:3], strict=False)
    ),
    {"node": "ring-d", "parent": "ring-c", "backup": "core", "subscribers": 700},
    *({"node": name, "parent": above} for above, name in zip(("south", *DEEP), DEEP, strict=False)),
]
TABLES = """
[dispatch]
threshold = 0.999
max_wait_minutes = { 400 = 30 }
[crews]
on_duty = 1
on_call = 1
call_out_cost = 1e9
remind_minutes = 5
[staffing]
agents = 1
shift_hours = 12
[[feeds]]
name = "work"
path = "work.ics"
"""


def calendar(*entries):
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{''.join(entries)}END:VCALENDAR\n"


def entry(title, more="", start="20260318T120000Z"):
    return f"BEGIN:VEVENT\nUID:{title}\nSUMMARY:{title}\nDTSTART:{start}\nDTEND:20260318T140000Z\n{more}END:VEVENT\n"


@pytest.fixture(scope="module")
def isp(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("agreement")).joinpath("work.ics").write_text(calendar())
    with Stage(folder, [dict(row) for row in ROWS], tables=TABLES) as daemon:
        daemon.silent.add("port")
        yield daemon.play(60, lambda _: [{"type": "presence", "node": "port", "online": 50}])


@pytest.fixture(scope="module")
def page(isp, lasting_visit):
    return lasting_visit(isp, viewport={"width": 1920, "height": 1080})


def windows(isp, node):
    return [each for each in isp.read("maintenance")["items"] if each["node"] == node]


def colleague(isp, method, path, body=None):
    assert isp.send(method, path, body and body | {"by": "Ben"})[0] == 200


def test_a_healthy_network_blames_no_faults_for_its_calls(page):
    expect(region(page, "Calls per half hour")).not_to_contain_text("fault")


def test_a_form_that_has_stayed_open_is_told_what_has_changed(isp, page):
    work = {"node": "calm-1", "id": "w", "start": "2026-03-17T01:00:00", "end": "2026-03-17T03:00:00"}
    colleague(isp, "POST", "maintenance", work)
    colleague(isp, "POST", "mutes", {"node": "calm-2", "until": "2026-03-17T08:00:00"})
    for form, confirm, change, words in (
        ("Change…: calm-1", "Save", ("POST", "maintenance", work | {"end": "2026-03-17T05:00:00"}), "Ben set .* 05:00"),
        ("Change…: calm-1", "Save", ("DELETE", "maintenance?id=w&by=Ben"), "Ben cancelled the maintenance at calm-1"),
        ("Change…: calm-2", "Mute", ("POST", "mutes", {"node": "calm-2", "until": "2026-03-17T09:00:00"}), "Ben muted"),
        ("Change…: calm-2", "Mute", ("DELETE", "mutes?node=calm-2&by=Ben"), "Ben lifted the mute on calm-2"),
    ):
        go(page, "maintenance")
        press(page, form)
        colleague(isp, *change)
        fill_in(page, confirm)
        expect(refusal(page)).to_have_text(re.compile(f"Meanwhile, at 11:59 CET, {words}"))
    assert (windows(isp, "calm-1"), isp.read("mutes")["total"]) == ([], 0)


def test_so_is_a_form_that_changes_nothing_on_the_screen(isp, page):
    def refused(form, confirm, change, words, choose=None):
        go(page, "node?node=street-11")
        press(page, f"{form}…: street-11")
        colleague(isp, *change)
        fill_in(page, confirm, choose)
        expect(refusal(page)).to_contain_text(f"Ben {words}")

    at, soon = {"node": "street-11"}, "2026-03-16T12:01:00"
    refused("Retire", "Retire the node", ("POST", "dispatches", at), "sent a truck")
    colleague(isp, "POST", "outcomes", at | {"result": "no_fault"})
    refused("Lift", "Lift the hold", ("DELETE", "holds?node=street-11&by=Ben"), "lifted the hold")
    refused("Report an outcome", "Report", ("POST", "outcomes", at | {"result": "repaired"}), "reported", "Upstream")
    refused("Mute", "Mute", ("POST", "mutes", at | {"until": soon}), "muted street-11")
    colleague(isp, "DELETE", "mutes?node=street-11")


def test_the_forms_say_what_a_window_or_an_unmute_will_not_do(isp, page):
    for node, until_ in (("south", "2026-03-17T09:00:00"), ("calm-1", "2026-03-17T08:00:00")):
        colleague(isp, "POST", "mutes", {"node": node, "until": until_})
    go(page, "maintenance")
    act(page, "Unmute…: calm-1", "Unmute")
    expect(page.get_by_role("status")).to_contain_text("calm-1 stays muted through south, until 17 Mar 09:00")
    colleague(isp, "DELETE", "mutes?node=south")

    press(page, "Enter a window…")
    form = page.get_by_role("dialog")
    form.get_by_label("Start").fill("2026-03-29T01:00")  # the clocks go forward at two
    expect(form.get_by_label("End (")).to_have_value("2026-03-29T04:00")
    expect(form).to_contain_text("It lasts 2 h.")
    form.get_by_label("Start").fill("2026-03-16T11:00")
    form.get_by_label("End (").fill("2026-03-20T11:00")
    expect(form).to_contain_text("over 72 hours holds no truck")
    fill_in(page, "Enter window", node="calm-2")
    expect(region(page, "Maintenance")).to_contain_text(
        re.compile("calm-2noc, 11:59.*Over 72 hours, so it holds no truck")
    )
    expect(region(page, "Maintenance")).not_to_contain_text("In force")


def test_a_calendar_undoes_no_change_by_repeating_itself_and_follows_a_renamed_node(isp, page):
    def post(*entries):
        assert http(f"{isp.url}/api/events", calendar(*entries).encode(), isp.headers).status == 200

    entries = [entry("Work at calm-1"), entry("Work at tower"), entry("Work at old-name"), entry("Work on CIRCUIT-77")]
    post(*entries)
    go(page, "maintenance")
    expect(region(page, "Maintenance")).to_contain_text("Work at towerA calendar")
    act(page, "Cancel…: tower", "Cancel the window")
    act(page, "Change…: calm-1", "Save", end="2026-03-18T20:00")
    post(*entries)
    assert (windows(isp, "tower"), windows(isp, "calm-1")[0]["end"]) == ([], "2026-03-18T19:00:00Z")
    sources = [(each["action"], each["source"]) for each in isp.read("audit", node="tower")]
    assert sources == [("cancel", "person"), ("window", "calendar")]

    next(row for row in isp.rows if row["node"] == "old-name")["node"] = "new-name"
    isp.write_table()
    (isp.folder / "work.ics").write_text(calendar(entry("Work at calm-2"), entry("Work at tower", start="soon")))
    isp.reload()
    assert len(windows(isp, "new-name")) == 2
    post(*(entry(title, "STATUS:CANCELLED\nSEQUENCE:1\n") for title in ("Work at old-name", "Work on CIRCUIT-77")))
    assert windows(isp, "new-name") == []


def test_what_did_not_count_has_its_source_time_and_cause(isp, page):
    until(lambda: isp.read("refusals")["total"])
    for _ in range(3):
        isp.play(1).post([{"type": "ping", "time": isp.now, "node": "calm-l", "sent": 1, "lost": 0}])
    go(page, "system")
    expect(region(page, "Feeds").locator(".failing", has_text="work")).to_contain_text("cannot be read")
    refused = region(page, "Events that did not count")
    expect(refused).to_contain_text("12:02httpUnknown node: ping for 'calm-l'")
    expect(refused).to_contain_text(re.compile("feedInvalid: feed work, calendar entry 'Work at tower'"))
    expect(region(page, "Names that matched no node")).to_contain_text("calm-l")
    isp.play(20)
    go(page, "system")
    expect(region(page, "Names that matched no node")).not_to_contain_text("calm-l")


def test_a_counted_port_and_a_site_on_battery_show_what_they_report(isp, page):
    reports = [
        {"type": "presence", "node": "port", "online": 30},
        {"type": "power", "node": "tower", "mains": False, "battery_minutes": 600},
    ]
    isp.play(1, lambda _: [reports[0] | {"online": 50}]).play(12, lambda _: reports)
    page.get_by_role("searchbox").fill("olt9:gpon0/1/3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("port")
    plots = region(page, "Beliefs over time")
    expect(plots).not_to_contain_text(re.compile("Packets lost|usually loses"))
    online = plots.get_by_role("group", name="Subscribers online").evaluate("chart => chart.spec.series[0].values")
    assert (online[-15], online[-1]) == (50, 30)
    go(page, "node?node=tower")
    expect(region(page, "Verdict")).to_contain_text(re.compile("mains.*battery|battery.*mains"))
    isp.play(1, lambda _: [reports[0] | {"online": 50}, reports[1] | {"mains": True}])


def test_siblings_that_fail_together_are_counted_and_their_return_shows(isp, page):
    isp.dark = {"twin-1", "twin-2"}
    isp.play(20)
    go(page, "")
    expect(figure(page, "Subscribers dark").locator("strong")).to_have_text("2,900")
    expect(region(page, "No truck yet")).to_contain_text("2 nodes failed together")
    expect(region(page, "Jobs")).to_contain_text("2 nodes in trouble with no truck")
    isp.play(15).dark = set()
    isp.play(3)
    go(page, "")
    expect(region(page, "Jobs")).to_contain_text(re.compile(r"Seen back since \d\d:\d\d"))
    isp.play(30)
    go(page, "")
    expect(figure(page, "Nodes in trouble").locator("strong")).to_have_text("0")
    expect(page.locator("main")).not_to_contain_text(re.compile("[1-9] nodes? in trouble"))


def test_a_job_keeps_its_figures_when_it_is_taken_and_says_which_crew_it_needs(isp, page):
    isp.dark = {"street-0"}
    isp.play(70)
    go(page, "")
    job = card(page, "street-0").and_(page.locator(".dispatch"))
    expect(job).to_contain_text(re.compile(r"\d reminders sent"))
    before = job.locator(".cost, .gauge").all_inner_texts()
    isp.post([{"type": "call", "time": isp.now + 30}])
    press(job, "Acknowledge: street-0")
    expect(job).to_contain_text("Acknowledged by noc")
    assert job.locator(".cost, .gauge").all_inner_texts() == before

    for node in ("street-1", "street-2"):
        isp.dark.add(node)
        isp.play(35)
    for node, warning in (("street-1", "waking a crew on call"), ("street-2", "No crew is free")):
        go(page, "")
        press(page, f"Start now: {node}")
        expect(page.get_by_role("dialog")).to_contain_text(warning)
        fill_in(page, "Start all the same")
        expect(region(page, "Taken on")).to_contain_text(node)


def test_a_broken_ring_names_its_spans_and_who_hangs_on_one(isp, page):
    def cut(*spans):
        return lambda _: [{"type": "link", "node": node, "to": to, "up": False} for node, to in spans]

    first, second = ("ring-a", "ring-b"), ("ring-c", "ring-d")
    isp.play(5, cut(first))
    go(page, "")
    expect(region(page, "Rings")).to_contain_text("2,800 subscribers now hang on one span, at ring-a, ring-b, ring-c")
    assert region(page, "Rings").bounding_box()["y"] < region(page, "Network").bounding_box()["y"]

    isp.dark |= {"ring-b", "ring-c"}
    isp.play(35, cut(first, second))
    go(page, "node?node=ring-b")
    expect(region(page, "Most probable cause").get_by_role("listitem").first).to_contain_text("ring-c ↔ ring-d")
    expect(region(page, "Outages")).to_contain_text("From above, at ring-c ↔ ring-d")
    go(page, "node?node=ring-d")
    expect(region(page, "Verdict")).to_contain_text("to the span ring-c ↔ ring-d")
    expect(region(page, "Verdict")).not_to_contain_text(re.compile("dispatch ended|no truck", re.IGNORECASE))
    expect(region(page, "Outages")).to_contain_text("It kept its service")
    isp.tell("acknowledge", decision=isp.read("decisions", node="ring-c", kind="dispatch")[0]["id"])
    go(page, "")
    expect(page.locator(".crews")).to_contain_text("ring-c ↔ ring-d until")

    go(page, "node?node=ring-d")
    act(page, "Close…: ring-c ↔ ring-d", "Close dispatch", "No fault found")
    act(page, "Correct the outcome…: ring-c ↔ ring-d", "Report", "Repaired")
    expect(region(page, "Verdict")).to_contain_text(re.compile("A crew at ring-c ↔ ring-d reported at .*: repaired"))
    assert isp.read("outages", node="ring-b")[0]["cause"] == "damage"


def test_the_wall_has_room_for_eight_jobs_and_puts_trouble_first(isp, page):
    for number in range(3, 3 + 8 - isp.read("summary")["open"]["dispatch"]):
        isp.tell("override", node=f"street-{number}", action="send")
    go(page, "")
    jobs = region(page, "Jobs")
    expect(jobs.locator("article")).to_have_count(8)
    expect(jobs).to_contain_text(re.compile("Wake the crew on call|No crew is free in time"))
    assert jobs.evaluate("panel => panel.scrollHeight - panel.clientHeight") == 0
    expect(jobs.locator("article").last).to_be_in_viewport(ratio=1)
    heads = region(page, "Network").locator(".head b").all_inner_texts()
    assert heads.index("ring-c") < heads.index("south")


def test_staffing_has_one_basis_and_its_bars_keep_their_width(isp, page):
    isp.play(20, lambda time: [{"type": "call", "id": f"{time}-{i}"} for i in range(12)]).play(12)
    summary = isp.read("summary")
    told, calls = summary["staffing"]["decision"], region(page, "Calls per half hour")
    go(page, "")
    expect(calls).to_contain_text("The need has eased since")
    expect(calls).to_contain_text(
        re.compile(f"{told['agents']} agents needed.* {told['expected_calls']:.0f} calls exp")
    )
    expect(figure(page, "Agents needed").locator("strong")).to_have_text(str(told["agents"]))
    drawn = calls.get_by_role("group").evaluate("chart => chart.spec.series[1].values.filter(Boolean)")
    asked = [hour["agents"] for hour in told["hours"] if hour["start"] >= summary["calls"]["hours"][0]["start"]]
    last = drawn[len(asked) - 13]  # the chart's twelve hours may reach past those of the decision
    assert (drawn[0], 2 * last) == pytest.approx((told["expected_calls"], told["hours"][-1]["expected_calls"]))
    hours = [int(text.lstrip("▲")) for text in calls.locator(".shift b").all_inner_texts()]
    assert (len(hours), hours[: len(asked)]) == (12, asked)
    isp.play(31 - isp.minute % 30)
    go(page, "")
    assert region(page, "Calls per half hour").locator("canvas").evaluate(WIDEST_BAR) >= 10


# The longest run of well-filled pixels, just above the axis.
WIDEST_BAR = """(canvas) => {
  const row = canvas.getContext("2d").getImageData(0, canvas.height - 32, canvas.width / 2, 1).data;
  const filled = Array.from({ length: row.length / 4 }, (_, x) => (row[4 * x + 3] > 150 ? "#" : " ")).join("");
  return Math.max(...filled.split(" ").map((run) => run.length));
}"""


def test_on_a_phone_deep_names_stay_readable(page):
    page.set_viewport_size({"width": 360, "height": 740})
    go(page, "")
    expect(page.get_by_role("list", name="Agents needed / on the roster").locator("li:visible")).to_have_count(12)
    go(page, f"network?under=south&flip={'%0A'.join(DEEP)}")
    assert region(page, "Tree").get_by_role("link", name=DEEP[-1], exact=True).bounding_box()["height"] < 60
    for place in ("log", "reports"):
        go(page, place)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place


def test_with_no_sign_in_the_console_asks_for_a_name_once(isp, visit):
    page = visit(isp, "node?node=calm-1", name=None)
    act(page, "Mute…: calm-1", "Mute", by="Cy")
    page.reload()
    act(page, "Unmute…: calm-1", "Unmute")
    assert [(each["action"], each["by"]) for each in isp.read("audit", limit=2)] == [("unmute", "Cy"), ("mute", "Cy")]


def test_nodes_that_never_report_leave_room_for_a_real_faults_plot(stage, visit):
    rows = [*streets(3), *({"node": f"unheard-{i}", "parent": "north"} for i in range(4950))]
    isp = stage(rows, tables="[dispatch]\nthreshold = 1e-7")  # so that their drift counts at once, and not in days
    isp.silent = {row["node"] for row in rows[4:]}
    isp.play(5).dark = {"street-0"}
    page = visit(isp.play(56), "node?node=street-0")
    losses = page.get_by_role("group", name="Packets lost").evaluate("chart => chart.spec.series[0].values")
    assert losses.count(1) == 55
