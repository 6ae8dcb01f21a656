import asyncio
import json
import subprocess
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from tests.outputs.support import dispatch, notice, resolved, staffing, until, updated
from truckroll.outputs.alertmanager import alert


class Alertmanager:
    """The real program, alone on loopback, with a pager behind it."""

    def __init__(self, program, folder, port, pager):
        self.url, self.pager = f"http://127.0.0.1:{port}", pager
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "100ms"}
        receivers = [{"name": "pager", "webhook_configs": [{"url": pager.url}]}]
        (folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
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
        return [post.json["status"] for post in self.pager.taken]


@pytest.fixture
async def alertmanager(program, tmp_path, free_port, listen):
    server = Alertmanager(program("prometheus-alertmanager", "alertmanager"), tmp_path, free_port(), await listen())
    server.start()
    yield server
    server.stop()


async def test_an_incident_pages_once_and_resolves_with_its_last_node(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url, "labels": {"team": "noc"}}])
    hub, tower = dispatch("hub-1", incident="storm"), dispatch('tower "7"', incident="storm")
    daemon.commit(hub)
    [fired] = await alertmanager.firing(len)
    assert fired["labels"] == {
        "alertname": "TruckrollDispatch",
        "kind": "dispatch",
        "severity": "critical",
        "incident": "storm",
        "node": "hub-1",
        "region": "north",
        "team": "noc",
    }
    assert fired["annotations"] == {
        "summary": "Send a truck to hub-1",
        "description": "hub-1 dark for 14 min (damage 81%)",
        "probability": "0.81",
    }
    await until(lambda: alertmanager.pages)

    daemon.commit(tower, updated(tower, probability=0.97), resolved(hub))
    [later] = await alertmanager.firing(lambda alerts: alerts[0]["annotations"]["summary"].endswith('tower "7"'))
    assert (later["fingerprint"], later["annotations"]["probability"]) == (fired["fingerprint"], "0.97")

    daemon.commit(resolved(tower, 40))
    await until(lambda: "resolved" in alertmanager.pages)
    assert alertmanager.pages == ["firing", "resolved"]
    assert await alertmanager.firing(lambda alerts: not alerts) == []


async def test_firing_alerts_are_sent_again_after_either_side_restarts(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url, "resend_seconds": 0.3}])
    daemon.commit(dispatch("a"), dispatch("b"), resolved(dispatch("b")), staffing(9), notice(None))
    await daemon.settle()
    [first, *_] = await alertmanager.firing(lambda alerts: len(alerts) == 3)
    await alertmanager.firing(lambda alerts: min(each["endsAt"] for each in alerts) > first["endsAt"])
    await daemon.stop()
    alertmanager.stop()

    alertmanager.start()
    start(alertmanagers=[{"url": alertmanager.url, "resend_seconds": 3600}])
    alerts = await alertmanager.firing(len)
    assert sorted(each["labels"]["kind"] for each in alerts) == ["dispatch", "notice", "staffing"]


async def test_event_time_ahead_of_the_wall_clock_fires_and_resolves(alertmanager, start):
    ahead = datetime.now(UTC) + timedelta(days=3)
    daemon = start(alertmanagers=[{"url": alertmanager.url}])
    truck = dispatch("a", time=ahead, since=ahead)
    daemon.commit(truck)
    await alertmanager.firing(len)
    daemon.commit(resolved(truck, minutes=10**8))
    await alertmanager.firing(lambda alerts: not alerts)
    assert daemon.health().given_up == 0


async def test_a_resolved_alert_is_repeated_until_it_fires_again(listen, start):
    hook = await listen()
    daemon = start(alertmanagers=[{"url": f"{hook.url}/api/v2/alerts", "resend_seconds": 0.02}])
    daemon.commit(dispatch("a"), resolved(dispatch("a")))
    await until(lambda: len(hook.taken) >= 3)
    assert (hook.taken[2].path, hook.taken[2].json) == ("/s3cret-path/api/v2/alerts", hook.taken[1].json)
    daemon.commit(dispatch("a"))
    await daemon.settle()
    sent = len(hook.taken)
    await until(lambda: len(hook.taken) > sent)
    assert [each["annotations"]["summary"] for each in hook.taken[-1].json] == ["Send a truck to a"]


def test_labels_hold_nothing_that_changes():
    call = staffing(9)
    assert alert([call], {}).labels == alert([updated(call, agents=30, probability=0.99)], {}).labels
