"""The outage records, in the daemon and in a replay."""

import json
from datetime import datetime

import pytest

from tests.console.scene import Stage, streets
from tests.service.rig import START, lines, pings


def minute(text):
    return (datetime.fromisoformat(text).timestamp() - START) / 60


def darken(isp, nodes, minutes):
    isp.dark = set(nodes)
    return isp.play(minutes)


def test_an_outage_keeps_its_record_through_a_restart(tmp_path):
    with Stage(tmp_path, streets(6)) as isp:
        assert isp.play(30).read("outages") == []
        [begun] = darken(isp, ["street-0"], 20).read("outages")
        assert (begun["node"], begun["subscribers"], begun.get("end")) == ("street-0", 500, None)
    with isp:
        assert [each["id"] for each in isp.read("outages")] == [begun["id"]]
        [ended] = darken(isp.play(10), [], 20).read("outages")
    assert ended["id"] == begun["id"]
    assert (minute(ended["start"]), minute(ended["end"])) == pytest.approx((30, 60), abs=1)
    assert ended["subscriber_minutes"] == pytest.approx(500 * 30, rel=0.05)
    with isp:
        assert isp.read("outages") == [ended]


def test_outages_are_found_by_node_and_time_and_come_in_pages(stage):
    rows = [*streets(6), {"node": "lane", "parent": "street-0", "subscribers": 40}]
    isp = stage(rows).play(30)
    for nodes in (["street-0", "lane"], ["street-1"], ["lane"]):
        darken(darken(isp, nodes, 10), [], 50)

    def found(**query):
        return [each["node"] for each in isp.read("outages", **query)]

    assert found() == ["lane", "street-1", "street-0"]
    assert found(node="lane") == ["lane", "street-0"]
    assert found(node="nowhere") == []
    assert found(since=START + 60 * 95, until="2026-03-16T12:00:00Z") == ["street-1"]
    first = isp.read("outages", limit=2)
    assert (len(first), found(before=first[-1]["id"])) == (2, ["street-0"])
    for query in ("limit=0", "since=yesterday", "nod=lane"):
        assert isp.get(f"/api/outages?{query}").status == 400


def test_a_retired_node_is_no_longer_out(stage):
    isp = darken(stage(streets(6)).play(30), ["street-0"], 180)
    assert isp.dispatch("street-0")
    isp.tell("override", node="street-0", action="retire")
    assert not isp.play(180).dispatch("street-0")
    assert [bool(each.get("end")) for each in isp.read("outages")] in ([], [True])


def test_a_replay_ends_with_the_outages_as_json_or_as_text(truckroll, tmp_path):
    dark = {"elm": range(30, 40), "oak": range(70, 999)}
    (tmp_path / "nodes.csv").write_text("node,parent,subscribers\nhub,,0\nelm,hub,200\noak,hub,300\nash,hub,100\n")
    events = pings(START, 240, lambda node, minute: minute in dark.get(node, ()), ["hub", "elm", "oak", "ash"])
    (tmp_path / "events.jsonl").write_bytes(lines(events))

    def replay(*options):
        done = truckroll("replay", tmp_path / "events.jsonl", "--nodes", tmp_path / "nodes.csv", *options)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    *decisions, elm, oak = map(json.loads, replay("--outages"))
    assert decisions == [json.loads(line) for line in replay()]
    assert [(each["kind"], each["node"], "end" in each) for each in (elm, oak)] == [
        ("outage", "elm", True),
        ("outage", "oak", False),
    ]
    assert {each["id"] for each in decisions if each["kind"] == "dispatch"} <= set(oak["decisions"])

    *told, elm, oak = replay("--outages", "--text")
    assert len(told) == len(decisions) and any("Send a truck to oak" in line for line in told)
    assert elm.startswith("2026-03-16 10:30  Outage at elm: 200 subscribers out for 10 min")
    assert "Outage at oak: 300 subscribers" in oak and "still out" in oak
