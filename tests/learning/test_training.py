"""Training on a simulated ISP whose true rates are known."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import pytest

from tests.engine.timeline import Timeline, isp
from truckroll.events import Call, Ping
from truckroll.inputs.native.payload import decode
from truckroll.learning import watched_nodes
from truckroll.learning.changes import weather_factor
from truckroll.learning.sample import SAMPLE_NODES
from truckroll.learning.training import History, train
from truckroll.settings.policy import Policy
from truckroll.simulation.network import CLIMATES, build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.world import simulate
from truckroll.topology import Topology
from truckroll_models.fleet import Model
from truckroll_models.fleet.factors import factor


def damage_rate(model):
    """Times the default."""
    return factor(model.onsets, {"damage"})


CLIMATE = replace(
    CLIMATES["fibre"],
    regions=2,
    hubs_per_region=3,
    days_between_damage=20,
    days_between_outages=1,
    days_between_storms=2,
    noisy_share=0.2,
    calls_per_subscriber_day=0.012,
)


@pytest.fixture(scope="module")
def trained():
    """A world, its recorded history, and the model that was learned from it."""
    network = build_network(CLIMATE, seed=7)
    world = simulate(network, CLIMATE, seed=7, days=7)
    recording, history = (
        Recording(world, datetime(2026, 3, 2, tzinfo=UTC)),
        History(network.topology, Policy(), Model()),
    )
    minutes = ("".join(message.payload for message in recording.messages(minute)) for minute in range(world.minutes))
    history.read(decode(payload.encode()).events for payload in minutes)
    return world, history, history.learn()


def test_it_finds_that_blips_are_commoner_here_and_each_nodes_usual_loss(trained):
    """Cuts are commoner too, but the context `lasting` already expects that, so they must not be counted twice."""
    world, history, model = trained
    assert 0.7 < damage_rate(model) < 1.5 and factor(model.onsets, {"passing"}) > 1.3
    assert weather_factor(model, "aerial") > 0.5
    learned = [model.usual_loss[name] for name in world.network.topology.names if "-" in name]
    assert learned == pytest.approx(world.network.usual_loss[~world.network.topology.is_region], abs=0.01)
    assert any(line.startswith("an outage that clears by itself comes") for line in history.changes(model))
    assert Model.from_json(model.to_json()) == model


def test_each_learner_improves_the_held_out_likelihood(trained):
    _, history, model = trained
    neither = history.score(history.learn(()))
    assert neither < history.score(history.learn(["maxent"])) < history.score(model)
    assert neither < history.score(history.learn(["baum-welch"])) < history.score(model)


def learn_from(timeline, days, table=True):
    return train([timeline.events(days * 1440)], timeline.topology if table else Topology(), timeline.policy, Model())


def learned_unchecked(timeline, days):
    history = History(timeline.topology, timeline.policy, Model())
    history.read([timeline.events(days * 1440)])
    return history.learn()


def test_a_lossy_prober_teaches_nothing():
    def learned(loss):
        timeline = Timeline(isp(regions=2, hubs=2, cabinets=4), every=300, step_seconds=300)
        return learned_unchecked(timeline.lose(timeline.pinged + timeline.regions, 1440, 3600, loss), 4)

    clean, lossy = learned(0), learned(0.2)
    assert damage_rate(lossy) == pytest.approx(damage_rate(clean), rel=0.5)
    assert max(lossy.usual_loss.values()) < max(clean.usual_loss.values()) + 0.01


def test_many_short_bursts_of_loss_do_not_teach_that_a_long_one_is_damage(trained):
    _, _, model = trained
    assert factor(model.endings, {"busy"}) > 1.5
    assert factor(model.endings, {"busy", "late"}) == pytest.approx(1, rel=0.02)


def test_ordinary_calls_are_told_from_those_about_faults_where_one_is_always_open():
    timeline = Timeline(isp(hubs=4, cabinets=8), every=300, step_seconds=300)
    cabinets, days = [name for name in timeline.pinged if "-c" in name], 3
    for hour in range(0, 24 * days, 4):
        dark, start, end = cabinets[hour // 4], 60 * hour, 60 * hour + 240
        timeline.cut(dark, start, end).calls([dark], 60, start + 10, end).calls(cabinets, 8, start, end)
    an_hour = learned_unchecked(timeline, days).demand.rates[0] * timeline.topology.subscribers.sum()
    assert an_hour == pytest.approx(2, rel=0.15)


def test_a_model_that_predicts_worse_changes_only_the_call_forecast():
    timeline = Timeline(isp(hubs=2, cabinets=4), every=300, step_seconds=300)
    for i, name in enumerate(name for name in timeline.pinged if "-c" in name):
        for start in (100 + 100 * i, 1500 + 100 * i):  # and none in the days that are held out
            timeline.cut(name, start, start + 200).outcome(name, start + 260, "repaired")
    result = learn_from(timeline, 3)
    assert result.score < result.current_score
    assert (result.better, result.model.onsets) == (False, {})
    assert result.verdict.startswith("The new fault model is not used: it predicts")


def test_power_and_upstream_are_not_damage():
    def rate(result):
        timeline = Timeline(isp(hubs=2, cabinets=4), every=300, step_seconds=300)
        for i, name in enumerate(name for name in timeline.pinged if "-c" in name):
            for start in (100 + 100 * i, 1500 + 100 * i):
                timeline.cut(name, start, start + 200).outcome(name, start + 260, result)
        return damage_rate(learned_unchecked(timeline, 3))

    assert rate("repaired") > 2 * max(rate("power"), rate("upstream"))


@pytest.mark.parametrize("table", [True, False])
def test_a_month_without_damage_leaves_the_states_their_meaning(table):
    timeline = Timeline(isp(hubs=1, cabinets=3), every=600, step_seconds=600)
    model = learn_from(timeline, 30, table).model
    assert Model.from_json(model.to_json()) == model
    assert "damage" not in model.endings
    assert Timeline().cut("r0-h0-c0", 20, 24).cut("r0-h1-c1", 20).run(200, model=model).trucks == ["r0-h1-c1"]


def test_too_little_history_changes_nothing():
    for events in ([], Timeline().events(120)):
        found = train([events], Topology(isp()), Policy(), Model())
        assert (found.model, found.better) == (Model(), False)


def test_a_large_network_is_sampled_by_whole_branches():
    topology = Topology(isp(regions=10, hubs=20, cabinets=30))
    watched = watched_nodes(topology)
    assert SAMPLE_NODES <= len(watched) < SAMPLE_NODES + 50
    for node in topology.nodes:
        assert node.name not in watched or node.parent is None or node.parent in watched
        assert "-c" not in node.name or (node.name in watched) == (node.parent in watched)
    history = History(topology, Policy(), Model())
    unwatched = next(name for name in topology.names if name not in watched)
    pings = [Ping(time=1.8e9, node=name, sent=1, lost=0) for name in topology.names]
    history.read([[*pings, Call(time=1.8e9, node=unwatched)]])
    assert history.engine.accepted == {"ping": len(watched), "call": 1}


def test_train_and_replay_through_the_command(truckroll, tmp_path):
    timeline = Timeline(isp(hubs=2, cabinets=3), every=300)
    for start in range(100, 2800, 90):
        timeline.cut(timeline.random.choice(timeline.pinged), start, start + 12)
    lines = msgspec.json.Encoder().encode_lines(timeline.cut("r0-h0", 2700).events(2880)).splitlines()
    lines.insert(2, b'{"type":"ping","node":"r0-h0","sent":1,"lost":2}')
    events, nodes, model = tmp_path / "events.jsonl", tmp_path / "nodes.csv", tmp_path / "model.json"
    events.write_bytes(b"\n".join(lines))
    nodes.write_text(
        "node,parent\n" + "".join(f"{node.name},{node.parent or ''}\n" for node in timeline.topology.nodes)
    )

    training = truckroll("train", events, "--nodes", nodes, "--out", model)
    assert training.returncode == 0, training.stderr
    assert training.stdout.splitlines()[-1].startswith("The new fault model is")
    replay = truckroll("replay", "-", "--nodes", nodes, "--model", model, "--forecasts", input=events.read_text())
    assert replay.returncode == 0
    assert "line 3: more packets lost (2) than sent (1)" in replay.stderr
    decisions = [json.loads(line) for line in replay.stdout.splitlines()]
    assert [decision["node"] for decision in decisions if decision["kind"] == "dispatch"] == ["r0-h0"]
    assert sum(decision["kind"] == "forecast" for decision in decisions) == 96


@pytest.mark.parametrize("command", [["replay"], ["train", "--out", "model.json"]])
def test_a_file_that_is_missing_or_has_nothing_usable_fails(truckroll, tmp_path, command):
    (tmp_path / "bad.jsonl").write_text("not json\n")
    missing, bad = (truckroll(*command, name, cwd=tmp_path) for name in ("missing.jsonl", "bad.jsonl"))
    assert (missing.returncode, missing.stderr.splitlines()[-1]) == (
        2,
        "truckroll: missing.jsonl: No such file or directory",
    )
    assert (bad.returncode, bad.stderr.splitlines()[-1]) == (1, "truckroll: bad.jsonl has no usable event")
    assert not (tmp_path / "model.json").exists()
