import asyncio
import random
from itertools import pairwise

import pytest
from aiohttp import web
from msgspec.structs import replace
from structlog.testing import capture_logs

from tests.outputs.support import dispatch, notice, resolved, staffing, until, updated
from truckroll.backoff import Backoff
from truckroll.outputs import sender
from truckroll.outputs.http import retry_after

A, B, C = dispatch("a"), dispatch("b"), dispatch("c")


def hooks(*receivers, **options):
    return {"webhooks": [{"url": receiver.url, **options} for receiver in receivers]}


async def test_a_rolled_back_decision_is_never_sent(listen, start):
    hook = await listen()
    daemon = start(**hooks(hook))
    daemon.db.execute("BEGIN")
    daemon.outbox.add([A])
    daemon.db.execute("ROLLBACK")
    daemon.commit(B, updated(B), resolved(B))
    await daemon.outbox.drain(60)
    assert hook.story == [("d-b", "open"), ("d-b", "updated"), ("d-b", "resolved")]


async def test_an_idle_outbox_does_not_poll(listen, start, monkeypatch):
    daemon = start(**hooks(await listen()))
    await daemon.outbox.drain(60)
    statements = []
    daemon.db._db.set_trace_callback(statements.append)
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda true_time=loop.time: true_time() + 86_400)  # every timer is now due
    for _ in range(10):
        await asyncio.sleep(0)
    assert statements == []


async def test_retries_keep_the_order_and_the_key_across_a_restart(listen, start):
    hook = await listen()
    hook.status = 503
    daemon = start(**hooks(hook))
    daemon.commit(A, B, resolved(A))
    await until(lambda: len(hook.attempts) >= 3)
    assert (daemon.health().waiting, daemon.health().error) == (3, "503 Service Unavailable")
    await daemon.stop()
    hook.status = 204
    daemon = start(**hooks(hook))
    await daemon.settle()
    assert list(dict.fromkeys(hook.story)) == [("d-a", "open"), ("d-b", "open"), ("d-a", "resolved")]
    keys = {(post.body, post.headers["webhook-id"]) for post in hook.attempts}
    assert len(keys) == len({key for _, key in keys}) == 3
    assert (daemon.health().delivered, daemon.health().error, daemon.health().waiting_since) == (3, None, None)


async def test_a_restart_repeats_nothing_that_was_delivered(listen, start):
    hook = await listen()
    daemon = start(**hooks(hook))
    daemon.commit(A)
    await daemon.outbox.drain(60)
    await daemon.stop()
    daemon = start(**hooks(hook))
    daemon.commit(B)
    await daemon.settle()
    assert hook.story == [("d-a", "open"), ("d-b", "open")]


def test_the_backoff_doubles_up_to_a_limit():
    for failures, seconds in {1: 1, 2: 2, 3: 4, 5: 10, 10**6: 10}.items():
        assert 0.8 * seconds <= Backoff(first=1, longest=10).seconds(failures) <= seconds


async def test_retry_after_is_honoured_even_when_more_decisions_come(listen, start):
    hook = await listen()
    hook.script = [web.Response(status=429, headers={"Retry-After": "1"})]
    daemon = start(**hooks(hook))
    daemon.commit(A)
    await until(lambda: daemon.health().error)
    daemon.commit(B)
    await daemon.settle()
    assert hook.attempts[1].at - hook.attempts[0].at >= 1


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("Thu, 01 Jan 99999 00:00:00 GMT", 0),
        ("999999999", 3600),
        ("-5", 0),
        ("nan", 0),
        ("soon", 0),
        ("", 0),
    ],
)
def test_retry_after_in_each_form(header, seconds):
    assert retry_after(header, now=100) == seconds


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_redirect_is_a_failure(listen, start, status):
    hook, elsewhere = await listen(), await listen()
    hook.script = [web.Response(status=status, headers={"Location": elsewhere.url})]
    daemon = start(**hooks(hook))
    daemon.commit(A)
    await daemon.settle()
    assert (len(hook.attempts), elsewhere.attempts) == (2, [])


