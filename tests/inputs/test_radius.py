import random
import subprocess
import time
from collections import Counter
from itertools import accumulate, pairwise, product

import pytest

from tests.inputs.samples import ACCESS, NOW, reasons
from truckroll.engine import Engine
from truckroll.events import Feed, Ping, Session, seconds
from truckroll.inputs.files import read_history
from truckroll.inputs.formats import Format
from truckroll.inputs.logs import folder
from truckroll.settings.policy import Policy
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

UP, FAULT, NO_FAULT = "up", "fault", "no fault"


def attributes(status, session="s1", user="line-1", nas="10.0.0.2", lasted=None, cause=None, delay=None, **more):
    given = {
        "User-Name": user and f'"{user}"',
        "Acct-Status-Type": status,
        "Acct-Session-Id": f'"{session}"',
        "NAS-IP-Address": nas,
        "Acct-Session-Time": lasted,
        "Acct-Terminate-Cause": cause,
        "Acct-Delay-Time": delay,
    } | {name.replace("_", "-"): value for name, value in more.items()}
    return "".join(f"\t{name} = {value}\n" for name, value in given.items() if value is not None)


def record(second, status, *fields, **named):
    return f"Mon Mar 16 05:00:00 2026\n{attributes(status, *fields, **named)}\tTimestamp = {NOW + second:.0f}\n\n"


def start(second, *fields, **named):
    return record(second, "Start", *fields, **named)


def update(second, *fields, **named):
    return record(second, "Interim-Update", *fields, **{"lasted": second} | named)


def stop(second, *fields, **named):
    return record(second, "Stop", *fields, **{"lasted": second, "cause": "Lost-Carrier"} | named)


def restart(second, status="Accounting-On"):
    return record(second, status, "0", None)


def state(event):
    return UP if event.up else NO_FAULT if event.cause == "user" else FAULT


def story(events):
    return [(round(seconds(event.time) - NOW), state(event)) for event in events]


def mac(number):
    return {"Calling_Station_Id": f'"02:00:00:00:00:{number:02X}"'}


