"""A restore takes the engine back. What the receivers have been told stands."""

import re
import shutil
from datetime import UTC, datetime

import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, outage, pings
from tests.store.test_losses import loss_notice, trucks
from truckroll.errors import Failure
from truckroll.store.backup import back_up, restore

EVENTS = [*outage(START), *pings(START + 5400, 30)]  # the harbour is dark for an hour and a half, and then well
END = START + 7200


@pytest.fixture
def options(hook):
    """With reminders, an open job always has more to say."""
    receivers = {"webhooks": [{"url": hook.url}], "alertmanagers": [{"url": hook.url}]}
    return {"clock": "events", "crews": {"on_duty": 2, "remind_minutes": 1}, **receivers}


async def delivered(running):
    await eventually(lambda: not running.service.leader.reconciler.holding)
    running.service.leader.recorder.release()
    await eventually(lambda: all(sender.idle.is_set() for sender in running.service.leader.outbox._senders.values()))


def stories(hook):
    """For each decision that the webhook has heard of, its statuses in a line."""
    heard = [each for each in hook.received if isinstance(each, dict)]
    return {each["id"]: " ".join(it["status"] for it in heard if it["id"] == each["id"]) for each in heard}


def webhook_trucks(hook):
    return {name: story.split()[-1] for name, story in stories(hook).items() if name.startswith("dispatch")}


def pages(messages):
    alerts = [alert for each in messages if isinstance(each, list) for alert in each]
    now = datetime.now(UTC).isoformat()
    return [alert for alert in alerts if alert["labels"]["kind"] == "dispatch" and alert["endsAt"] > now]


async def lived_and_restored(embedded, tmp_path, options, backup_minute, events=EVENTS, lose=lambda: None):
    running = await embedded(**options)
    await running.post(events[: 8 * backup_minute])
    await delivered(running)
    back_up(running.settings.location, tmp_path / "copy")
    await running.post(events[8 * backup_minute :])
    await delivered(running)
    await running.stop()
    lose()
    restore(tmp_path / "copy", running.settings.location, tmp_path / "state")


@pytest.mark.parametrize("resent", [False, True], ids=["lost", "sent again"])
@pytest.mark.parametrize("backup_minute", [3, 8, 89], ids=["before the fault", "before its truck", "with its job open"])
async def test_a_finished_truck_is_not_paged_again(embedded, hook, tmp_path, options, backup_minute, resent):
    await lived_and_restored(embedded, tmp_path, options, backup_minute)
    before = len(hook.received)
    assert list(webhook_trucks(hook).values()) == ["resolved"] and pages(hook.received)

    again = await embedded(**options)
    assert f"lacks the {len(EVENTS) - 8 * backup_minute} events" in await loss_notice(again)
    await again.post([*EVENTS[8 * backup_minute :] * resent, *pings(END, 60)])
    await delivered(again)
    assert [each.get("topic") for each in hook.received[before:] if isinstance(each, dict)] == ["store"]
    assert pages(hook.received[before:]) == []
    assert [each.topic for each in again.engine.open_decisions()] == ["store"]

    await again.post(outage(END + 3600))  # and its next fault has a truck as ever
    await eventually(lambda: len(webhook_trucks(hook)) == 2)


async def test_a_job_that_its_crew_closed_stays_closed_though_the_node_is_dark(
    embedded, hook, tmp_path, options, store
):
    options |= {"store": store}
    report = {"type": "outcome", "node": "harbour", "result": "no_fault", "time": START + 5400, "by": "ana"}
    await lived_and_restored(embedded, tmp_path, options, 89, [*outage(START), report])
    again = await embedded(**options)
    assert "lacks the" in await loss_notice(again)
    await again.post(pings(START + 5460, 100, lambda node, _: node == "harbour"))
    await delivered(again)
    assert list(webhook_trucks(hook).values()) == ["resolved"]
    assert all(re.fullmatch("open( updated)*( resolved)?", story) for story in stories(hook).values())
    assert [each.by for each in again.service.store.audit.latest()] == ["ana"]


async def test_on_the_wall_clock_too(embedded, hook, tmp_path, options, brisk):
    options |= {"clock": "wall", "time": (time := Time(START + 89 * 60))}
    running = await embedded(**options)
    await running.post(EVENTS[: 8 * 89])
    await eventually(lambda: webhook_trucks(hook))
    back_up(tmp_path / "state", tmp_path / "copy")
    for minute in range(89, 120):
        time.now = START + 60 * minute
        await running.post(EVENTS[8 * minute : 8 * minute + 8])
    await delivered(running)
    await running.stop()
    restore(tmp_path / "copy", tmp_path / "state", tmp_path / "state")
    before, again = len(hook.received), await embedded(**options)
    for _ in range(40):
        time.now += 60
        await again.post(pings(time.now, 1))
    await eventually(lambda: not again.service.leader.pacer.backlogs.holding)
    await delivered(again)
    assert [each.get("topic") for each in hook.received[before:] if isinstance(each, dict)] == ["store"]
    assert pages(hook.received[before:]) == []


