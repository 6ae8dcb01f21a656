"""Decisions, receivers and a daemon in miniature for the outbox's tests."""

import asyncio
import json
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web
from msgspec.structs import replace

from truckroll.decisions import Dispatch, Notice, Staffing
from truckroll.outputs.channels import open_channels
from truckroll.outputs.outbox import Outbox
from truckroll.settings.receivers import ReceiverSettings

COMPOSE = Path(__file__).parents[2] / "deploy/compose"
START = datetime(2026, 3, 16, 10, tzinfo=UTC)


def dispatch(node, **fields):
    usual = {"probability": 0.81, "threshold": 0.6, "subscribers": 180, "cost_per_hour": 360, "since": START}
    usual |= {"time": START, "incident": f"i-{node}", "reason": f"{node} dark for 14 min", "regions": ("north",)}
    return Dispatch(id=f"d-{node}", status="open", node=node, **usual | fields)


def notice(node, **fields):
    usual = {"time": START, "topic": "outage", "reason": "a large outage has begun"}
    return Notice(id=f"n-{node}", status="open", node=node, **usual | fields)


def staffing(agents):
    return Staffing(
        id="s", status="open", time=START, reason="calls are surging", probability=0.9, expected_calls=99, agents=agents
    )


def updated(decision, minutes=1, **fields):
    return replace(decision, status="updated", time=START + timedelta(minutes=minutes), **fields)


def resolved(decision, minutes=30):
    return replace(decision, status="resolved", time=START + timedelta(minutes=minutes), reason="it answers again")


async def until(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):  # noqa: ASYNC110  # the conditions are plain values, with no event
            await asyncio.sleep(0.005)
    return result


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Hook:
    """Answers with what is in `script`, in turn, and then with `status`."""

    def __init__(self):
        self.script, self.status = [], 200
        self.attempts, self.taken = [], []
        self.gate = asyncio.Event()
        self.gate.set()

    async def handle(self, request):
        post = Post(request.path, dict(request.headers), await request.read(), time.monotonic())
        self.attempts.append(post)
        await self.gate.wait()
        response = self.script.pop(0) if self.script else self.answer(post)
        if response.status < 300:
            self.taken.append(post)
        return response

    def answer(self, post):
        return web.Response(status=self.status, text=f"this is {post.path}")

    @property
    def story(self):
        return [(post.json["id"], post.json["status"]) for post in self.taken]


class Picky(Hook):
    """Answers with `refusal` to the decisions that `dislikes` picks."""

    refusal = 400

    def dislikes(self, decision):
        return decision["id"] == "d-a"

    def answer(self, post):
        return web.Response(status=self.refusal) if self.dislikes(post.json) else super().answer(post)


class Slack(Hook):
    """Enforces what Slack documents for incoming webhooks, without the bursts that it tolerates."""

    def answer(self, post):
        if self.taken and post.at - self.taken[-1].at < 1:
            return web.Response(status=429, headers={"Retry-After": "1"}, text="rate_limited")
        if post.headers["Content-Type"] != "application/json" or not isinstance(post.json, dict):
            return web.Response(status=400, text="invalid_payload")
        text = post.json.get("text")
        if not text:
            return web.Response(status=400, text="no_text")
        if len(text) > 4000 or re.search(r"[<>]|&(?!amp;|lt;|gt;)", text):
            return web.Response(status=400, text="invalid_payload")
        return web.Response(text="ok")

    @property
    def texts(self):
        return [post.json["text"] for post in self.taken]


class Alertmanager:
    """The real program, alone on loopback, with the shipped routes, a stand-in for PagerDuty and one for mail."""

    def __init__(self, program, folder, port, pager, mail):
        self.url, self.pager, self.mail = f"http://127.0.0.1:{port}", pager, mail
        config = yaml.safe_load((COMPOSE / "alertmanager.yml").read_text())
        for route in (config["route"], *config["route"]["routes"]):
            route |= {"group_wait": "0s", "group_interval": "100ms"}
        config["templates"] = [str(COMPOSE / name) for name in config["templates"]]
        config["receivers"] = [
            {"name": "pager", "pagerduty_configs": [{"url": pager.url, "routing_key": "key"}]},
            {"name": "mail", "webhook_configs": [{"url": mail.url}]},
        ]
        (folder / "alertmanager.yml").write_text(json.dumps(config))
        self.command = [
            program,
            f"--config.file={folder / 'alertmanager.yml'}",
            f"--storage.path={folder / 'alertmanager'}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]

    def start(self):
        self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)

    def stop(self):
        self.process.kill()
        self.process.wait()

    async def firing(self, condition):
        """Its alerts, once they meet the condition."""
        async with asyncio.timeout(60), aiohttp.ClientSession() as session:
            while True:
                try:
                    async with session.get(f"{self.url}/api/v2/alerts") as response:
                        if response.ok and condition(alerts := await response.json()):
                            return alerts
                except aiohttp.ClientConnectionError:
                    pass
                await asyncio.sleep(0.02)

    @property
    def pages(self):
        """The titles that the pager has been sent."""
        return [post.json["payload"]["summary"] for post in self.pager.taken if post.json["event_action"] == "trigger"]

    @property
    def mails(self):
        alerts = (alert for post in self.mail.taken for alert in post.json["alerts"])
        return [alert["annotations"]["summary"] for alert in alerts if alert["status"] == "firing"]


class Daemon:
    """Drives an outbox as the service does."""

    def __init__(self, db, publish=None, **settings):
        self.db = db
        self.now = START.timestamp()
        self.outbox = Outbox(self.db, lambda: self.now)
        self.reload(publish, **settings)
        self.task = asyncio.create_task(self.outbox.run())

    def reload(self, publish=None, **settings):
        self.outbox.configure(open_channels(ReceiverSettings(**settings), publish=publish))

    def commit(self, *decisions, hold=False):
        with self.db.transaction():
            self.outbox.add(decisions, hold=hold)

    def health(self, index=0):
        return self.outbox.health()[index]

    async def settle(self):
        await until(lambda: not any(health.waiting for health in self.outbox.health()))

    async def stop(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task
