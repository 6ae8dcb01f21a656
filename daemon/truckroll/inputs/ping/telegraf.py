"""Telegraf's `ping` input, in line protocol or JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from line_protocol_parser import LineFormatError, parse_line

from truckroll.inputs.common.parsed import BAD_JSON, Problem, Unreadable, shown
from truckroll.inputs.common.times import read_time, unix_seconds
from truckroll.inputs.ping.matching import PingResult

_MAX_LINE = 64 << 10
_ROUND_TRIPS = frozenset({"minimum_response_ms", "average_response_ms", "maximum_response_ms"})


class _Metric(msgspec.Struct, gc=False):
    fields: dict[str, Any]
    name: str = ""
    tags: dict[str, Any] = {}
    timestamp: float | str | None = None


class _Batch(msgspec.Struct, gc=False):
    metrics: list[msgspec.Raw] | None = None


_metric = msgspec.json.Decoder(_Metric).decode
_document = msgspec.json.Decoder(_Batch | list[msgspec.Raw]).decode


def read_lines(lines: Iterable[bytes], count: int, first_line: int = 1) -> Iterator[PingResult | Problem]:
    """Line protocol. `count` is the number of probes behind a bare percentage."""
    for number, line in enumerate(lines, first_line):
        line = line.strip()
        if not line or line.startswith(b"#"):
            continue
        try:
            if len(line) > _MAX_LINE:
                raise LineFormatError
            point = parse_line(line.removeprefix(b"> ").decode())  # as `telegraf --test` prints it
        except (LineFormatError, ValueError):
            yield Problem("malformed", f"line {number}", "it is not InfluxDB line protocol")
        else:
            if point:
                metric = _Metric(point["fields"], point["measurement"], point["tags"], point["time"])
                yield _result(number, metric, count)


def read_json(data: bytes, count: int, limit: float) -> Iterator[PingResult | Problem]:
    """A metric or a batch of them, or one of either on each line. Raises Unreadable past the `limit`."""
    try:
        metrics = _metrics_in(data)
    except BAD_JSON:
        metrics = []
        for line in filter(bytes.strip, data.splitlines()):
            try:
                metrics += _metrics_in(line)
            except BAD_JSON:
                metrics.append(line)
    if len(metrics) > limit:
        raise Unreadable(f"it has more than {limit:,} metrics, which is the limit")
    for number, raw in enumerate(metrics, 1):
        try:
            metric = _metric(raw)
        except BAD_JSON as error:
            yield Problem("malformed", f"metric {number}", f"it is not Telegraf's JSON: {str(error)[:200]}")
        else:
            yield _result(number, metric, count, "metric")


def _metrics_in(data: bytes) -> list[Any]:
    document = _document(data)
    if isinstance(document, list):
        return document
    return [data] if document.metrics is None else document.metrics


def _result(number: int, metric: _Metric, count: int, unit: str = "line") -> PingResult | Problem:
    name, tags, fields, time = metric.name, metric.tags, metric.fields, metric.timestamp
    try:
        if not (name == "ping" or "percent_packet_loss" in fields or "packets_transmitted" in fields):
            raise ValueError(f"the measurement {shown(name)} is not a ping; set `namepass` in Telegraf's output")
        if "url" not in tags:
            raise ValueError("the ping has no `url` tag to tell its target")
        if time is not None:
            time = read_time(time).timestamp() if isinstance(time, str) else unix_seconds(time)
        region, prober = str(tags.get("region") or ""), str(tags.get("prober") or tags.get("host") or "")
        host = str(tags["url"])
        return PingResult(number, host, *_counts(fields, count, host), time, region, prober)
    except ValueError as error:
        return Problem("invalid", f"{unit} {number}", str(error))


def _counts(fields: dict[str, Any], count: int, host: str) -> tuple[int, float]:
    """Sent and lost. `result_code` tells nothing: total loss and an unknown host share a code."""
    received, percent = fields.get("packets_received"), fields.get("percent_packet_loss")
    # Windows counts a router's "net unreachable" as a packet received, so Telegraf counts the replies that show a TTL.
    # No IPv6 reply shows one. A host is known to be IPv6 by its address, or by having round trips and no such reply.
    no_ttl = fields.get("reply_received") == 0 or fields.get("percent_reply_loss") == 100
    if not (no_ttl and (":" in host or not _ROUND_TRIPS.isdisjoint(fields))):
        received, percent = fields.get("reply_received", received), fields.get("percent_reply_loss", percent)
    try:
        if received is not None and "packets_transmitted" in fields:
            sent = int(fields["packets_transmitted"])
            return sent, sent - int(received)
        if percent is None or (fields.get("errors") and "packets_transmitted" not in fields):
            return 0, 0
        sent = int(fields.get("packets_transmitted", count))
        return sent, round(sent * float(percent)) / 100
    except (TypeError, ValueError, OverflowError):
        raise ValueError("a count of packets is not a number") from None
