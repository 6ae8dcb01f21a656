from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tests.outputs.support import START, dispatch, notice, resolved, staffing, until, updated


def by_node(alerts):
    return {alert["labels"]["node"]: alert for alert in alerts}


async def test_each_truck_of_an_incident_pages_with_its_reason_and_its_own_labels(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url, "labels": {"team": "noc"}}])
    hub, tower = dispatch("hub-1", incident="storm"), dispatch('tower "7"', incident="storm", regions=("south",))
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
        "summary": "Send a truck to hub-1: hub-1 dark for 14 min",
        "description": "hub-1 dark for 14 min (damage 81%)",
        "probability": "0.81",
    }
    assert await until(lambda: alertmanager.pages) == ["Send a truck to hub-1: hub-1 dark for 14 min"]

    daemon.commit(tower, updated(hub, probability=0.97))
    await until(lambda: len(alertmanager.pages) == 2)
    assert alertmanager.pages[1] == 'Send a truck to tower "7": tower "7" dark for 14 min'
    alerts = by_node(await alertmanager.firing(lambda alerts: "0.97" in repr([a["annotations"] for a in alerts])))
    assert (alerts["hub-1"]["fingerprint"], alerts[tower.node]["labels"]["region"]) == (fired["fingerprint"], "south")

    daemon.commit(dispatch("cab", incident="storm"))
    await until(lambda: "cab dark" in alertmanager.pages[-1])
    daemon.commit(resolved(hub), resolved(tower), resolved(dispatch("cab", incident="storm")))
    await until(lambda: [post.json["event_action"] for post in alertmanager.pager.taken].count("resolve") == 2)
    assert await alertmanager.firing(lambda alerts: not alerts) == []


async def test_many_trucks_at_once_are_an_alert_for_each_region_that_names_them_all(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url}])
    regions = ("north", "south")
    trucks = [dispatch(f"{region}-{i}.", incident="storm", regions=(region,)) for i in range(30) for region in regions]
    daemon.commit(*trucks)
    await daemon.settle()
    alerts = {alert["labels"]["region"]: alert for alert in await alertmanager.firing(len)}
    assert sorted(alerts) == ["north", "south"]
    assert all(truck.node in alerts[truck.regions[0]]["annotations"]["description"] for truck in trucks)
    daemon.commit(*map(resolved, trucks[:-1]))
    await daemon.settle()
    [last] = await alertmanager.firing(len)
    assert last["fingerprint"] == alerts["south"]["fingerprint"]
    assert last["annotations"]["summary"].startswith("Send a truck to south-29.")


async def test_jobs_at_one_node_are_alerts_of_their_own(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url}])
    jobs = [{"job": "repair"}, {"job": "generator"}, {"job": "repair", "to": "pop-b"}]
    daemon.commit(*(replace(dispatch("pop-a", **job), id=str(job)) for job in jobs))
    await daemon.settle()
    assert sorted(alert["annotations"]["summary"].split(":")[0] for alert in await alertmanager.firing(len)) == [
        "Send a generator to pop-a",
        "Send a truck to pop-a",
        "Send a truck to the span from pop-a to pop-b",
    ]


async def test_a_scheduled_job_pages_when_its_time_comes_unless_a_crew_has_taken_it(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url}])
    waits, taken = (dispatch(node, urgency="scheduled", start=START + timedelta(hours=21)) for node in ("a", "b"))
    daemon.commit(waits, taken)
    await until(lambda: len(set(alertmanager.mails)) == 2)
    alert = by_node(await alertmanager.firing(len))["a"]
    assert (alert["labels"]["severity"], alertmanager.pages) == ("warning", [])
    assert alert["annotations"]["description"] == "a dark for 14 min (damage 81%; starts about Tue 07:00 UTC)"

    daemon.commit(updated(taken, urgency="now", acknowledged=True), updated(waits, urgency="now"))
    await until(lambda: alertmanager.pages)
    await daemon.settle()
    severities = [(alert["labels"]["node"], alert["labels"]["severity"]) for alert in await alertmanager.firing(len)]
    assert sorted(severities) == [("a", "critical"), ("b", "warning")]
    assert alertmanager.pages == ["Send a truck to a: a dark for 14 min"]
    daemon.commit(resolved(updated(taken, urgency="now")), resolved(updated(waits, urgency="now")))
    await daemon.settle()
    assert await alertmanager.firing(lambda alerts: True) == []


async def test_a_call_for_agents_fires_anew_only_when_it_has_risen(alertmanager, start):
    daemon, call, identities = start(alertmanagers=[{"url": alertmanager.url}]), staffing(20), []
    changes = [{"agents": 22}, {"agents": 8, "acknowledged": True}, {"agents": 16}, {"agents": 17}, {"agents": 21}]
    for decision in [call, *(updated(call, minute, **change) for minute, change in enumerate(changes, 1))]:
        daemon.commit(decision)
        await daemon.settle()
        [alert] = await alertmanager.firing(len)
        assert f" {decision.agents} agents" in alert["annotations"]["summary"]
        identities.append(alert["fingerprint"])
    assert [identities.index(each) for each in identities] == [0, 0, 0, 3, 3, 5]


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
    assert [each["annotations"]["summary"] for each in hook.taken[-1].json] == ["Send a truck to a: a dark for 14 min"]


async def test_a_notice_has_its_own_severity_and_pages_once_it_is_critical(alertmanager, start):
    def severities(alerts):
        return sorted((alert["labels"]["node"], alert["labels"]["severity"]) for alert in alerts)

    daemon = start(alertmanagers=[{"url": alertmanager.url}])
    hub = notice("hub", incident="one", severity="warning")
    daemon.commit(hub, notice("old", incident="two"))
    await daemon.settle()
    assert severities(await alertmanager.firing(len)) == [("hub", "warning"), ("old", "info")]
    daemon.commit(updated(hub, severity="critical"))
    await alertmanager.firing(lambda alerts: severities(alerts) == [("hub", "critical"), ("old", "info")])
    await until(lambda: alertmanager.pages)


async def test_a_job_pages_again_at_each_reminder_and_not_when_it_is_acknowledged(alertmanager, start):
    daemon, job = start(alertmanagers=[{"url": alertmanager.url}]), dispatch("a", urgency="now", crew="on_call")
    daemon.commit(job)
    await until(lambda: alertmanager.pages)
    assert alertmanager.pages == ["Wake the crew on call. Send a truck to a: a dark for 14 min"]
    daemon.commit(updated(job, 15, reminders=1))
    await until(lambda: any(page.startswith("Not acknowledged yet. Wake the crew") for page in alertmanager.pages))
    [reminder] = await alertmanager.firing(lambda alerts: len(alerts) == 1)
    daemon.commit(updated(job, 16, reminders=1, acknowledged=True))
    await daemon.settle()
    assert [alert["fingerprint"] for alert in await alertmanager.firing(len)] == [reminder["fingerprint"]]


async def test_with_a_configured_severity_a_scheduled_job_still_pages_only_when_its_time_comes(alertmanager, start):
    daemon = start(alertmanagers=[{"url": alertmanager.url, "labels": {"severity": "critical"}}])
    daemon.commit(job := dispatch("a", urgency="scheduled"))
    await until(lambda: alertmanager.mails)
    assert alertmanager.pages == []
    daemon.commit(updated(job, urgency="now"))
    await until(lambda: alertmanager.pages)
