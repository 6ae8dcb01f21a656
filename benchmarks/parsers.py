"""CPU time of each parser on a large input, beside the library call that only splits the same input into values."""

import csv
import io
import json
import tempfile
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import icalendar
import line_protocol_parser
import msgspec
import typer

from truckroll.events import Event
from truckroll.inputs.calls.records import read_export
from truckroll.inputs.formats import Format
from truckroll.inputs.native.payload import read_events
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.inputs.translator import Translator
from truckroll.settings.sources import SourceSettings

START = datetime(2026, 3, 16, tzinfo=UTC)
NODES = 5000


def stamp(i):
    return (START + timedelta(seconds=i)).strftime("%Y-%m-%dT%H:%M:%SZ")


def unix(i):
    return int(START.timestamp()) + i


def host(i):
    return f"10.0.{i % NODES // 250}.{i % NODES % 250}"


def phone(i):
    return f"(415) {200 + i // 10_000}-{i % 10_000:04}"


def node_table(rows):
    body = (f"n{i},{f'n{i // 20}' if i else ''},180,aerial,{host(i)},MTZ{i % 500:03},IC-{i}\n" for i in range(rows))
    return "node,parent,subscribers,plant,hosts,zones,circuits\n" + "".join(body)


def ping(i, **more):
    return json.dumps({"type": "ping", "time": stamp(i), "node": f"n{i % NODES}", "sent": 10, "lost": i % 3, **more})


def metric(i):
    fields = {"packets_transmitted": 5, "packets_received": 4, "percent_packet_loss": 20, "average_response_ms": 9.5}
    return {"fields": fields, "name": "ping", "tags": {"host": "prober", "url": host(i)}, "timestamp": unix(i)}


def metric_line(i):
    fields = "average_response_ms=9.5,packets_received=4i,packets_transmitted=5i,percent_packet_loss=20"
    return f"ping,host=prober,url={host(i)} {fields} {unix(i)}000000000"


def cap_alert(i):
    return f"""<alert xmlns="urn:oasis:names:tc:emergency:cap:1.2"><identifier>a{i}</identifier><sent>{stamp(i)}</sent>
    <status>Actual</status><msgType>Alert</msgType><info><category>Met</category><event>High Wind Warning</event>
    <expires>{stamp(i + 7200)}</expires><description>{"Wind. " * 100}</description>
    <area><geocode><valueName>UGC</valueName><value>MTZ{i % 500:03}</value></geocode></area></info></alert>"""


def feature(i):
    properties = {"id": f"a{i}", "sent": stamp(i), "ends": stamp(i + 7200), "status": "Actual", "messageType": "Alert"}
    properties |= {
        "event": "High Wind Warning",
        "description": "Wind. " * 100,
        "geocode": {"UGC": [f"MTZ{i % 500:03}"]},
    }
    return {"type": "Feature", "geometry": None, "properties": properties}


def notice(i):
    return (
        f"BEGIN:VEVENT\nUID:m{i}\nDTSTAMP:20260301T000000Z\nDTSTART:20260316T010000Z\nDTEND:20260316T050000Z\n"
        f"SUMMARY:Planned work\nX-MAINTNOTE-IMPACT:OUTAGE\nX-MAINTNOTE-OBJECT-ID:IC-{i % NODES}\nEND:VEVENT\n"
    )


def lines(make, count):
    return "".join(f"{make(i)}\n" for i in range(count)).encode()


