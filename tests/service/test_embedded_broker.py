"""The broker that runs when none is configured."""

import asyncio
import json
import socket
import time

import aiomqtt
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client
from structlog.testing import capture_logs

from tests.service.embedded import eventually
from tests.service.rig import START, TOPIC, lines, outage, pings, until
from truckroll.errors import Failure
from truckroll.events import Ping
from truckroll.inputs.mqtt.broker import sessions
from truckroll.inputs.mqtt.link import TOO_LARGE
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES
from truckroll.inputs.ping.publisher import Publisher
from truckroll.settings.daemon import MqttSettings

CALL = json.dumps({"type": "call", "node": "harbour"})


async def test_it_checks_passwords_and_carries_decisions(embedded):
    running = await embedded(broker={"listen": "127.0.0.1:0", "password": "open sesame"}, clock="events")
    address = running.service.broker_address
    async with aiomqtt.Client(*address, username="truckroll", password="open sesame", identifier="noc") as client:
        for login in ({}, {"username": "truckroll", "password": "wrong"}):
            with pytest.raises(aiomqtt.MqttError, match="Not authorized"):
                async with aiomqtt.Client(*address, identifier="noc", **login):
                    pass
        await client.subscribe("truckroll/decisions/dispatch", 1)
        await client.publish(TOPIC, lines(outage(START)), 1)
        assert b'"node":"harbour"' in (await anext(client.messages)).payload


async def test_a_taken_port_is_explained(embedded, mosquitto):
    with pytest.raises(Failure, match=r"set mqtt\.url"):
        await embedded(broker={"listen": f"127.0.0.1:{mosquitto.port}"})


@pytest.mark.parametrize("qos", [1, 2])
async def test_nothing_is_acknowledged_while_it_cannot_be_stored(embedded, monkeypatch, qos):
    running = await embedded()
    store = running.service.store
    async with aiomqtt.Client(*running.service.broker_address, timeout=100) as client:
        with monkeypatch.context() as full_disk:
            full_disk.setattr(store.db, "can_write", lambda: False)
            store.db.execute("PRAGMA query_only = ON")
            sending = asyncio.create_task(client.publish(TOPIC, CALL, qos))
            await eventually(lambda: running.service.leader.recorder.error)
            assert not (await asyncio.wait([sending], timeout=0.3))[0]
            store.db.execute("PRAGMA query_only = OFF")
        await sending
        assert running.engine.accepted["call"] == 1


def test_a_kill_in_a_flood_loses_nothing_that_was_acknowledged(daemon):
    running = daemon(top='clock = "events"').start()
    started = until(lambda: [json.loads(line) for line in running.log.splitlines() if '"started"' in line])[0]
    acknowledged, client = [], Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
    client.max_inflight_messages = 500
    client.on_publish = lambda *_: acknowledged.append(1) or (len(acknowledged) == 1000 and running.process.kill())
    client.connect("127.0.0.1", int(started["broker"].split()[0].rpartition(":")[2]))
    for ping in pings(START, 1000):
        client.publish(TOPIC, json.dumps(ping), qos=1)
    client.loop_forever()
    running.kill()
    assert 1000 <= len(acknowledged) <= running.start().events() < 8000


async def test_an_oversized_message_costs_no_other_and_subscribers_see_events(embedded):
    running = await embedded()
    async with aiomqtt.Client(*running.service.broker_address, timeout=100) as client:
        await client.subscribe("truckroll/events/#")
        await client.publish(TOPIC, b" " * (2 * MAX_MESSAGE_BYTES), 1)
        await client.publish("elsewhere", CALL, 1)
        await client.publish(TOPIC, CALL, 1)
        assert (await anext(client.messages)).payload.decode() == CALL
    assert (running.engine.accepted["call"], running.service.leader.intake.refusals.counts) == (1, {"too_large": 1})