async def test_dead_and_hanging_receivers_delay_no_other(listen, start, free_port):
    hanging, healthy = await listen(), await listen()
    hanging.gate.clear()
    urls = [f"http://127.0.0.1:{free_port()}/", hanging.url, healthy.url]
    daemon = start(webhooks=[{"url": url, "timeout_seconds": 300} for url in urls])
    daemon.commit(*(dispatch(f"n{i}") for i in range(250)))
    await until(lambda: daemon.health(2).waiting == 0 and hanging.attempts)
    assert [health.waiting for health in daemon.outbox.health()] == [250, 250, 0]
    assert healthy.story == [(f"d-n{i}", "open") for i in range(250)]


async def test_a_store_that_cannot_be_written_causes_no_repeats(listen, start):
    hook = await listen()
    daemon = start(**hooks(hook))
    daemon.commit(A)
    daemon.db.execute("PRAGMA query_only = ON")
    await until(lambda: daemon.health().failed_attempts >= 3)
    daemon.db.execute("PRAGMA query_only = OFF")
    await daemon.settle()
    assert (hook.story, daemon.health().error) == ([("d-a", "open")], None)


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
async def test_what_resolves_while_catching_up_is_never_sent(listen, start):
    hook = await listen()
    daemon = start(**hooks(hook))
    daemon.commit(A)
    daemon.commit(B, C, dispatch("d"), resolved(A), hold=True)
    daemon.commit(resolved(B), updated(C, probability=0.99), hold=True)
    await daemon.settle()
    assert hook.story == [("d-a", "open"), ("d-a", "resolved")]
    await daemon.stop()

    daemon = start(**hooks(hook))
    daemon.commit(resolved(dispatch("d")))
    await daemon.settle()
    assert hook.story[2:] == [("d-c", "open")]
    assert hook.taken[-1].json["probability"] == 0.99


async def test_filters_by_kind_and_region(listen, start):
    trucks, south = await listen(), await listen()
    daemon = start(webhooks=[{"url": trucks.url, "kinds": ["dispatch"]}, {"url": south.url, "regions": ["south"]}])
    backbone, loose = dispatch("core", regions=("north", "south")), dispatch("loose", regions=())
    daemon.commit(A, backbone, loose, staffing(9), notice(None), notice("a", regions=("north",)))
    daemon.commit(replace(notice("many", regions=("north",)), node=None))
    await daemon.settle()
    assert [name for name, _ in trucks.story] == ["d-a", "d-core", "d-loose"]
    assert [name for name, _ in south.story] == ["d-core", "s", "n-None"]


async def test_a_reload_keeps_queues_and_tells_new_receivers_what_is_open(listen, start):
    stays, goes, comes = await listen(), await listen(), await listen()
    stays.status = goes.status = 500
    daemon = start(**hooks(goes, stays))
    daemon.commit(A, B, resolved(A), updated(B))
    with capture_logs() as logs:
        daemon.reload(**hooks(stays, comes))
    daemon.commit()
    stays.status = 200
    await daemon.settle()
    assert stays.story == [("d-a", "open"), ("d-b", "open"), ("d-a", "resolved"), ("d-b", "updated")]
    assert comes.story == [("d-b", "open")]
    assert [log["count"] for log in logs] == [4]


async def test_a_named_receiver_keeps_its_queue_when_its_settings_change(listen, start):
    wrong, right = await listen(), await listen()
    wrong.script = [web.Response(status=503, headers={"Retry-After": "3000"})]
    daemon = start(**hooks(wrong, name="tickets"))
    daemon.commit(A)
    await until(lambda: daemon.health().error)
    daemon.reload(**hooks(right, name="tickets", kinds=["staffing"]))
    daemon.commit(resolved(A), B)
    await daemon.settle()
    assert right.story == [("d-a", "open"), ("d-a", "resolved")]


