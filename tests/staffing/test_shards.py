"""Two real daemons on one real broker, and shards set beside one engine that has the whole network."""

from contextlib import ExitStack
from datetime import datetime
from itertools import groupby

import msgspec
import pytest

from tests.engine.timeline import Timeline, isp
from tests.service.rig import Daemon, Hook, Mosquitto, publish, until
from truckroll.decisions import Dispatch, Notice, Staffing
from truckroll.engine import Engine
from truckroll.engine.staffing import outlook, shard_forecast
from truckroll.events import Shard
from truckroll_models.fleet import Model

MEMBERS = ["r0", "r1"]


def region_of(event):
    return event.node.partition("-")[0] if event.node else "calls"


def parts(engine):
    return engine.deciders.desk, engine.network, engine.now


def shard(name, **policy):
    nodes = [node for node in isp(regions=2, cabinets=10) if node.name.startswith(name)]
    return Timeline(nodes, shards={"name": name, "members": MEMBERS}, **policy)


def essence(dispatches):
    return sorted((each["node"], each["time"], each["id"], round(each["probability"], 2)) for each in dispatches)


def minutes_by_node(dispatches):
    return {each["node"]: datetime.fromisoformat(each["time"]).timestamp() / 60 for each in dispatches}


def replayed_by_shards(events):
    decisions = []
    for name, topics in zip(MEMBERS, (("r0", "calls"), ("r1",)), strict=True):
        engine = Engine(shard(name).topology, shard(name).policy, Model())
        decisions += engine.feed([event for event in events if region_of(event) in topics])
    return msgspec.to_builtins([each for each in decisions if isinstance(each, Dispatch) and each.status == "open"])


def test_shards_send_the_trucks_that_one_engine_would():
    """The cuts are apart in time, since no shard sees that nodes of two regions failed together."""
    whole = Timeline(isp(regions=2, cabinets=10)).cut("r0-h1-c2", 45).cut("r1-h0", 5).cut("r0-h2", 130).run(200)
    expected = minutes_by_node(msgspec.to_builtins(whole.opened(Dispatch)))
    # Each shard learns the network's habits from its own nodes only, which moves a truck by a minute or two.
    assert minutes_by_node(replayed_by_shards(whole.events(200))) == pytest.approx(expected, abs=3)


def test_the_shards_forecasts_add_up_to_the_whole_networks():
    south = shard("r1").cut("r1-h0", 5).run(60)
    assert south.opened(Staffing) == []
    north = shard("r0").run(60)
    north.engine.feed([shard_forecast(*parts(south.engine)), Shard(name="stranger", mean=[999], variance=[999])])
    added = outlook(*parts(north.engine))
    whole = outlook(*parts(Timeline(isp(regions=2, cabinets=10)).cut("r1-h0", 5).run(60).engine))
    for ours, theirs in zip([added.next, *added.hours], [whole.next, *whole.hours], strict=True):
        assert ours.expected_calls == pytest.approx(theirs.expected_calls, rel=0.02)
        # The shards' doubts are added as if independent, though all share that about the rhythm.
        assert ours.spread == pytest.approx(theirs.spread, rel=0.12)
    assert "r1" in added.cause


def test_a_missing_shard_is_told_and_its_last_forecast_stands():
    north = shard("r0")
    for minute in (*range(2, 20), *range(90, 100)):
        north.add(Shard, minute, name="r1", mean=[100, 200, 200], variance=[150, 300, 300], usual=[5, 10, 10])
    [notice], [staffing] = north.run(100).opened(Notice), north.opened(Staffing)
    assert notice.topic == "shard"
    assert [north.minute(each) for each in north.history(notice)] == [25, 91]
    assert north.history(staffing) == [staffing]


def test_two_shards_on_one_broker(program, tmp_path):
    timeline = Timeline(isp(regions=2, cabinets=10), staffing={"agents": 6})
    timeline.cut("r0-h1-c2", 5).cut("r1-h0", 5).cut("r0-h2", 130).calls([None], 4, 0, 60)
    events = timeline.events(201)

    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(program("mosquitto"), tmp_path)).start()
        hooks, daemons = {name: stack.enter_context(Hook()) for name in MEMBERS}, {}
        for name in MEMBERS:
            (tmp_path / name).mkdir()
            rows = (
                f"{n.name},{n.parent or ''},{n.subscribers or 0},{n.plant or ''}\n" for n in shard(name).topology.nodes
            )
            (tmp_path / name / "nodes.csv").write_text("node,parent,subscribers,plant\n" + "".join(rows))
            topics = [f"truckroll/events/{name}/#", *["truckroll/events/calls"] * (name == "r0")]
            shards = f'[shards]\nname = "{name}"\nmembers = {MEMBERS}\nmissing_minutes = 75'
            tables = f"{hooks[name].table}\n[staffing]\nagents = 6\n{shards}"
            daemon = Daemon(tmp_path / name, broker.url, 'clock = "events"', tables, f"topics = {topics}")
            daemons[name] = stack.enter_context(daemon).start(ready=False)
        until(lambda: all(daemon.ready() for daemon in daemons.values()), 280)

        def send(regions, since, before):
            chosen = [
                e for e in events if region_of(e) in regions and timeline.at(since) <= e.time < timeline.at(before)
            ]
            for region, run in groupby(chosen, region_of):
                publish(broker.port, [msgspec.json.encode(list(run))], f"truckroll/events/{region}")

        def opened(name, kind):
            return [each for each in hooks[name].received if (each["kind"], each["status"]) == (kind, "open")]

        north = daemons["r0"]
        send({"r0", "calls"}, 0, 70)
        until(lambda: north.metric("truckroll_events_total", type="call") == 4)
        send({"r1"}, 0, 70)
        until(lambda: opened("r1", "dispatch") and north.metric("truckroll_events_total", type="shard"))
        daemons["r1"].kill()
        send({"r0"}, 70, 201)
        until(lambda: len(opened("r0", "dispatch")) == 2 and opened("r0", "staffing"))
        until(lambda: any(notice["topic"] == "shard" for notice in opened("r0", "notice")))
        assert north.ready()

    assert essence(opened("r0", "dispatch") + opened("r1", "dispatch")) == essence(replayed_by_shards(events))
    [staffing] = opened("r0", "staffing")
    assert "the shard r1 expects most" in staffing["reason"]
    assert opened("r1", "staffing") == []
