"""Picks the inbound calls from a phone system's export, among further legs, outbound calls and queue events."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from truckroll.inputs.common.parsed import shown

_ASTERISK_COLUMNS = (
    *("accountcode", "src", "dst", "dcontext", "clid", "channel", "dstchannel", "lastapp", "lastdata", "start"),
    *("answer", "end", "duration", "billsec", "disposition", "amaflags"),
)
_DISPOSITIONS = {"ANSWERED", "NO ANSWER", "BUSY", "FAILED", "CONGESTION", "UNKNOWN"}
_QUEUE_EVENTS = {"ENTERQUEUE", "CONNECT", "ABANDON", "RINGNOANSWER", "QUEUESTART", "PAUSE", "UNPAUSE", "ADDMEMBER"}
_UNIQUE_ID = re.compile(r"(.*-)?\d+\.\d+")
_NOT_INBOUND = re.compile(r"out|out(bound|going)\b.*|internal", re.IGNORECASE)
_FROM_INSIDE = re.compile(r"from-internal.*|.*out(bound|going).*", re.IGNORECASE)
_LONGEST_EXTENSION = 5  # digits
_ROOM_FOR_EXTRAS = 5  # the optional columns, which a site can turn on in the middle of a file


class Leg(Struct, gc=False):
    """A row of an export. Cells that it lacks are empty."""

    line: int
    phone: str
    account: str
    node: str
    id: str
    call: str  # shared by the legs of one call
    queue: str
    direction: str
    dialled: str
    context: str
    channel: str
    application: str
    arguments: str
    event: str
    data: str
    data2: str


LEG_COLUMNS = Leg.__struct_fields__[1:]
Dated = tuple[datetime, Leg]


def asterisk_titles(row: list[str]) -> list[str]:
    """The header that Asterisk's Master.csv would have, if this is a row of one. Its last columns are optional."""
    if len(row) < len(_ASTERISK_COLUMNS) or row[_ASTERISK_COLUMNS.index("disposition")] not in _DISPOSITIONS:
        return []
    extras = row[len(_ASTERISK_COLUMNS) :]
    has_id = extras and _UNIQUE_ID.fullmatch(extras[0])
    # The ids are recognised by their form, since a site can leave out either of the first two optional columns.
    linked = ["linkedid" if position > 1 and _UNIQUE_ID.fullmatch(cell) else "" for position, cell in enumerate(extras)]
    return [*_ASTERISK_COLUMNS, *(["uniqueid", *linked[1:]] if has_id else linked), *[""] * _ROOM_FOR_EXTRAS]


def calls_among(legs: list[Dated], queues: Iterable[str], left_out: list[str]) -> Iterator[Dated]:
    """The first leg of each call that came in to one of the `queues`, or to any if none is named."""
    wanted = {queue.casefold() for queue in queues}
    if any(leg.event in _QUEUE_EVENTS for _, leg in legs):
        legs = [(time, _as_arrival(leg)) for time, leg in legs if leg.event == "ENTERQUEUE"]
    calls: dict[str | int, list[Dated]] = {}
    for dated in sorted(legs, key=itemgetter(0)):
        calls.setdefault(dated[1].call or dated[1].line, []).append(dated)
    for call in calls.values():
        if not _came_in(call[0][1]):
            left_out.append("call that went out, or between extensions")
        elif wanted and (elsewhere := _went_elsewhere([leg for _, leg in call], wanted)):
            left_out.append(elsewhere)
        else:
            yield call[0]


def _as_arrival(row: Leg) -> Leg:
    """Reads an ENTERQUEUE row of a queue_log in a database. Older tables have the parameters in one cell."""
    phone = row.phone or row.data2 or f"{row.data}|".split("|")[1]
    return replace(row, phone=phone, call="" if row.call == "NONE" else row.call)


def _went_elsewhere(call: list[Leg], wanted: set[str]) -> str | None:
    """Why the call is left out, if the export shows that it reached none of the `wanted` queues."""
    named = [name for leg in call if (name := _queue(leg))]
    if any(name.casefold() in wanted for name in (*named, *(leg.dialled for leg in call))):
        return None
    if named:
        return f"call to the queue {shown(named[0])}"
    if all(leg.application and leg.application.lower() != "queue" for leg in call):
        return "call that reached no queue"
    return None


def _came_in(leg: Leg) -> bool:
    if leg.direction:
        return not _NOT_INBOUND.fullmatch(leg.direction)
    from_extension = leg.dialled and leg.phone.isdecimal() and len(leg.phone) <= _LONGEST_EXTENSION
    # A queue rings its agents through Local channels, whose rows only a `linkedid` would join to the call.
    return not (from_extension or _FROM_INSIDE.fullmatch(leg.context) or leg.channel.startswith("Local/"))


def _queue(leg: Leg) -> str:
    return leg.queue or (re.split("[,|]", leg.arguments)[0] if leg.application.lower() == "queue" else "")
