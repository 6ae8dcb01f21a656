"""The framer against packets that paho encodes, and the client against brokers that misbehave."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv311
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.service.rig import TOPIC, publish
from truckroll.inputs.mqtt import client as mqtt_client
from truckroll.inputs.mqtt import wire as mqtt_wire
from truckroll.inputs.mqtt.broker.packets import Message, published, read
from truckroll.inputs.mqtt.client import BrokerError, Login, connected

LIMIT = 20_000
PING = b"\xd0\x00"
messages = st.tuples(
    st.sampled_from([0, 1, 100, 127, 128, 16_384, LIMIT, LIMIT + 1, 200_000]),
    st.integers(0, 1),
    st.booleans(),
    st.sampled_from([0, 5, 300]),
)


def encoded(version, mid, payload, qos, retain, note_length):
    client, packets = Client(CallbackAPIVersion.VERSION2, protocol=version), []
    client._sock, client._packet_queue = object(), lambda _, packet, *rest: packets.append(bytes(packet))
    properties = Properties(PacketTypes.PUBLISH)
    if note_length:
        properties.UserProperty = ("note", "x" * note_length)
    client._send_publish(mid, b"truckroll/events/a", payload, qos, retain, properties=properties)
    client._sock = None
    return packets[0]


def framed(stream, chunk):
    framer, chunk = mqtt_wire.Framer(), max(chunk, len(stream) // 2000)
    return [packet for at in range(0, len(stream), chunk) for packet in framer.feed(stream[at : at + chunk])]


@given(st.sampled_from([MQTTv311, MQTTv5]), st.lists(messages, max_size=8), st.sampled_from([1, 7, 1000, 1 << 18]))
def test_any_cut_of_the_stream_gives_the_same_messages(version, sent, chunk):
    stream, expected = b"", []
    for mid, (size, qos, retain, note_length) in enumerate(sent, 254):
        payload = bytes([mid % 256]) * size
        stream += encoded(version, mid, payload, qos, retain, note_length) + PING
        expected.append((b"truckroll/events/a", mid.to_bytes(2) * qos, payload if size <= LIMIT else None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mqtt_wire, "MAX_MESSAGE_BYTES", LIMIT)
        patch.setattr(mqtt_wire, "_LONGEST_PACKET", LIMIT + (1 << 17))
        packets = framed(stream, chunk)
        assert [mqtt_wire.read_publish(*packet, version) for packet in packets[::2]] == expected
    assert packets[1::2] == [(PING[0], b"", True)] * len(sent)


@given(st.lists(messages, max_size=8))
def test_the_embedded_broker_reads_and_writes_what_paho_does(sent):
    expected = [Message("truckroll/events/a", b"x" * size, qos, retain) for size, qos, retain, _ in sent]
    stream = b"".join(encoded(MQTTv311, 300, each.payload, each.qos, each.retain, 0) for each in expected)
    assert b"".join(published(each, 300) for each in expected) == stream
    assert [read(*packet).message for packet in framed(stream, 1000)] == expected


@pytest.mark.parametrize("version", mqtt_client.VERSIONS)
async def test_mosquitto_sends_again_just_what_was_not_acknowledged(mosquitto, version):
    login = Login("127.0.0.1", mosquitto.port, client_id="a", session_seconds=100)
    async with connected(login, [version]) as client:
        assert (client.session_present, await client.subscribe([TOPIC, "other"])) == (False, [1, 1])
        await client.unsubscribe(["other"])
        await asyncio.to_thread(publish, mosquitto.port, [b"unwanted"], "other")
        await asyncio.to_thread(publish, mosquitto.port, [b"first"])
        heard, receipt = await client.receive()
        assert heard == [(b"first", False)]
        client.acknowledge(receipt)
        await client.deliver("other", b"")
        await asyncio.to_thread(publish, mosquitto.port, [b"second"])
        assert (await client.receive())[0] == [(b"second", False)]
    async with connected(login, [version]) as client:
        assert (client.session_present, (await client.receive())[0]) == (True, [(b"second", False)])


async def test_a_frozen_broker_is_given_up_but_not_for_our_own_stall_or_long_commit(mosquitto):
    async with connected(Login("127.0.0.1", mosquitto.port)) as client:
        client._ping(0.05)
        await client.subscribe([TOPIC])
        time.sleep(0.4)  # noqa: ASYNC251
        await asyncio.to_thread(publish, mosquitto.port, [b"first"])
        await asyncio.sleep(0.4)
        await asyncio.to_thread(publish, mosquitto.port, [b"second"])
        assert [(await client.receive())[0] for _ in range(2)] == [[(b"first", False)], [(b"second", False)]]
        mosquitto.process.send_signal(signal.SIGSTOP)
        with pytest.raises(BrokerError, match="has stopped answering"):
            await client.receive()


@asynccontextmanager
async def server(*answers):
    """Gives each connection the next answer: bytes, after which it hangs up, or None for silence."""
    versions, waiting = [], list(answers)

    async def serve(reader, writer):
        versions.append((await reader.read(1000))[8])
        if (answer := waiting.pop(0)) is None:
            await reader.read()
        else:
            writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
        yield Login(*listening.sockets[0].getsockname()), versions


@pytest.mark.parametrize("refusal", [b"\x20\2\0\1", b"\x20\2\0\4", b"\x20\3\0\x84\0", b"", None])
async def test_each_way_of_lacking_mqtt_5_leads_to_311(refusal):
    async with server(refusal, b"\x20\2\1\0") as (login, versions), connected(login, patience=0.5) as client:
        assert (versions, client.session_present) == ([5, 4], True)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([b"\x20\3\0\x86\0"], "Bad user name or password"),
        ([b"\x20\3\0\xf0\0"], "reason 0xf0"),
        ([b"", b"\x20\2\0\5"], "not authorised"),
        ([b"\x20\5\0\0\2\x7f\0"], "properties cannot be read"),
        ([b"HTTP/1.1 400 Bad Request\r\n" * 9] * 2, "does not keep to MQTT"),
        ([b"\x20\3\0\0\0\x32\3\0\7a"], "shorter than its fields"),
        ([b"\x20\3\0\0\0\xe0\1\x8e"], "Session taken over"),
    ],
)
async def test_what_a_server_gets_wrong_is_named(answers, cause):
    async with server(*answers) as (login, _):
        with pytest.raises(BrokerError, match=cause):
            async with connected(login) as client:
                await client.receive()