REGULAR = [start(0), *(update(second) for second in (300, 600, 900, 1200))]
STORIES = {
    "a line goes dead": ([start(0), stop(500)], [(0, UP), (500, FAULT)]),
    "no cause is given": ([start(0), stop(500, cause=None)], [(0, UP), (500, FAULT)]),
    "the cause is a number": ([start(0), stop(500, cause=2)], [(0, UP), (500, FAULT)]),
    "a deliberate end": ([start(0), stop(500, cause="Admin-Reset")], [(0, UP), (500, NO_FAULT)]),
    "a delayed Stop": ([start(0), stop(900, lasted=500, delay=400)], [(0, UP), (500, FAULT)]),
    "a delay of decades": ([start(0, delay=1_700_000_000)], [(0, UP)]),
    "the former session's Stop is late": ([start(0), start(400, "s2"), stop(500)], [(0, UP), (400, UP)]),
    "and its Start was before the file": ([start(400, "s2"), stop(500)], [(400, UP)]),
    "and it is from another NAS": ([start(0), start(400, nas="10.0.0.9"), stop(500)], [(0, UP), (400, UP)]),
    "and the new one has ended": (
        [start(0), start(400, "s2"), stop(450, "s2", lasted=50, cause="User-Request"), stop(500)],
        [(0, UP), (400, UP), (450, NO_FAULT)],
    ),
    "a lost Stop hides no later fault": (
        [start(0), start(400, "s2"), stop(900, "s2", lasted=500)],
        [(0, UP), (400, UP), (900, FAULT)],
    ),
    "a lost Start": ([start(0), stop(100), update(500, "s2", lasted=300)], [(0, UP), (100, FAULT), (500, UP)]),
    "one of two sessions ends": (
        [start(0), start(2, "v6"), update(300), stop(400, "v6", lasted=398), stop(500)],
        [(0, UP), (500, FAULT)],
    ),
    "only the first of two to end has the true cause": (
        [start(0), start(2, "v6"), update(300), stop(500), stop(501, "v6", lasted=499, cause="NAS-Request")],
        [(0, UP), (501, FAULT)],
    ),
    "and the other is ended on purpose later": (
        [start(0), start(2, "v6"), update(300), stop(400), stop(500, "v6", lasted=498, cause="User-Request")],
        [(0, UP), (500, NO_FAULT)],
    ),
    "only the last has it, and the NAS sends no updates": (
        [start(0), start(2, "v6"), stop(500, "v6", lasted=498, cause="NAS-Request"), stop(501), stop(503, lasted=501)],
        [(0, UP), (500, NO_FAULT), (501, FAULT)],
    ),
    "a service with no known mark ends long before the line": (
        [start(0), start(100, "night"), stop(160, "night", lasted=60, cause="Admin-Reset"), stop(5000)],
        [(0, UP), (100, UP), (160, NO_FAULT), (5000, FAULT)],
    ),
    "a session outlives an Accounting-On": (
        [start(0), restart(500), stop(5000)],
        [(0, UP), (500, NO_FAULT), (5000, FAULT)],
    ),
    "packets are repeated": ([start(0), start(3), stop(9), start(10), stop(12, lasted=9)], [(0, UP), (9, FAULT)]),
    "an update comes after its Stop": (
        [start(0), stop(500), update(900, lasted=300, delay=600)],
        [(0, UP), (500, FAULT)],
    ),
    "a delayed Start is dated after the Stop before it": (
        [start(0), stop(500), start(505, "s2", delay=10)],
        [(0, UP), (500, FAULT), (500, UP)],
    ),
    "an id is used again": (
        [start(0), stop(500), start(510), stop(600, lasted=90)],
        [(0, UP), (500, FAULT), (510, UP), (600, FAULT)],
    ),
    "a log-in fails elsewhere": ([start(0), stop(500, "s2", lasted=0, cause=None)], [(0, UP)]),
    "the NAS restarts, and then sends its old Stops": (
        [start(0), restart(500), stop(510), start(520, "s2")],
        [(0, UP), (500, NO_FAULT), (520, UP)],
    ),
    "and their Starts were before the file": ([restart(500), stop(510)], [(510, NO_FAULT)]),
    "the NAS drops its sessions as it shuts down": (
        [start(0), stop(500), restart(505, "Accounting-Off")],
        [(0, UP), (500, FAULT), (505, NO_FAULT)],
    ),
    "the server is away for a moment": ([*REGULAR, update(1800)], [(0, UP)]),
    "the server is away for an hour": ([*REGULAR, update(4800)], [(0, UP), (1950, NO_FAULT), (4800, UP)]),
    "and a Stop was waiting for it": (
        [*REGULAR, stop(4800, lasted=4000, delay=800)],
        [(0, UP), (1950, NO_FAULT), (4000, FAULT)],
    ),
    "a NAS sends no updates": ([start(0), start(50_000, user="other")], [(0, UP), (50_000, UP)]),
    "the NAS's address changes": (
        [start(0, NAS_Identifier="a"), stop(500, nas="10.0.0.9", NAS_Identifier="a")],
        [(0, UP), (500, FAULT)],
    ),
    "and it has no identifier": ([start(0), stop(500, nas="10.0.0.9")], [(0, UP), (500, FAULT)]),
    "and it restarts under the new one": (
        [
            start(0, NAS_Identifier="a"),
            start(1, "s2", "line-2", NAS_Identifier="a"),
            update(300, nas="10.0.0.9", NAS_Identifier="a"),
            record(400, "Accounting-On", user=None, nas="10.0.0.9", NAS_Identifier="a"),
        ],
        [(0, UP), (1, UP), (400, NO_FAULT), (400, NO_FAULT)],
    ),
    "a standby takes the session over, and the first restarts": (
        [start(0), update(300, nas="10.0.0.9"), restart(400), stop(500, nas="10.0.0.9")],
        [(0, UP), (500, FAULT)],
    ),
    "a restart gives fewer names": ([start(0, NAS_Identifier="a"), restart(500)], [(0, UP), (500, NO_FAULT)]),
    "a router is replaced": (
        [start(0, **mac(1)), stop(500, **mac(1)), start(600, "s2", **mac(2))],
        [(0, UP), (500, FAULT), (600, UP)],
    ),
    "and the NAS notices later": (
        [start(0, **mac(1)), start(400, "s2", **mac(2)), update(450, **mac(1)), stop(500, **mac(1))],
        [(0, UP), (400, UP)],
    ),
    "two makers spell one station": (
        [start(0, **mac(1)), start(2, "s2", nas="10.0.0.9", Calling_Station_Id="0200.0000.0001"), stop(5000, **mac(1))],
        [(0, UP), (2, UP)],
    ),
    "updates say it again each hour": ([update(second) for second in range(0, 4000, 300)], [(0, UP), (3600, UP)]),
}


