"""The splitters, against packets that paho encodes."""

from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv311
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from truckroll.inputs.aiomqtt_acks import PacketSplitter
from truckroll.inputs.broker.packets import Message, Splitter, published

LIMIT = 20_000
PING_ANSWER = b"\xd0\x00"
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


@given(st.sampled_from([MQTTv311, MQTTv5]), st.lists(messages, max_size=8), st.sampled_from([7, 50, 1000, 1 << 18]))
def test_any_cut_of_the_stream_gives_the_same_messages(version, sent, chunk):
    stream, expected, acks = b"", [], b""
    for mid, (size, qos, retain, note_length) in enumerate(sent, 254):
        payload = bytes([mid % 256]) * size
        stream += encoded(version, mid, payload, qos, retain, note_length) + PING_ANSWER
        expected.append((payload if size <= LIMIT else None, retain))
        acks += b"\x40\x02" + mid.to_bytes(2) if qos else b""
    splitter = PacketSplitter(version == MQTTv5, LIMIT)
    chunk = max(chunk, len(stream) // 2000)
    for at in range(0, len(stream), chunk):
        splitter.feed(stream[at : at + chunk])
    assert (splitter.messages, splitter.acks, splitter.others) == (expected, acks, PING_ANSWER * len(sent))


@given(st.lists(messages, max_size=8), st.sampled_from([1, 7, 1000, 1 << 18]))
def test_the_embedded_broker_reads_and_writes_what_paho_does(sent, chunk):
    expected = [Message("truckroll/events/a", b"x" * size, qos, retain) for size, qos, retain, _ in sent]
    stream = b"".join(encoded(MQTTv311, 300, each.payload, each.qos, each.retain, 0) for each in expected)
    assert b"".join(published(each, 300) for each in expected) == stream
    splitter, chunk = Splitter(), max(chunk, len(stream) // 2000)
    packets = [each for at in range(0, len(stream), chunk) for each in splitter.feed(stream[at : at + chunk])]
    assert [packet.message for packet in packets] == expected
