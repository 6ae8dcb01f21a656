import json

import pytest

from tests.inputs.samples import NOW, at, reasons
from tests.service.embedded import Embedded, Time
from truckroll.events import Ping
from truckroll.inputs.files import read_history


def value(item, figure, second=0, host="10.0.0.1", name="Hub"):
    line = {"host": {"host": host, "name": name}, "itemid": 7, "name": item, "clock": int(NOW) + second, "ns": 0}
    return json.dumps(line | {"value": figure, "type": 0}) + "\n"


def counts(events):
    return [(ping.node, ping.sent, ping.lost) for ping in events]


@pytest.mark.parametrize("item", ["ICMP loss", "ICMP: ICMP loss"])
def test_a_loss_item_is_a_ping(translator, item):
    parsed = translator.translate(value(item, 33.333333).encode())
    assert parsed.events == [Ping(time=at(12), node="hub-1", sent=3, lost=1, target="10.0.0.1", prober="zabbix")]


def test_the_up_or_down_item_counts_only_where_there_is_no_loss_item(translator):
    lines = value("ICMP ping", 1) + value("ICMP loss", 0) + value("ICMP ping", 0, host="x", name="Oak")
    assert counts(translator.translate(lines.encode()).events) == [("hub-1", 3, 0), ("oak", 3, 3)]
    later = value("ICMP ping", 1, 60) + value("ICMP ping", 1, 900)
    assert counts(translator.translate(later.encode()).events) == [("hub-1", 1, 0)]


def test_items_of_ones_own(translator_with):
    translator = translator_with(zabbix={"loss_items": ["Verlust"], "count": 10})
    assert counts(translator.translate(value("verlust", 20).encode()).events) == [("hub-1", 10, 2)]


def test_a_bad_line_costs_no_other(translator):
    lines = value("ICMP loss", 101) + "{\n" + value("ICMP loss", 0, host="x") + value("ICMP loss", 100)
    parsed = translator.translate(lines.encode())
    assert (counts(parsed.events), reasons(parsed)) == ([("hub-1", 3, 3)], ["malformed", "malformed", "unmatched"])


async def test_a_connector_is_refused_only_if_nothing_could_be_read(tmp_path):
    (tmp_path / "nodes.csv").write_text("node\nelm\n")
    unknown, wrong = value("ICMP loss", 0), value("ICMP loss", 101)
    async with Embedded(tmp_path, Time(NOW), nodes=tmp_path / "nodes.csv") as daemon:
        batches = (unknown, unknown + wrong, value("CPU", 5) + wrong, wrong)
        answers = [await daemon.request("/api/events", batch.encode()) for batch in batches]
    assert [answer.status for answer in answers] == [200, 200, 200, 400]
    assert (answers[0].json["rejected"], answers[0].json["problems"][0]["name"]) == (1, "10.0.0.1")


def test_our_own_event_may_have_zabbixs_keys(translator):
    parsed = translator.translate(b'{"itemid": 1, "clock": 2, "type": "ping", "node": "oak", "sent": 1, "lost": 0}')
    assert counts(parsed.events) == [("oak", 1, 0)]


@pytest.mark.parametrize("name", ["values", "value-types", "events"])
def test_a_real_connectors_other_lines_are_left_out_without_noise(translator, shared, name):
    parsed = translator.translate((shared / f"data/monitoring/zabbix/connector-{name}.ndjson").read_bytes())
    assert (parsed.events, parsed.problems, bool(parsed.left_out)) == ([], [], True)


def test_the_files_of_the_export_are_merged_by_time(translator, tmp_path):
    paths = [tmp_path / "1.ndjson", tmp_path / "2.ndjson"]
    for first, path in enumerate(paths):
        path.write_text("".join(value("ICMP loss", 0, second) + value("CPU", 5) for second in range(first, 2000, 2)))
    pings = read_history(paths, translator, 0, 0, lambda *_: None)
    assert [ping.time.timestamp() - NOW for ping in pings] == list(range(2000))


async def test_the_export_folder_is_followed_without_its_history(follow, tmp_path):
    (export := tmp_path / "export").mkdir()
    log = export / "history-history-syncer-1.ndjson"
    log.write_text(value("ICMP loss", 100, -5000, "tower") + value("ICMP loss", 0, -60, "tower"))
    async with follow(zabbix={"export": export}) as events:
        assert counts(await events(1)) == [("tower", 3, 0)]
        log.rename(f"{log}.old")
        log.write_text(value("ICMP loss", 100, 0, "tower"))
        assert counts(await events(1)) == [("tower", 3, 3)]