@pytest.mark.parametrize(("records", "expected"), STORIES.values(), ids=STORIES)
def test_only_a_dead_line_looks_like_a_fault(translator_with, records, expected):
    events = translator_with(ACCESS).translate("".join(records).encode()).events
    assert story(events) == expected
    times = [event.time for event in events if event.subscriber == "line-1"]
    assert times == sorted(set(times))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"nas": "127.0.0.1", "NAS_Identifier": "a"}, {"nas": "127.0.0.1", "NAS_Identifier": "b"}),
        ({"NAS_Identifier": "MikroTik"}, {"nas": "10.0.0.9", "NAS_Identifier": "MikroTik"}),
        ({"Packet_Src_IP_Address": "10.0.0.7"}, {"Packet_Src_IP_Address": "10.0.0.8"}),
    ],
)
def test_the_restart_of_a_namesake_hides_no_fault(translator_with, ours, theirs):
    records = [
        start(0, **ours),
        start(5, user="b", **theirs),
        record(100, "Accounting-On", **theirs),
        stop(200, **ours),
    ]
    events = translator_with(ACCESS).translate("".join(records).encode()).events
    assert story(events) == [(0, UP), (5, UP), (100, NO_FAULT), (200, FAULT)]


PARENT = {"Acct_Multi_Session_Id": '"s1"'}
SERVICES = {
    "Cisco": {"Cisco_AVPair": '"parent-session-id=s1"\n\tCisco-AVPair = "service-name=night"'},
    "Cisco's own attribute": {"Cisco_Parent_Session_Id": '"s1"'},
    "Juniper": {"ERX_Service_Session": '"night(10)"'},
    "Nokia": PARENT | {"Alc_Sub_Serv_Activate": '"night"'},
    "Nokia with no dictionary": PARENT | {"Attr-26.6527.151": "0x6e69676874"},
    "Huawei": PARENT | {"Huawei_Service_Info": '"Nnight"'},
    "Ericsson": PARENT | {"Service-Name:1": '"night"'},
}


@pytest.mark.parametrize("marks", SERVICES.values(), ids=SERVICES)
def test_a_service_inside_a_session_is_no_session(translator_with, marks):
    first = start(100, "x", **marks) + stop(160, "x", lasted=60, cause="Idle-Timeout", **marks)
    text = start(0) + first + start(200, "y", **marks) + stop(250)
    parsed = translator_with(ACCESS).translate(text.encode())
    assert (story(parsed.events), len(parsed.left_out)) == ([(0, UP), (250, FAULT)], 3)


@pytest.mark.parametrize(
    "marks",
    [{"Acct_Multi_Session_Id": '"bundle"'}, {"Huawei_Service_Info": '"Ngold"'}, {"Cisco_AVPair": '"vrf-id=default"'}],
)
def test_a_session_may_name_its_bundle_or_its_tariff(translator_with, marks):
    events = translator_with(ACCESS).translate((start(0, **marks) + stop(9, **marks)).encode()).events
    assert story(events) == [(0, UP), (9, FAULT)]


def test_a_nas_that_accounts_only_for_services_is_named(translator_with):
    reader = translator_with(ACCESS).log_reader(Format.RADIUS)
    reader.to_events(reader.records(start(0, **SERVICES["Juniper"]).encode() * 1000))
    assert "'10.0.0.2' tells only of services" in reader.error
    reader.to_events(reader.records(start(1).encode()))
    assert reader.error is None


def last_states(translator, records):
    events = translator.translate("".join(records).encode()).events
    return Counter({event.subscriber: (event.node, state(event)) for event in events}.values())


