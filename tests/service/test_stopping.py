"""Starts, reloads, trainings and stops that overlap."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, Daemon, outage, until
from truckroll.service.sources import feeds


@pytest.fixture
def slow_feeds(monkeypatch):
    """Feeds that take a while to end, as one in the middle of a request does. The event is set while they do."""
    ending = asyncio.Event()

    async def run_feeds(*_):
        try:
            await asyncio.Event().wait()
        finally:
            ending.set()
            await asyncio.sleep(0.2)

    monkeypatch.setattr(feeds, "run_feeds", run_feeds)
    return ending


@pytest.mark.parametrize("by_signal", [False, True])
async def test_a_stop_during_a_reload_leaves_nothing_running(embedded, slow_feeds, by_signal):
    running = await embedded()
    reload = running.service.reload(lambda: running.settings)
    reloading = running.service.tasks.spawn("reloads", reload) if by_signal else asyncio.create_task(reload)
    await slow_feeds.wait()
    await running.stop()
    assert reloading is None or reloading.result() is None
    assert "feeds" not in {task.get_name() for task in asyncio.all_tasks()}
    assert running.service.tasks.failure is None


async def test_reloads_at_once_take_turns_and_one_after_the_stop_does_nothing(embedded, slow_feeds):
    running = await embedded()

    def with_step(seconds):
        return running.service.reload(lambda: running.settings.model_copy(update={"step_seconds": seconds}))

    await asyncio.gather(with_step(30), with_step(20))
    assert running.engine.step_seconds == 20
    assert [task.get_name() for task in asyncio.all_tasks()].count("feeds") == 1
    await running.stop()
    await with_step(10)
    assert running.engine.step_seconds == 20


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_reload_ends_a_training_only_if_it_turns_training_off(embedded, enabled):
    time = Time()
    running = await embedded(time=time, clock="events")
    await running.post(outage(START))
    time.now += 86_400
    pid = await eventually(lambda: running.service.leader.retraining.pid)
    os.kill(pid, signal.SIGSTOP)
    training = running.settings.training.model_copy(update={"enabled": enabled})
    await running.service.reload(lambda: running.settings.model_copy(update={"training": training}))
    assert psutil.pid_exists(pid) == enabled
    if enabled:
        os.kill(pid, signal.SIGCONT)
        assert (await eventually(running.service.store.models.last_training)).result == "kept"


def test_a_first_start_is_alive_but_not_ready_while_it_compiles_and_can_be_stopped(tmp_path):
    with Daemon(tmp_path, env={"NUMBA_CACHE_DIR": str(tmp_path / "cache")}).start(ready=False) as first:
        until(lambda: "compiling the model" in first.log)
        assert (first.get("/healthz").status, first.get("/readyz").status) == (200, 503)
        assert "compiling the model" in first.get("/readyz").json["obstacles"][0]
        first.process.send_signal(signal.SIGHUP)
        assert first.stop() == 0
    assert "Traceback" not in first.log and '"started"' not in first.log


EVERYTHING = """
import gc
import numba
from truckroll.engine.view import View
from truckroll.service.warmup import compile_the_second_half, warm_up
from tests.engine.test_promises import Chaos
from tests.engine.timeline import Day

def compiled():
    kernels = (each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher))
    return {(each.__module__, each.__name__, str(s)) for each in kernels for s in each.signatures}

warm_up()
before = compiled()
compile_the_second_half()  # with other types than a step's, its work would be of no use
access = Day(crews={"on_duty": 1}).counts("r0-h0-c0", lambda m: 140 * (m < 60))
access.levels("r0-h0-c1", lambda m: 6 * (m > 60))
access.sessions("r0-h1-c0", range(150), 60, cause="signal").battery("r0-h2", 30, 90).silence(150, 170)
for day in (Chaos(1), Chaos(2), access):
    view = View(day.play(400).engine)
    view.beliefs(), view.outlook(), view.heard()
    view.stakes([d for d in view.open_decisions() if d.kind == "dispatch"])
    for node in range(len(view.topology)):
        view.report(node), view.explain(node), view.past(node), view.waiting(node)
    day.engine.tick(day.at(5000))
assert compiled() == before, compiled() - before
"""


def test_the_warm_up_leaves_no_kernel_for_later():
    done = subprocess.run([sys.executable, "-c", EVERYTHING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