async def test_a_will_counts_only_if_the_client_vanishes(embedded):
    running = await embedded()
    will = aiomqtt.Will(TOPIC, json.dumps({"type": "power", "node": "north", "mains": False}))
    async with aiomqtt.Client(*running.service.broker_address, will=will) as client:
        await client.publish(TOPIC, CALL)
    await eventually(lambda: running.engine.accepted["call"])
    vanishing = Client(CallbackAPIVersion.VERSION2)
    vanishing.will_set(will.topic, will.payload)
    vanishing.connect(*running.service.broker_address)
    vanishing.socket().shutdown(socket.SHUT_WR)
    await eventually(lambda: running.engine.accepted["power"])
    assert running.engine.accepted["power"] == 1


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.1\r\n\r\n" * 9, b"\x10\xff\xff\xff\xff\xff", b"\x10\x07\0\4MQTT\4"])
async def test_a_client_that_speaks_no_mqtt_loses_only_its_connection(embedded, sent):
    running = await embedded()
    reader, writer = await asyncio.open_connection(*running.service.broker_address)
    writer.write(sent)
    assert await reader.read() == b""
    writer.close()
    assert running.service.obstacles() == []


def text(value):
    return len(value.encode()).to_bytes(2) + value.encode()


def packet(first, body=b""):
    return bytes([first, len(body)]) + body


class Raw:
    """A client that does only what it is told, to stand for one whose line fails at a chosen moment."""

    async def connect(self, running, client="probe", keep_alive=0, will=None):
        self.reader, self.writer = await asyncio.open_connection(*running.service.broker_address)
        flags, more = (4, text(TOPIC) + text(will)) if will else (0, b"")
        self.send(0x10, b"\0\4MQTT\4" + bytes([flags]) + keep_alive.to_bytes(2) + text(client) + more)
        self.answer = (await self.hear())[1]
        return self

    def send(self, first, body=b""):
        self.writer.write(packet(first, body))

    async def hear(self):
        first, length = await self.reader.readexactly(2)
        return first, await self.reader.readexactly(length)

    async def ask(self, first, body=b""):
        self.send(first, body)
        return await self.hear()


@pytest.fixture
async def raw():
    clients = []
    yield lambda *options, **named: clients.append(Raw()) or clients[-1].connect(*options, **named)
    for client in clients:
        client.writer.close()


def durable(running):
    return aiomqtt.Client(*running.service.broker_address, identifier="noc", clean_session=False)


async def heard(client, count):
    return [(await anext(client.messages)).payload for _ in range(count)]


async def test_a_durable_subscriber_gets_its_dispatch_days_and_a_restart_later(embedded, monkeypatch):
    running = await embedded(clock="events")
    async with durable(running) as client:
        await client.subscribe([("truckroll/decisions/dispatch", 1), ("truckroll/events/#", 1)])
    monkeypatch.setattr(sessions, "monotonic", lambda: time.monotonic() + 6 * 86_400)
    async with aiomqtt.Client(*running.service.broker_address) as prober:
        await prober.publish(TOPIC, lines([*outage(START), {"type": "call", "caller": "5550100"}]), 1)
    await eventually(
        lambda: running.decisions and not any(each.waiting for each in running.service.leader.outbox.health())
    )
    await running.stop()
    stored = json.loads(running.service.leader.recorder.positions["broker"])["sessions"]["noc"]
    assert {message["topic"] for message in stored["messages"]} == {"truckroll/decisions/dispatch"}
    async with durable(await embedded(clock="events")) as client:
        message = await anext(client.messages)
        assert (json.loads(message.payload)["node"], message.retain) == ("harbour", False)


async def test_a_decision_is_not_delivered_until_it_is_on_disk(embedded):
    running = await embedded()
    async with durable(running) as client:
        await client.subscribe("a/b", 1)
    running.service.store.db.execute("PRAGMA query_only = ON")
    publishing = asyncio.create_task(running.service.leader.mqtt.link.publish("a/b", b"go"))
    assert not (await asyncio.wait([publishing], timeout=0.3))[0]
    running.service.store.db.execute("PRAGMA query_only = OFF")
    await publishing
    await running.stop()
    async with durable(await embedded()) as client:
        assert (await anext(client.messages)).payload == b"go"


