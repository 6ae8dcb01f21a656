"""Turns files of any of the formats into one history of events."""

import heapq
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from truckroll.errors import Failure
from truckroll.events import Event, Schedule, seconds, utc
from truckroll.inputs.calls.records import read_export
from truckroll.inputs.common.parsed import Parsed, Unreadable
from truckroll.inputs.common.times import time_of
from truckroll.inputs.formats import SNIFFED_BYTES, Format, sniff, trimmed
from truckroll.inputs.logs.compressed import opened
from truckroll.inputs.logs.folder import blocks
from truckroll.inputs.logs.merging import LogReader, in_order_of_arrival
from truckroll.inputs.native.payload import read_events
from truckroll.inputs.translator import LINE_FORMATS, LOG_FORMATS, WINDOW_FORMATS, Translator
from truckroll.inputs.windows.bulletins import Bulletin, Noticeboard

Observer = Callable[[Path, Parsed], None]

_CHUNK_BYTES = 1 << 20


def read_history(
    paths: list[Path], translator: Translator, since: float, until: float, observe: Observer
) -> Iterator[Event]:
    """The events of all the files, merged by time. `observe` sees each file's problems. Raises Failure."""
    streams: list[Iterator[Event]] = []
    bulletins: list[Bulletin] = []
    logs: dict[Format, list[Path]] = {}
    for path in paths:
        try:
            with opened(path) as file:
                kind = sniff(head := file.read(SNIFFED_BYTES))
                rest = file.read() if kind in WINDOW_FORMATS else b""
            if kind in WINDOW_FORMATS:
                document = translator.read_document(head + rest, since, until)
                bulletins += document.bulletins
                observe(path, Parsed([], document.problems, tuple(document.left_out)))
            elif kind in LOG_FORMATS:
                logs.setdefault(kind, []).append(path)
            elif trimmed(head):
                streams.append(_events(path, kind, translator, observe))
        except OSError as error:
            raise Failure(f"{path}: {error.strerror}") from None
        except Unreadable as error:
            raise Failure(f"{path}: {error}") from None
    streams += [_log_events(translator.log_reader(kind), together, observe) for kind, together in logs.items()]
    if bulletins:
        streams.append(iter(sorted(_dated_windows(bulletins, translator), key=time_of)))
    return streams[0] if len(streams) == 1 else heapq.merge(*streams, key=time_of)


def _events(path: Path, kind: Format, translator: Translator, observe: Observer) -> Iterator[Event]:
    with opened(path) as file:
        for parsed in _chunks(path, file, kind, translator):
            observe(path, parsed)
            yield from parsed.events


def _log_events(reader: LogReader, paths: list[Path], observe: Observer) -> Iterator[Event]:
    for run in in_order_of_arrival(reader, [blocks(path, reader.layout) for path in paths]):
        parsed = reader.to_events(run.records)
        observe(run.path, parsed)
        yield from parsed.events
    observe(paths[-1], reader.to_events([]))  # for what was left out after the last record


def _chunks(path: Path, file: BinaryIO, kind: Format, translator: Translator) -> Iterator[Parsed]:
    if kind is Format.EVENTS:
        yield from map(translator.resolve, read_events(file))
    elif kind is Format.TELEGRAF_JSON:
        yield translator.read_telegraf_json(file.read())
    elif kind in LINE_FORMATS:
        line = 1
        # fping's output is read whole, since a later summary can repeat what a line has counted.
        while chunk := file.read(-1 if kind is Format.FPING else _CHUNK_BYTES):
            lines = (chunk.removeprefix(BOM_UTF8) + file.readline()).splitlines()
            yield translator.read_lines(kind, lines, line)
            line += len(lines)
    else:
        yield read_export(path, translator.subscribers, translator.settings.calls, translator.zone)


def _dated_windows(bulletins: list[Bulletin], translator: Translator) -> Iterator[Event]:
    """Each window as it would have arrived: when its message was sent."""
    board, seen = Noticeboard(), set()
    bulletins.sort(key=lambda bulletin: bulletin.version.sent)
    for sent, together in groupby(bulletins, key=lambda bulletin: bulletin.version.sent):
        for window in board.enter(together, translator.directory, sent):
            # A calendar's stamp can be the day of the export, long after the work.
            if window.start and isinstance(window, Schedule) and window.id not in seen:
                window.time = utc(min(sent or seconds(window.start), seconds(window.start)))
            elif sent:
                window.time = utc(sent)
            seen.add(window.id)
            yield window
