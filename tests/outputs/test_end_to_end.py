"""From events, through the whole service, to a real Alertmanager and Mosquitto, a webhook and a stand-in for Slack."""

import asyncio
import json
import re

import aiomqtt
import pytest

from tests.outputs.support import until
from tests.service.embedded import Embedded, Time
from tests.service.rig import NODES, START, Mosquitto, outage, pings, publish
from truckroll.outputs.slack import SlackChannel


@pytest.fixture
def mosquitto(program, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite truckroll/#")
    with Mosquitto(program("mosquitto"), tmp_path, f"acl_file {tmp_path / 'acl'}") as broker:
        yield broker.start()


class Everyone:
    def __init__(self, running, hook, slack, alertmanager):
        self.running, self.hook, self.slack, self.alertmanager = running, hook, slack, alertmanager
        self.published = []

    async def subscribe(self, client):
        async for message in client.messages:
            self.published.append(json.loads(message.payload))

    async def after(self, kind, events):
        """The decision of that kind as the events leave it, once the webhook and the broker's subscriber have it."""
        before = len(self.running.decisions)
        answer = await self.running.post(events)
        assert not answer.json["rejected"]
        changed = [each for each in self.running.decisions[before:] if each.kind == kind][-1]
        [decision] = (await self.running.request(f"/api/decisions/{changed.id}")).json[-1:]
        await until(lambda: not any(health.waiting for health in self.running.service.leader.outbox.health()))
        assert decision in [post.json for post in self.hook.taken]
        await until(lambda: decision in self.published)
        return decision

    async def alert(self, kind):
        alerts = await self.alertmanager.firing(lambda alerts: True)
        [annotations] = [each["annotations"] for each in alerts if each["labels"]["kind"] == kind] or [None]
        return annotations

    def slack_says(self, words):
        return any(words in post.json["text"] for post in self.slack.taken)


@pytest.fixture
async def everyone(tmp_path, mosquitto, alertmanager, listen, monkeypatch):
    monkeypatch.setattr(SlackChannel, "pause_seconds", 0)
    hook, slack = await listen(), await listen()
    receivers = {"webhooks": hook, "slack": slack, "alertmanagers": alertmanager}
    settings = {kind: [{"url": receiver.url}] for kind, receiver in receivers.items()}
    settings |= {"mqtt": {"url": mosquitto.url}, "clock": "events", "staffing": {"agents": 2}}
    async with Embedded(tmp_path, **settings) as running, aiomqtt.Client("127.0.0.1", mosquitto.port) as client:
        everyone = Everyone(running, hook, slack, alertmanager)
        await client.subscribe("truckroll/decisions/#", qos=1)
        subscriber = asyncio.create_task(everyone.subscribe(client))
        yield everyone
        subscriber.cancel()


async def test_a_trucks_update_acknowledgement_and_outcome_reach_everyone(everyone):
    truck = await everyone.after("dispatch", outage(START))
    assert (truck["node"], truck["status"]) == ("harbour", "open")
    assert await until(lambda: everyone.alertmanager.pages) == [f"Send a truck to harbour: {truck['reason']}"]
    assert everyone.slack_says(truck["reason"])

    others = [node for node in NODES if node != "harbour"]
    update = await everyone.after("dispatch", pings(START + 90 * 60, 30, nodes=others))
    news = update.get("latest") or update["reason"]
    assert (update["status"], update["stale"], news != truck["reason"]) == ("updated", True, True)
    assert news in (await everyone.alert("dispatch"))["description"]
    assert everyone.slack_says("Update: dispatch to harbour") and everyone.slack_says(news)

    taken = await everyone.after("dispatch", [{"type": "acknowledge", "decision": truck["id"]}])
    assert taken["acknowledged"]
    assert (await everyone.alert("dispatch"))["acknowledged"] == "true"
    assert everyone.slack_says("Acknowledged: dispatch to harbour")

    closed = await everyone.after("dispatch", [{"type": "outcome", "node": "harbour", "result": "repaired"}])
    assert (closed["status"], await everyone.alert("dispatch")) == ("resolved", None)
    assert everyone.slack_says("Resolved: dispatch to harbour\n") and everyone.slack_says(closed["reason"])
    ended = await until(
        lambda: [p.json for p in everyone.alertmanager.pager.taken if p.json["event_action"] == "resolve"]
    )
    assert closed["reason"] in ended[0]["payload"]["summary"]
    assert len(everyone.alertmanager.pages) == 1


async def test_a_risen_need_for_agents_reaches_everyone(everyone):
    def calls(first, last, a_minute):
        times = range(first * a_minute, last * a_minute)
        events = [{"type": "call", "id": f"{a_minute}-{i}", "time": START + 60 * i / a_minute} for i in times]
        return sorted(pings(START + 60 * first, last - first) + events, key=lambda event: event["time"])

    def most_agents(texts):
        return max(map(int, re.findall(r"(?:Have|call for) (\d+) agents", " ".join(texts))), default=0)

    need = await everyone.after("staffing", calls(0, 40, a_minute=3))
    assert (await everyone.after("staffing", [{"type": "acknowledge", "decision": need["id"]}]))["acknowledged"]
    risen = await everyone.after("staffing", calls(40, 80, a_minute=15))
    assert (risen["id"], risen["agents"] > 2 * need["agents"]) == (need["id"], True)
    alert = await everyone.alert("staffing")
    assert f" {risen['agents']} agents" in alert["summary"]
    assert "acknowledged" not in risen
    assert "acknowledged" not in alert
    assert most_agents(post.json["text"] for post in everyone.slack.taken) >= 0.8 * risen["agents"]
    await until(lambda: most_agents(everyone.alertmanager.mails) >= 0.8 * risen["agents"])


async def test_what_the_broker_refuses_is_published_once_it_is_allowed(tmp_path, mosquitto):
    def allow(topics):
        (tmp_path / "acl").write_text(f"topic read truckroll/#\ntopic write truckroll/{topics}")
        mosquitto.stop()
        mosquitto.start()

    allow("events/#")
    async with Embedded(tmp_path, mqtt={"url": mosquitto.url}, clock="events") as running:
        await running.post(outage(START))
        await until(lambda: "Not authorized" in (running.service.leader.outbox.health()[0].error or ""))
        assert running.service.leader.outbox.health()[0].delivered == 0
    allow("#")
    async with aiomqtt.Client("127.0.0.1", mosquitto.port) as client:
        await client.subscribe("truckroll/decisions/dispatch", qos=1)
        async with Embedded(tmp_path, mqtt={"url": mosquitto.url}, clock="events"):
            assert json.loads((await anext(client.messages)).payload)["node"] == "harbour"


async def test_a_gone_receiver_has_a_notice_across_restarts_until_it_is_removed(tmp_path, listen):
    gone, other = await listen(), await listen()
    gone.status = 410
    both = [{"name": "tickets", "url": gone.url}, {"url": other.url}]

    def notices():
        return [post.json for post in other.taken if "tickets" in post.json["reason"]]

    async with Embedded(tmp_path, webhooks=both, clock="events") as running:
        await running.post(outage(START))
        [told] = await until(notices)
        assert "410 Gone" in told["reason"]
    async with Embedded(tmp_path, webhooks=both, clock="events") as running:
        assert await running.metric("truckroll_receiver_up", receiver="tickets") == 0
        assert told["id"] in [each.id for each in running.engine.open_decisions()]
    async with Embedded(tmp_path, webhooks=both[1:], clock="events"):
        await until(lambda: notices()[-1]["status"] == "resolved")
    assert {each["id"] for each in notices()} == {told["id"]}


async def test_a_backlog_sends_only_what_is_still_open(tmp_path, mosquitto, listen):
    hook, clock = await listen(), Time(START + 240 * 60)
    settings = {"time": clock, "mqtt": {"url": mosquitto.url}, "webhooks": [{"url": hook.url}]}
    async with Embedded(tmp_path, **settings):
        pass  # the broker now keeps a queue for it
    faults = {"harbour": range(5, 150), "oak-avenue": range(60, 999)}
    backlog = pings(START, 240, lambda node, minute: minute in faults.get(node, ()))
    backlog.insert(100, {"type": "call", "node": "mill-lane"})  # dated on arrival, it would make the rest late
    await asyncio.to_thread(publish, mosquitto.port, [*backlog, *backlog[-50:]])  # more than it queues by default

    async with Embedded(tmp_path, **settings) as running:
        await until(lambda: running.engine.rejected.get("duplicate") == 50)
        assert (sum(running.engine.accepted.values()), hook.attempts) == (len(backlog), [])
        clock.now += 10
        sent = await until(lambda: [post.json["node"] for post in hook.taken if post.json["kind"] == "dispatch"])
        recorded = (await running.request("/api/decisions?kind=dispatch&status=resolved")).json
    assert (sent, [each["node"] for each in recorded]) == (["oak-avenue"], ["harbour"])
