import io
import json
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.samples import reasons
from truckroll.events import Call, Event, Outcome, Ping, Power, Schedule, seconds
from truckroll.inputs.native import payload
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES, MAX_NESTING, MAX_PROBLEMS, decode, read_events

TIME = datetime(2026, 3, 16, 10, 0, 5, tzinfo=UTC)
PING = {"type": "ping", "time": "2026-03-16T10:00:05Z", "node": "elm", "sent": 10, "lost": 3}
LINE = json.dumps(PING).encode()
EVENT = Ping(time=TIME, node="elm", sent=10, lost=3)

LAYOUTS = {
    "lines": lambda parts: b"\n".join(parts),
    "windows": lambda parts: b"\xef\xbb\xbf" + b"\r\n\r\n".join(parts) + b"\r\n",
    "array": lambda parts: b"[" + b",".join(parts) + b"]",
    "array of lines": lambda parts: b" [\n  " + b",\n  ".join(parts) + b",\n]\n",
    "pretty array": lambda parts: b"[\n" + b",\n".join(map(spread, parts)) + b"\n]",
    "pretty objects": lambda parts: b"\n".join(map(spread, parts)),
}
BAD = [
    b'{"type": "ping", "node": "elm", "sent": 1, "lost": 2}',
    b'{"type": "ping", "node": "elm", "sent": 1, "lost": NaN}',
    b'{"type": "ping", "node": "el',
    b'{"type": "ping", "node": "elm, "sent": 1}',
    b'{"type": "call", "node": "\xff"}',
    b'{"type": "call", "node": "\\ud800"}',
    b'{"type": call}',
    b'{"type": "call", "x": ' + b"[" * 5000 + b"]" * 5000 + b"}",
    b'{"type": "call", "node": "' + b"a" * 70_000 + b'"}',
    b"null",
    b"{}",
]


def spread(part):
    return part.replace(b', "', b',\n  "').replace(b'{"', b'{\n  "').replace(b"}", b"\n}")


def one(**fields):
    return decode(json.dumps(fields).encode())


def read(data):
    chunks = list(read_events(io.BytesIO(data)))
    return payload.Parsed([e for c in chunks for e in c.events], [p for c in chunks for p in c.problems])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reader", [decode, read])
def test_every_layout_gives_the_same_events(layout, reader):
    assert reader(LAYOUTS[layout]([LINE] * 3)) == payload.Parsed([EVENT] * 3, [])


@pytest.mark.parametrize("layout", ["lines", "windows", "array", "array of lines", "pretty array"])
@pytest.mark.parametrize("bad", BAD, ids=range(len(BAD)))
def test_a_bad_event_costs_no_neighbour(layout, bad):
    parsed = decode(LAYOUTS[layout]([LINE, bad, LINE]))
    assert parsed.events == [EVENT] * 2
    assert len(parsed.problems) == 1


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-16 10:00:05Z",
        "2026-03-16T11:00:05+0100",
        "2026-03-16 11:00:05 +01:00",
        "2026-03-16 10:00:05 UTC",
        "2026/03/16 12:00:05 GMT+2",
        "20260316T100005Z",
        "Mon, 16 Mar 2026 10:00:05 GMT",
        "16.03.2026 10:00:05Z",
        "1773655205",
        1773655205000,
        1773655205000000000,
    ],
)
def test_spellings_of_a_time(time):
    [event] = one(**PING | {"time": time}).events
    assert seconds(event.time) == TIME.timestamp()


