import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.outputs.support import Post, Slack, dispatch, notice, resolved, staffing, updated
from truckroll.outputs import slack


async def test_an_incident_is_one_message_and_its_end_another_within_the_limits(listen, start):
    channel = await listen(Slack)
    daemon = start(slack=[{"url": channel.url}])
    cabinets = [dispatch(f"cab-{i}", incident="storm", reason="<!channel> & " * 70) for i in range(40)]
    daemon.commit(*cabinets[:30])
    daemon.commit(*cabinets[30:], updated(cabinets[0]))
    daemon.commit(*(resolved(cabinet, 30 + i) for i, cabinet in enumerate(cabinets)))
    await daemon.settle()
    began, ended = channel.texts
    assert began.startswith("Send trucks to cab-0 and 29 more\ncab-0: &lt;!channel&gt; &amp; ")
    assert ended.startswith("Resolved: dispatch to cab-0 and 39 more\ncab-0: it answers again\n")
    assert len(channel.attempts) == 2
    assert channel.taken[0].json["mrkdwn"] is False


@pytest.fixture
def headlines(listen, start, monkeypatch):
    """The first line of each message that a run of commits causes."""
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
    assert await headlines([outage], [resolved(outage, 9), truck], [notice("cab", incident="i")]) == [
        "Notice for hub",
        "Send a truck to hub",
    ]


async def test_separate_incidents_are_separate_messages(headlines):
    a, b = dispatch("a"), dispatch("b")
    expected = ["Send a truck to a", "Send a truck to b", "Resolved: dispatch to a"]
    assert await headlines([a, b, resolved(a)]) == expected


async def test_a_call_for_agents_is_repeated_only_when_it_has_grown(headlines):
    call = staffing(20)
    creep = [[updated(call, minute, agents=agents)] for minute, agents in enumerate([22, 24, 26, 12, 27], 1)]
    assert await headlines([call], *creep, [resolved(call)]) == [
        "Have 20 agents on the phones",
        "Have 26 agents on the phones",
        "Resolved: call for more agents",
    ]


@given(st.lists(st.text("<>&;a\n é", min_size=1), min_size=1, max_size=25), st.integers(1, 400))
def test_any_names_stay_within_the_limits_and_on_their_own_line(names, repeats):
    body = slack.message([dispatch(name * repeats) for name in names])
    assert Slack().answer(Post("/", {"Content-Type": "application/json"}, body, 0)).status == 200
    assert len(json.loads(body)["text"].splitlines()) <= 1 + len(names)