@pytest.mark.parametrize("size", [2, 3, 40])
@pytest.mark.parametrize("apart", [1, 200, 5000])
@pytest.mark.parametrize("station", [mac, lambda number: {"ADSL_Agent_Circuit_Id": f'"port {number}"'}])
def test_those_who_share_a_user_name_are_told_apart(translator_with, size, apart, station):
    end = size * apart + 1000
    records = [start(n * apart, n, "ipoe", **station(n)) for n in range(size)]
    records += [stop(end + n, n, "ipoe", lasted=end + n - n * apart, **station(n)) for n in range(size - 1)]
    assert last_states(translator_with(ACCESS), records) == {("tower", FAULT): size - 1, ("tower", UP): 1}


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("Cisco_AVPair", '"vrf-id=default"\n\tCisco-AVPair = "client-mac-address=0200.0000.000{}"'),
        ("ERX_Dhcp_Mac_Addr", '"0200.0000.000{}"'),
        ("ERX_Pppoe_Description", '"pppoe 02:00:00:00:00:0{}"'),
        ("Alc_Client_Hardware_Addr", '"02:00:00:00:00:0{}"'),
    ],
)
def test_they_are_also_by_a_makers_own_attribute(translator_with, attribute, value):
    homes = [{"session": f"s{number}", attribute: value.format(number)} for number in range(3)]
    records = [start(second, **home) for second, home in enumerate(homes)] + [stop(200, **home) for home in homes[:2]]
    events = translator_with(ACCESS).translate("".join(records).encode()).events
    assert list({event.subscriber: state(event) for event in events}.values()) == [FAULT, FAULT, UP]


def test_they_are_also_when_their_starts_were_before_the_file(translator_with):
    records = [stop(9000 + n, n, "ipoe", lasted=8000 - 500 * n, **mac(n)) for n in range(5)]
    assert last_states(translator_with(ACCESS), records) == {("tower", FAULT): 5}


def test_each_keeps_its_own_node_and_a_stop_need_not_name_the_station(translator_with):
    records = [start(0, 1, "ipoe", **mac(1)), start(500, 2, "ipoe", Called_Station_Id="service-2", **mac(2))]
    records += [update(1500, 1, "ipoe", **mac(1)), stop(1600, 2, "ipoe", lasted=1100)]
    assert last_states(translator_with(ACCESS), records) == {("tower", UP): 1, ("pon-2", FAULT): 1}


def test_the_devices_on_a_line_that_is_the_user_name_are_one_subscriber(translator_with):
    records = [start(n, n, "olt-1 3/7", ADSL_Agent_Circuit_Id='"olt-1 3/7"', **mac(n)) for n in range(3)]
    assert last_states(translator_with(ACCESS), records) == {("tower", UP): 1}


@pytest.mark.parametrize(
    ("called", "node", "listed"),
    [
        ("eth1.100", "pon-1", []),
        ("eth1.100.37", "pon-1", []),
        ("eth1.100:4a:79:d4:82:6e:5b", "pon-1", []),
        ("eth1.200.37", None, ["accel:eth1.200"]),
        ("4a:79:d4:82:6e:5b", None, ["accel:4a:79:d4:82:6e:5b"]),
    ],
)
def test_accel_ppps_port_is_in_the_called_station(translator_with, called, node, listed):
    text = start(0, nas="127.0.0.1", NAS_Identifier="accel", NAS_Port_Id='"ppp17"', Called_Station_Id=f'"{called}"')
    parsed = translator_with([Node("pon-1", hosts=("accel:eth1.100",)), Node("ppp17")]).translate(text.encode())
    assert (parsed.events[0].node, [problem.name for problem in parsed.problems]) == (node, listed)


def test_reconnects_with_lost_late_and_repeated_packets_never_end_as_a_fault(translator_with):
    """Each line reconnects now and then, and its NAS finds the former session dead some minutes later."""
    chance, packets = random.Random(1), []
    for user in range(1, 60):
        begins = list(accumulate(chance.randrange(200, 3000) for _ in range(8)))
        for number, (began, replaced) in enumerate(pairwise(begins)):
            sent = [(began, "Start", None), *((at, "Interim-Update", None) for at in range(began + 300, replaced, 300))]
            sent += [(replaced + chance.randrange(90, 400), "Stop", "Lost-Carrier")] * (replaced != begins[-1])
            for at, status, cause in sent:
                for _ in range(chance.choice([1, 1, 2] if status == "Start" else [0, 1, 1, 1, 2])):
                    delay = chance.choice([0, 0, 5, 60] if status == "Start" else [0, 0, 5, 900])
                    fields = {"lasted": at - began, "cause": cause, "delay": delay}
                    packets.append((at + delay, record(at + delay, status, f"s{number}", user, **fields)))
    events = translator_with(ACCESS).translate("".join(text for _, text in sorted(packets)).encode()).events
    assert Counter(map(state, events)).keys() == {UP, NO_FAULT}