@pytest.mark.parametrize(
    ("fields", "event"),
    [
        ({"Type": "PING", " Time": PING["time"], "NODE": " elm ", "Sent": "10", "Lost": "3.0"}, EVENT),
        (PING | {"sent": 10.0, "scope": None, "rtt": {"mean": 3}}, EVENT),
        (PING | {"rtt": 3, "by": "prober"}, EVENT),
        ({"type": "call", "Node": "elm"}, Call(node="elm")),
        ({"type": "call", "node": 17, "timestamp": PING["time"]}, Call(node="17", time=TIME)),
        ({"type": "call", "node": ""}, Call()),
        ({"type": "schedule", "id": "m", "canceled": "Yes"}, Schedule(id="m", cancelled=True)),
        ({"type": "outcome", "node": "elm", "result": "No fault"}, Outcome(node="elm", result="no_fault")),
        ({"type": "power", "node": "elm", "mains": 0}, Power(node="elm", mains=False)),
    ],
)
def test_what_people_write_is_understood(fields, event):
    assert one(**fields) == payload.Parsed([event], [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time": "2026-03-16T10:00:05"}, "no offset from UTC, so it is ambiguous"),
        ({"time": "01/02/2026 10:00Z"}, "the day or the month"),
        ({"time": "2026-03-16 10:00 CST"}, "the zone 'CST'"),
        ({"time": "10:00:05Z"}, "not a date"),
        ({"time": 0}, "between 1990 and 2200"),
        ({"lost": 11}, "more packets lost (11) than sent (10)"),
        ({"sent": "ten"}, "`sent`: expected `int`"),
        ({"sent": True}, "`sent`: expected `int`"),
        ({"node": None}, "it has no `node`"),
        ({"type": "pong"}, "'pong' is none of ping, presence"),
        ({"scope": "moon"}, "`scope`: unknown value 'moon'"),
    ],
)
def test_a_problem_names_the_place_and_the_cause(change, cause):
    bad = json.dumps(PING | change).encode()
    [in_lines], [in_array] = decode(LINE + b"\n\n" + bad).problems, decode(b"[%b, %b]" % (LINE, bad)).problems
    assert (in_lines.reason, in_lines.where, in_array.where) == ("invalid", "line 3", "line 1, item 2")
    assert cause in in_lines.message


def test_a_problem_never_quotes_the_caller():
    parsed = decode(
        b'{"type":"call","caller":"5551234","time":"x"}\n{"caller":"5551234"\n{"type":"call","caller":[5551234]}'
    )
    assert len(parsed.problems) == 3
    assert "5551234" not in repr(parsed)


def test_limits():
    def nested(depth):
        return b'{"type":"call","x":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    assert decode(nested(MAX_NESTING)).events == [Call()]
    assert reasons(decode(nested(MAX_NESTING + 1))) == ["too_deep"]
    assert reasons(decode(b"[" * 1_000_000)) == ["too_deep"]
    assert decode(LINE.ljust(MAX_MESSAGE_BYTES)).events == [EVENT]
    assert reasons(decode(LINE.ljust(MAX_MESSAGE_BYTES + 1))) == ["too_large"]
    assert reasons(decode(b"x\n" * 1_000_000)) == ["malformed"] * MAX_PROBLEMS + ["too_large"]


def test_utf_16_is_named():
    assert "UTF-16" in decode(LINE.decode().encode("utf-16")).problems[0].message


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_is_read_across_its_chunks(layout, monkeypatch):
    monkeypatch.setattr(payload, "_CHUNK_BYTES", 10_007)
    parts = [json.dumps(PING | {"node": f"é{i}"}, ensure_ascii=False).encode() for i in range(4000)]
    parts[3000] = b'{"type": "culprit"}'
    data = LAYOUTS[layout](parts)
    parsed = read(data)
    assert [event.node for event in parsed.events] == [f"é{i}" for i in range(4000) if i != 3000]
    line = data.count(b"\n", 0, data.rindex(b"{", 0, data.index(b"culprit"))) + 1
    assert [problem.where for problem in parsed.problems] == [f"line {line}" + ", item 3001" * (layout == "array")]


names = st.text(min_size=1, max_size=8).filter(lambda name: name == name.strip())
moments = st.none() | st.datetimes(datetime(1991, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001
events = st.one_of(
    st.builds(Ping, time=moments, node=names, sent=st.integers(10, 99), lost=st.floats(0, 10)),
    st.builds(Call, time=moments, node=st.none() | names, caller=st.none() | names | st.integers(0, 99)),
    st.builds(Power, time=moments, node=names, mains=st.booleans()),
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(list(PING.values())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
garbage = st.binary(max_size=40) | st.integers(1, len(LINE) - 1).map(lambda length: LINE[:length])


@given(st.lists(events | garbage, max_size=8))
def test_garbage_lines_leave_exactly_the_events(items):
    data = b"\n".join(item if isinstance(item, bytes) else msgspec.json.encode(item) for item in items)
    assert decode(data).events == read(data).events == [item for item in items if not isinstance(item, bytes)]


@given(
    st.sampled_from(["ping", "alert", "call", "mute", "shard"]),
    st.dictionaries(st.sampled_from([*PING, "id", "start", "end", "cancelled", "caller", "until", "mean"]), values),
)
def test_any_object_gives_a_storable_event_or_one_problem(kind, fields):
    parsed = decode(json.dumps(PING | {"type": kind} | fields).encode())
    assert len(parsed.events) + len(parsed.problems) == 1
    assert msgspec.json.decode(msgspec.json.encode(parsed.events), type=list[Event]) == parsed.events
