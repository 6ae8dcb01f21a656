import asyncio
import base64
import gzip
import json

import pytest

from tests.service.embedded import Time
from tests.service.rig import START, lines, outage, pings
from truckroll.errors import Failure
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES

TOKEN = "sixteen-or-more-characters"
CALL = lines([{"type": "call", "node": "harbour"}])


async def test_the_answer_says_what_became_of_each_event(embedded):
    running = await embedded(clock="events")
    [good, *_] = pings(START, 1)
    answer = await running.post([good, good, good | {"node": "nowhere"}, good | {"lost": 11}])
    assert (answer.status, answer.json["accepted"], answer.json["rejected"]) == (200, 1, 3)
    assert answer.json["ignored"] == {"duplicate": 1, "unknown_node": 1}
    [problem] = answer.json["problems"]
    assert (problem["where"], "more packets lost" in problem["message"]) == ("line 4", True)
    assert list(running.service.leader.intake.refusals.unmatched) == ["nowhere"]
    assert (await running.request("/api/events", b"hello")).status == 400
    assert await running.metric("truckroll_events_rejected_total") == 4


async def test_requests_in_flight_share_commits_and_keep_their_own_answers(embedded):
    running = await embedded(clock="events")
    [ping, *_] = pings(START, 1)
    bodies = [
        [ping | {"id": f"{n}"}] + [ping | {"node": "nowhere", "id": f"x{i}"} for i in range(n)] for n in range(40)
    ]
    answers = await asyncio.gather(*map(running.post, bodies))
    assert [(each.json["accepted"], each.json["rejected"]) for each in answers] == [(1, n) for n in range(40)]


async def test_size_limits_hold_for_compressed_bodies_too(embedded):
    running = await embedded()
    zipped = {"Content-Encoding": "gzip"}
    assert (await running.request("/api/events", gzip.compress(CALL), zipped)).json["accepted"] == 1
    refusal = await running.request("/api/events", gzip.compress(b" " * 2 * MAX_MESSAGE_BYTES), zipped)
    assert (refusal.status, "8,388,608" in refusal.json["error"]) == (413, True)
    assert (await running.request("/api/events", b"not gzip", zipped)).status == 400
    assert (await running.request("/api/events", b"[" * 100_000)).status == 400


async def test_both_questions_are_answered_live(embedded):
    time = Time(START + 600)
    running = await embedded(time=time)
    await running.post(pings(START, 11))

    async def rise(field, node, *events):
        before = (await running.request(f"/api/nodes/{node}")).json[field]
        assert (await running.post(events)).json["accepted"] == len(events)
        return (await running.request(f"/api/nodes/{node}")).json[field] - before

    window = {"start": time.now - 60, "end": time.now + 7200}
    assert await rise("damage_probability", "harbour", {"type": "call", "node": "harbour"}) > 0
    assert await rise("call_probability", "mill-lane", {"type": "schedule", "node": "mill-lane", **window}) > 0
    assert await rise("call_probability", "elm-street", {"type": "alert", "node": "north", **window}) > 0
    drops = {"type": "ping", "node": "north", "scope": "internet", "sent": 10, "lost": 3}
    time.now += 180
    assert await rise("call_probability", "oak-avenue", *(drops | {"time": time.now - 60 * n} for n in (2, 1, 0))) > 0
    assert (await running.request("/api/nodes/nowhere")).status == 404


async def test_with_no_table_nodes_are_learned_and_kept(embedded):
    running = await embedded(nodes=None, clock="events")
    await running.post(outage(START) + pings(START + 5400, 1, nodes=["olt 1/2/3"]))
    await running.stop()
    running = await embedded(nodes=None, clock="events")
    assert (await running.request("/api/nodes/olt%201%2F2%2F3")).status == 200
    assert "harbour" in [decision.node for decision in running.engine.open_decisions() if decision.kind == "dispatch"]


async def test_decisions_are_paged_and_filtered(embedded):
    running = await embedded(clock="events")
    await running.post(pings(START, 1000, lambda node, minute: node == "harbour" and minute % 300 > 200))
    everything = (await running.request("/api/decisions")).json
    assert {each["id"] for each in everything} == {decision.id for decision in running.decisions}
    paged, link = [], "</api/decisions?limit=2>"
    while link:
        page = await running.request(link[1 : link.index(">")])
        paged += page.json
        link = page.headers["Link"]
    assert paged == everything and len(paged) > 2
    [still_open] = (await running.request("/api/decisions?status=open&kind=dispatch&node=harbour")).json or [None]
    assert (still_open is not None) == any(each.kind == "dispatch" for each in running.engine.open_decisions())
    timeline = (await running.request(f"/api/decisions/{everything[-1]['id']}")).json
    assert (timeline[0]["status"], timeline[-1]) == ("open", everything[-1])
    for query in ("limit=0", "limit=x", "kind=truck", "knid=dispatch"):
        assert (await running.request(f"/api/decisions?{query}")).status == 400


async def test_other_origins_cannot_post(embedded):
    running = await embedded()
    own = running.service.http_url
    for headers, status in [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": own, "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://rebound.example", "Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Origin": own, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": own}, 200),
    ]:
        assert (await running.request("/api/events", CALL, headers)).status == status, headers
    assert running.engine.accepted["call"] == 2
    assert (await running.request("/api/decisions", headers={"Host": "rebound.example"})).status == 403


async def test_a_token_guards_all_but_the_probes(embedded):
    running = await embedded(http={"listen": "127.0.0.1:0", "token": TOKEN})
    basic = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for path in ("/", "/metrics", "/api/decisions", "/api/nodes/north", "/healthz/../metrics"):
        for wrong in ("", "Bearer ", f"Bearer {TOKEN}x", "Basic !", "Bearer \xe9"):
            assert (await running.request(path, headers={"Authorization": wrong})).status == 401
    for right in (f"Bearer {TOKEN}", basic):
        assert (await running.request("/api/events", CALL, {"Authorization": right})).status == 200
    assert [(await running.request(path)).status for path in ("/healthz", "/readyz")] == [200, 200]


async def test_metric_series_do_not_grow_with_the_input(embedded):
    running = await embedded(nodes=None, max_learned_nodes=500, clock="events")
    await running.post(pings(START, 1, nodes=[f"node-{n}" for n in range(2000)]))
    await running.post([{"type": "feed", "time": START, "name": f"feed-{n}"} for n in range(500)])
    page = (await running.request("/metrics")).body.decode()
    assert "node-1" not in page and len(page.splitlines()) < 300
    assert len(running.service.leader.intake.refusals.unmatched) == 1000


async def test_callers_are_stored_only_as_keyed_hashes(embedded, tmp_path):
    hashes = []
    for folder in ("a", "a", "b"):
        running = await embedded(state_dir=tmp_path / folder)
        await running.post([{"type": "call", "node": "harbour", "caller": caller} for caller in (5550100, "5550100")])
        *_, (_, entry) = running.service.store.journal.entries()
        hashes += [event.caller for event in entry.events]
        await running.stop()
    assert len(set(hashes[:4])) == 1 and hashes[4] != hashes[0]
    assert "5550100" not in json.dumps(hashes)
    assert {file.stat().st_mode & 0o077 for file in [tmp_path / "a", *(tmp_path / "a").iterdir()]} == {0}


async def test_a_taken_port_is_explained(embedded, tmp_path):
    running = await embedded()
    with pytest.raises(Failure, match=r"http\.listen"):
        await embedded(state_dir=tmp_path / "other", http={"listen": running.service.http_url.removeprefix("http://")})
