"""A night at a NOC, in Chromium: two operators and a viewer, and what the record says of it afterwards.

The tests share one daemon and tell one story, in order. A ceiling on the wait sends the trucks, so no time here depends
on the model.
"""

import csv
import io
import json
import re
import subprocess
from functools import cache

import argon2
import pytest
from playwright.sync_api import expect

from tests.console.pages import act, button, card, figure, fill_in, go, press, refusal, region
from tests.console.scene import MARKUP, Stage
from tests.service.rig import START, Hook, http, until
from truckroll.settings.sources import CallSettings
from truckroll.topology import Node, Topology
from truckroll.web.subscribers import Table

PASSWORD = "a password of some length"
FORMULA = "=cmd|' /c calc'!A1"
ROWS = [
    {"node": "north", "subscribers": 0},
    {"node": "hub", "parent": "north", "subscribers": 0},
    {"node": "elm", "parent": "hub", "subscribers": 200},
    {"node": "oak", "parent": "hub", "subscribers": 100},
    {"node": FORMULA, "parent": "north", "subscribers": 100},
    {"node": "south", "subscribers": 0},
    {"node": "ash", "parent": "south", "subscribers": 300},
    {"node": "fir", "parent": "south", "subscribers": 300},
    {"node": "yew", "parent": "south", "subscribers": 0},
]
SUBSCRIBERS = "account,phone,node\nAC-007,+49 30 901820,elm\n+SUM(1),,elm\n000123,030 901821,oak\nAC-9,,ash\n"
ROLES = {"Ana": "operator", "Ben": "operator", "Vic": "viewer"}


@pytest.fixture(scope="module")
def hooks():
    with Hook() as webhook, Hook() as slack, Hook() as alertmanager:
        yield webhook, slack, alertmanager


@pytest.fixture(scope="module")
def noc(tmp_path_factory, hooks):
    """In Berlin's time: elm blinks at 11:10, its hub at 11:30, and from 11:50 elm is cut."""
    folder, hashed = tmp_path_factory.mktemp("noc"), argon2.PasswordHasher(1, 8, 1).hash(PASSWORD)
    (folder / "subscribers.csv").write_text(SUBSCRIBERS)
    tables = [
        'user_header = "X-Forwarded-User"',
        "[dispatch]\nthreshold = 0.999\nmax_wait_minutes = { 1 = 15 }",
        '[calls]\nsubscribers = "subscribers.csv"\ncountry = "DE"',
        *(
            f'[[{kind}]]\nurl = "{hook.url}"'
            for kind, hook in zip(("webhooks", "slack", "alertmanagers"), hooks, strict=True)
        ),
        *(f'[[users]]\nname = "{name}"\nrole = "{role}"\npassword_hash = "{hashed}"' for name, role in ROLES.items()),
    ]
    with Stage(folder, ROWS, tables="\n".join(tables)) as isp:
        for calm, dark, minutes in (
            (10, {"elm"}, 2),
            (18, {"hub", "elm", "oak"}, 3),
            (7, {FORMULA}, 1),
            (9, {"elm"}, 20),
        ):
            isp.dark = set()
            isp.play(calm).dark = dark
            isp.play(minutes)
        yield isp


@pytest.fixture(scope="module")
def signed_in(noc, lasting_visit):
    """Each user keeps one browser through the night."""

    @cache
    def sign_in(name):
        page = lasting_visit(noc, name="Mallory", ready=".sign-in", http_credentials=None)
        page.get_by_label("Name").fill(name.lower())
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Sign in")
        page.wait_for_selector(".view")
        return page

    def at(name, place=""):
        go(page := sign_in(name), place)
        return page

    return at


def audit(isp, **query):
    return [(each["action"], each.get("by")) for each in isp.read("audit", **query)][::-1]


