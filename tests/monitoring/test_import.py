import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.monitoring.support import events_of, query, settings
from tests.test_docs import ROOT, blocks
from truckroll.errors import BadSetup
from truckroll.settings.daemon import load_settings

NODES = """node,parent,subscribers,hosts
north,,0,
hub-1,north,0,192.0.2.1
elm-street,hub-1,180,192.0.2.11 hub-1/1
mill-road,hub-1,420,192.0.2.12
oak,hub-1,50,192.0.2.13
ash,hub-1,50,
"""
INTERNET = '[ping]\ninternet = ["198.51.100.8"]'


@pytest.fixture
def run(truckroll, past, start, tmp_path):
    def run(more="", url=past, nodes=NODES, since=start, until=start + 7200):
        config = settings(tmp_path, url, nodes, more, INTERNET)
        return truckroll("import", "prometheus", "--config", config, "--since", since, "--until", until)

    return run


@pytest.mark.parametrize("server", ["past", "victoria"])
def test_with_only_a_url_each_probe_of_the_usual_exporters_counts_once(run, start, request, server):
    done = run(query("presence", online="sum by (job, instance) (onts)"), request.getfixturevalue(server))
    events, pings = events_of(done), defaultdict(dict)
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)
    for ping in (event for event in events if event["type"] == "ping"):
        series = pings[ping["node"], ping["target"], ping["prober"], ping.get("scope")]
        assert series.setdefault((ping["time"] - start) // 60, (sample := (ping["sent"], ping["lost"]))) is sample
    minutes = range(120)
    assert pings == {
        ("hub-1", "192.0.2.1", "icmp", None): dict.fromkeys(minutes, (4, 0)),
        ("elm-street", "192.0.2.11", "icmp", None): {minute: (4, 4 * (minute >= 30)) for minute in minutes},
        ("mill-road", "192.0.2.12", "icmp", None): dict.fromkeys([*range(20), *range(40, 60), *range(70, 120)], (1, 0)),
        ("north", "198.51.100.8", "icmp", "internet"): dict.fromkeys(minutes, (1, 0)),
        ("oak", "192.0.2.13", "smokeping/probe-1:9374", None): (
            {minute: (60, 30 * (10 < minute < 20)) for minute in minutes if minute != 60}
            | {0: (30, 0), 10: (60, 15), 20: (60, 15)}
        ),
        ("ash", "192.0.2.14", "ping/probe-2:9427", None): dict.fromkeys(range(1, 120), (10, 2.5)),
    }
    counts = [(event["time"] - start, event["online"]) for event in events if event["type"] == "presence"]
    assert counts == [(scrape + 59, 47) for scrape in range(0, 7200, 240)]
    assert "`hosts`: 203.0.113.99\n" in done.stderr
    assert done.stderr.count("could not be probed") == 1


def test_getting_started_gives_one_truck(past, tmp_path):
    script = "\n".join(blocks(ROOT / "docs/getting-started.md", "sh")).replace("http://127.0.0.1:9090", past)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    decisions = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    trucks = [each["node"] for each in decisions if (each["kind"], each["status"]) == ("dispatch", "open")]
    assert trucks == ["elm-street"]
    assert "skipped" not in done.stderr


def test_two_imports_that_meet_inside_a_step_hold_each_probe_once(run, start):
    events = events_of(run(since=start + 20, until=start + 90)) + events_of(run(since=start + 90, until=start + 200))
    assert sum(event["sent"] for event in events if event["node"] == "hub-1") == len(range(30, 200, 15))


@pytest.mark.parametrize(
    ("nodes", "counts"),
    [(NODES, {"elm-street": 40}), ("node,hosts\nolt,192.0.2.1\n", {"olt": 47})],
    ids=["a node for a port", "one node for the OLT"],
)
def test_a_port_goes_to_its_node_or_else_to_a_device_with_none(run, start, nodes, counts):
    done = run("find_pings = false\n" + query("presence", online="onts", port="port"), nodes=nodes, until=start + 60)
    assert events_of(done) == [
        {"type": "presence", "node": node, "time": start + 5, "online": online} for node, online in counts.items()
    ]
    assert ("hub-1/2" in done.stderr) == (nodes == NODES)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (query("level", dbm="sum(onts"), "the level query 'sum(onts': "),
        (query("ping", loss="onts"), "`loss` is 40, and only values from 0 to 1 are read"),
        (query("ping", up="min(probe_success)"), "a result has no label instance"),
        (query("ping", up="no_such_metric"), "no query has a result for any node"),
    ],
)
def test_a_wrong_query_is_named(run, queries, message):
    done = run(queries)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_a_time_that_cannot_be_read_is_bad_usage(run):
    done = run(since="last month")
    assert done.returncode == 2
    assert "an age like 30d" in done.stderr


@pytest.mark.parametrize(
    ("url", "more", "message"),
    [
        ("user:hunter2@localhost:9090", "", "write it like 'http://127.0.0.1:9090'"),
        ("http://user:hunter2@localhost", 'token = "x"', "both a token and a user"),
        ("http://localhost", query("ping", sent="a"), "for up, or for loss, or for sent and received; this has sent"),
        ("http://localhost", query("power", battery_minutes="a"), "for mains, or for mains and battery_minutes"),
        ("http://localhost", query("link", up="a"), "needs `to`"),
        ("http://localhost", query("level", dbm="a", count=3), "count is only for ping"),
        ("http://localhost", query("ping", up="a", device="b"), "device is not for ping"),
        ("http://localhost", query("level", dbm="a", device="b c"), "device takes the names of labels"),
        ("http://localhost", "find_pings = false", "nothing would be read"),
        ("http://localhost", '[[prometheus]]\nname = "prometheus"\nurl = "http://localhost"', "give each its own"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, url, more, message):
    with pytest.raises(BadSetup) as refusal:
        load_settings(settings(tmp_path, url, NODES, more))
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
