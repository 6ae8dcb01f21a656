"""Reads truckroll's own JSON: one object, an array of objects, or JSON Lines.

Clean input takes one call to msgspec. Input that msgspec refuses is read again value by value, so that the good events
around a bad one still count.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO

import msgspec
import numpy as np

from truckroll.events import Event
from truckroll.inputs.common.parsed import BAD_JSON, Parsed, Problem, Reason
from truckroll.inputs.native.repair import is_extra, repair

MAX_MESSAGE_BYTES = 8 << 20
MAX_EVENT_CHARACTERS = 64 << 10
MAX_NESTING = 32
MAX_PROBLEMS = 10_000  # in one message

_CHUNK_BYTES = 1 << 20
_MAX_EXTRA_KEYS = 32
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep, which is the limit"

_one = msgspec.json.Decoder(Event).decode
_lines = msgspec.json.Decoder(Event).decode_lines
_array = msgspec.json.Decoder(list[Event]).decode
_plain_lines = msgspec.json.Decoder(dict[str, Any]).decode_lines
_plain_array = msgspec.json.Decoder(list[dict[str, Any]]).decode
_first_value = json.JSONDecoder(strict=False).raw_decode  # unlike msgspec, it says where a value ends

_BETWEEN_VALUES = re.compile(r"[ \t\r,\[\]\ufeff\xa0\x1a\x1e]*")
_EMPTY_LINES = re.compile(rf"(?:{_BETWEEN_VALUES.pattern}+\n)*+")
_END_OF_BROKEN_LINE = re.compile(r"(?=\n)|,[ \t]*(?=\{)|\}(?=[ \t]*\{)")
_END_OF_BROKEN_BLOCK = re.compile(r"(?=\n[ \t]*\{)|\},[ \t]*(?=\{)")
_BLOCK = re.compile(r"\{[ \t\r]*\n(?=\s*[\"'\w])")


def salvage(payload: bytes) -> Parsed:
    """Every event that can be read from a message that is not clean."""
    if events := _without_extra_keys(payload):
        return Parsed(events)
    parsed, _ = _Scanner(MAX_PROBLEMS).read(payload, last=True)
    if not (parsed.events or parsed.problems) and b"".join(payload.removeprefix(BOM_UTF8).split()) not in (b"", b"[]"):
        parsed.problems.append(Problem("malformed", "line 1", "it holds no event"))
    return parsed


def decode(payload: bytes, otherwise: Callable[[bytes], Parsed] = salvage) -> Parsed:
    """The events of one message. What is not clean JSON of ours goes to `otherwise`. It never raises."""
    if len(payload) > MAX_MESSAGE_BYTES:
        cause = f"it has {len(payload):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}"
        return Parsed([], [Problem("too_large", "message", cause)])
    try:
        return Parsed(_array(payload) if payload[:1] == b"[" else _lines(payload), [])
    except BAD_JSON:
        return otherwise(payload)


def read_events(file: BinaryIO) -> Iterator[Parsed]:
    """The events of a file of any size, a chunk at a time."""
    scanner, rest = _Scanner(), b""
    while chunk := file.read(_CHUNK_BYTES):
        data = rest + chunk + file.readline(MAX_EVENT_CHARACTERS)
        try:
            events = _lines(data)
        except BAD_JSON:
            events = _without_extra_keys(data)
        if events:
            parsed, rest = Parsed(events), b""
            scanner.line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # quicker than data.count
        else:
            parsed, rest = scanner.read(data, last=False)
        yield parsed
    if rest:
        yield scanner.read(rest, last=True)[0]


def _without_extra_keys(data: bytes) -> list[Event]:
    """The events, if their only flaw is keys of the sender's own. That is common enough to have a fast path."""
    try:
        objects = _plain_array(data) if data[:1] == b"[" else _plain_lines(data)
        extra = list(islice(filter(is_extra, set().union(*objects)), _MAX_EXTRA_KEYS))
        dropped = [value for key in extra for each in objects if type(value := each.pop(key, None)) in (dict, list)]
        return msgspec.convert(objects, list[Event]) if extra and _nesting(dropped) <= MAX_NESTING else []
    except BAD_JSON:
        return []


class _BadEvent(Exception):
    def __init__(self, reason: Reason, cause: str, length: int | None = None) -> None:
        self.reason, self.cause, self.length = reason, cause, length


