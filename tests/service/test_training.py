import os
import signal

import psutil
import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, outage, pings
from truckroll.errors import Failure
from truckroll_models.fleet import Model

DAY = 86_400


async def test_too_little_history_keeps_the_model_while_ingest_goes_on(embedded):
    time = Time()
    running = await embedded(time=time, clock="events")
    await running.post(outage(START))
    assert not running.service.leader.retraining.due(running.settings.training)
    time.now += DAY
    await eventually(lambda: running.service.leader.retraining.pid)
    assert (await running.post(pings(START + 5400, 1))).json["accepted"] == 8
    last = await eventually(running.service.store.models.last_training)
    assert (last.result, running.service.leader.configurer.version) == ("kept", 1), last.detail
    assert "less than a day of history" in last.detail
    assert await running.metric("truckroll_training_last_result", result="kept") == 1
    assert await running.metric("truckroll_model_age_seconds") == DAY
    assert not running.service.leader.retraining.due(running.settings.training)


@pytest.mark.parametrize("end", ["killed", "too slow", "daemon stopped"])
async def test_a_trainer_that_dies_leaves_the_model_and_no_process(embedded, end):
    time = Time()
    running = await embedded(time=time, clock="events", training={"timeout_minutes": 0.01 if end == "too slow" else 9})
    await running.post(outage(START))
    time.now += DAY
    pid = await eventually(lambda: running.service.leader.retraining.pid)
    os.kill(pid, signal.SIGKILL if end == "killed" else signal.SIGSTOP)
    if end == "daemon stopped":
        await running.stop()
    else:
        last = await eventually(running.service.store.models.last_training)
        assert ("signal 9" if end == "killed" else "stopped after") in last.detail
        assert await running.metric("truckroll_training_last_result", result="failed") == 1
        assert (running.service.leader.configurer.version, running.service.obstacles()) == (1, [])
    assert not psutil.pid_exists(pid)


async def test_a_better_model_is_taken_up_and_can_be_rolled_back(embedded, command, tmp_path):
    time, minutes = Time(), 4 * 1440
    running = await embedded(time=time, clock="events")
    # Outages far more frequent than the default model expects, and then one that lasts.
    history = pings(
        START, minutes, lambda node, minute: "-" in node and "hub" not in node and (minute + 9 * len(node)) % 90 < 6
    )
    await running.post(history + outage(START + 60 * minutes))
    still_open = {decision.id for decision in running.engine.open_decisions() if decision.kind == "dispatch"}
    assert still_open
    with pytest.raises(Failure, match="no earlier model"):
        command("models", "--rollback")
    time.now += DAY
    last = await eventually(running.service.store.models.last_training)
    assert last.result == "replaced", last.detail
    await eventually(lambda: running.service.leader.configurer.version == 2)
    trained = running.engine.model.to_json()
    assert running.engine.model != Model()
    assert still_open <= {decision.id for decision in running.engine.open_decisions()}
    old, new = running.service.store.models.versions()
    assert await running.metric("truckroll_model_score") == new.score > old.score

    assert "*       1" in command("models", "--rollback").stdout
    await eventually(lambda: running.service.leader.configurer.version == 1)
    assert running.engine.model == Model()
    assert still_open <= {decision.id for decision in running.engine.open_decisions()}
    with pytest.raises(Failure, match="no model 9"):
        command("models", "--use", "9")
    (tmp_path / "model.json").write_text(command("models", "--show", "2").stdout)
    await running.stop()

    for version in (3, 1):  # a model file is taken up once, so a rollback from it outlasts a restart
        running = await embedded(time=time, clock="events", model=tmp_path / "model.json")
        assert (running.service.leader.configurer.version, running.engine.model.to_json() == trained) == (
            version,
            version == 3,
        )
        running.service.store.models.choose(1)
        await running.stop()
