"""The records outside the console: what an upgrade finds, whom an outage reached, and how long all is kept."""

import re
import tarfile
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.console.pages import region
from tests.console.scene import Stage, streets
from tests.service.rig import START
from tests.store.record import DATA
from truckroll.decisions import Action, Outage
from truckroll.engine import Engine
from truckroll.errors import BadSetup
from truckroll.events import Call, utc
from truckroll.settings.daemon import RetentionSettings, load_settings
from truckroll.settings.policy import Policy
from truckroll.store import Store
from truckroll.store.journal import Entry
from truckroll.store.report import compile_report
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

DAY = 86_400


def outage(name, node, start, minutes, subscribers):
    times = {"start": utc(start), "end": utc(start + 60 * minutes)}
    size = {"subscribers": subscribers, "subscriber_minutes": subscribers * minutes}
    return Outage(id=name, node=node, cause="damage", incident=name, **times, **size)


@pytest.mark.parametrize("release", [1, 2])
def test_the_dispatches_of_earlier_releases_become_jobs(tmp_path, release):
    with tarfile.open(DATA / f"format-{release}" / "stopped.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(Store(tmp_path / "state", "owner")) as store:
        told = store.decisions.page(kind="dispatch").decisions
        jobs = {job.id: (job.node, bool(job.ended), bool(job.acknowledged)) for job in store.jobs.latest()}
    assert told and jobs == {it.id: (it.node, it.status == "resolved", it.acknowledged) for it in told}


def test_actions_go_with_the_outages_and_a_report_claims_no_time_that_is_gone(tmp_path):
    nodes = [
        Node("core", subscribers=0),
        *(Node(n, "core", size, role="region") for n, size in (("a", 300), ("b", 100))),
    ]
    with closing(Store(tmp_path, "owner")) as store, store.transaction():
        audit, now = store.audit, START + 500 * DAY
        store.outages.begin(START)
        for name, time in (("old", now - 401 * DAY), ("new", now - 399 * DAY)):
            store.outages.put([outage(name, "core", time, 144, 400)])
            audit.add([Action(id=name, time=utc(time), action="note", text="")])
        store.prune(RetentionSettings(), now, now)
        assert [it.id for it in (*store.outages.latest(), *audit.latest())] == ["new", "new"]
        engine = Engine(Topology(nodes), Policy(), Model())
        engine.feed([Call(time=now)])
        store.journal.append(1, Entry([]), engine)
        report = compile_report(store, Topology(nodes), START, now + DAY)
    assert (report.since, report.until) == (utc(now - 400 * DAY), utc(now))
    shares = {it.name: (it.subscriber_minutes, it.availability) for it in report.regions}
    assert shares == {"a": (300 * 144, pytest.approx(1 - 0.1 / 400)), "b": (100 * 144, pytest.approx(1 - 0.1 / 400))}


def test_an_outage_reaches_neither_those_whom_a_ring_serves_nor_those_below_a_broken_branch(tmp_path):
    rows = [
        {"node": "core", "subscribers": 0},
        *({"node": name, "parent": "core", "subscribers": 50} for name in ("east", "west", "olt")),
        {"node": "far", "parent": "east", "backup": "west", "subscribers": 50},
        {"node": "shed", "parent": "olt", "subscribers": 10},
        {"node": "street", "parent": "east", "subscribers": 10},
    ]
    (tmp_path / "accounts.csv").write_text("account,node\n" + "".join(f"{r['node']}-1,{r['node']}\n" for r in rows))
    with Stage(tmp_path, rows, tables='[calls]\nsubscribers = "accounts.csv"') as isp:
        isp.play(30, lambda _: [{"type": "presence", "node": "olt", "online": 50}]).dark = {"east", "street"}
        isp.play(10, lambda _: [{"type": "presence", "node": "olt", "online": 30}])
        answers = {row["node"]: isp.read("subscriber", q=f"{row['node']}-1")["outage"] for row in rows}
        [olt] = isp.read("past", node="olt")["uptime"]
    found = {node: (it["node"], it.get("partial", False)) for node, it in answers.items() if it}
    assert found == {"east": ("east", False), "street": ("east", False), "olt": ("olt", True)}
    assert olt["minutes_out"] == pytest.approx(9 * 20 / 60)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('[http]\nuser_header = "X-User"', "anyone could send user_header"),
        ('[[users]]\nname = "a"', "set http.token"),
        ('[[users]]\nname = "a"\npassword_hash = "my password"', "not an Argon2 hash"),
        ('[[users]]\nname = "a"\n[[users]]\nname = "A"', "2 users have the name"),
        ('[[slack]]\nname = "noc chat"\nurl = "http://127.0.0.1/"', "and no space"),
    ],
)
def test_bad_settings_are_refused_in_words(tmp_path, settings, cause):
    (tmp_path / "truckroll.toml").write_text(settings)
    with pytest.raises(BadSetup, match=cause) as refused:
        load_settings(tmp_path / "truckroll.toml")
    assert "my password" not in str(refused.value)


def test_a_nodes_page_turns_back_through_its_shortest_outages(stage, visit):
    isp = stage(streets(3))
    for dark, minutes in ((set(), 20), ({"street-0"}, 1)) * 9:
        isp.dark = dark
        isp.play(minutes)
    outages = region(visit(isp.play(1), "node?node=street-0"), "Outages")
    expect(outages.locator(".past > li")).to_have_count(8)
    outages.get_by_role("link", name="Next").click()
    expect(outages.locator(".past > li")).to_have_text([re.compile("11:20500 subscribers out until 11:21, 1 min")])


def test_levels_are_not_missed_where_the_subscribers_are_offline(stage):
    def readings(online):
        counts = [{"type": "presence", "node": f"street-{i}", "online": 490 if i else online} for i in range(3)]
        levels = [{"type": "level", "node": each["node"], "dbm": -20} for each in counts if each["online"] > 9]
        return lambda _: counts + levels

    feeds = stage(streets(3)).play(60, readings(490)).play(30, readings(5)).read("summary")["feeds"]
    assert {each["name"]: each["state"] for each in feeds}["Levels"] == "ok"
