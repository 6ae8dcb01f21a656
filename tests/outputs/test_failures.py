"""Whatever a receiver does, it ends up knowing the present state of each decision."""

import pytest
from structlog.testing import capture_logs

from tests.outputs.support import Picky, dispatch, resolved, until, updated
from truckroll.outputs import sender

A, B, C = dispatch("a"), dispatch("b"), dispatch("c")
DAY = 86_400


def to(hook):
    return {"webhooks": [{"url": hook.url}]}


async def attempts(hook, more):
    so_far = len(hook.attempts)
    await until(lambda: len(hook.attempts) >= so_far + more)


@pytest.mark.parametrize("status", [400, 403, 404, 409, 410, 413, 422, 500])
async def test_a_refused_dispatch_blocks_no_other_and_is_never_given_up(listen, start, status):
    hook = await listen(Picky)
    hook.refusal = status
    daemon = start(**to(hook))
    daemon.commit(A, updated(A), B)
    await until(lambda: hook.story)
    daemon.commit(C)
    daemon.now += 30 * DAY
    await attempts(hook, 2 * sender.ATTEMPTS_BEFORE_BLAME)
    assert hook.story == [("d-b", "open"), ("d-c", "open")]
    assert daemon.health().error.startswith(str(status))
    await daemon.stop()

    hook.refusal = 200
    daemon = start(**to(hook))
    await daemon.settle()
    assert hook.story[2:] == [("d-a", "open"), ("d-a", "updated")]
    assert (daemon.health().given_up, daemon.health().error) == (0, None)


@pytest.mark.parametrize(("refused", "heard"), [("open", ["updated", "resolved"]), ("updated", ["open", "resolved"])])
async def test_a_refused_message_does_not_keep_the_end_from_the_receiver(listen, start, refused, heard):
    hook = await listen(Picky)
    hook.dislikes = lambda decision: decision["status"] == refused
    daemon = start(**to(hook))
    daemon.commit(A, updated(A), resolved(A))
    await daemon.settle()
    assert ([status for _, status in hook.story], daemon.health().given_up) == (heard, 1)


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
async def test_a_refused_end_is_given_up_only_when_it_is_old_and_others_are_taken(listen, start):
    hook = await listen(Picky)
    hook.dislikes = lambda decision: decision["status"] == "resolved"
    daemon = start(**to(hook))
    daemon.commit(A, resolved(A))
    await until(lambda: daemon.health().error)
    daemon.now += 2 * DAY
    await attempts(hook, 2 * sender.ATTEMPTS_BEFORE_BLAME)
    assert daemon.health().waiting == 1
    with capture_logs() as logs:
        daemon.commit(B)
        await daemon.settle()
    assert [(log["receiver"], log["count"]) for log in logs if log["log_level"] == "error"] == [("webhook-1", 1)]


@pytest.mark.parametrize("limit", ["age", "size"])
@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
async def test_a_long_outage_costs_only_what_is_out_of_date(listen, start, monkeypatch, limit):
    hook = await listen()
    daemon = start(**to(hook))
    daemon.commit(A)
    await daemon.settle()
    hook.status = 503
    daemon.commit(B)
    await attempts(hook, 2)  # for all that the daemon knows, the receiver has it
    never_heard = dispatch("brief")
    daemon.commit(updated(A), resolved(A), resolved(B), C, updated(C, 1), updated(C, 2, probability=0.99))
    daemon.commit(never_heard, updated(never_heard), resolved(never_heard), dispatch("last"))
    await attempts(hook, 2)
    assert daemon.health().given_up == 0
    if limit == "age":
        daemon.now += DAY + 1
    else:
        monkeypatch.setattr(sender, "MAX_WAITING", 1)
    await until(lambda: daemon.health().given_up)
    hook.status = 200
    await daemon.settle()
    assert [f"{name} {status}" for name, status in hook.story[1:]] == [
        "d-b open",
        "d-a resolved",
        "d-b resolved",
        "d-c open",
        "d-c updated",
        "d-last open",
    ]
    assert (hook.taken[-2].json["probability"], daemon.health().given_up) == (0.99, 5)


async def test_age_costs_a_working_receiver_nothing(listen, start):
    hook = await listen()
    daemon = start(**to(hook))
    daemon.commit(A, updated(A), resolved(A))
    daemon.now += 30 * DAY
    await daemon.settle()
    assert len(hook.story) == 3


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
async def test_failures_and_losses_outlast_a_restart(listen, start):
    hook = await listen()
    hook.status = 503
    daemon = start(**to(hook))
    daemon.commit(A, B, resolved(B))
    daemon.now += 2 * DAY
    await until(lambda: daemon.health().given_up)
    await daemon.stop()

    health = start(**to(hook)).health()
    assert (health.error, health.given_up, health.waiting) == ("503 Service Unavailable", 2, 1)
    assert health.failed_attempts >= 1


async def test_a_gone_receiver_is_trouble_at_once_and_a_failing_one_after_two_minutes(listen, start):
    gone, failing = await listen(), await listen()
    gone.status, failing.status = 410, 503
    daemon = start(webhooks=[{"url": gone.url, "name": "gone"}, {"url": failing.url, "name": "failing"}])
    daemon.commit(A)
    await until(lambda: all(health.error for health in daemon.outbox.health()))
    assert daemon.outbox.faults() == {"gone": "410 Gone; give it a new URL, or remove it"}
    daemon.now += 120
    assert daemon.outbox.faults()["failing"] == "503 Service Unavailable"
    gone.status = failing.status = 200
    await daemon.settle()
    assert (daemon.outbox.faults(), gone.story, failing.story) == ({}, [("d-a", "open")], [("d-a", "open")])
