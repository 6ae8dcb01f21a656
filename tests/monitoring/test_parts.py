"""Nodes that several series tell of."""

import time
from collections import defaultdict
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.deploy.support import fetch, until
from tests.monitoring.support import events_of, query, settings
from truckroll.inputs.prometheus.promql import split_total

NODES = "node\nfailing\nuneven\nretired\nbehind\nrelayed\nspoilt\n"


@pytest.fixture(params=["past", "victoria"])
def run(request, truckroll, start, tmp_path):
    def run(kind, figure, by="node", **keys):
        """The figure of each event, by minute."""
        more = "find_pings = false\n" + query(kind, **keys)
        config = settings(tmp_path, request.getfixturevalue(request.param), NODES, more)
        done = truckroll("import", "prometheus", "--config", config, "--since", start, "--until", start + 7200)
        found, run.said = defaultdict(dict), done.stderr
        for event in events_of(done):
            minute = (event["time"] - start) // 60
            assert minute not in found[event[by]]
            found[event[by]][minute] = event[figure]
        return found

    return run


def test_a_count_needs_all_its_parts(run):
    but_the_gap = [*range(20), *range(60, 120)]
    assert run("presence", "online", online="sessions", node="pop") == {
        "failing": {minute: 298 if minute < 90 else 208 for minute in but_the_gap},
        "uneven": dict.fromkeys(range(1, 120, 2), 298),
        "retired": dict.fromkeys(range(20), 298) | dict.fromkeys(range(31, 120), 98),
        "behind": dict.fromkeys(but_the_gap, 100),
        "relayed": dict.fromkeys(but_the_gap, 100),
        "spoilt": dict.fromkeys(but_the_gap, 100),
    }
    assert """for 'failing' is missing: {"instance":"a","job":"bng"}""" in run.said
    assert "retired" not in run.said


def test_so_does_a_sum_in_the_query(run):
    # The made-up past has no marks where a series ends, so the range does their work.
    counts = run("presence", "online", online='sum by (pop) (last_over_time(sessions{job="bng"}[$step]))', node="pop")
    assert counts["failing"] == {minute: 298 if minute < 90 else 208 for minute in (*range(20), *range(60, 120))}
    assert counts["uneven"] == dict.fromkeys(range(1, 120, 2), 298)
    assert "no label `instance`" not in run.said


@pytest.mark.parametrize(
    "form",
    [
        "sum by (pop) ({a}) + sum by (pop) ({b})",
        'label_replace((((sum({a}) or vector(0)) + 2 * (sum({b}) / 4 + sum({b}) / 4))), "pop", "failing", "", "")',
    ],
)
def test_so_do_sums_that_are_added_up(run, form):
    online = form.format_map({name: f'last_over_time(sessions{{instance="{name}"}}[$step])' for name in "ab"})
    counts = run("presence", "online", online=online, node="pop")
    assert counts == {"failing": {minute: 298 if minute < 90 else 208 for minute in (*range(20), *range(60, 120))}}
    assert "no label `instance`" not in run.said


@pytest.mark.parametrize(
    "online",
    [
        'abs(sum by (pop) (sessions{instance="d"}))',
        'sum by (pop) (max by (pop) (sessions{instance="d"}))',
        "pop:sessions:sum",
    ],
)
def test_a_sum_that_cannot_be_split_is_told_of(run, online):
    counts = run("presence", "online", online=online, node="pop")
    assert counts == {"uneven": dict.fromkeys(range(120), 98)}
    assert run.said.count("no label `instance`") == 1


def test_a_level_is_never_that_of_one_device_alone(run):
    assert run("level", "dbm", dbm="light", node="pop") == {"uneven": dict.fromkeys(range(1, 120, 2), -22)}


def test_a_ups_on_mains_hides_no_other_whether_it_is_quick_or_silent(run):
    [mains] = run("power", "mains", mains="mains", node="pop").values()
    assert mains == dict.fromkeys(range(20), True) | {minute: minute >= 60 for minute in range(20, 120, 2)}


@pytest.mark.parametrize("up", ["reachable", "reachable == bool 1"])
def test_two_checks_of_one_target_are_kept_apart_and_each_counts_once(run, up):
    assert run("ping", "lost", by="prober", up=up) == {
        "checks/icmp": dict.fromkeys(range(0, 120, 2), 0),
        "checks/tcp": dict.fromkeys(range(1, 120, 2), 1),
    }


def test_a_second_target_silences_no_result_that_lacks_its_label(run):
    found = run("ping", "lost", up='max by (job, instance) (reachable{module="icmp"})')
    assert found["uneven"].keys() >= {*range(0, 120, 2)}


def test_unless_covers_all_the_checks_that_it_does_not_tell_apart(run, start):
    unless = f'max by (job, instance) (up{{job="checks"}}) and on () vector(time()) >= {start + 600}'
    found = run("ping", "lost", by="prober", up="reachable", unless=unless)
    assert {prober: max(minutes) for prober, minutes in found.items()} == {"checks/icmp": 8, "checks/tcp": 9}


def test_victoriametrics_gives_the_latest_results_as_they_are(victoria, truckroll, tmp_path):
    now, port = int(time.time()), int(victoria.removesuffix("/prometheus").rpartition(":")[2])
    lines = "".join(f'rising{{instance="uneven"}} {age} {(now - age) * 1000}\n' for age in range(60))
    build_opener(ProxyHandler({})).open(f"{victoria}/api/v1/import/prometheus", lines.encode()).close()
    flush, search = "/internal/force_flush", "/api/v1/series?match[]=rising"
    until(lambda: fetch(port, flush) is not None and "rising" in fetch(port, search))
    config = settings(tmp_path, victoria, NODES, query("level", dbm="-rising"), top="step_seconds = 5")
    done = truckroll("import", "prometheus", "--config", config, "--since", now - 50, "--until", now)
    assert {event["time"] - event["dbm"] for event in events_of(done)} == {now}
    assert events_of(done)[-1]["time"] == now - 1


@pytest.mark.parametrize(
    ("promql", "split"),
    [
        ("sum(a)", "sum by (job, instance) (a)"),
        ("COUNT (a == 1) BY (pop, job) # (all)", "COUNT by (pop, job, instance) (a == 1)"),
        ('sum without (instance, pool) (max(a{b=")#"}))', 'sum without (pool) (max(a{b=")#"}))'),
        ("sum by (pop) (a) - sum by (pop) (b)", None),
        ("round(sum(a)) / 2", "round(sum by (job, instance) (a)) / 2"),
        ("sum(a) + 2", None),
        ("2 / sum(a)", None),
        ("sum(a) / sum(b) * 100", None),
        ("round(sum(a), 10)", None),
        ("max by (pop) (a)", None),
        ("sum_over_time(a[5m])", None),
    ],
)
def test_a_total_is_split_only_if_its_parts_add_up_to_it(promql, split):
    assert split_total(promql, ["job", "instance"]) == split