async def test_a_message_comes_again_until_it_is_acknowledged(embedded, raw):
    running = await embedded()
    client = await raw(running)
    assert await client.ask(0x82, b"\0\1" + text("a/+") + b"\2" + text("a/#/b") + b"\1") == (0x90, b"\0\1\1\x80")
    await running.service.leader.mqtt.link.publish("a/b", b"go")
    first, body = await client.hear()
    client = await raw(running)
    assert (client.answer, await client.hear()) == (b"\1\0", (first | 8, body))
    client.send(0x40, body[5:7])
    await client.ask(0xC0)
    await running.stop()
    client = await raw(await embedded())
    assert (client.answer, await client.ask(0xC0)) == (b"\1\0", (0xD0, b""))


async def test_a_flood_pushes_no_decision_out_and_each_loss_is_logged(embedded, monkeypatch):
    monkeypatch.setattr(sessions, "_RELAYED_BYTES", 3 * 210)
    running = await embedded()
    async with durable(running) as client:
        await client.subscribe("a/#", 1)
    await running.service.leader.mqtt.link.publish("a/own", b"go")
    with capture_logs() as logged:
        async with aiomqtt.Client(*running.service.broker_address) as other:
            for number in range(9):
                await other.publish("a/b", number, 1)
        async with durable(running) as client:
            assert await heard(client, 4) == [b"go", b"6", b"7", b"8"]
        await eventually(lambda: not running.service.leader.mqtt.link._connected)
        await running.service.leader.mqtt.link.publish("a/own", b"go")
        monkeypatch.setattr(sessions, "monotonic", lambda: time.monotonic() + 8 * 86_400)
        await running.service.leader.mqtt.link.publish("a/own", b"go")
    assert [each.get("lost") for each in logged if each.get("client") == "noc"] == [None, 1]


async def test_a_resent_qos_2_message_counts_once_until_its_id_is_released(embedded, raw):
    running, body = await embedded(), text(TOPIC) + b"\0\7" + CALL.encode()
    assert await (await raw(running)).ask(0x34, body) == (0x50, b"\0\7")
    client = await raw(running)
    assert await client.ask(0x3C, body) == (0x50, b"\0\7")
    assert (await client.ask(0x62, b"\0\7"), running.engine.accepted["call"]) == ((0x70, b"\0\7"), 1)
    await client.ask(0x34, body)
    assert running.engine.accepted["call"] == 2


async def test_a_silent_client_is_dropped_with_its_will_but_not_for_the_daemons_own_stall(embedded, raw):
    running = await embedded()
    client = await raw(running, keep_alive=1, will=CALL)
    await client.ask(0xC0)
    await asyncio.sleep(0.05)
    client.send(0xC0)
    time.sleep(1.7)  # noqa: ASYNC251
    assert (await client.hear(), await client.ask(0xC0), running.engine.accepted["call"]) == (*[(0xD0, b"")] * 2, 0)
    silent_since = time.monotonic()
    assert await client.reader.read() == b""
    assert time.monotonic() - silent_since > 1
    await eventually(lambda: running.engine.accepted["call"])


async def test_a_client_whose_id_is_taken_over_is_disconnected_and_its_will_comes_first(embedded, raw):
    running = await embedded()
    earlier, later = await raw(running, will=CALL), await raw(running)
    assert (running.engine.accepted["call"], await earlier.reader.read()) == (1, b"")
    assert await later.ask(0xC0) == (0xD0, b"")


