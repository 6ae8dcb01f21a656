"""A small ISP with several things wrong at once, served by the real daemon."""

import csv
import json
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from tests.service.rig import START, Daemon, pings

TOKEN = "a-token-of-sufficient-length"
MARKUP = "<img src=x onerror=alert(1)> & ../?#%"
ESCAPES = "\x1b[2J[bold]ghost"
MINUTES = 150
NOW = START + 60 * (MINUTES - 1)  # 13:29 in Berlin
SPARES = [f"spare-{number:02}" for number in range(30)]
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
DARK_FROM = {"elm": 5, "hub-2": 20, "mill": 20, "ridge": 20, "harbour": 35, MARKUP: 50, "flicker": MINUTES - 3}
BY_COST = ["hub-2", "harbour", "elm", MARKUP]


def dark(node, minute):
    return minute >= DARK_FROM.get(node, float("inf"))


class Isp(Daemon):
    """It goes by the times in events, and asks for a token."""

    def __init__(self, folder):
        with (folder / "nodes.csv").open("w", newline="") as table:
            csv.writer(table).writerows([("node", "parent", "subscribers", "hosts"), *NODES])
        top = 'clock = "events"\ntimezone = "Europe/Berlin"'
        super().__init__(folder, top=top, tables=f'token = "{TOKEN}"\n[staffing]\nagents = 2')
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