def test_a_cut_among_many_with_one_user_name_is_found_whole_despite_lost_and_repeated_packets(translator_with):
    chance, packets = random.Random(2), []
    for line in range(200):
        began, end = chance.randrange(-5000, 3000), 7200 if line < 50 else 9000
        sent = [(began, start), *((at, update) for at in range(began + 300, end, 300) if chance.random() < 0.9)]
        for at, kind in [*sent, (end + 60, stop if line < 50 else update)]:
            fields = mac(line) | ({} if kind is start else {"lasted": at - began})
            packets += [(at, kind(at, line, "ipoe", **fields))] * chance.choice([1, 1, 2]) * (at >= 0)
    records = [text for _, text in sorted(packets)]
    assert last_states(translator_with(ACCESS), records) == {("tower", FAULT): 50, ("tower", UP): 150}


def test_the_causes_of_a_dead_line_can_be_set(translator_with):
    translator = translator_with(ACCESS, radius={"fault_causes": ["NAS-Request"]})
    assert story(translator.translate(stop(9, cause="NAS-Request").encode()).events) == [(9, FAULT)]


@pytest.mark.parametrize(
    ("fields", "subscriber", "node"),
    [
        ({"user": "Line-7@realm"}, "a-7", "pon-2"),
        ({"user": r"ISP\\line-8"}, "a-8", "pon-2"),
        ({"user": "shared", "ADSL_Agent_Circuit_Id": "0x" + b"line-7".hex()}, "a-7", "pon-2"),
        ({"nas": "10.0.0.1", "NAS_Port_Id": '"ge-0/0/1.1073741824:10-20"'}, "line-1", "pon-1"),
        ({"nas": "10.0.0.1", "Called_Station_Id": '"service-2"'}, "line-1", "pon-2"),
        ({"user": None, "Calling_Station_Id": '"02:00:00:00:00:0A"'}, "02:00:00:00:00:0a", "tower"),
        ({"nas": "10.0.0.1", "NAS_Port_Id": '"ge-0/0/9.5"'}, "line-1", None),
    ],
)
def test_the_node_comes_from_the_table_or_the_port_or_the_nas(translator_with, tmp_path, fields, subscriber, node):
    (table := tmp_path / "subscribers.csv").write_text(
        "account,username,node\nA-7,line-7,pon-2\nA-8,ISP\\line-8,pon-2\n"
    )
    parsed = translator_with(ACCESS, calls={"subscribers": table}).translate(start(0, **fields).encode())
    assert [(event.subscriber, event.node) for event in parsed.events] == [(subscriber, node)]
    assert [problem.name for problem in parsed.problems] == ["10.0.0.1:ge-0/0/9"] * (node is None)


def test_a_broken_record_costs_no_other_and_names_nobody(translator_with):
    text = start(0) + stop(5, user="private")[:-30] + "\n" + start(9, user="b") + "private\n\n"
    parsed = translator_with(ACCESS).translate(text.replace("\n", "\r\n").encode())
    assert (story(parsed.events), reasons(parsed)) == ([(0, UP), (9, UP)], ["invalid"] * 2)
    assert "private" not in repr(parsed.problems)


def test_with_no_timestamp_the_first_line_is_in_the_zone_of_the_settings(translator_with):
    text = f"Mon Mar 16 06:00:00 2026\n{attributes('Start')}\n"
    assert story(translator_with(ACCESS, timezone="America/Denver").translate(text.encode()).events) == [(0, UP)]


