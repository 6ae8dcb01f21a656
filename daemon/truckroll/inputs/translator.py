"""Turns a message in any of the formats into events."""

import logging
import time
import traceback
from collections.abc import Callable, Iterable
from math import inf
from zoneinfo import ZoneInfo

from truckroll.inputs.calls.queue_log import QueueLog
from truckroll.inputs.common.directory import Directory
from truckroll.inputs.common.parsed import MAX_RECORDS, Parsed, Problem, Unreadable
from truckroll.inputs.common.positions import Positions, Saved
from truckroll.inputs.formats import Format, sniff, trimmed
from truckroll.inputs.logs.merging import LogReader
from truckroll.inputs.native.names import resolve_names
from truckroll.inputs.native.payload import decode, salvage
from truckroll.inputs.ping import fping, telegraf
from truckroll.inputs.ping.matching import PingMatcher
from truckroll.inputs.ping.zabbix import Zabbix
from truckroll.inputs.radius.accounting import Accounting
from truckroll.inputs.tables.subscribers import Subscribers
from truckroll.inputs.windows.bulletins import Document, Noticeboard
from truckroll.inputs.windows.weather import alerts, cap, nws
from truckroll.settings.sources import SourceSettings
from truckroll.topology import Topology

DAY = 86_400
WINDOW_FORMATS = (Format.CAP, Format.NWS, Format.CALENDAR)
LOG_FORMATS = (Format.RADIUS, Format.ZABBIX, Format.QUEUE_LOG)
LINE_FORMATS = (Format.TELEGRAF_LINES, Format.FPING)

log = logging.getLogger(__name__)  # not structlog, which is slow to import and of no other use to `replay`


def pushed_windows(positions: Positions) -> Saved[Noticeboard]:
    return Saved(positions, "pushed-windows", Noticeboard())


class Translator:
    """Matches outside names with the nodes. Building one reads the subscriber table, and can raise BadSetup.

    It remembers in `pushed` the alerts and notices that were pushed to it, since an update or a cancellation names only
    the message before it.
    """

    def __init__(self, topology: Topology, settings: SourceSettings, now: Callable[[], float] = time.time) -> None:
        self.settings = settings
        self.zone = ZoneInfo(settings.timezone)
        self.directory = Directory(topology)
        self.directory.points  # noqa: B018 - a misspelt point is reported now, not at the first storm
        self.pings = PingMatcher(self.directory, settings.ping)
        self.subscribers = Subscribers(self.directory, settings.calls)
        self._now = now
        self._pushed_logs = {kind: self.log_reader(kind) for kind in LOG_FORMATS}
        self.pushed = pushed_windows({})

    def translate(self, payload: bytes) -> Parsed:
        """The events of one pushed message. It never raises."""
        return self.resolve(decode(payload, self._other_format))

    def resolve(self, parsed: Parsed) -> Parsed:
        """Replaces host names with node names, and gives callers and subscribers their nodes."""
        resolve_names(parsed.events, self.directory, self.subscribers)
        return parsed

    def log_reader(self, kind: Format) -> LogReader:
        """A new reader for one of the LOG_FORMATS, which remembers the records that it has been given."""
        if kind is Format.RADIUS:
            return Accounting(self.directory, self.subscribers, self.settings.radius, self.zone)
        if kind is Format.QUEUE_LOG:
            return QueueLog(self.subscribers, self.settings.calls.queues, self.zone)
        return Zabbix(self.pings, self.settings.zabbix)

    def read_lines(self, kind: Format, lines: Iterable[bytes], first_line: int = 1) -> Parsed:
        """Reads one of the LINE_FORMATS."""
        if kind is Format.FPING:
            return self.pings.match(fping.read(lines, self.zone))
        return self.pings.match(telegraf.read_lines(lines, self.settings.ping.count, first_line))

    def read_telegraf_json(self, data: bytes, limit: float = inf) -> Parsed:
        return self.pings.match(telegraf.read_json(trimmed(data), self.settings.ping.count, limit), "metric")

    def read_document(self, data: bytes, since: float, until: float) -> Document:
        """Reads one of the WINDOW_FORMATS, and expands recurring work from `since` to `until`. Raises Unreadable."""
        kind, data = sniff(data), trimmed(data)
        if kind is Format.CALENDAR:
            from truckroll.inputs.windows import ical  # its libraries are slow to import

            return ical.read(data, self.directory, self.zone, since, until)
        if kind not in WINDOW_FORMATS:
            raise Unreadable("it is not CAP, a GeoJSON feed of alerts, or iCalendar" if data else "it is empty")
        messages = cap.read(data) if kind is Format.CAP else nws.read(data)
        return alerts.interpret(messages, self.directory, self.settings.weather)

    def _other_format(self, payload: bytes) -> Parsed:
        try:
            kind = sniff(payload)
            if reader := self._pushed_logs.get(kind):
                return reader.to_events(reader.records(payload))
            if kind in LINE_FORMATS or kind is Format.TELEGRAF_JSON:
                return self._records(kind, payload)
            return self._windows(payload) if kind in WINDOW_FORMATS else salvage(payload)
        except Unreadable as error:
            return Parsed([], [Problem("malformed", "message", str(error))])
        except Exception as error:  # if this ended the daemon, the broker would deliver it again at each start
            # The exception's own text is left out, since it may quote a caller.
            log.error("a parser raised %s at %s", type(error).__name__, traceback.format_tb(error.__traceback__)[-1])
            return Parsed([], [Problem("malformed", "message", f"it could not be read ({type(error).__name__})")])

    def _records(self, kind: Format, payload: bytes) -> Parsed:
        if len(lines := trimmed(payload).splitlines()) > MAX_RECORDS:
            raise Unreadable(f"it has more than {MAX_RECORDS:,} lines, which is the limit")
        return self.read_lines(kind, lines) if kind in LINE_FORMATS else self.read_telegraf_json(payload, MAX_RECORDS)

    def _windows(self, payload: bytes) -> Parsed:
        now, board = self._now(), self.pushed.state
        document = self.read_document(payload, now - DAY, now + 366 * DAY)
        board.forget_old(now)
        windows = board.enter(document.bulletins, self.directory, now)
        return Parsed(list(windows), document.problems, tuple(document.left_out), self.pushed.position())