async def test_narrowing_an_unnamed_receiver_neither_repeats_nor_strands_a_decision(listen, start):
    hook = await listen()
    daemon = start(**hooks(hook))
    daemon.commit(A, staffing(9))
    daemon.reload(**hooks(hook, kinds=["dispatch"]))
    daemon.commit(resolved(staffing(9)))
    await daemon.settle()
    assert hook.story == [("d-a", "open"), ("s", "open"), ("s", "resolved")]


async def test_mqtt_waits_for_the_broker(start):
    published, away = [], [True, True]

    async def publish(kind, payload):
        if away and away.pop():
            raise ConnectionError("mqtt://user:s3cret@broker")
        published.append(kind)

    with capture_logs() as logs:
        daemon = start(publish=publish)
        daemon.commit(A, staffing(9), notice("a"))
        await daemon.settle()
    assert published == ["dispatch", "staffing", "notice"]
    assert (daemon.health().name, daemon.health().failed_attempts) == ("mqtt", 2)
    assert "s3cret" not in repr(logs)


@pytest.mark.parametrize("seed", range(5))
async def test_any_mix_of_faults_holds_and_restarts_tells_whole_stories(listen, start, seed, tmp_path, monkeypatch):
    rng, hook = random.Random(seed), await listen()
    hook.script = [web.Response(status=rng.choice([200, 200, 200, 200, 500, 404, 400, 410])) for _ in range(100)]
    monkeypatch.setattr(sender, "ATTEMPTS_BEFORE_BLAME", 100)
    daemon, unresolved, opened_live = start(**hooks(hook)), [], set()
    for minute in range(150):
        hold = minute // 15 % 3 == 1
        if not unresolved or rng.random() < 0.4:
            unresolved.append(decision := dispatch(f"n{minute}"))
        elif rng.random() < 0.5:
            decision = updated(rng.choice(unresolved), minute)
        else:
            decision = resolved(unresolved.pop(rng.randrange(len(unresolved))), minute)
        daemon.commit(decision, hold=hold)
        opened_live |= set() if hold else {each.id for each in unresolved}
        await asyncio.sleep(rng.random() / 500)
        if rng.random() < 0.05:
            await daemon.stop()
            daemon = start(**hooks(hook))
    daemon.commit(*(resolved(decision, 200) for decision in unresolved))
    await daemon.settle()

    stories = {}
    for post in {post.headers["webhook-id"]: post for post in hook.taken}.values():
        stories.setdefault(post.json["id"], []).append(post.json)
    assert stories.keys() == opened_live
    for story in stories.values():
        assert [each["status"] for each in story] == ["open", *["updated"] * (len(story) - 2), "resolved"]
        assert all(earlier["time"] <= later["time"] for earlier, later in pairwise(story))
    left = [daemon.db.execute(f"SELECT * FROM outbox_{table}") for table in ("messages", "open", "pages")]
    assert left == [[], [], []]


async def test_filters_notices_by_severity_and_topic(listen, start):
    grave, power = await listen(), await listen()
    daemon = start(webhooks=[{"url": grave.url, "least_severity": "warning"}, {"url": power.url, "topics": ["power"]}])
    mild, mains = notice("mild", severity="info"), notice("mains", topic="power", severity="warning")
    daemon.commit(A, mild, mains, notice("old"))
    await daemon.settle()
    assert [name for name, _ in grave.story] == [name for name, _ in power.story] == ["d-a", "n-mains"]

    # One that grows grave is news to the receiver, and one that it knows of is told to its end.
    daemon.commit(updated(mild, severity="critical"))
    await daemon.settle()
    daemon.commit(resolved(replace(mains, severity="info")))
    await daemon.settle()
    assert grave.story[2:] == [("n-mild", "open"), ("n-mains", "resolved")]