def test_the_files_of_several_nases_and_days_are_converted_as_one(translator_with, tmp_path):
    files = {
        "a-2": stop(90_000),
        "b-1": "".join(start(second, user=second, nas="10.0.0.9") for second in range(1, 2000)) + start(400, nas="b"),
        "a-1": start(0),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    events = list(read_history([tmp_path / name for name in files], translator_with(ACCESS), 0, 0, lambda *_: None))
    assert len(events) == 2001
    assert story(event for event in events if event.subscriber == "line-1") == [(0, UP), (400, UP)]


def test_a_real_routers_records(translator_with, shared):
    parsed = translator_with([Node("petrel1")]).translate(
        (shared / "data/monitoring/radius/juniper-mx.detail").read_bytes()
    )
    assert [(seconds(event.time) - 1616521905, event.node, state(event)) for event in parsed.events] == [
        (0, "petrel1", UP),
        (78, "petrel1", FAULT),
        (126, "petrel1", UP),
        (173, "petrel1", NO_FAULT),
    ]


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


async def test_the_first_start_tells_the_present_and_a_restart_forgets_nothing(
    follow, positions, tmp_path, monkeypatch
):
    monkeypatch.setattr(folder, "_RECENT_BYTES", 0)
    radius, today = {"detail": tmp_path / "radacct"}, tmp_path / "radacct/10.0.0.2/detail-20260316"
    append(today, "".join(start(-80_000, user=number) for number in range(1, 3000)))
    append(today, start(-4000, "s0") + stop(-3000, "s0", lasted=1000) + start(-2000) + start(-100, "s2"))
    append(today.with_name("auth-detail-20260316"), start(-50, user="a password"))
    async with follow(radius=radius) as events:
        while (first := (await events(1))[0]).subscriber != "line-1":
            assert int(first.subscriber) > 2000  # the file's far past is not read
        assert story([first, *await events(1)]) == [(-2000, UP), (-100, UP)]
        append(today, start(-20, user="b"))
        await events(1)
    append(today.with_name("detail-20260317"), stop(-10, lasted=1990) + stop(-5, user="b", lasted=15))
    async with follow(radius=radius) as events:
        assert [(event.subscriber, state(event)) for event in await events(2)] == [("b", UP), ("b", FAULT)]
    assert b"line-1" not in positions["radius"]


@pytest.mark.parametrize("rotation", ["rename", "copy"])
async def test_rotation_and_half_written_records(follow, tmp_path, rotation):
    log, old = tmp_path / "detail", tmp_path / "detail.1"
    append(log, start(0, user="a") + start(1, user="b")[:-8])
    async with follow(radius={"detail": log}) as events:
        await events(1)
        append(log, start(1, user="b")[-8:])
        log.rename(old) if rotation == "rename" else old.write_bytes(log.read_bytes())
        log.write_text(start(2, user="c"))
        append(log, stop(3, user="a"))
        assert sorted(story(await events(3))) == [(1, UP), (2, UP), (3, FAULT)]


async def test_a_missing_folder_and_a_silent_nas_each_raise_a_notice(follow, tmp_path):
    clock = [NOW + 1200]
    async with follow(lambda: clock[0], radius={"detail": tmp_path / "radacct"}) as events:
        assert "No such file" in (await events(1))[0].error
        append(tmp_path / "new/nas/detail", "".join(REGULAR))
        (tmp_path / "new").rename(tmp_path / "radacct")
        assert [type(event).__name__ for event in await events(2)] == ["Session", "Feed"]
        clock[0] += 800
        lapse, notice = await events(2)
        assert (story([lapse]), notice.error[:38]) == ([(1950, NO_FAULT)], "accounting from '10.0.0.2' has stopped")
    async with follow() as events:
        assert await events(1) == [Feed(name="radius")]


SERVER = """
run_dir = {folder}
logdir = {folder}
client loopback {{
    ipaddr = 127.0.0.1
    secret = testing
}}
modules {{
    detail {{
        filename = {folder}/radacct/%{{Packet-Src-IP-Address}}/detail-%Y%m%d
    }}
}}
server accounting {{
    listen {{
        type = acct
        ipaddr = 127.0.0.1
        port = {port}
    }}
    accounting {{
        detail
    }}
}}
"""


async def test_the_real_freeradius_through_its_own_restart(follow, program, free_port, tmp_path):
    port = free_port()
    (tmp_path / "radiusd.conf").write_text(SERVER.format(folder=tmp_path, port=port))

    def serve(*packets):
        command = [program("freeradius"), "-f", "-l", "stdout", "-d", tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert any("Ready to process" in line for line in server.stdout)
                client = [program("radclient"), "-d", tmp_path, "-t", "30", f"127.0.0.1:{port}", "acct", "testing"]
                for packet in packets:
                    subprocess.run(client, input=packet, text=True, check=True, capture_output=True)
            finally:
                server.terminate()

    async def told(count):
        return [(event.subscriber, state(event)) for event in await events(count)]

    (tmp_path / "dictionary").touch()
    serve(attributes("Start", user="a", delay=100), attributes("Start", user='b \\"\xe9\\"', delay=100))
    async with follow(time.time, radius={"detail": tmp_path / "radacct"}) as events:
        assert await told(2) == [("a", UP), ('b "\xe9"', UP)]
        serve(
            attributes("Start", "s2", "a"),
            attributes("Stop", "s1", "a", lasted=90, cause="Lost-Carrier"),
            attributes("Stop", user='b \\"\xe9\\"', lasted=70, cause="Port-Error", delay=30),
            attributes("Accounting-On", "0", None, delay=0),
        )
        assert await told(4) == [("a", UP), ('b "\xe9"', FAULT), ("a", NO_FAULT), ('b "\xe9"', NO_FAULT)]


TOWERS = [Node("north"), *(Node(f"tower-{i}", "north", 40, hosts=(f"10.0.1.{i}",)) for i in range(3))]


def trucks_for(events):
    engine = Engine(Topology(TOWERS), Policy(), Model())
    decisions = [*engine.feed(events), *engine.finish()]
    assert not engine.rejected
    return [each.node for each in decisions if each.kind == "dispatch" and each.status == "open"]


def day_of_accounting(trouble):
    """Three towers of 40 lines, with updates every five minutes. `trouble` rewrites the records of the first."""
    packets = []
    for tower, line in product(range(3), range(40)):
        who = {"user": f"{tower}-{line}", "nas": f"10.0.1.{tower}"}
        sent = [
            (7 * line, start(7 * line, **who)),
            *((at, update(at, **who)) for at in range(300 + 7 * line, 6 * 3600, 300)),
        ]
        packets += trouble(sent, tower, line, who)
    return "".join(text for _, text in sorted(packets)).encode()


def before(second, sent):
    return [packet for packet in sent if packet[0] < second]


def cut(sent, tower, line, who):
    return [*before(7200, sent), (7230 + line, stop(7230 + line, **who))] if tower == 0 and line < 25 else sent


def nas_restart(sent, tower, line, who):
    back = 7800 + 5 * line
    again = [(at, update(at, "s2", lasted=at - back, **who)) for at in range(back, 6 * 3600, 300)]
    return sent if tower else [*before(7200, sent), (7700, record(7700, "Accounting-On", nas=who["nas"])), *again]


def server_down(sent, tower, line, who):
    return [packet for packet in sent if not 7200 < packet[0] < 14_400]


def test_a_nas_that_is_cut_off_does_not_vouch_for_its_dark_node(translator_with):
    accounting = day_of_accounting(lambda sent, tower, *_: sent if tower else before(7200, sent))
    pings = [
        Ping(time=NOW + at, node=f"tower-{tower}", sent=5, lost=5 * (tower == 0 and at >= 7200))
        for at, tower in product(range(0, 12 * 3600, 60), range(3))
    ]
    events = [*translator_with(TOWERS).translate(accounting).events, *pings]
    assert trucks_for(sorted(events, key=lambda event: seconds(event.time))) == ["tower-0"]


@pytest.mark.parametrize(("trouble", "trucks"), [(cut, ["tower-0"]), (nas_restart, []), (server_down, [])])
def test_only_a_cut_gets_a_truck(translator_with, trouble, trucks):
    assert trucks_for(translator_with(TOWERS).translate(day_of_accounting(trouble)).events) == trucks


@pytest.mark.parametrize("batch", [1, 7, 10_000])
def test_a_node_whose_subscribers_all_log_in_elsewhere_is_back_however_they_are_batched(batch):
    def sessions(minute, node, names, up):
        return [Session(time=NOW + 60 * minute + name / 1000, node=node, subscriber=name, up=up) for name in names]

    events = sessions(0, "old", range(40), True) + sessions(30, "old", range(40), False)
    events += sessions(300, "new", range(900), True)
    engine = Engine(Topology([Node("old", subscribers=40), Node("new", subscribers=900)]), Policy(), Model())
    for first in range(0, len(events), batch):
        engine.feed(events[first : first + batch])
    engine.tick(NOW + 60 * 330)
    [outage] = engine.take_outages(and_open=True)
    assert (outage.node, round((seconds(outage.end) - NOW) / 60)) == ("old", 300)
