import asyncio

from tests.outputs.support import Slack


async def notify(truckroll, folder, settings, *options):
    (folder / "truckroll.toml").write_text(settings)
    return await asyncio.to_thread(truckroll, "notify-test", "--config", folder / "truckroll.toml", *options)


async def test_each_receiver_gets_a_marked_decision_and_its_answer_is_reported(truckroll, tmp_path, listen):
    tickets, broken, alerts, slack = await listen(), await listen(), await listen(), await listen(Slack)
    broken.status = 403
    (tmp_path / "slack-url").write_text(f"{slack.url}\n")
    settings = f"""
        webhooks = [{{name = "tickets", url = "{tickets.url}", kinds = ["dispatch"]}}, {{url = "{broken.url}"}}]
        alertmanagers = [{{url = "{alerts.url}"}}]
        slack = [{{url_file = "slack-url"}}]
    """
    result = await notify(truckroll, tmp_path, settings)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [(row[0], row[1], row[4]) for row in rows] == [
        ("tickets", "ok", "200"),
        ("webhook-2", "FAILED", "403"),
        ("alertmanager-1", "ok", "200"),
        ("slack-1", "ok", "200"),
    ]
    assert (result.returncode, result.stderr) == (1, "truckroll: 1 of 4 receivers did not take the test\n")
    assert all(b"TEST" in hook.attempts[0].body for hook in (tickets, broken, alerts, slack))
    assert [hook.attempts[0].json["kind"] for hook in (tickets, broken)] == ["dispatch", "notice"]
    assert "s3cret" not in result.stdout
    assert not (tmp_path / "state").exists()


async def test_one_receiver_and_one_kind_can_be_chosen(truckroll, tmp_path, listen):
    first, second = await listen(), await listen()
    settings = f'webhooks = [{{url = "{first.url}"}}, {{url = "{second.url}"}}]'
    result = await notify(truckroll, tmp_path, settings, "--receiver", "webhook-2", "--kind", "staffing")
    assert (result.returncode, first.attempts, second.taken[0].json["kind"]) == (0, [], "staffing")
    result = await notify(truckroll, tmp_path, settings, "--receiver", "pager")
    assert (result.returncode, "there are: webhook-1, webhook-2" in result.stderr) == (2, True)


async def test_settings_without_a_receiver_are_bad_usage(truckroll, tmp_path):
    result = await notify(truckroll, tmp_path, "")
    assert (result.returncode, "name no receiver" in result.stderr) == (2, True)
