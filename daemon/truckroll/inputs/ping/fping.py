"""What fping prints with -c, -C, -l or -Q, as text or as JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, tzinfo
from itertools import pairwise
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec.structs import replace

from truckroll.inputs.common.parsed import Problem
from truckroll.inputs.common.times import read_time, unix_seconds
from truckroll.inputs.ping.matching import PingResult

Kind = Literal["packet", "interval", "summary"]

_RESULT = re.compile(
    r"""(?:\[(?P<time>[^\]]{9,64})\]\s+)? (?P<host>\S+) (?:\s+\((?P<address>\S+)\))? \s+:\s
    (?: xmt/rcv/%\w+\s=\s(?P<sent>\d{1,9})/(?P<received>\d{1,9})/.*
      | \[\d+\],\s(?P<packet>timed\sout|\d+\sbytes).*
      | (?P<trips>(?:\s*(?:-|[\d.]+)(?!\S))++) )""",
    re.VERBOSE,
)
_INTERVAL_HEADING = re.compile(r"\[\d\d:\d\d:\d\d\]")
_UNKNOWN_HOST = re.compile(r"(\S+): .*(?:not known|No address|name resolution|not supported).*")
_IGNORED_LINE = re.compile(r"|ICMP .*|.*: duplicate for .*|.*error while sending.*|[\d.]+ [a-zA-Z( ].*")
_JSON_KINDS = dict[str, Kind](resp="packet", timeout="packet", intSum="interval", summary="summary", vSum="summary")


def read(lines: Iterable[bytes], zone: tzinfo = UTC) -> list[PingResult | Problem]:
    """Counts each probe once, though fping reports it in its own line or interval, and again in the summary."""
    problems: list[Problem] = []
    results: list[PingResult] = []
    runs: defaultdict[str, list[tuple[PingResult, Kind]]] = defaultdict(list)  # what each host's summary will repeat
    in_interval: set[str] | None = None  # the hosts since the last heading
    for number, line in enumerate(lines, 1):
        text = line.decode(errors="replace").strip()
        if _INTERVAL_HEADING.fullmatch(text):
            in_interval = set()
            continue
        try:
            found = _json_line(number, text, zone) if text.startswith("{") else _text_line(number, text, zone)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            problems.append(Problem("malformed", f"line {number}", "it is not a result of fping -c, -C, -l or -Q"))
            continue
        if found is None:
            continue
        result, kind = found
        # As text, an interval and the closing summary look alike. The summary is a host's second line.
        if kind == "summary" and in_interval is not None and result.host not in in_interval:
            in_interval.add(result.host)
            kind = "interval"
        if kind != "summary":
            runs[result.host].append((result, kind))
        elif result.host in runs:
            results += _count_once(runs.pop(result.host), result)
        else:
            results.append(result)
    for run in runs.values():
        results += _count_once(run, None)
    return [*problems, *sorted(results, key=attrgetter("line"))]


def _count_once(run: list[tuple[PingResult, Kind]], summary: PingResult | None) -> list[PingResult]:
    """One host's probes in one run of fping, in the finest detail that tells when they were sent."""
    packets = [result for result, kind in run if kind == "packet"]
    if packets and packets[0].time is not None:
        return packets
    if packets:
        return [summary or replace(packets[0], sent=len(packets), lost=sum(packet.lost for packet in packets))]
    intervals = [result for result, _ in run]
    if _are_cumulative(intervals, summary):
        intervals[1:] = [_subtract(later, [earlier]) for earlier, later in pairwise(intervals)]
    if summary and (rest := _subtract(summary, intervals)).sent > 0:
        return [*intervals, replace(rest, time=rest.time or intervals[-1].time)]
    return intervals


def _are_cumulative(intervals: list[PingResult], summary: PingResult | None) -> bool:
    """Whether each interval includes the earlier ones. Plain ones differ by a packet at most, and fit the summary."""
    sent = [interval.sent for interval in intervals]
    rises = all(earlier < later for earlier, later in pairwise(sent))
    return rises and (sum(sent) > summary.sent if summary else sent[-1] - sent[0] > 1)


def _subtract(total: PingResult, parts: list[PingResult]) -> PingResult:
    return replace(total, sent=total.sent - sum(p.sent for p in parts), lost=total.lost - sum(p.lost for p in parts))


def _text_line(number: int, text: str, zone: tzinfo) -> tuple[PingResult, Kind] | None:
    if not (match := _RESULT.fullmatch(text)):
        if unknown := _UNKNOWN_HOST.fullmatch(text):
            return PingResult(number, unknown[1]), "summary"
        if _IGNORED_LINE.fullmatch(text):
            return None
        raise ValueError
    if match["packet"]:
        sent, lost = 1, int(match["packet"] == "timed out")
    elif match["trips"]:
        sent, lost = len(match["trips"].split()), match["trips"].count("-")
    else:
        sent, lost = int(match["sent"]), int(match["sent"]) - int(match["received"])
    result = PingResult(number, match["host"], sent, lost, _time(match["time"], zone), alias=match["address"] or "")
    return result, "packet" if match["packet"] else "summary"


def _json_line(number: int, text: str, zone: tzinfo) -> tuple[PingResult, Kind] | None:
    [(key, body), *_] = msgspec.json.decode(text).items()
    if (kind := _JSON_KINDS.get(key)) is None:
        return None
    if kind == "packet":
        sent, lost = 1, int(key == "timeout")
    elif key == "vSum":
        sent, lost = len(body["values"]), body["values"].count(None)
    else:
        sent, lost = int(body["xmt"]), int(body["xmt"]) - int(body["rcv"])
    return PingResult(number, str(body["host"]), sent, lost, _time(body.get("timestamp", body.get("time")), zone)), kind


def _time(given: str | float | None, zone: tzinfo) -> float | None:
    """Unix time, or any of the forms of --timestamp-format."""
    if given is None:
        return None
    try:
        return unix_seconds(float(given))
    except ValueError:
        return read_time(str(given), zone).timestamp()
