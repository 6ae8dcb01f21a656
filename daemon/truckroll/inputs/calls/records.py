"""Calls and outcomes from the exports of phone and ticket systems."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import get_args

from truckroll.errors import Failure
from truckroll.events import Outcome, Result
from truckroll.inputs.calls import dating
from truckroll.inputs.calls.legs import LEG_COLUMNS, Leg, asterisk_titles, calls_among
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.common.times import AmbiguousDate, date_order, time_of
from truckroll.inputs.tables.sheet import Sheet, is_blank, is_total, plain
from truckroll.inputs.tables.subscribers import ACCOUNT_TITLES, NODE_TITLES, PHONE_TITLES, Subscribers
from truckroll.settings.sources import CallSettings, Finding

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
# Words such as "fixed" or "solved" have no default, since a ticket for a forgotten password is fixed too.
_USUAL_RESULTS: dict[Finding, tuple[str, ...]] = {"no_fault": ("no fault found", "no trouble found", "NFF", "NTF")}


def read_export(path: Path, subscribers: Subscribers, settings: CallSettings, zone: tzinfo) -> Parsed:
    """A table with a row for each call, leg or ticket, in any order. Raises Failure."""
    sheet = _open(path, settings)
    rows = list(_rows(sheet))
    orders = {date_order(text) for row in rows for text in row[:2] if text} - {None}
    order = settings.date_order or (orders.pop() if len(orders) == 1 else None)
    parsed, legs, left_out, has_results = Parsed(), [], list[str](), "result" in sheet.position
    meanings = _result_meanings(settings)

    def moment(line: int, text: str, name: str) -> datetime | None:
        try:
            return dating.read_cell(text, zone, order).astimezone(UTC)
        except AmbiguousDate as error:
            raise sheet.error(line, f"{error}; pass --date-order dmy or mdy") from None
        except ValueError as error:
            cause = str(error).replace(shown(text), name)  # in a shifted row, the cell could name a caller
            parsed.problems.append(Problem("invalid", f"line {line}", cause))
            return None

    for time, closed, result, leg in rows:
        if "time" in sheet.position and (opened := moment(leg.line, time, "its time")):
            legs.append((opened, leg))
        # A ticket that is closed in another queue, such as the field crews', still tells what was found.
        if has_results and not is_blank(closed) and (done := moment(leg.line, closed, "its closing time")):
            if (finding := meanings.get(plain(result))) is None:
                what = f"the result {shown(result, 40)}" if result else "no result"
                left_out.append(f"ticket closed with {what}; see [calls.results]")
            elif finding != "ignore":
                _add_outcome(parsed, leg, done, finding, subscribers)
    if "closed" in sheet.position and not has_results:
        left_out.append("table of closed tickets with no column of results; see [calls.columns]")
    for began, call in calls_among(legs, settings.queues, left_out):
        subscribers.add_call(parsed, call.line, began, call.call or call.id, call.account, call.phone, node=call.node)
    parsed.events.sort(key=time_of)
    parsed.left_out = tuple(left_out)
    return parsed


def _add_outcome(parsed: Parsed, ticket: Leg, closed: datetime, result: Result, subscribers: Subscribers) -> None:
    if node := subscribers.node_of(ticket.node, ticket.account, ticket.phone):
        identity = f"{ticket.id[:256]}/closed" if ticket.id else None
        parsed.events.append(Outcome(time=closed, id=identity, node=node, result=result))
    else:
        cause = "the ticket has no known node, so it gives no outcome"
        parsed.problems.append(Problem("unmatched", f"line {ticket.line}", cause, "(a closed ticket)"))


def _result_meanings(settings: CallSettings) -> dict[str, Finding]:
    meanings: dict[str, Finding] = {plain(finding): finding for finding in get_args(Finding)}
    for results in (_USUAL_RESULTS, settings.results):
        meanings |= {plain(word): finding for finding, words in results.items() for word in words}
    return meanings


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
