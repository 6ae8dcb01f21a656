"""The text of every receiver that people read."""

import json
from datetime import UTC

import pytest

from tests.outputs.support import dispatch, notice, resolved, updated
from truckroll.outputs import lines
from truckroll.outputs.alertmanager import AlertmanagerChannel
from truckroll.outputs.channel import Group
from truckroll.outputs.slack import SlackChannel
from truckroll.settings.receivers import AlertmanagerReceiver, SlackReceiver

URL = "http://127.0.0.1:9/never-sent-to"


def texts(now, *then):
    """Slack's is empty if it is told nothing."""
    slack, group = SlackChannel("s", SlackReceiver(url=URL), UTC), Group([now], then)
    message = slack.render(group)
    alerts = AlertmanagerChannel("a", AlertmanagerReceiver(url=URL), UTC).render(group)
    return slack.batch([message])[0].decode() if message else "", alerts.decode(), lines.line(now, UTC)


@pytest.mark.parametrize("job", ["generator", "repair"])
def test_only_a_repair_shows_a_chance_of_damage(job):
    first = dispatch("a", job=job, urgency="scheduled")
    for text in (*texts(first), *texts(updated(first, urgency="now"), first)):
        assert any(word in text for word in ("damage", "81%", "0.81")) == (job == "repair")


@pytest.mark.parametrize(("crew", "words"), [("on_call", "Wake the crew on call"), ("none", "No crew is free in time")])
def test_a_job_says_who_is_to_go_until_it_is_taken(crew, words):
    waiting = dispatch("a", urgency="scheduled")
    due = updated(waiting, urgency="now", crew=crew)
    assert all(words in text for text in texts(due, waiting))
    for later in (updated(due, acknowledged=True), updated(due, crew="on_duty"), resolved(due)):
        assert not any(words in text for text in texts(later, due))


def test_a_reminder_is_news_once():
    job = dispatch("a", urgency="now", crew="on_duty")
    again = updated(job, reminders=1)
    assert all("Not acknowledged yet. " in text for text in texts(again, job))
    assert texts(updated(again, cost_per_hour=1), again)[0] == ""


@pytest.mark.parametrize(
    ("configured", "expected"),
    [
        ("critical", ["info", "warning", "critical"]),
        ("page", ["info", "warning", "page"]),
        ("warning", ["info", "warning", "warning"]),
        ("info", ["info", "info", "info"]),
    ],
)
def test_a_configured_severity_raises_nothing(configured, expected):
    channel = AlertmanagerChannel("a", AlertmanagerReceiver(url=URL, labels={"severity": configured}), UTC)
    decisions = notice("a"), dispatch("a", urgency="scheduled"), dispatch("a", urgency="now")
    assert [json.loads(channel.render(Group([each])))[0]["labels"]["severity"] for each in decisions] == expected
