"""A morning at a small ISP that leaves something in every stored form. `record.py` has the daemon live through it.

The folders of released formats hold these very events, so those before `END` must stay as they are.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from tests.service.embedded import eventually
from tests.service.rig import START, Hook, http, lines, pings
from truckroll.clock import Clock
from truckroll.service.daemon import Service
from truckroll.settings.daemon import load_settings

RESTART, END = 100, 150  # minutes; a kill leaves what came between them in the journal only
NORTH = {"elm-street": 180, "oak-avenue": 240, "mill-lane": 95, "harbour": 410, "ridge-tower": 260, "quarry": 150}
NORTH |= {"canal-side": 380, "school-road": 420, "market": 300, "station": 200}
FARMS = [f"farm-{number}" for number in range(1, 13)]
NODES = ["north", *NORTH, "south", *FARMS]
# When each is dark, in minutes.
DARK = (
    {
        "elm-street": range(10, 9999),  # a crew finds no fault, so it is held
        "canal-side": range(20, 105),  # its dispatch resolves after the restart
        "harbour": range(30, 9999),  # its dispatch is acknowledged
        "oak-avenue": range(55, 9999),  # in a maintenance window
        "ridge-tower": range(65, 9999),  # muted
        "quarry": range(72, 9999),  # without mains
        "school-road": range(103, 9999),  # its dispatch opens after the restart, and is acknowledged
    }
    | dict.fromkeys(FARMS[:7], range(85, 9999))
)  # a group

SETTINGS = """\
nodes = "nodes.csv"
model = "model.json"
clock = "events"
timezone = "Europe/Berlin"
dispatch = { truck_cost = 250 }
staffing = { agents = { default = 2, mon-fri = { "8-18" = 4 } } }
calls = { queue_log = "queue_log", queues = ["support"] }
feeds = [{ name = "works", path = "works.ics" }]
broker = { listen = "127.0.0.1:0" }
http = { listen = "127.0.0.1:0" }
webhooks = [{ name = "tickets", url = "URL" }]
slack = [{ name = "chat", url = "URL" }]
alertmanagers = [{ name = "pager", url = "URL" }]
"""
CALENDAR = """\
BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:splice-7
DTSTAMP:20260315T090000Z
DTSTART:20260317T010000Z
DTEND:20260317T040000Z
SUMMARY:Splicing
X-MAINTNOTE-OBJECT-ID:market-ring
END:VEVENT
END:VCALENDAR
"""
WARNING = b"""<alert xmlns="urn:oasis:names:tc:emergency:cap:1.2"><identifier>wind-1</identifier><sender>agency</sender>
<sent>2026-03-16T09:00:00+00:00</sent><status>Actual</status><msgType>Alert</msgType><info><category>Met</category>
<event>High Wind Warning</event><onset>2026-03-17T12:00:00+00:00</onset><expires>2026-03-17T18:00:00+00:00</expires>
<area><geocode><valueName>UGC</valueName><value>MTZ301</value></geocode></area></info></alert>"""
CANCELLATION = b"""<alert xmlns="urn:oasis:names:tc:emergency:cap:1.2"><identifier>wind-2</identifier>
<sender>agency</sender><sent>2026-03-16T12:00:00+00:00</sent><status>Actual</status><msgType>Cancel</msgType>
<references>agency,wind-1,2026-03-16T09:00:00+00:00</references></alert>"""


def at(minute):
    return START + 60 * minute


def _rounds(first, last, dark):
    """One node always loses a twentieth of its packets."""
    rounds = pings(at(first), last - first, lambda node, minute: dark(node, first + minute), NODES)
    return [ping | {"lost": ping["time"] // 60 % 2} if ping["node"] == "mill-lane" else ping for ping in rounds]


def pings_between(first, last, mended=()):
    return _rounds(first, last, lambda node, minute: node not in mended and minute in DARK.get(node, ()))


def events_between(first, last):
    others = {
        1: {"type": "schedule", "id": "m1", "node": "oak-avenue", "start": at(50), "end": at(600)},
        2: {"type": "mute", "node": "ridge-tower", "until": at(600)},
        70: {"type": "outcome", "node": "elm-street", "result": "no_fault"},
        71: {"type": "power", "node": "quarry", "mains": False},
        **{minute: {"type": "call", "node": "harbour", "caller": f"h{minute}"} for minute in range(33, END, 4)},
        **{minute: {"type": "call", "node": "school-road", "caller": f"s{minute}"} for minute in range(106, END, 4)},
    }
    timed = [event | {"time": at(minute) + 30} for minute, event in others.items() if first <= minute < last]
    return sorted(pings_between(first, last) + timed, key=lambda event: event["time"])


def history():
    """Three days to train on, with more short outages than the default model expects."""
    return _rounds(-4320, 0, lambda node, minute: "-" in node and (minute + 37 * NODES.index(node)) % 400 < 3)


def write_inputs(folder):
    rows = [("north", "", 0, "", ""), ("south", "", 0, "MTZ301", "")]
    rows += [(name, "north", size, "", f"{name}-ring") for name, size in NORTH.items()]
    rows += [(name, "south", 200 - number, "", "") for number, name in enumerate(FARMS)]
    table = ["node,parent,subscribers,zones,circuits", *(",".join(map(str, row)) for row in rows)]
    (folder / "nodes.csv").write_text("\n".join(table) + "\n")
    (folder / "works.ics").write_text(CALENDAR)
    (folder / "queue_log").write_text("")
    (folder / "truckroll.toml").write_text(SETTINGS)


def settings_in(folder, url):
    """With every receiver at `url`, under a path of its own."""
    text = (folder / "truckroll.toml").read_text()
    for path in ("tickets", "chat", "pager"):
        text = text.replace('"URL"', f'"{url}/{path}"', 1)
    (folder / "now.toml").write_text(text)
    settings = load_settings(folder / "now.toml")
    (folder / "now.toml").unlink()
    return settings


def service_in(folder, url):
    return Service(settings_in(folder, url), Clock(wall=lambda: at(END), steady=lambda: at(END)))


async def post(service, body, repeats=0):
    answer = await asyncio.to_thread(http, f"{service.http_url}/api/events", body)
    assert answer.status == 200 and answer.json["rejected"] == repeats, answer.json


async def _acknowledge(service, node):
    [dispatch] = [each for each in service.engine.open_decisions() if each.kind == "dispatch" and each.node == node]
    await post(service, lines([{"type": "acknowledge", "decision": dispatch.id}]))


async def _live(folder, ending):
    with Hook() as hook:
        async with service_in(folder, hook.url) as service:
            await post(service, lines(events_between(0, 1)))
        async with service_in(folder, hook.url) as service:  # the feed's window counts only once there is a time
            await post(service, WARNING)
            await post(service, lines(events_between(1, RESTART)))
            await _acknowledge(service, "harbour")
            (folder / "queue_log").write_text(f"{at(RESTART - 1)}|1773661140.7|support|NONE|ENTERQUEUE||5550100|1\n")
            await eventually(lambda: b"1773661140.7" in service.leader.recorder.positions["queue-log"])
            await eventually(lambda: not any(receiver.waiting for receiver in service.leader.outbox.health()))
        hook.status = 503
        async with service_in(folder, hook.url) as service:
            for minute in range(RESTART, END, 10):
                await post(service, lines(events_between(minute, minute + 10)))
            await post(
                service, lines([{"type": "override", "node": "school-road", "action": "send"}])
            )  # if none has gone
            await _acknowledge(service, "school-road")
            if ending == "killed":
                os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(_live(Path(sys.argv[1]), sys.argv[2]))