def spreadsheet(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


def download(page, link):
    with page.expect_download() as started:
        page.get_by_role("link", name=link).click()
    return spreadsheet(started.value.path().read_bytes())


def test_the_call_centre_is_told_who_is_out_and_a_viewer_changes_nothing(noc, signed_in):
    page = signed_in("Vic")
    expect(card(page, "elm").first).to_be_visible()
    expect(page.locator("main button:visible")).to_have_count(0)
    assert page.request.post(f"{noc.url}/api/dispatches", data={"node": "oak"}).status == 403
    assert page.request.post(f"{noc.url}/api/events", data={"type": "call"}).status == 403
    assert page.request.get(f"{noc.url}/api/incidents/{noc.dispatch('elm')['incident']}/accounts").status == 403
    for typed, words in (
        (
            "030 / 901820",
            r"Account AC-007, on elm.*In an outage since 11:50.*has yet to take the job.*11:30 for 3 min, 11:10",
        ),
        ("123", r"Account 000123, on oak.*No outage is known.*11:30 for 3 min\.$"),
    ):
        page.get_by_role("searchbox").fill(typed)
        expect(region(page, "Subscriber")).to_contain_text(re.compile(words))

    with (noc.folder / "subscribers.csv").open("a") as table:
        table.write("AC-new,,elm\n")
    assert noc.read("subscriber", q="ac-new")["outage"]["start"] == "2026-03-16T10:50:00Z"
    assert noc.get("/api/subscriber?q=nobody").status == 404

    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.request.get(f"{noc.url}/api/summary").status == 401
    page.close()


def test_two_operators_see_who_did_what_and_cannot_undo_each_other(noc, signed_in, hooks):
    ana, ben, job = signed_in("Ana"), signed_in("Ben", "node?node=elm"), noc.dispatch("elm")
    press(ben, "Close…: elm")
    noc.play(5)
    act(ana, "Note…: elm", "Add the note", "Acknowledge it too", note=MARKUP, ticket="T-1")
    expect(region(ana, "Jobs")).to_contain_text(f"12:14 · Ana acknowledged it Ticket T-1 {MARKUP}")
    assert noc.read("subscriber", q="AC-007")["crew_on_it"]
    status, answer = noc.send("POST", f"decisions/{job['id']}/acknowledge", {"by": "Cy"})
    assert (status, answer["error"]) == (409, "meanwhile, at 12:14 CET, Ana acknowledged it")

    noc.play(15)
    act(ana, "Close…: elm", "Close dispatch", "No fault found")
    fill_in(ben, "Close dispatch", "Repaired")
    expect(refusal(ben)).to_have_text("Meanwhile, at 12:29 CET, Ana closed it: the crew found no fault.")

    press(ben, "Back")
    noc.dark = set()
    noc.play(5)
    act(ben, "Correct the outcome…: elm", "Report", "Upstream", note="the splice was at the hub")
    expect(region(ben, "Verdict")).to_contain_text("A crew reported at 12:29: upstream.")
    held_until = region(ben, "Holds").locator("time").inner_text()
    expect(region(ben, "Verdict")).to_contain_text(f"no other goes before {held_until}")
    go(ana, "incidents")
    expect(region(ana, "Lately resolved")).to_contain_text("a crew at elm found the fault to be upstream")
    assert [each["status"] for each in noc.read(f"decisions/{job['id']}")].count("resolved") == 1

    webhook, slack, alertmanager = hooks
    for hook in hooks:
        until(lambda hook=hook: "the splice was at the hub" in json.dumps(hook.received))
    [action] = webhook.dispatches("updated")[0]["actions"]
    assert (action["by"], action["ticket"], action["note"]) == ("Ana", "T-1", MARKUP)
    assert "Ana acknowledged it (ticket T-1): &lt;img" in json.dumps(slack.received)
    assert "Ana closed it: the crew found no fault" in json.dumps(alertmanager.received)


def test_a_correction_closes_no_later_job_and_two_jobs_can_be_merged(noc, signed_in):
    ana, ben = signed_in("Ana", "node?node=elm"), signed_in("Ben", "node?node=oak")
    press(ana, "Correct the outcome…: elm")
    press(ben, "Report an outcome…: oak")
    noc.play(120)
    for node in ("elm", "oak"):
        noc.tell("override", node=node, action="send", by="a script")
    fill_in(ana, "Report", "Repaired")
    expect(ana.get_by_role("status")).to_have_text("elm: repaired")
    fill_in(ben, "Report", "Repaired")
    expect(refusal(ben)).to_contain_text("A dispatch has opened meanwhile, which this would close")
    assert noc.dispatch("elm") and noc.dispatch("oak")
    [cut, *_] = noc.read("outages", node="elm")
    assert (cut["found"], cut["cause"]) == ("repaired", "damage")

    press(ben, "Back")
    act(ben, "Merge…: oak", "Merge", note="one duct")
    expect(region(ben, "Verdict")).to_contain_text("Ben merged the job at oak into that at elm one duct")
    act(ben, "Close…: elm", "Close dispatch", "No fault found")


def test_the_log_hands_over_a_shift(noc, signed_in):
    ana = signed_in("Ana", "maintenance")
    noc.play(1)
    act(ana, "Mute a node…", "Mute", node="ash", note="flaps all day")
    act(ana, "Mute a node…", "Mute", node="fir")
    act(ana, "Unmute…: fir", "Unmute", ticket="T-2")
    go(ana, "log")
    expect(region(ana, "Still open")).to_contain_text(re.compile("ashMuted.*Ana, 14:35 flaps all day"))
    lines = region(ana, "Log").get_by_role("listitem")
    expect(lines.first).to_contain_text("Ana lifted the mute on fir Ticket T-2")
    finished = lines.filter(has_text="Ana took it")
    words = r"200 subscribers, since 11:50\. Truck called for at 12:0\d; Ana took it at 12:14; ended at 12:29: repaired"
    expect(finished).to_contain_text(re.compile(words))
    times = lines.locator("> time").all_inner_texts()
    assert times == sorted(times, reverse=True)

    ana.get_by_label("Kind").select_option("outage")
    ana.get_by_label("Node", exact=True).fill("hub")
    press(ana, "Show")
    expect(lines.locator("> time")).to_have_text(["11:50", "11:30", "11:10"])
    go(ana, "log?q=t-1&since=2026-03-16T12:00&until=2026-03-16T12:20")
    expect(lines).to_have_count(1)

    lines.get_by_role("link", name="Incident").click()
    act(ana, "Add a note…", "Add the note", note="the customer rang back")
    expect(lines.first).to_contain_text("Ana added a note the customer rang back")
    accounts = download(ana, "Export its accounts")
    assert [each["account"] for each in accounts] == ["AC-007", "'+SUM(1)", "AC-new"]
    assert (accounts[0]["start"], accounts[0]["out"]) == ("2026-03-16 11:50:00+01:00", "all")
    # Another process reads them. To close them in this one would drop the locks of the daemon's SQLite, and crash it.
    stored = subprocess.check_output(["cat", *(file for file in (noc.folder / "state").iterdir() if file.is_file())])
    assert b"flaps all day" in stored and b"ac-007" not in stored.lower()

    paged, answer = [], noc.get("/api/audit?limit=3")
    while link := answer.headers["Link"]:
        paged, answer = paged + answer.json, noc.get(link[1:].partition(">")[0])
    assert paged + answer.json == noc.read("audit")
    assert audit(noc, node="elm")[:4] == [
        ("acknowledge", "Ana"),
        ("close", "Ana"),
        ("correct", "Ben"),
        ("send", "a script"),
    ]


def test_a_nodes_page_and_the_report_add_up(noc, signed_in, truckroll):
    page = signed_in("Ana", "node?node=elm")
    outages = region(page, "Outages").locator(".past > li")
    words = [
        "11:50200 subscribers out until 12:30, 40 min.*Ana took it",
        "11:30.*3 min.*From above, at hub",
        "11:10.*2 min",
    ]
    expect(outages).to_have_text(list(map(re.compile, words)))
    minutes = (noc.now - START) / 60
    expect(page.get_by_role("list", name="Availability")).to_contain_text(f"{int(1e5 * (1 - 45 / minutes)) / 1e3:.3f}%")

    lost = 200 * 42 + 300 * 3 + 100
    go(page, "reports")
    expect(figure(page, "Outages")).to_contain_text(f"4{lost:,} subscriber-minutes")
    expect(figure(page, "Time to acknowledge")).to_contain_text("24 min")
    expect(figure(page, "Time to repair")).to_contain_text("40 min")
    expect(figure(page, "Found damage")).to_contain_text("50%1 of 2 trucks")
    expect(region(page, "Repeat offenders").locator("tbody tr")).to_have_text(["elm28,400"])
    regions = {each["name"]: each["availability"] for each in noc.read("report")["regions"]}
    assert regions == pytest.approx({"north": 1 - lost / 400 / minutes, "south": 1})
    part = noc.read("report", since="2026-03-16T12:00:00", until="2026-03-16T12:10:00")
    assert [(each["node"], each["subscriber_minutes"]) for each in part["outages"]] == [("elm", 2000)]

    rows = download(page, "Download as CSV")
    assert [row["node"] for row in rows] == ["elm", "hub", "elm", f"'{FORMULA}"]
    assert (rows[0]["minutes_to_acknowledge"], rows[0]["acknowledged_by"]) == ("24.0", "Ana")
    stored = truckroll("report", "--config", noc.config, "--since", "2026-03-16", "--csv")
    assert spreadsheet(stored.stdout.encode()) == rows
    events = truckroll("export", "--config", noc.config).stdout
    replayed = truckroll("report", "-", "--config", noc.config, input=events).stdout
    assert f"4 outages, {lost:,} subscriber-minutes" in replayed
    assert re.search(r"^all +2 +2 +1 +50%", replayed, re.MULTILINE), replayed


def test_a_name_from_the_sign_in_wins_and_a_header_counts_only_with_the_token(noc, signed_in):
    event = {"type": "mute", "node": "yew", "until": noc.now + 600, "by": "Mallory"}
    assert signed_in("Ben").request.post(f"{noc.url}/api/events", data=event).ok
    for name, status in (("Dee", 200), ("vic", 403)):
        assert noc.send("POST", "events", event, {"X-Forwarded-User": name})[0] == status
    assert noc.send("POST", "events", event)[0] == 200
    assert http(f"{noc.url}/api/events", json.dumps(event).encode(), {"X-Forwarded-User": "Ana"}).status == 401
    assert audit(noc, node="yew") == [("mute", "Ben"), ("mute", "Dee"), ("mute", "Mallory")]


def test_wrong_passwords_are_slowed_down_and_a_user_who_is_removed_is_signed_out(noc, signed_in):
    def attempt(name, password):
        return http(f"{noc.url}/api/session", json.dumps({"name": name, "password": password}).encode())

    page = signed_in("Ben")
    for name in ("Ana", "nobody"):
        answers = [attempt(name, password) for password in ("one", "two", "three", PASSWORD)]
        assert [answer.status for answer in answers] == [401, 401, 401, 429]
    assert attempt("Vic", PASSWORD).status == 200
    noc.config.write_text(noc.config.read_text().replace('"Ben"', '"Bea"'))
    noc.reload()
    expect(button(page, "Sign in")).to_be_visible()


def test_the_command_hashes_a_password(truckroll):
    assert argon2.PasswordHasher().verify(truckroll("password", input=f"{PASSWORD}\n").stdout.strip(), PASSWORD)
    assert "10 to 256 characters" in truckroll("password", input="short\n").stderr


def test_the_export_reads_the_same_columns_as_the_look_up(tmp_path):
    path = tmp_path / "subscribers.csv"
    path.write_text('node,PPPoE username,phone\nelm,Line-7,\nelm,,"5550100; 5550101"\n')
    table = Table(Topology([Node("elm")]), CallSettings(subscribers=path))
    assert list(table.accounts["elm"]) == ["Line-7", "5550100"]
