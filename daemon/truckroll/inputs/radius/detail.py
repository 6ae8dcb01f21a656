"""FreeRADIUS's detail files: for each packet a dated line, its attributes indented below, and an empty line."""

import re
from contextlib import suppress
from datetime import tzinfo
from typing import Literal, NamedTuple

from msgspec import Struct

from truckroll.inputs.common.parsed import Problem
from truckroll.inputs.common.times import read_time, unix_seconds
from truckroll.inputs.logs.folder import Layout

Status = Literal["start", "interim", "stop", "restart", "service"]

_LONGEST_DELAY = 7 * 86_400  # a longer one means that the NAS's clock was set while the packet waited
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("Start", "1"), "start"),
    **dict.fromkeys(("Stop", "2"), "stop"),
    **dict.fromkeys(("Interim-Update", "Alive", "3"), "interim"),
    **dict.fromkeys(("Accounting-On", "Accounting-Off", "7", "8"), "restart"),
}
# Nokia's, by name and as a server with no such word in its dictionary writes it; Huawei's; and Ericsson's.
_SERVICE_NAMES = ("Alc-Sub-Serv-Activate", "Attr-26.6527.151", "Huawei-Service-Info", "Service-Name")
# Where Cisco's, Juniper's and Nokia's routers put the MAC address, since they need not send a Calling-Station-Id.
_DEVICE = re.compile(
    r'\n[ \t]+(?:Cisco-AVPair = "client-mac-address='
    r'|(?:ERX-Dhcp-Mac-Addr|ERX-Pppoe-Description|Alc-Client-Hardware-Addr) = "(?:pppoe )?)([\w.:-]{12,17})"'
)
_ATTRIBUTE = re.compile(
    r"\n[ \t]+(Acct-(?:Status-Type|Session-Id|Session-Time|Delay-Time|Terminate-Cause|Interim-Interval)|User-Name"
    r"|NAS-(?:IP-Address|IPv6-Address|Identifier|Port-Id)|Call(?:ing|ed)-Station-Id|Timestamp"
    r"|(?:ADSL-)?Agent-(?:Circuit|Remote)-Id|Packet-Src-IP(?:v6)?-Address|Acct-Multi-Session-Id|ERX-Service-Session"
    r'|Cisco-Parent-Session-Id|Cisco-AVPair(?= = "parent-session-id=)'
    rf"|{'|'.join(map(re.escape, _SERVICE_NAMES))})(?::\d+)? = (.*)"
)
_NEXT_RECORD = re.compile(r"(?<=\n)(?=\S)")
_UP_TO_LAST_BOUNDARY = re.compile(rb".*\n(?:\r?\n|(?=\S))", re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
# This leaves out auth-detail and reply-detail, which can hold passwords.
_FILE_NAME = re.compile(r"detail([-._]\d[\d\-._:]*)?|\d[\d\-._]*-detail|.*\.detail")
_SUBSCRIBER_NAMES = (
    *("User-Name", "Calling-Station-Id"),
    *("ADSL-Agent-Circuit-Id", "Agent-Circuit-Id", "ADSL-Agent-Remote-Id", "Agent-Remote-Id"),
)


class NasNames(NamedTuple):
    """The names that a record gives for its NAS. Missing ones are empty."""

    address: str
    identifier: str
    address6: str
    source: str  # of the packet, if the server logs that

    def best_first(self) -> list[str]:
        return sorted(filter(None, self), key=lambda name: name.startswith("127.")) or [""]

    def overlap(self, other: "NasNames") -> bool:
        return any(ours and ours == theirs for ours, theirs in zip(self, other, strict=True))

    def contradict(self, other: "NasNames") -> bool:
        return any(ours and theirs and ours != theirs for ours, theirs in zip(self, other, strict=True))


class Record(Struct, kw_only=True, gc=False):
    """One accounting packet. Its times are by the server's clock, since each NAS has its own."""

    line: int
    status: Status
    arrived: float
    time: float  # when it happened, which is earlier if the NAS had to try again
    began: float | None  # when the session began
    session: str
    cause: str
    interval: int  # between interim updates, or 0 if it does not say
    subscriber: list[str]  # its names, the best first
    device: str  # its MAC address, if the user name is its only name
    circuit: str
    nas: NasNames
    port: str
    called: str


def _complete_length(data: bytes) -> int:
    return found.end() if (found := _UP_TO_LAST_BOUNDARY.match(data)) else 0


LAYOUT = Layout(_FILE_NAME.fullmatch, re.compile(rb"\sTimestamp = (\d{9,10})\b"), _complete_length)


def read(data: bytes, zone: tzinfo, line: int = 1) -> list[Record | Problem]:
    """`zone` is for records that have no `Timestamp`. Problems quote no text, since any line can name a person."""
    found: list[Record | Problem] = []
    for text in _NEXT_RECORD.split(data.decode("utf-8-sig", "replace").replace("\r\n", "\n")):
        try:
            if text.strip() and (record := _record(text, line, zone)):
                found.append(record)
        except ValueError as error:
            found.append(Problem("invalid", f"line {line}", str(error)))
        line += text.count("\n")
    return found


def _record(text: str, line: int, zone: tzinfo) -> Record | None:
    given = {name: _text(value) for name, value in _ATTRIBUTE.findall(text)}
    if "Acct-Status-Type" not in given:
        raise ValueError("it is not an accounting record, with an Acct-Status-Type")
    if (status := _STATUSES.get(given["Acct-Status-Type"])) is None:
        return None  # Tunnel-Start, for example
    subscriber = [name for attribute in _SUBSCRIBER_NAMES if (name := given.get(attribute))]
    if not subscriber and status != "restart":
        raise ValueError("the record has no User-Name, Calling-Station-Id or circuit id")
    arrived = _arrival(text, given.get("Timestamp"), zone)
    delay = _number(given.get("Acct-Delay-Time")) or 0
    time = arrived - delay if delay <= _LONGEST_DELAY else arrived
    session_time = 0 if status == "start" else _number(given.get("Acct-Session-Time"))
    nas = [given.get(attribute, "") for attribute in ("NAS-IP-Address", "NAS-Identifier", "NAS-IPv6-Address")]
    nas.append(given.get("Packet-Src-IP-Address") or given.get("Packet-Src-IPv6-Address", ""))
    device = _DEVICE.search(text) if subscriber == [given.get("User-Name")] else None
    return Record(
        line=line,
        status="service" if _is_of_a_service(given) else status,
        arrived=arrived,
        time=time,
        began=None if session_time is None else time - session_time,
        session=given.get("Acct-Session-Id", ""),
        cause=given.get("Acct-Terminate-Cause", ""),
        interval=_number(given.get("Acct-Interim-Interval")) or 0,
        subscriber=subscriber,
        device=device[1] if device else "",
        circuit=given.get("ADSL-Agent-Circuit-Id") or given.get("Agent-Circuit-Id", ""),
        nas=NasNames(*("" if name in ("0.0.0.0", "::") else name for name in nas)),
        port=given.get("NAS-Port-Id", ""),
        called=given.get("Called-Station-Id", ""),
    )


def _is_of_a_service(given: dict[str, str]) -> bool:
    """A tariff or a filter inside a session has Starts and Stops of its own, which say nothing of the line."""
    parent = given.get("Cisco-Parent-Session-Id") or given.get("Cisco-AVPair", "").partition("=")[2]
    # Neither is a sign alone: a session can name its service, and the links of a bundle share an id.
    if not given.keys().isdisjoint(_SERVICE_NAMES):
        parent = parent or given.get("Acct-Multi-Session-Id", "")
    return "ERX-Service-Session" in given or parent not in ("", given.get("Acct-Session-Id"))


def _arrival(text: str, stamp: str | None, zone: tzinfo) -> float:
    if stamp is None and not text.endswith("\n\n"):  # the server writes it last
        raise ValueError("the record is cut short")
    try:
        return read_time(text.partition("\n")[0], zone).timestamp() if stamp is None else unix_seconds(float(stamp))
    except ValueError:
        raise ValueError("the record has no Timestamp that can be read, nor a date in its first line") from None


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= 10 else None


def _text(value: str) -> str:
    """A string is quoted, with escapes. An agent's ids are written in hexadecimal, though they are mostly text."""
    value = value.strip()[:1024]
    if value.startswith("0x"):
        with suppress(ValueError):
            return text if (text := bytes.fromhex(value[2:]).decode()).isprintable() else value
    value = value.removeprefix('"').removesuffix('"')
    return _ESCAPE.sub(_unescaped, value.encode()).decode(errors="replace") if "\\" in value else value


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]
