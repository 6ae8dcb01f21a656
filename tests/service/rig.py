"""Real parts for tests and benchmarks: a Mosquitto, the daemon as a process, and a webhook."""

import json
import os
import pwd
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from paho.mqtt.client import CallbackAPIVersion, Client
from prometheus_client.parser import text_string_to_metric_families

CONFIG = Path(__file__).parents[2] / "config"
TOPIC = "truckroll/events/test"
NODES = ["north", "hub-1", "elm-street", "oak-avenue", "mill-lane", "hub-2", "harbour", "ridge-tower"]
START = 1_773_655_200  # 2026-03-16T10:00:00Z


def pings(start, minutes, dark=lambda node, minute: False, nodes=NODES):
    return [
        {"type": "ping", "time": start + 60 * minute, "node": node, "sent": 10, "lost": 10 * dark(node, minute)}
        for minute in range(minutes)
        for node in nodes
    ]


def outage(start, minutes=90):
    """The harbour goes dark after five minutes, and stays so."""
    return pings(start, minutes, lambda node, minute: node == "harbour" and minute >= 5)


def lines(events):
    return "\n".join(map(json.dumps, events)).encode()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: object

    @property
    def json(self):
        return json.loads(self.body)


def http(url, data=None, headers=None, context=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        response = opener.open(urllib.request.Request(url, data, headers or {}), timeout=100)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Answer(response.status, response.read(), response.headers)


class _Process:
    process = None

    def stop(self, how=signal.SIGTERM):
        if self.process is None:
            return None
        self.process.send_signal(how)
        return self.process.wait(100)

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Mosquitto(_Process):
    """With the configuration that is shipped, on a port of its own."""

    def __init__(self, program, folder, extra=""):
        self.program, self.folder, self.port = program, folder / "mosquitto", unused_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder.mkdir()
        shipped = (CONFIG / "mosquitto.conf").read_text()
        ours = shipped.replace("listener 1883", f"listener {self.port}").replace("/var/lib/mosquitto", str(self.folder))
        if "allow_anonymous" in extra:
            ours = ours.replace("allow_anonymous true", "")
        (self.folder / "conf").write_text(f"user {pwd.getpwuid(os.getuid()).pw_name}\n{ours}\n{extra}\n")

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([self.program, "-c", self.folder / "conf"], stdout=log, stderr=log)
        until(self._listening)
        return self

    def _listening(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


def publish(port, payloads, topic=TOPIC, retain=False, login=None):
    """Returns once the broker has acknowledged all."""
    client = Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages = 500
    if login:
        client.username_pw_set(*login)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        until(client.is_connected)
        texts = (payload if isinstance(payload, bytes) else json.dumps(payload) for payload in payloads)
        for sent in [client.publish(topic, text, qos=1, retain=retain) for text in texts]:
            sent.wait_for_publish(100)
    finally:
        client.disconnect()
        client.loop_stop()


class Daemon(_Process):
    """`truckroll run`, with the example's nodes unless the folder has its own."""

    def __init__(self, folder, broker=None, top="", tables="", mqtt="", env=None):
        self.folder, self.env, self.broker = folder, env or {}, broker
        self.config, self.state = folder / "truckroll.toml", folder / "state"
        self.port = unused_port()
        self.url, self.headers = f"http://127.0.0.1:{self.port}", {}
        folder.mkdir(exist_ok=True)
        if not (folder / "nodes.csv").exists():
            (folder / "nodes.csv").write_bytes((CONFIG / "nodes.csv").read_bytes())
        self.configure(top, tables, mqtt)

    def configure(self, top="", tables="", mqtt=""):
        broker = f'[mqtt]\nurl = "{self.broker}"\n{mqtt}' if self.broker else '[broker]\nlisten = "127.0.0.1:0"'
        listen = f'[http]\nlisten = "127.0.0.1:{self.port}"'
        self.config.write_text(f'nodes = "nodes.csv"\n{top}\n{broker}\n{listen}\n{tables}\n')

    def start(self, ready=True, program=("-m", "truckroll")):
        command = [sys.executable, *program, "run", "--config", self.config]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | self.env)
        if ready:
            until(self.ready, 280)
        return self

    def ready(self):
        assert self.process.poll() is None, self.log
        with suppress(OSError):
            return self.get("/readyz").status == 200

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def get(self, path):
        return http(self.url + path, headers=self.headers)

    def post(self, events):
        return http(f"{self.url}/api/events", lines(events), self.headers)

    def metric(self, name, **labels):
        return metric(self.get("/metrics").body, name, **labels)

    def events(self):
        return self.metric("truckroll_events_total")


def metric(page, name, **labels):
    """The sum over the series that have these labels."""
    samples = (sample for family in text_string_to_metric_families(page.decode()) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


class Hook:
    """A webhook that keeps what it is sent, and when."""

    def __init__(self):
        self.received, self.times, self.keys, self.status = [], [], [], 200
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with suppress(ValueError, OSError):  # the sender may be killed at any moment
                    decision, status = (
                        json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0))),
                        hook.status,
                    )
                    if status == 200:
                        hook.times.append(time.perf_counter())
                        hook.keys.append(self.headers["webhook-id"])
                        hook.received.append(decision)
                    self.send_response(status)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook-s3cret"
        self.table = f'[[webhooks]]\nurl = "{self.url}"'
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def dispatches(self, status="open"):
        return [each for each in self.received if (each["kind"], each["status"]) == ("dispatch", status)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
