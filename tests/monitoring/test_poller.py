"""The daemon's poller, with an injected clock, on the real Prometheus behind a proxy that can spoil its answers."""

import asyncio
import json
from collections import Counter

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.service.embedded import Embedded, Time, eventually
from truckroll.backoff import Backoff
from truckroll.errors import Failure
from truckroll.events import Feed, Ping, Presence
from truckroll.inputs.common.http import session
from truckroll.inputs.common.parsed import Unreadable
from truckroll.inputs.prometheus import api, history
from truckroll.inputs.prometheus.poller import PrometheusPoller
from truckroll.inputs.translator import Translator
from truckroll.settings.sources import SourceSettings
from truckroll.topology import Node, Topology

TOPOLOGY = Topology([Node("hub-1", hosts=("192.0.2.1",)), Node("failing")])
ONTS = {"type": "presence", "online": "sum by (job, instance) (onts)"}
SESSIONS = {"type": "presence", "online": "sessions", "node": "pop"}


class Rig:
    """Times are seconds from the start of the past."""

    def __init__(self, http, past, start):
        self.http, self.past, self.origin, self.positions = http, past, start, {}
        self.spoil, self.requests, self.events, self.delay = None, [], [], 0
        self.aligns = False

    async def relay(self, request):
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        asked = dict(request.query)
        if self.aligns and "step" in asked:  # as the frontend of Thanos does
            asked |= {key: float(asked[key]) // 60 * 60 for key in ("start", "end")}
        async with self.http.get(f"{self.past}/api/v1/{request.match_info['endpoint']}", params=asked) as real:
            answer = await real.json()
        answer = (self.spoil and self.spoil(answer)) or answer
        return answer if isinstance(answer, web.Response) else web.json_response(answer, status=real.status)

    def restart(self, now, servers=({},), topology=TOPOLOGY):
        async def submit(parsed):
            self.events += parsed.events
            self.positions |= parsed.positions or {}

        self.now, self.names = now, [server.get("name", "prometheus") for server in servers]
        translator = Translator(topology, SourceSettings(prometheus=[{"url": self.url} | each for each in servers]))
        self.poller = PrometheusPoller(
            translator, self.http, submit, self.positions, 60, lambda: self.origin + self.now
        )

    async def poll(self, *moments):
        for self.now in moments:
            await self.poller.poll(self.names)

    def of(self, kind):
        return [event for event in self.events if type(event) is kind]

    def probes(self):
        return sum(ping.sent for ping in self.of(Ping))


@pytest.fixture
async def rig(past, start):
    async with session() as http:
        rig, app = Rig(http, past, start), web.Application()
        app.router.add_get("/mimir/api/v1/{endpoint}", rig.relay)
        async with TestServer(app) as server:
            rig.url = str(server.make_url("/mimir/"))
            yield rig


def scrapes(first, last):
    """How many probes of hub-1 there are from five minutes before the first poll to the last."""
    return len(range(first - 310, last - 10, 15))


async def test_polls_that_overlap_count_each_sample_once(rig):
    rig.restart(655, [{"queries": [ONTS], "token": "sesame", "tenant": "noc"}])
    await rig.poll(655, 655, 715, 775, 955)
    assert rig.probes() == scrapes(655, 955)
    assert [count.time - rig.origin for count in rig.of(Presence)] == [524, 764]
    assert rig.of(Feed) == []
    assert {(each.headers["Authorization"], each.headers["X-Scope-OrgID"]) for each in rig.requests} == {
        ("Bearer sesame", "noc")
    }


async def test_a_sample_that_is_stored_late_still_counts(rig):
    def delay(answer):
        for series in (series for series in answer["data"]["result"] if series["metric"]):
            series["values"] = [sample for sample in series["values"] if sample[0] < rig.origin + rig.now - 100]

    rig.restart(655)
    rig.spoil = delay
    await rig.poll(655, 715, 775)
    rig.spoil = None
    await rig.poll(835)
    assert rig.probes() == scrapes(655, 835)


async def test_a_server_that_aligns_the_steps_gives_the_same_events(rig):
    topology, found = Topology([*TOPOLOGY.nodes, Node("192.0.2.12")]), []
    for rig.aligns in (False, True):
        rig.events = []
        rig.positions.clear()
        rig.restart(3595, [{"queries": [ONTS]}], topology)
        await rig.poll(*range(3595, 4400, 60))
        found.append(rig.events)
    assert found[0] == found[1]
    assert {ping.lost for ping in rig.of(Ping)} == {0}  # though 192.0.2.12 was probed without leave
    assert len(rig.of(Presence)) == 5


async def test_a_restart_does_not_forget_the_router_that_is_failing(rig):
    servers = [{"queries": [SESSIONS], "find_pings": False}]
    rig.restart(1135, servers)
    await rig.poll(1135, 1195, 1255, 2395)
    rig.restart(2455, servers)
    await rig.poll(*range(2455, 3720, 60))
    counts = [((count.time - rig.origin) // 60, count.online) for count in rig.of(Presence)]
    assert counts == [(minute, 298) for minute in (*range(14, 20), 60, 61)]


async def test_a_count_waits_for_the_part_that_is_stored_late(rig):
    def delay(answer):
        for series in (series for series in answer["data"]["result"] if series["metric"].get("instance") == "a"):
            series["values"] = [sample for sample in series["values"] if sample[0] < rig.origin + rig.now - 100]

    rig.restart(655, [{"queries": [SESSIONS], "find_pings": False}])
    rig.spoil = delay
    await rig.poll(*range(655, 1200, 60))
    times = [count.time - rig.origin for count in rig.of(Presence)]
    assert {count.online for count in rig.of(Presence)} == {298}
    assert (times, times[-1] > 1000) == (sorted(set(times)), True)


async def test_after_downtime_the_gap_is_read_in_time_order_from_all_servers(rig):
    servers = [{"name": "east"}, {"name": "west"}]
    rig.restart(655, servers)
    await rig.poll(655)
    before, rig.events = rig.of(Ping), []
    rig.restart(6655, servers)
    await rig.poll(6655)
    times = [ping.time for ping in rig.of(Ping)]
    assert times == sorted(times)
    # What is read again comes as the very same events, which the engine counts once.
    distinct = {(ping.prober, ping.time, ping.sent) for ping in (*before, *rig.of(Ping))}
    probes = Counter(prober for prober, _, sent in distinct for _ in range(sent))
    assert probes == dict.fromkeys(["east/icmp", "west/icmp"], scrapes(655, 6655))


async def test_the_daemon_waits_for_a_slow_gap_and_counts_each_step_once(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("truckroll.service.intake.backlogs.QUIET", 0)  # so that only the gap holds the clock
    (tmp_path / "nodes.csv").write_text("node,hosts\nhub-1,192.0.2.1\n")
    options = {"nodes": tmp_path / "nodes.csv", "prometheus": [{"url": rig.url}]}
    for now, rig.delay in ((655, 0), (6655, 0.3)):
        async with Embedded(tmp_path, Time(rig.origin + now), **options) as daemon:
            await eventually(lambda: "prometheus" in daemon.service.leader.intake.feeds)
            assert await daemon.metric("truckroll_events_total", type="ping") == scrapes(655, now) / 4


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda: web.Response(status=503), "it failed (status 503)"),
        (lambda: web.Response(status=401), "it refuses the request; check token"),
        (lambda: web.Response(text="<html>Sign in</html>"), "its answer is not that of a Prometheus API"),
        (lambda: web.Response(status=302, headers={"Location": "/login?key=hunter2"}), "/login; correct the url"),
    ],
)
async def test_a_failure_is_told_once_and_costs_no_sample(rig, answer, error):
    rig.restart(655)
    await rig.poll(655)
    rig.spoil = lambda _: answer()
    await rig.poll(715, 1255)
    assert rig.probes() == scrapes(655, 655)
    rig.spoil = None
    await rig.poll(1315)
    assert rig.probes() == scrapes(655, 1315)
    failed, mended = rig.of(Feed)
    assert error in failed.error
    assert mended.error is None


@pytest.mark.parametrize("flag", [{"warnings": ["store 3 is down"]}, {"isPartial": True}])
async def test_of_a_partial_answer_probes_are_used_and_counts_are_not(rig, flag):
    rig.restart(655, [{"queries": [ONTS]}])
    rig.spoil = lambda answer: answer | flag
    await rig.poll(655)
    assert (rig.probes(), rig.of(Presence)) == (scrapes(655, 655), [])
    assert rig.of(Feed)[0].error.startswith("its answer is partial: ")


async def test_one_wrong_query_holds_up_no_other(rig):
    rig.restart(655, [{"queries": [{"type": "level", "dbm": "avg(dbm"}]}])
    await rig.poll(655, 715)
    assert rig.probes() == scrapes(655, 715)
    [notice] = rig.of(Feed)
    assert notice.error.startswith("the level query 'avg(dbm': ")


async def test_a_misspelt_metric_is_told_of_while_the_other_queries_work(rig):
    rig.restart(655, [{"queries": [{"type": "level", "dbm": "misspelt"}]}])
    await rig.poll(655, 1015)
    assert rig.of(Feed) == [Feed(name="prometheus", error="the level query 'misspelt' has no result for any node")]


async def test_a_server_that_never_has_a_result_is_told_of_until_it_leaves_the_settings(rig):
    rig.restart(655, [{"queries": [{"type": "ping", "up": "misspelt"}]}])
    await rig.poll(655, 715, 1015)
    rig.restart(1075, [])
    await rig.poller.run()
    assert [feed.error and feed.error[:21] for feed in rig.of(Feed)] == ["no query has a result", None]


async def test_an_import_outlives_a_failure_and_says_where_to_go_on_after_three(rig, monkeypatch):
    monkeypatch.setattr(history, "_BACKOFF", Backoff(0, 0))
    server = {"url": rig.url.replace("//", "//noc:sesame@"), "queries": [{"type": "ping", "up": "probe_success"}]}
    translator, start = Translator(TOPOLOGY, SourceSettings(prometheus=[server])), rig.origin * 1000
    rig.spoil = lambda _: len(rig.requests) not in (1, 4) and web.Response(status=502)
    lines = []
    with pytest.raises(Failure, match=f"status 502.*--since {history.stamp(start + 16 * 60_000)}"):
        async for page in history.read_history(translator, start, start + 7_200_000, 60_000, print):
            lines += b"".join(page.lines).splitlines()
    assert [(json.loads(line)["time"] - rig.origin) // 60 for line in lines] == list(range(16))
    assert rig.requests[0].headers["Authorization"] == "Basic bm9jOnNlc2FtZQ=="

    rig.spoil = lambda answer: answer | {"warnings": ["store 3 is down"]}
    with pytest.raises(Failure, match="partial: store 3 is down"):
        assert [page async for page in history.read_history(translator, start, start + 60_000, 60_000, print)]


def test_recorded_answers(shared):
    def read(name, status=200):
        return api.read(status, (shared / f"data/monitoring/prometheus/query-{name}.json").read_bytes())

    samples = read("raw-samples")
    assert (samples.time[0], samples.value.tolist()) == (1798884553326, [1] * 5 + [0] * 3 + [1] * 3)
    assert read("range-gap").series.tolist() == [0] * 10 + [1] * 13
    with pytest.raises(Unreadable, match="exceeded maximum resolution"):
        read("range-too-many-points", 400)


@pytest.mark.parametrize("values", [[[1, "1"], [2]], [[1, "one"]], [["NaN", "1"]], [1, 2], [[2, "1"], [1, "1"]]])
def test_a_damaged_answer_is_refused(values):
    answer = {"status": "success", "data": {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}}
    with pytest.raises(Unreadable, match="not that of a Prometheus API"):
        api.read(200, json.dumps(answer).encode())
