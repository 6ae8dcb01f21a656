"""A small ISP with several things wrong at once, served by the real daemon."""

import asyncio
import csv
import json
import threading
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from tests.service.rig import START, Daemon, pings
from truckroll.clock import Clock
from truckroll.service.daemon import Service
from truckroll.settings.daemon import load_settings

TOKEN = "a-token-of-sufficient-length"
TOP = 'clock = "events"\ntimezone = "Europe/Berlin"'
MARKUP = "<img src=x onerror=alert(1)> & ../?#%"
ESCAPES = "\x1b[2J[bold]ghost"
MINUTES = 150
NOW = START + 60 * (MINUTES - 1)  # 13:29 in Berlin
SPARES = [f"spare-{number:02}" for number in range(30)]
COLUMNS = ("node", "parent", "subscribers", "hosts")
NODES = [
    ("north", "", 0, ""),
    ("hub-1", "north", 0, ""),
    ("harbour", "hub-1", 400, "192.0.2.21"),
    ("elm", "hub-1", 200, ""),
    ("oak", "hub-1", 100, ""),
    (MARKUP, "hub-1", 150, ""),
    ("flicker", "hub-1", 50, ""),
    ("hub-2", "north", 0, ""),
    ("mill", "hub-2", 300, ""),
    ("ridge", "hub-2", 300, ""),
    ("hub-3", "north", 0, ""),
    *((name, "hub-3", 100, "") for name in SPARES),
]
NAMES = [name for name, *_ in NODES]
# Far enough apart to be separate incidents, and in another order than their cost.
DARK_FROM = {"elm": 5, "hub-2": 25, "mill": 25, "ridge": 25, "harbour": 45, MARKUP: 65, "flicker": MINUTES - 3}
BY_COST = ["hub-2", "harbour", "elm", MARKUP]


def dark(node, minute):
    return minute >= DARK_FROM.get(node, float("inf"))


class Isp(Daemon):
    """It goes by the times in events, and asks for a token."""

    def __init__(self, folder):
        with (folder / "nodes.csv").open("w", newline="") as table:
            csv.writer(table).writerows([COLUMNS, *NODES])
        super().__init__(folder, top=TOP, tables=f'token = "{TOKEN}"\n[staffing]\nagents = 2')
        self.headers = {"Authorization": f"Bearer {TOKEN}"}

    def break_down(self):
        alert = {"type": "alert", "time": START, "node": "hub-3", "start": START, "end": NOW + 7200, "title": MARKUP}
        stray = {"type": "ping", "time": NOW, "node": ESCAPES, "sent": 1, "lost": 0}
        failure = {"type": "feed", "time": NOW, "name": "calendar", "error": MARKUP}
        assert self.post([alert, *pings(START, MINUTES, dark, NAMES), stray, failure]).status == 200
        return self

    def read(self, path, **query):
        answer = self.get(f"/api/{path}?{urlencode(query)}")
        assert answer.status == 200, answer.body
        return answer.json

    def send(self, method, path, body=None, headers=None):
        """Returns the status and the JSON."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = Request(f"{self.url}/api/{path}", data, self.headers | (headers or {}), method=method)
        try:
            response = build_opener(ProxyHandler({})).open(request, timeout=100)
        except HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.load(response)

    def dispatch(self, node):
        return self.read("explanation", node=node)["dispatch"]


class Stage(Isp):
    """A daemon on a thread of this process, which starts in a moment. A test plays its own story on it."""

    def __init__(self, folder, rows, top="", tables=""):
        self.rows, self.minute, self.dark, self.silent = rows, 0, set(), set()
        super().__init__(folder)
        self.configure(f"{TOP}\n{top}", f'token = "{TOKEN}"\n{tables}')
        self.write_table()

    @property
    def now(self):
        return START + 60 * max(0, self.minute - 1)

    def write_table(self):
        with (self.folder / "nodes.csv").open("w", newline="", encoding="utf-8") as table:
            writer = csv.DictWriter(table, list(dict.fromkeys(column for row in self.rows for column in row)))
            writer.writeheader()
            writer.writerows(self.rows)

    def play(self, minutes, also=lambda time: ()):
        """Pings all but the `silent`; the `dark` do not answer. `also` gives each minute's other events."""
        names, events = [row["node"] for row in self.rows if row["node"] not in self.silent], []
        for time in range(START + 60 * self.minute, START + 60 * (self.minute + minutes), 60):
            events += pings(time, 1, lambda node, _: node in self.dark, names)
            events += [{"time": time} | event for event in also(time)]
        self.minute += minutes
        assert self.post(events).json["rejected"] == 0
        return self

    def tell(self, kind, **fields):
        answer = self.post([{"type": kind, "time": self.now} | fields])
        assert answer.json["accepted"] == 1, answer.body

    def reload(self):
        self._run(self._service.reload(lambda: load_settings(self.config)))
        assert self._service.reload_error is None

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(280)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._service = Service(load_settings(self.config), Clock(wall=lambda: START, steady=lambda: START))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._service.__aenter__())
        self._run(self._service.wait_ready())
        return self

    def __exit__(self, *_):
        self._run(self._service.__aexit__())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def streets(count, **columns):
    """A region and its cabinets, `street-0` being the largest."""
    cabinets = [{"node": f"street-{i}", "parent": "north", "subscribers": 500 - i} | columns for i in range(count)]
    return [{"node": "north", "subscribers": 0}, *cabinets]