async def test_retained_messages_reach_only_those_who_subscribe_until_they_are_cleared(embedded):
    running = await embedded()
    async with aiomqtt.Client(*running.service.broker_address) as client:
        for topic, payload in (("a/1", "old"), ("a/1", "new"), ("a/2", "gone"), ("a/2", ""), ("b", "other")):
            await client.publish(topic, payload, 1, retain=True)
        await client.subscribe("a/#")
        await client.subscribe("c")
        await client.unsubscribe("a/#")
        for topic in ("a/3", "c"):
            await client.publish(topic, topic, 2)
        messages = [await anext(client.messages) for _ in range(2)]
        assert [(each.payload, each.retain) for each in messages] == [(b"new", True), (b"c", False)]


async def test_a_bad_packet_costs_none_before_it_and_its_cause_is_logged(embedded, raw):
    running = await embedded()
    client = await raw(running)
    with capture_logs() as logged:
        client.writer.write(b"".join(packet(0x32, text(topic) + b"\0\1" + CALL.encode()) for topic in (TOPIC, "a/#")))
        assert (await client.reader.read(), running.engine.accepted["call"]) == (b"\x40\2\0\1", 1)
    assert "a message's topic is empty or has a wildcard" in [each.get("cause") for each in logged]


async def test_a_slow_subscriber_stays_while_it_pings_and_loses_no_decision_to_a_flood(embedded, raw, monkeypatch):
    monkeypatch.setattr(sessions, "_RELAYED_BYTES", 4 << 20)
    running = await embedded()
    slow = await raw(running, keep_alive=1, will=CALL)
    await slow.ask(0x82, b"\0\1" + text("a/#") + b"\0")

    async def ping(seconds):
        for _ in range(round(seconds * 10)):
            slow.send(0xC0)
            await asyncio.sleep(0.1)

    with capture_logs() as logged:
        async with aiomqtt.Client(*running.service.broker_address) as other:
            await asyncio.gather(ping(2.5), *(other.publish("a/b", b"x" * (1 << 20), 1) for _ in range(20)))
    await running.service.leader.mqtt.link.publish("a/own", b"go")
    assert running.engine.accepted["call"] == 0
    assert [each["event"] for each in logged if each.get("client") == "probe"] == [
        "a subscriber with QoS 0 cannot keep up, and loses messages"
    ]
    tail = b""
    while b"a/owngo" not in tail:
        chunk = await slow.reader.read(1 << 20)
        assert chunk
        tail = tail[-10:] + chunk


async def test_a_shared_subscription_is_refused_and_the_daemons_own_takes_everything(embedded, raw):
    running = await embedded(mqtt={"topics": ["$share/daemons/truckroll/events/#"]})
    client = await raw(running)
    with capture_logs() as logged:
        assert await client.ask(0x82, b"\0\1" + text("$share/noc/a/#") + b"\1") == (0x90, b"\0\1\x80")
    assert "the embedded broker has no shared subscriptions" in [each.get("cause") for each in logged]
    await client.ask(0x32, text(TOPIC) + b"\0\1" + CALL.encode())
    assert running.engine.accepted["call"] == 1


async def test_an_oversized_message_that_is_no_event_is_logged(embedded):
    running = await embedded()
    with capture_logs() as logged:
        async with aiomqtt.Client(*running.service.broker_address, timeout=100) as client:
            await client.publish("elsewhere", b" " * (9 << 20), 1)
    assert [each["cause"] for each in logged if each.get("topic") == "elsewhere"] == [TOO_LARGE.message]


async def test_a_prober_that_tries_mqtt_5_at_each_round_is_logged_once(embedded):
    running = await embedded()
    publisher = Publisher(MqttSettings(url=f"mqtt://{running.service.broker_address}"), TOPIC)
    with capture_logs() as logged:
        for _ in range(3):
            await publisher.publish([Ping(node="harbour", sent=1, lost=0)])
    assert [each.get("cause") for each in logged].count("it must speak MQTT 3.1.1") == 1
    assert running.engine.accepted["ping"] == 3
