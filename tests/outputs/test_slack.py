import json
import re
from datetime import UTC, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.outputs.support import START, Post, Slack, dispatch, notice, resolved, staffing, updated
from truckroll.outputs import slack
from truckroll.outputs.channel import Group
from truckroll.settings.receivers import SlackReceiver


async def test_many_trucks_at_once_are_a_few_messages_within_the_limits_that_name_them_all(listen, start):
    channel = await listen(Slack)
    daemon = start(slack=[{"url": channel.url}])
    daemon.commit(*(dispatch(f"cab-{i}", reason="<!channel> & co") for i in range(100)))
    await daemon.settle()
    first, second = channel.texts
    assert re.match(r"Send trucks to cab-0 and \d+ more\ncab-0: &lt;!channel&gt; &amp; co \(damage 81%\)\n", first)
    assert re.findall(r"^cab-(\d+): ", f"{first}\n{second}", re.MULTILINE) == [str(i) for i in range(100)]
    assert len(channel.attempts) == 2
    assert channel.taken[0].json["mrkdwn"] is False


@pytest.fixture
def headlines(listen, start, monkeypatch):
    """The first line of each message that a run of commits causes, when each is sent before the next."""
    monkeypatch.setattr(slack.SlackChannel, "pause_seconds", 0)

    async def run(*commits):
        hook = await listen()
        daemon = start(slack=[{"url": hook.url}])
        for decisions in commits:
            daemon.commit(*decisions)
            await daemon.settle()
        return [post.json["text"].splitlines()[0] for post in hook.taken]

    return run


async def test_a_notice_that_comes_to_need_a_truck_is_not_called_resolved(headlines):
    outage = notice("hub", incident="i")
    truck = dispatch("hub", incident="i", time=resolved(outage, 9).time)
    assert await headlines([outage], [resolved(outage, 9), truck]) == ["Notice for hub", "Send a truck to hub"]


async def test_every_truck_of_an_incident_is_told_and_so_is_its_end(headlines):
    a, b = dispatch("a", incident="i"), dispatch("b", incident="i", regions=("south",))
    expected = ["Send a truck to a", "Send a truck to b", "Resolved: dispatch to a"]
    assert await headlines([a], [b], [updated(b, probability=0.99)], [resolved(a)]) == expected


async def test_a_job_is_told_when_it_is_scheduled_and_when_its_time_comes(headlines):
    job = dispatch("olt", job="generator", urgency="scheduled", start=START)
    later = updated(job, start=START + timedelta(minutes=5))
    expected = ["Scheduled: generator for olt", "Send a generator to olt"]
    assert await headlines([job], [later], [updated(job, urgency="now")]) == expected


async def test_a_call_for_agents_is_repeated_only_when_it_has_grown(headlines):
    call = staffing(20)
    creep = [[updated(call, minute, agents=agents)] for minute, agents in enumerate([22, 24, 26, 12, 27], 1)]
    assert await headlines([call], *creep, [resolved(call)]) == [
        "Have 20 agents on the phones",
        "Have 26 agents on the phones",
        "Resolved: call for more agents",
    ]


async def test_a_call_for_agents_is_repeated_when_its_acknowledgement_no_longer_holds(headlines):
    call = staffing(20)
    assert await headlines([call], [updated(call, acknowledged=True)], [updated(call, 2, agents=24)]) == [
        "Have 20 agents on the phones",
        "Acknowledged: call for 20 agents",
        "Have 24 agents on the phones",
    ]


async def test_what_has_changed_follows_the_reason(listen, start):
    hook, truck = await listen(), dispatch("a")
    daemon = start(slack=[{"url": hook.url}])
    daemon.commit(truck, updated(truck, latest="no ping results for 10 min"))
    await daemon.settle()
    assert hook.taken[1].json["text"].splitlines() == [
        "Update: dispatch to a",
        "a dark for 14 min. Latest: no ping results for 10 min (damage 81%)",
    ]


@given(st.lists(st.text("<>&;a\n é", min_size=1), min_size=1, max_size=25), st.integers(1, 400))
def test_any_names_stay_within_the_limits_and_on_their_own_line(names, repeats):
    channel = slack.SlackChannel("slack", SlackReceiver(url="http://127.0.0.1/"), UTC)
    body, count = channel.batch([channel.render(Group([dispatch(name * repeats)])) for name in names])
    assert Slack().answer(Post("/", {"Content-Type": "application/json"}, body, 0)).status == 200
    assert len(json.loads(body)["text"].splitlines()) <= 1 + count
