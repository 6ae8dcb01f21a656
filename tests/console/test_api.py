"""The JSON API and `truckroll status`, against the real daemon."""

import asyncio
import json
import os
import re
import subprocess

import pytest

from tests.console.scene import BY_COST, DARK_FROM, ESCAPES, MARKUP, MINUTES, NAMES, NOW, SPARES, TOKEN
from tests.service.embedded import Embedded
from tests.service.rig import CONFIG, START, http
from truckroll.web.console import actions, views


def names(page):
    return [row["node"] for row in page["items"]]


def test_the_summary_counts_what_is_wrong(isp):
    summary = isp.read("summary")
    states = {state: count for state, count in summary["states"].items() if count}
    assert states == {"dispatched": 4, "dark": 3, "healthy": len(NAMES) - 7}
    assert summary["subscribers_dark"] == 400 + 200 + 150 + 50 + 300 + 300
    assert (summary["open"]["dispatch"], summary["unacknowledged"]) == (4, 4)
    assert names(summary["watching"]) == ["flicker"]
    assert summary["calls"]["next"]["roster"] == 2
    assert [feed["name"] for feed in summary["feeds"] if feed["state"] == "failing"] == ["calendar"]
    assert [each["name"] for each in summary["unmatched"]["items"]] == [ESCAPES]


def test_dispatches_come_first_and_by_the_present_cost_of_waiting(isp):
    pages = [isp.read("incidents", offset=offset, limit=3) for offset in (0, 3, 6)]
    standings = [each for page in pages for incident in page["items"] for each in incident["decisions"]]
    assert len(standings) == pages[0]["total"]
    assert [each["decision"]["node"] for each in standings[:4]] == BY_COST
    for each in standings[:4]:
        whole = 2 * each["decision"]["subscribers"]
        assert each["cost_per_hour"] == pytest.approx(whole * each["damage_probability"], rel=0.02)
        present = isp.read("history", node=each["decision"]["node"])["damage"][-1]
        assert each["damage_probability"] == pytest.approx(present, abs=0.001) != each["decision"]["probability"]


def test_nodes_are_listed_worst_first_and_found_by_any_of_their_names(isp):
    [top] = isp.read("nodes")["items"]
    assert (top["node"], top["below"], top["troubled_below"]) == ("north", len(NAMES) - 1, 7)
    assert names(isp.read("nodes", under="hub-1")) == ["harbour", "elm", MARKUP, "flicker", "oak"]
    last = isp.read("nodes", under="hub-3", offset=25)
    assert (last["path"], last["total"], names(last)) == (["north", "hub-3"], 30, SPARES[25:])
    assert last["items"][0]["flags"] == ["alert"]
    assert names(isp.read("nodes", q=" HUB-")) == ["hub-2", "hub-1", "hub-3"]
    assert names(isp.read("nodes", q="192.0.2.21")) == ["harbour"]
    assert names(isp.read("nodes", q=".*")) == []


def test_the_map_shows_the_worst_groups_with_their_tiles_in_the_tables_order(isp):
    worst = isp.read("map", limit=2)
    assert (worst["total"], [group["head"]["node"] for group in worst["items"]]) == (3, ["hub-1", "hub-2"])
    assert names(worst["items"][0]["leaves"]) == ["harbour", "elm", "oak", MARKUP, "flicker"]
    assert [group["head"]["node"] for group in isp.read("map", under="hub-3")["items"]] == ["hub-3"]