def cases(size, folder):
    """Each is a name, a count of records, our call, and the reference's name and call."""

    def saved(name, text):
        (folder / name).write_text(text)
        return folder / name

    def each(call, data):
        split = data.splitlines()
        return lambda: deque(map(call, split), maxlen=0)

    def streamed(data):
        return lambda: sum(len(parsed.events) for parsed in read_events(io.BytesIO(data)))

    def rows(path):
        return "csv.reader", lambda: list(csv.reader(path.read_text().splitlines()))

    topology = read_nodes(saved("nodes.csv", node_table(NODES)))
    translator = Translator(topology, SourceSettings())
    translate, few = translator.translate, size // 50

    data = lines(ping, size)
    decoder = msgspec.json.Decoder(Event)
    yield "events: a file", size, streamed(data), "json.loads", each(json.loads, data)
    yield "events: a file", size, streamed(data), "msgspec", lambda: len(decoder.decode_lines(data))
    yield "events: one a message", size, each(translate, data), "json.loads", each(json.loads, data)
    data = lines(lambda i: ping(i) if i % 1000 else "{broken", size)
    yield "events: 1 line in 1,000 bad", size, streamed(data), "json.loads", each(json.loads, lines(ping, size))
    data = lines(lambda i: ping(i, rtt=9.5), size)
    yield "events: each with an unknown key", size, streamed(data), "json.loads", each(json.loads, data)

    count = min(size, 40_000)  # a message has a limit
    data = lines(metric_line, count)
    reference = "line_protocol_parser", each(line_protocol_parser.parse_line, data)
    yield "Telegraf lines: a batch", count, lambda: translate(data), *reference
    yield "Telegraf lines: one a message", count, each(translate, data), *reference
    data = json.dumps({"metrics": [metric(i) for i in range(count)]}, separators=(",", ":")).encode()
    yield "Telegraf JSON: a batch", count, lambda: translate(data), "json.loads", lambda: json.loads(data)
    data = lines(lambda i: f"{host(i)} : 9.17 3.70 - 3.68 2.92", size)
    ours = lambda: translator.read_lines(Format.FPING, data.splitlines())  # noqa: E731
    yield "fping", size, ours, "bytes.split", each(bytes.split, data)

    data = b"<alerts>%b</alerts>" % lines(cap_alert, few)
    yield "CAP, 10 nodes each", few, lambda: translate(data), "ElementTree", lambda: ElementTree.fromstring(data)
    data = json.dumps({"type": "FeatureCollection", "features": [feature(i) for i in range(few)]}).encode()
    yield "NWS GeoJSON, 10 nodes each", few, lambda: translate(data), "json.loads", lambda: json.loads(data)
    data = b"BEGIN:VCALENDAR\n%bEND:VCALENDAR\n" % lines(notice, few)
    yield "iCalendar", few, lambda: translate(data), "icalendar", lambda: icalendar.Calendar.from_ical(data)

    path = saved("large.csv", node_table(size))
    yield "node table", size, lambda: read_nodes(path), *rows(path)
    path = saved("subscribers.csv", "phone,node\n" + lines(lambda i: f"{phone(i)},n{i % NODES}", size).decode())
    settings = SourceSettings(calls={"subscribers": path, "country": "US"})
    yield "subscriber table", size, lambda: Translator(topology, settings), *rows(path)
    translator = Translator(topology, settings)
    data = lines(lambda i: f"{unix(i)}|{i}.1|support|NONE|ENTERQUEUE||+1{phone(i)}|1", size)
    reader = translator.log_reader(Format.QUEUE_LOG)
    ours = lambda: reader.to_events(reader.records(data))  # noqa: E731
    yield "queue_log", size, ours, "bytes.split", each(lambda line: line.split(b"|"), data)
    path = saved("calls.csv", "time,phone\n" + lines(lambda i: f"{stamp(i)},{phone(i)}", size).decode())
    yield "call export", size, lambda: read_export(path, translator.subscribers, settings.calls, UTC), *rows(path)


def microseconds(call, count, repeats):
    def once():
        started = time.process_time()
        call()
        return time.process_time() - started

    return min(once() for _ in range(repeats)) / count * 1e6


def main(size: Annotated[int, typer.Option(min=1000, max=200_000)] = 200_000, repeats: int = 2):
    print("| input | records | µs a record | reference | its µs a record |\n|---|--:|--:|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, count, ours, reference, theirs in cases(size, Path(folder)):
            figures = [microseconds(call, count, repeats) for call in (ours, theirs)]
            print(f"| {name} | {count:,} | {figures[0]:.2f} | {reference} | {figures[1]:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