@pytest.mark.parametrize("resent", [False, True])
async def test_a_dispatch_that_was_sent_after_the_backup_goes_on_under_its_id(
    embedded, hook, tmp_path, options, resent
):
    await lived_and_restored(embedded, tmp_path, options, 10, outage(START))
    restore(tmp_path / "copy", tmp_path / "state", tmp_path / "state")  # twice does no harm
    again = await embedded(**options)
    assert (again.engine.accepted["ping"], "640 events" in await loss_notice(again)) == (80, True)
    await again.post([{"type": "override", "node": "hub-1", "action": "send"}])  # which waits for nothing
    await eventually(lambda: len(webhook_trucks(hook)) == 2)
    await again.post([{"type": "outcome", "node": "hub-1", "result": "repaired"}])
    await again.post(outage(START)[80 if resent else -240 :])
    assert [each.id for each in again.engine.open_decisions() if each.kind == "dispatch"] == [*webhook_trucks(hook)][:1]
    await again.post(pings(START + 5400, 60))
    await eventually(lambda: list(webhook_trucks(hook).values()) == ["resolved"] * 2)
    assert all(re.fullmatch("open( updated)*( resolved)?", story) for story in stories(hook).values())


async def test_a_resolution_that_was_still_queued_outlasts_a_restore(embedded, hook, tmp_path):
    options = {"clock": "events", "webhooks": [{"url": hook.url}]}
    running = await embedded(**options)
    await running.post(pings(START - 600, 10))
    back_up(tmp_path / "state", tmp_path / "copy")
    await running.post(outage(START))
    await eventually(hook.dispatches)
    hook.status = 503
    await running.post(pings(START + 5400, 60))
    await running.stop()
    restore(tmp_path / "copy", tmp_path / "state", tmp_path / "state")
    hook.status = 200
    await embedded(**options)
    await eventually(lambda: list(trucks(hook).values()) == ["resolved"])


@pytest.mark.parametrize("lasts", [False, True], ids=["finished", "still dark"])
async def test_with_the_state_gone_a_job_says_nothing_until_readings_bear_it_out(
    embedded, hook, tmp_path, options, lasts
):
    events = outage(START, 120) if lasts else EVENTS
    await lived_and_restored(embedded, tmp_path, options, 60, events, lambda: shutil.rmtree(tmp_path / "state"))
    before, again = len(hook.received), await embedded(**options)
    assert "close by hand" in await loss_notice(again)
    await again.stop()  # the doubt outlasts a restart
    again = await embedded(**options)
    for minute in range(0, 300, 5):
        await again.post(pings(END + 60 * minute, 5, lambda node, _: lasts and node == "harbour"))
    await delivered(again)
    heard = [each for each in hook.received[before:] if isinstance(each, dict) and each["kind"] == "dispatch"]
    assert ({each["status"] for each in heard}, len(webhook_trucks(hook))) == ({"updated" if lasts else "resolved"}, 1)
    assert bool(pages(hook.received[before:])) == lasts


async def test_a_state_moves_to_postgres_and_back_whole(embedded, hook, tmp_path, database_url):
    def in_store(store):
        return embedded(clock="events", webhooks=[{"url": hook.url}], store=store)

    def records(store):
        tables = (store.outages.latest(), store.jobs.latest(), store.audit.latest(), store.models.versions())
        return (
            *tables,
            list(store.decisions.all()),
            list(store.journal.entries()),
            store.caller_key(),
            store.journal.last,
        )

    hook.status, running = 503, await in_store({})
    await running.post([*outage(START), {"type": "mute", "node": "hub-1", "until": END, "by": "a\0na"}])
    for minute, store in enumerate(({"url": database_url}, {})):
        before = records(running.service.store)
        await running.stop()
        back_up(running.settings.location, tmp_path / "copy")
        if store:
            with pytest.raises(Failure, match="To move it"):
                await in_store(store)
        target = type(running.settings)(state_dir=tmp_path / "state", store=store)
        restore(tmp_path / "copy", target.location, tmp_path / "state")
        running = await in_store(store)
        assert records(running.service.store) == before
        assert (await running.post(outage(START, 91 + minute)[-16:])).json["accepted"] == 8
        with pytest.raises(Failure, match="stop it first"):
            restore(tmp_path / "copy", target.location, tmp_path / "state")
    hook.status = 200
    await running.post(pings(START + 92 * 60, 30))
    await eventually(lambda: list(trucks(hook).values()) == ["resolved"])
    assert [(each["id"], each["status"]) for each in hook.received] == [
        (each.id, each.status) for each in running.service.store.decisions.all()
    ][: len(hook.received)]
    assert "store" not in [each.get("topic") for each in hook.received]