def test_the_history_shows_the_belief_cross_its_threshold_when_the_truck_went(isp):
    history, began = isp.read("history", node="harbour", hours=4), START + 60 * DARK_FROM["harbour"]
    steps = list(zip(history["time"], history["damage"], history["threshold"], history["loss"], strict=True))
    assert (len(steps), steps[-1][0]) == (240, NOW)
    assert all(damage is None for time, damage, *_ in steps if time < START)
    assert [time for time, *_, loss in steps if loss == 1] == list(range(began + 60, NOW + 1, 60))
    crossed = next(time for time, damage, threshold, _ in steps if threshold and damage >= threshold)
    assert history["trucks"] == [[crossed, None]]
    below_the_hub = isp.read("history", node="mill")
    assert below_the_hub["outage"][-1] > 0.9 > 0.1 > below_the_hub["damage"][-1]
    assert [window["title"] for window in isp.read("history", node="spare-00")["windows"]] == [MARKUP]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "nodes?limit=100000", None, 400, "limit"),
        ("GET", "nodes?undr=north", None, 400, "undr"),
        ("GET", "map?under=atlantis", None, 404, "atlantis"),
        ("GET", "history?node=elm&hours=nan", None, 400, "hours"),
        ("GET", "explanation", None, 400, "node"),
        ("POST", "decisions/nothing/acknowledge", None, 404, "nothing"),
        ("POST", "outcomes", {"node": "elm", "result": "fixed"}, 400, "result"),
        ("POST", "outcomes", {"node": "elm", "result": "repaired", "decision": "older"}, 409, "no longer open"),
        ("POST", "outcomes", b'{"node": "\xff"}', 400, "not valid JSON"),
        ("POST", "outcomes", b"[" * 100_000, 400, "JSON object"),
        ("POST", "mutes", {"node": "atlantis", "until": "2026-03-17T08:00:00Z"}, 404, "atlantis"),
        ("POST", "mutes", {"node": "elm", "until": "2026-03-16T13:00:00"}, 400, "already passed"),
        ("POST", "mutes", {"node": "elm", "until": "2026-03-29T02:30:00"}, 400, "clocks change"),
        ("POST", "mutes", {"node": "elm", "until": "2062-03-17T08:00:00"}, 400, "92 days"),
        ("POST", "mutes", {"node": "elm", "until": "0001-01-01T00:00:00"}, 400, "year 1"),
        ("POST", "maintenance", {"node": "elm", "end": "2027-03-17T08:00:00Z"}, 400, "limit is 92"),
        ("DELETE", "maintenance?id=nothing", None, 404, "nothing"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_cause_and_changes_nothing(isp, method, path, body, status, cause):
    before = isp.events()
    answer, refusal = isp.send(method, path, body)
    assert answer == status
    assert cause in refusal["error"]
    assert isp.events() == before


def test_every_route_needs_the_token_and_no_other_site_may_act(isp):
    for path in ("/", "/static/app.js", "/api/summary", "/api/map"):
        assert (http(isp.url + path).status, isp.get(path).status) == (401, 200)
    assert "default-src 'none'" in isp.get("/").headers["Content-Security-Policy"]
    finding = {"node": "elm", "result": "repaired"}
    assert isp.send("POST", "outcomes", finding, {"Sec-Fetch-Site": "cross-site"})[0] == 403


def test_actions_can_be_repeated_and_are_seen_at_once_even_in_shared_answers(new_isp):
    isp, work = new_isp, {"node": "oak", "end": "2026-03-16T15:00:00Z", "id": "ticket/7"}
    status, refusal = isp.send("POST", "outcomes", {"node": "oak", "result": "repaired"})
    assert (status, refusal["error"]) == (409, "the daemon goes by the times in events, and has had none yet")
    isp.break_down()

    def shared_summary():
        return isp.send("GET", "summary", headers={"Cache-Control": "max-age=600"})[1]

    first = shared_summary()
    isp.post([{"type": "call", "time": NOW}])
    assert shared_summary() == first
    assert isp.read("summary")["events"] == first["events"] + 1

    dispatch = isp.dispatch("elm")
    acknowledge = f"decisions/{dispatch['id']}/acknowledge"
    for _ in range(2):
        assert isp.send("POST", acknowledge, {"by": "night shift"})[0] == 200
        assert isp.send("POST", "maintenance", work)[0] == 200
    assert shared_summary()["unacknowledged"] == 3
    standings = (each for incident in shared_summary()["incidents"]["items"] for each in incident["decisions"])
    assert [each["reason_time"] for each in standings if each["decision"].get("acknowledged")] == [dispatch["time"]]
    assert [window["id"] for window in isp.read("maintenance")["items"]] == ["ticket/7"]

    assert isp.send("POST", "outcomes", {"node": "elm", "result": "power"})[0] == 200
    [elm] = isp.read("nodes", q="elm")["items"]
    assert (elm["state"], elm["flags"]) == ("dark", ["no_mains", "held"])
    assert isp.send("POST", acknowledge)[0] == 409
    assert isp.send("DELETE", "maintenance?id=ticket%2F7")[0] == 200
    assert isp.read("maintenance")["total"] == 0


def test_the_manual_lists_every_route():
    manual = (CONFIG.parent / "docs/console.md").read_text()
    listed = set(re.findall(r"^\| `(GET|POST|DELETE) (/api/[^`?]+)", manual, re.MULTILINE))
    assert listed == {(route.method, route.path) for route in (*views.routes, *actions.routes)}


def test_status_shows_the_summary_and_lets_no_name_steer_the_terminal(isp, truckroll):
    shown = truckroll("status", "--config", isp.config, env=os.environ | {"COLUMNS": "200"})
    assert (shown.returncode, shown.stderr) == (0, "")
    places = [shown.stdout.index(isp.dispatch(node)["reason"]) for node in BY_COST]
    assert places == sorted(places)
    for words in ("13:29 CET", "flicker", "2 on the roster", "calendar", "[2J[bold]ghost", "version 1"):
        assert words in shown.stdout
    assert "\x1b" not in shown.stdout

    as_json = truckroll("status", "--url", isp.url, "--json", env=os.environ | {"TRUCKROLL_HTTP__TOKEN": TOKEN})
    assert json.loads(as_json.stdout)["events"] == MINUTES * len(NAMES) + 2


def test_status_says_what_keeps_it_from_the_daemon(isp, truckroll, free_port):
    for url, status, cause in (
        (isp.url, 1, "give its token"),
        (f"http://127.0.0.1:{free_port()}", 1, "no daemon answers"),
        ("localhost", 2, "write --url like"),
    ):
        failed = truckroll("status", "--url", url)
        assert failed.returncode == status
        assert cause in failed.stderr
        assert "Traceback" not in failed.stderr


async def test_status_trusts_the_daemons_own_certificate_and_no_other(program, tmp_path, truckroll, free_port):
    for name in ("own", "other"):
        key = ["-newkey", "rsa:2048", "-nodes", "-keyout", f"{name}.key", "-subj", "/CN=noc.example"]
        command = [program("openssl"), "req", "-x509", *key, "-out", f"{name}.pem"]
        await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, check=True, capture_output=True)
    listen = f"127.0.0.1:{free_port()}"

    async def status(name):
        (config := tmp_path / "status.toml").write_text(
            f'[http]\nlisten = "{listen}"\ncert_file = "{name}.pem"\nkey_file = "{name}.key"'
        )
        return await asyncio.to_thread(truckroll, "status", "--config", config)

    tls = {"listen": listen, "cert_file": tmp_path / "own.pem", "key_file": tmp_path / "own.key"}
    async with Embedded(tmp_path, nodes=None, http=tls):
        assert "No events yet" in (await status("own")).stdout
        assert "certificate verify failed" in (await status("other")).stderr
