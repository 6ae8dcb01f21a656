"""In Chromium: a job for several nodes is merged, split and closed, and the records follow. One story, in order."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.console.pages import act, card, figure, fill_in, go, press, refusal, region
from tests.console.scene import Stage

PORTS, CABINETS = {f"pon-{i}" for i in range(4)}, {"cab-0", "cab-1"}
ROWS = [
    {"node": "east", "subscribers": 0},
    *({"node": name, "parent": "east", "subscribers": 0} for name in ("olt", "hub")),
    *({"node": f"pon-{i}", "parent": "olt", "subscribers": 200 + i, "shares": "cable" * (i < 4)} for i in range(10)),
    *({"node": name, "parent": "hub", "subscribers": 400} for name in sorted(CABINETS)),
]
TABLES = """
[dispatch]
max_wait_minutes = { 1 = 30 }
[crews]
on_duty = 1
on_call = 1
call_out_cost = 1
[calls]
subscribers = "accounts.csv"
"""


@pytest.fixture(scope="module")
def isp(tmp_path_factory):
    """In Berlin's time: a cable with four ports is cut at 12:00, and the hub at 12:50. It is 13:29."""
    folder = tmp_path_factory.mktemp("shared")
    (folder / "accounts.csv").write_text("account,node\n" + "".join(f"A-{n},{n}\n" for n in sorted(PORTS | CABINETS)))
    with Stage(folder, ROWS, tables=TABLES) as daemon:
        daemon.play(60).dark = set(PORTS)
        daemon.play(50).dark |= {"hub", *CABINETS}
        yield daemon.play(40)


@pytest.fixture(scope="module")
def page(isp, lasting_visit):
    return lasting_visit(isp)


def lines(isp, node):
    return [(each["kind"], each["node"]) for each in isp.read("log", node=node)["items"]]


def test_a_card_says_which_crew_it_needs_and_has_the_odds_of_its_nodes(isp, page, truckroll):
    cable = isp.dispatch("pon-0")
    expect(card(page, "pon-0")).to_contain_text("Not acknowledged · A crew on duty is free")
    expect(card(page, "hub")).to_contain_text("Not acknowledged · Wake the crew on call")
    assert "wake the crew on call" in " ".join(truckroll("status", "--config", isp.config).stdout.split())
    odds = card(page, "pon-0").locator(".gauge").inner_text()
    go(page, "node?node=pon-0")
    assert cable["probability"] < 0.9
    expect(figure(page, "Chance of damage").locator("strong")).to_have_text(odds)


def test_a_nodes_log_has_what_reached_it_and_an_outage_that_lasts_is_up_to_date(isp, page):
    assert lines(isp, "cab-1") == [("job", "hub"), ("outage", "hub")]
    assert lines(isp, "pon-0") == [("job", "pon-3"), ("outage", "pon-0")]
    assert lines(isp, "pon-9") == []
    assert isp.read("outages", node="cab-1")[0]["subscriber_minutes"] == 800 * 39
    go(page, "log?node=cab-1")
    expect(region(page, "Log")).to_contain_text("800 subscribers out for 39 min so far")
    expect(region(page, "Log")).not_to_contain_text("Passed")
    go(page, "log?node=cab-l")
    expect(region(page, "Log")).to_contain_text("No node is called cab-l")


def test_a_merged_job_keeps_the_ticket_the_taker_and_the_accounts(isp, page):
    cable, hub = isp.dispatch("pon-0"), isp.dispatch("hub")
    assert isp.send("POST", f"decisions/{hub['id']}/acknowledge", {"by": "Ana", "ticket": "T-7"})[0] == 200
    go(page, "")
    act(page, "Merge…: hub", "Merge")
    expect(card(page, "pon-0")).to_contain_text(re.compile("Ticket T-7.*Acknowledged by Ana"))
    assert card(page, "pon-0").inner_text().count("merged") == 1
    accounts = isp.get(f"/api/incidents/{cable['incident']}/accounts").body.decode()
    assert set(re.findall(r'"A-(.*?)"', accounts)) == PORTS | CABINETS


def test_a_node_is_split_off_once(isp, page, visit):
    cable, late = isp.dispatch("pon-0"), visit(isp, "node?node=pon-1", name="Ben")
    press(late, "Split…: pon-3")
    go(page, "node?node=pon-1")
    act(page, "Split…: pon-3", "Split off")
    expect(region(page, "Verdict")).to_contain_text("noc split pon-1 off the job at pon-3")
    fill_in(late, "Split off")
    expect(refusal(late)).to_have_text("Meanwhile, at 13:29 CET, noc split pon-1 off the job at pon-3.")
    assert isp.dispatch("pon-0")["actions"][-1]["node"] == "pon-1"
    assert [isp.read("subscriber", q=f"A-{node}")["crew_on_it"] for node in ("pon-0", "pon-1")] == [True, False]
    for node, seen, words in (("pon-3", cable["id"], "split its other nodes off"), ("pon-2", None, "has got a job")):
        status, answer = isp.send("POST", "dispatches", {"node": node, "decision": seen})
        assert (status, words in answer["error"]) == (409, True)


@pytest.mark.parametrize(("result", "was"), [("repaired", None), ("upstream", "repaired")])
def test_a_crews_late_word_is_about_every_outage_of_its_job(isp, result, was):
    isp.dark = set()
    job = next(each for each in isp.play(15).read("log", kind="job")["items"] if each["node"] == "pon-3")
    assert job["ended"] and job["acknowledged_by"] == "Ana"
    report = {"node": "pon-3", "decision": job["id"], "result": result, "was": was}
    assert isp.send("POST", "outcomes", report)[0] == 200
    rows = {each["node"]: each for each in isp.read("report")["outages"]}
    assert {node: row["found"] for node, row in rows.items()} == dict.fromkeys({"hub", *PORTS}, result) | {
        "pon-1": None
    }
    causes = {each["name"]: each["outages"] for each in isp.read("report")["causes"]}
    assert (causes.get("upstream", 0), causes.get("passing")) == (4 * (result == "upstream"), None)
    own = next(each for each in isp.read("log", kind="job")["items"] if each["node"] == "hub")
    waited = datetime.fromisoformat(own["opened"]) - datetime.fromisoformat(rows["hub"]["start"])
    assert rows["hub"]["minutes_to_dispatch"] == waited.total_seconds() / 60 > 0


def test_a_spans_job_says_when_its_ring_breaks_again_and_when_it_is_mended(stage, visit):
    def play(minutes, *spans):
        isp.play(minutes, lambda _: [{"type": "link", "node": a, "to": b, "up": a + b not in spans} for a, b in links])

    links = ("ab", "cd")
    rows = [{"node": node, "parent": above, "subscribers": 9000} for above, node in ("oa", "ab", "bc", "cd")]
    isp = stage([{"node": "o"}, *rows[:3], rows[3] | {"backup": "o"}])
    play(10)
    play(120, "ab")
    isp.dark = {"b", "c"}
    play(10, "ab", "cd")
    page = visit(isp, "node?node=a")
    expect(region(page, "Verdict")).to_contain_text("a second cut, and mending either brings back 18,000")
    isp.dark = set()
    play(10, "ab")
    expect(region(page, "Verdict")).to_contain_text("no other cut in its ring leaves anybody out now")
    [first] = (each for each in isp.read("decisions", node="a", kind="dispatch") if each["to"] == "b")
    assert len(isp.read(f"decisions/{first['id']}")) == 3
