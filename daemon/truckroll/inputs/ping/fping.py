"""What fping prints with -c, -C, -l or -Q, as text or as JSON."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from truckroll.inputs.parsed import Problem
from truckroll.inputs.ping.matching import Reading
from truckroll.inputs.times import unix_seconds

_RESULT = re.compile(
    r"""(?:\[(?P<time>\d{9,10}(?:\.\d+)?)\]\s+)? (?P<host>\S+) (?:\s+\(\S+\))? \s+:\s
    (?: xmt/rcv/%\w+\s=\s(?P<sent>\d{1,9})/(?P<received>\d{1,9})/.*
      | \[\d+\],\s(?P<packet>timed\sout|\d+\sbytes).*
      | (?P<trips>(?:\s*(?:-|[\d.]+)(?!\S))++) )""",
    re.VERBOSE,
)
_UNKNOWN_HOST = re.compile(r"(\S+): .*(?:not known|No address|name resolution|not supported).*")
_CHATTER = re.compile(r"|\[\d\d:\d\d:\d\d\]|ICMP .*|.*: duplicate for .*|.*error while sending.*|[\d.]+ [a-zA-Z( ].*")


def read(lines: Iterable[bytes]) -> Iterator[Reading | Problem]:
    """Each probe counts once, though fping tells of it in its own line and again in the summary."""
    undated: dict[str, Reading] = {}
    dated: set[str] = set()
    for number, line in enumerate(lines, 1):
        text = line.decode(errors="replace").strip()
        try:
            found = _json_line(number, text) if text.startswith("{") else _text_line(number, text)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            yield Problem("malformed", f"line {number}", "it is not a result of fping -c, -C, -l or -Q")
            continue
        if found is None:
            continue
        reading, is_packet = found
        if is_packet and reading.time is None:
            total = undated.setdefault(reading.host, Reading(number, reading.host))
            total.sent += 1
            total.lost += reading.lost
        elif is_packet:
            dated.add(reading.host)
            yield reading
        elif reading.host not in dated:
            undated.pop(reading.host, None)
            yield reading
    yield from undated.values()


def _text_line(number: int, text: str) -> tuple[Reading, bool] | None:
    if not (match := _RESULT.fullmatch(text)):
        if unknown := _UNKNOWN_HOST.fullmatch(text):
            return Reading(number, unknown[1]), False
        if _CHATTER.fullmatch(text):
            return None
        raise ValueError
    if match["packet"]:
        sent, lost = 1, int(match["packet"] == "timed out")
    elif match["trips"]:
        sent, lost = len(match["trips"].split()), match["trips"].count("-")
    else:
        sent, lost = int(match["sent"]), int(match["sent"]) - int(match["received"])
    return Reading(number, match["host"], sent, lost, _time(match["time"])), bool(match["packet"])


def _json_line(number: int, text: str) -> tuple[Reading, bool] | None:
    [(kind, body), *_] = msgspec.json.decode(text).items()
    if kind in ("resp", "timeout"):
        sent, lost = 1, int(kind == "timeout")
    elif kind in ("summary", "intSum"):
        sent, lost = int(body["xmt"]), int(body["xmt"]) - int(body["rcv"])
    elif kind == "vSum":
        sent, lost = len(body["values"]), body["values"].count(None)
    else:
        return None
    time = _time(body.get("time"))
    return Reading(number, str(body["host"]), sent, lost, time), kind in ("resp", "timeout")


def _time(given: Any) -> float | None:
    return None if given is None else unix_seconds(float(given))
