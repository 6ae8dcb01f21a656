"""Calls and outcomes from the exports of phone and ticket systems."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from truckroll.errors import Failure
from truckroll.events import seconds
from truckroll.inputs.calls import dating
from truckroll.inputs.calls.legs import LEG_COLUMNS, Leg, asterisk_titles, calls_among
from truckroll.inputs.calls.tickets import Findings
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.common.times import date_order
from truckroll.inputs.tables.sheet import Sheet, is_blank, is_total
from truckroll.inputs.tables.subscribers import ACCOUNT_TITLES, NODE_TITLES, PHONE_TITLES, Subscribers
from truckroll.settings.sources import CallSettings

_TITLES = {
    **dating.TITLES,
    "result": ("result", "outcome", "resolution code", "close code", "closure code", "resolution", "finding"),
    "phone": (*PHONE_TITLES, "src", "from", "ani", "caller number", "calling number", "cid num", "clid"),
    "account": ACCOUNT_TITLES,
    "node": NODE_TITLES,
    "id": ("id", "ticket id", "ticket", "ticket number"),
    "call": ("linked id", "call id", "unique id"),
    "queue": ("queue", "queue name"),
    "direction": ("direction", "call direction", "call type"),
    "dialled": ("dst",),
    "context": ("dcontext",),
    "channel": ("channel",),
    "application": ("lastapp",),
    "arguments": ("lastdata",),
    "event": ("event", "verb"),
    "data": ("data",),
    "data2": ("data2",),
}


def read_export(path: Path, subscribers: Subscribers, settings: CallSettings, zone: tzinfo) -> Parsed:
    """A table with a row for each call, leg or ticket, in any order. Raises Failure."""
    sheet = _open(path, settings)
    rows = list(_rows(sheet))
    orders = {date_order(text) for row in rows for text in row[:2] if text} - {None}
    order = settings.date_order or (orders.pop() if len(orders) == 1 else None)
    parsed, findings, legs, has_results = Parsed(), Findings(settings), [], "result" in sheet.position

    def moment(line: int, text: str, name: str) -> datetime | None:
        try:
            found = dating.read_cell(text, zone, order)
        except ValueError as error:
            if "the day or the month" in str(error):
                raise sheet.error(line, f"{error}; pass --date-order dmy or mdy") from None
            cause = str(error).replace(shown(text), name)  # a shifted cell could be a caller
            parsed.problems.append(Problem("invalid", f"line {line}", cause))
            return None
        return found.astimezone(UTC)

    for time, closed, result, leg in rows:
        if "time" in sheet.position and (opened := moment(leg.line, time, "its time")):
            legs.append((opened, leg))
        # A ticket that is closed in another queue, such as the field crews', still tells what was found.
        if has_results and not is_blank(closed) and (done := moment(leg.line, closed, "its closing time")):
            node = subscribers.node_of(leg.node, leg.account, leg.phone)
            findings.add_outcome(parsed, leg.line, done, leg.id, result, node)
    left_out = findings.left_out
    if "closed" in sheet.position and not has_results:
        left_out.append("table of closed tickets with no column of results; see [calls.columns]")
    for began, call in calls_among(legs, settings.queues, left_out):
        subscribers.add_call(parsed, call.line, began, call.call or call.id, call.account, call.phone, node=call.node)
    parsed.events.sort(key=lambda event: seconds(event.time or 0))
    parsed.left_out = tuple(left_out)
    return parsed


def _open(path: Path, settings: CallSettings) -> Sheet:
    mapped = settings.columns.model_dump()
    titles = {column: (mapped.get(column) or "", *usual) for column, usual in _TITLES.items()}
    sheet = Sheet(path, titles, asterisk_titles)
    for column in dating.TITLES:
        dating.choose_columns(sheet, column, mapped[column])
    position = sheet.position
    if "time" not in position and not {"closed", "result"} <= position.keys():
        raise Failure(
            f"{path}: it is in none of the formats that convert reads; "
            'if it is a table of calls, set time = "the title of that column" under [calls.columns]'
        )
    return sheet


def _rows(sheet: Sheet) -> Iterator[tuple[str, str, str, Leg]]:
    """Each row's time, closing time and result as they are written, and its other cells."""
    columns = ("time day", "time", "closed day", "closed", "result", *LEG_COLUMNS)
    for line, (day, time, closed_day, closed, result, *cells) in sheet.rows(*columns):
        leg = Leg(line, *cells)
        if not is_total(day or time) and not is_total(leg.id or leg.call):
            sheet.refuse_rounded(line, leg.id, leg.call, leg.phone, leg.account)
            yield dating.joined(day, time), dating.joined(closed_day, closed), result, leg
