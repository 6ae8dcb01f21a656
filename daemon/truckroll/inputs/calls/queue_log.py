"""Calls from Asterisk's queue_log."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import tzinfo

from msgspec import Struct

from truckroll.events import utc
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.common.times import read_time, unix_seconds
from truckroll.inputs.logs.folder import Layout
from truckroll.inputs.logs.merging import LogReader
from truckroll.inputs.tables.subscribers import Subscribers


class Arrival(Struct, gc=False):
    line: int
    arrived: float
    call: str
    queue: str
    caller: str


class QueueLog(LogReader):
    """A call is an arrival in one of the `queues`, or in any if none is named."""

    layout = Layout(lambda name: name.startswith("queue_log"), re.compile(rb"\n(\d{10})\|"), first_seconds=3600)

    def __init__(self, subscribers: Subscribers, queues: Iterable[str], zone: tzinfo) -> None:
        self._subscribers, self._zone = subscribers, zone
        self._wanted = {queue.casefold() for queue in queues}

    def records(self, data: bytes, line: int = 1) -> list[Arrival | Problem]:
        found: list[Arrival | Problem] = []
        for number, text in enumerate(data.removeprefix(BOM_UTF8).splitlines(), line):
            if b"|ENTERQUEUE" in text:
                time, call, queue, *rest = text.decode(errors="replace").strip().split("|") + [""] * 5
                try:
                    arrived = unix_seconds(int(time)) if time.isdecimal() else read_time(time, self._zone).timestamp()
                except ValueError:
                    found.append(Problem("invalid", f"line {number}", "it does not start with a time"))
                else:
                    found.append(Arrival(number, arrived, "" if call == "NONE" else call, queue, rest[3]))
            elif text.count(b"|") < 4 and text.strip():
                found.append(Problem("malformed", f"line {number}", "it is not a line of a queue_log"))
        return found

    def to_events(self, records: list[Arrival | Problem], now: float | None = None) -> Parsed:
        parsed, others = Parsed(), []
        for each in records:
            if isinstance(each, Problem):
                parsed.problems.append(each)
            elif self._wanted and each.queue.casefold() not in self._wanted:
                others.append(f"call to the queue {shown(each.queue)}")
            else:
                self._subscribers.add_call(parsed, each.line, utc(each.arrived), each.call, each.caller)
        parsed.left_out = tuple(others)
        return parsed
