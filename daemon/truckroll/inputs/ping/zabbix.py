"""The lines that Zabbix's connectors post, and that its real-time export writes."""

import re
from codecs import BOM_UTF8
from math import inf

import msgspec
from msgspec import Struct

from truckroll.inputs.common.parsed import Parsed, Problem
from truckroll.inputs.common.times import unix_seconds
from truckroll.inputs.logs.folder import Layout
from truckroll.inputs.logs.merging import LogReader
from truckroll.inputs.ping.matching import PingMatcher, PingResult
from truckroll.settings.sources import ZabbixSettings

_LOSS_LASTS = 300  # seconds for which a host's loss item makes its up-or-down item needless
_HOSTS_KEPT = 1_000_000
_OTHER = "Zabbix value that is not of a ping"


class _Host(Struct, gc=False):
    host: str
    name: str = ""


class _Line(Struct, gc=False):
    clock: float
    ns: float = 0
    name: str = ""
    host: _Host | str | None = None  # older releases give only the visible name
    value: float | str | None = None  # trends have none


class Value(Struct, gc=False):
    """One value of a ping item."""

    arrived: float
    result: PingResult
    is_loss: bool


_line = msgspec.json.Decoder(_Line, strict=False).decode


class Zabbix(LogReader):
    """Recognises pings by the names of their items, since a line does not have the item's key."""

    layout = Layout(
        is_log=lambda name: name.startswith("history-") and name.endswith((".ndjson", ".ndjson.old")),
        timestamp=re.compile(rb'"clock":\s*(\d{9,10})\b'),
    )

    def __init__(self, matcher: PingMatcher, settings: ZabbixSettings) -> None:
        self._matcher, self._count = matcher, settings.count
        self._is_loss = {name.casefold(): False for name in settings.ping_items}
        self._is_loss |= {name.casefold(): True for name in settings.loss_items}
        self._last_loss: dict[str, float] = {}
        self._others = 0

    def records(self, data: bytes, line: int = 1) -> list[Value | Problem]:
        found: list[Value | Problem] = []
        for number, text in enumerate(data.removeprefix(BOM_UTF8).splitlines(), line):
            if not (text := text.strip(b" \t[],")):  # as if someone had made an array of the lines
                continue
            try:
                if value := self._value(number, _line(text)):
                    found.append(value)
                else:
                    self._others += 1
            except (ValueError, RecursionError) as error:
                is_api = b'"jsonrpc"' in text[:100]
                cause = "the API's answers name no host" if is_api else str(error)[:200]
                found.append(Problem("malformed", f"line {number}", f"it is not a line of Zabbix's export: {cause}"))
        return found

    def to_events(self, values: list[Value | Problem], now: float | None = None) -> Parsed:
        """Leaves out `icmpping` for a host that has a loss item, since both measure the same packets."""
        if len(self._last_loss) > _HOSTS_KEPT:
            self._last_loss.clear()
        for value in values:
            if isinstance(value, Value) and value.is_loss:
                host = value.result.host
                self._last_loss[host] = max(self._last_loss.get(host, -inf), value.arrived)
        parsed = self._matcher.match(
            value if isinstance(value, Problem) else value.result
            for value in values
            if isinstance(value, Problem)
            or value.is_loss
            or value.arrived > self._last_loss.get(value.result.host, -inf) + _LOSS_LASTS
        )
        parsed.left_out, self._others = (_OTHER,) * self._others, 0
        return parsed

    def _value(self, number: int, line: _Line) -> Value | None:
        name = " ".join(line.name.casefold().split())
        is_loss = self._is_loss.get(name, self._is_loss.get(name.rpartition(": ")[2]))  # as in "ICMP: ICMP loss"
        if is_loss is None or line.host is None or line.value is None:
            return None
        if not 0 <= (figure := float(line.value)) <= (100 if is_loss else 1):
            raise ValueError(f"{line.name[:80]} is {figure:g}, which is not {'a percentage' if is_loss else '0 or 1'}")
        if is_loss:
            sent, lost = self._count, round(self._count * figure / 100, 2)
        else:  # 1 says only that one packet came back
            sent, lost = (1, 0) if figure else (self._count, self._count)
        host = _Host(line.host) if isinstance(line.host, str) else line.host
        time = unix_seconds(line.clock + line.ns / 1e9)
        return Value(time, PingResult(number, host.host, sent, lost, time, prober="zabbix", alias=host.name), is_loss)
