import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.inputs.samples import NOW, calendar, cap, collection, entry, feature, info, notice
from truckroll.events import Event
from truckroll.inputs.common.parsed import MAX_RECORDS
from truckroll.inputs.translator import Translator
from truckroll.settings.sources import SourceSettings
from truckroll.topology import Node, Topology

MESSAGES = [
    b"ping,url=hub packets_transmitted=5i,packets_received=3i 1773662400000000000",
    json.dumps({"fields": {"percent_packet_loss": 20}, "tags": {"url": "hub"}, "timestamp": 1773662400}).encode(),
    b"[1773662400.5] hub : [0], 64 bytes, 29.3 ms (29.3 avg, 0% loss)",
    b"1773662400|17.1|support|NONE|ENTERQUEUE||+14155550123|1",
    cap("a", info(), refers=[("b", 9)]),
    collection(feature("a", action="NEW")),
    calendar(notice(), entry("SUMMARY:hub", "RRULE:FREQ=MONTHLY;COUNT=2", uid="m2")),
]
TOPOLOGY = Topology([Node("hub", zones=("MTZ301",), circuits=("IC-100001",))])
splinters = st.binary(max_size=3) | st.sampled_from([b"", b"\n", b'"', b"\\", b"-", b"0000", b"9" * 30, b"null"])


@settings(max_examples=400)
@given(st.sampled_from(MESSAGES), st.data())
def test_a_damaged_message_of_any_format_gives_only_storable_events(message, data):
    start = data.draw(st.integers(0, len(message)))
    damaged = message[:start] + data.draw(splinters) + message[start + data.draw(st.integers(0, 6)) :]
    translator = Translator(TOPOLOGY, SourceSettings(), now=lambda: NOW)
    assert translator.translate(message).events
    events = translator.translate(damaged).events
    assert msgspec.json.decode(msgspec.json.encode(events), type=list[Event]) == events


@pytest.mark.parametrize(
    "payload",
    [
        MESSAGES[0] + b"\nx" * MAX_RECORDS,
        b'{"metrics": [%b0]}' % (b"0," * MAX_RECORDS),
        b'{"features": [%b0]}' % (b"0," * MAX_RECORDS),
    ],
    ids=["lines", "metrics", "alerts"],
)
def test_a_message_with_too_many_records_is_refused_whole(translator, payload):
    [problem] = translator.translate(payload).problems
    assert "the limit" in problem.message