class _Scanner:
    """Reads a text one JSON value at a time, whatever brackets, commas and line ends stand between the values."""

    def __init__(self, max_problems: float = float("inf")) -> None:
        self.max_problems = max_problems
        self.line = 1
        self.item = 0  # values met on this line

    def read(self, data: bytes, *, last: bool) -> tuple[Parsed, bytes]:
        """Unless it is the `last`, returns the end of the data unread, since an event may be cut in two there."""
        text = data.decode(errors="surrogateescape")
        stop = len(text) if last else len(text) - MAX_EVENT_CHARACTERS
        parsed, at = Parsed(), 0
        while at < stop:
            if len(parsed.problems) >= self.max_problems:
                cause = f"the rest is refused, after {len(parsed.problems):,} bad events in one message"
                parsed.problems.append(Problem("too_large", f"line {self.line}", cause))
                break
            if not self.item and (end := text.find("\n", at, at + MAX_EVENT_CHARACTERS)) > at:
                try:
                    parsed.events.append(_one(text[at:end]))
                    at = end + 1
                    self.line += 1
                    continue
                except BAD_JSON:
                    pass
            at = self._step(text, at, parsed)
        return parsed, text[at:].encode(errors="surrogateescape")

    def _step(self, text: str, at: int, parsed: Parsed) -> int:
        """Reads the next value or line end, and returns where it stopped."""
        gap = _BETWEEN_VALUES.match(text, at)[0]  # type: ignore[index]  # it matches nothing too
        start = end = at + len(gap)
        if gap.count("[") - gap.count("]") > MAX_NESTING:
            parsed.problems.append(Problem("too_deep", f"line {self.line}", _TOO_DEEP))
            return _end_of_broken(text, start)
        if start < len(text) and text[start] != "\n":
            self.item += 1
            try:
                event, length = _event(text[start : start + MAX_EVENT_CHARACTERS])
                parsed.events.append(event)
                end += length
            except _BadEvent as bad:
                item = f", item {self.item}" if self.item > 1 or "[" in gap else ""
                parsed.problems.append(Problem(bad.reason, f"line {self.line}{item}", bad.cause))
                end = start + bad.length if bad.length else _end_of_broken(text, start)
        end = _EMPTY_LINES.match(text, end).end()  # type: ignore[union-attr]  # as above
        if lines := text.count("\n", start, end):
            self.line += lines
            self.item = 0
        return end


def _event(text: str) -> tuple[Event, int]:
    """The event that the text starts with, and its length."""
    try:
        value, length = _first_value(text)
    except RecursionError:
        raise _BadEvent("too_deep", _TOO_DEEP) from None
    except ValueError as error:
        raise _not_json(text, error) from None
    if text[0] != "{" and text[length : length + 1] not in ",]\r\n":
        raise _BadEvent("malformed", "it is not JSON")  # words that begin with a number, say
    if text.count("{", 0, length) + text.count("[", 0, length) > MAX_NESTING and _nesting(value) > MAX_NESTING:
        raise _BadEvent("too_deep", _TOO_DEEP, length)
    try:
        return repair(value), length
    except ValueError as error:
        raise _BadEvent("invalid", str(error), length) from None


def _not_json(text: str, error: ValueError) -> _BadEvent:
    if "\0" in text[:8]:
        return _BadEvent("malformed", "it is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    if text[0] != "{" or not isinstance(error, json.JSONDecodeError):
        return _BadEvent("malformed", "it is not JSON")
    if len(text) == MAX_EVENT_CHARACTERS and (error.pos >= len(text) - 8 or error.msg.startswith("Unterminated")):
        return _BadEvent("too_large", f"the event does not end within {MAX_EVENT_CHARACTERS:,} characters, the limit")
    if error.lineno > 1 and not _BLOCK.match(text):
        return _BadEvent("malformed", "it is not valid JSON: the line ends before the event does")
    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
    return _BadEvent("malformed", f"it is not valid JSON: {cause} at character {error.pos + 1} of the event")


def _end_of_broken(text: str, start: int) -> int:
    """Where the next event is likely to start."""
    pattern = _END_OF_BROKEN_BLOCK if _BLOCK.match(text, start) else _END_OF_BROKEN_LINE
    found = pattern.search(text, start)
    return found.end() if found else len(text)


def _nesting(value: object) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return depth
