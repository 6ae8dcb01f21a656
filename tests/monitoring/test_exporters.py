"""The real exporters, scraped by the real Prometheus. The devices are recordings that snmpsim plays."""

import os
import re
import socket
import struct
import sys
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import pytest
import yaml

from tests.deploy.support import fetch, query, until
from tests.monitoring.support import RECIPES, events_of, prometheus, serving, settings

HUAWEI, ZTE = "1.3.6.1.4.1.2011.6.128.1.1.2", "1.3.6.1.4.1.3902"
NODES = """node,parent,backup,hosts
core,,,
pop-a,core,,
pop-b,core,pop-a,
huawei,core,,
huawei-pon,huawei,,huawei/0/1/0
huawei-unsure,huawei,,huawei/0/0/0 huawei/0/0/1
zte-old,core,,
zte-old/268501248,zte-old,,
zte-new,core,,
ubiquiti,core,,
ubiquiti/pon1,ubiquiti,,
ubiquiti/pon5,ubiquiti,,
ubiquiti/pon8,ubiquiti,,
delta,core,,
eaton,core,,
on-battery,core,,
"""


def rows(table, values):
    return [f"{table}.{index}|{2 if isinstance(value, int) else 4}|{value}" for index, value in enumerate(values, 1)]


def devices(recordings):
    """Each device's module and rows. No recording has an ONT's state on Huawei or ZTE, so those rows are made up."""

    def recorded(name):
        return (recordings / f"{name}.snmprec").read_text().splitlines()

    optics = re.findall(r"^\.([\d.]+) = INTEGER: (.*)", (recordings / "huawei-ont-optics.snmpwalk").read_text(), re.M)
    huawei = [*recorded("huawei-smartax-ports"), *(f"{oid}|2|{value}" for oid, value in optics)]
    huawei += rows(f"{HUAWEI}.46.1.15.4194312192", [1, 1, 1, 2, 2]) + rows(f"{HUAWEI}.46.1.15.4194304000", [1, -1])
    huawei += rows(f"{HUAWEI}.46.1.24.4194312192", [13, 2, 2, 13, 2])
    huawei += rows(f"{HUAWEI}.46.1.15.4194304256", [1]) + rows(f"{HUAWEI}.51.1.4.4194304256", [0, -1])
    huawei += [f"{HUAWEI}.51.1.4.4194312192.4|2|2147483647"]
    zte_old = recorded("zte-c320") + rows(f"{ZTE}.1012.3.28.2.1.4.268501248", [3, 3, 3, 4, 1, 6])
    levels = [4000, 3000, 65036, 65535, 0, 0, 30000]
    zte_old += [f"{ZTE}.1012.3.50.12.1.1.10.268501248.{i}.1|2|{n}" for i, n in enumerate(levels, 1)]
    zte_new = rows(f"{ZTE}.1082.500.10.2.3.8.1.4.285278465", [4, 5, 5, 2])
    zte_new += [*rows(f"{ZTE}.1082.500.10.2.3.8.1.4.285278466", [4, 7])]
    zte_new += [f"{ZTE}.1082.500.20.2.2.2.1.10.285278465.1.1|2|65036"]
    spans = rows("1.3.6.1.2.1.31.1.1.1.18", ["to POP-A xe-0/0/1", "core 1 of 2", "core 2 of 2", "huawei", "a customer"])
    spans += rows("1.3.6.1.2.1.2.2.1.7", [1] * 5) + rows("1.3.6.1.2.1.2.2.1.8", [2, 2, 1, 2, 2])
    shut = ["1.3.6.1.2.1.31.1.1.1.18.1|4|pop-b", "1.3.6.1.2.1.2.2.1.7.1|2|2", "1.3.6.1.2.1.2.2.1.8.1|2|2"]
    return {
        "huawei": ("huawei", huawei),
        "zte-old": ("zte_1012", zte_old),
        "zte-new": ("zte_1082", zte_new),
        "ubiquiti": ("ubiquiti", recorded("ubiquiti-ufiber")),
        "delta": ("ups", recorded("ups-delta")),
        "eaton": ("ups", recorded("ups-eaton-93e")),
        "on-battery": ("ups", ["1.3.6.1.2.1.33.1.2.3.0|5|", "1.3.6.1.2.1.33.1.4.1.0|2|5"]),
        "pop-b": ("spans", spans),
        "pop-a": ("spans", shut),
    }


def job(name, port, path, instance, **parameters):
    return {
        "job_name": name,
        "scrape_interval": "3s",
        "metrics_path": path,
        "params": {key: [value] for key, value in parameters.items()},
        "static_configs": [{"targets": [f"127.0.0.1:{port}"], "labels": {"instance": instance}}],
    }


@pytest.fixture
def public():
    """A folder for snmpsim, which does not run as root."""
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def test_the_recipes_read_the_recordings(program, shared, free_port, truckroll, tmp_path, public):
    played, (agent, exporter, port) = devices(shared / "data/monitoring/olt"), (free_port() for _ in range(3))
    modules = yaml.safe_load((RECIPES / "snmp.yml").read_text())["modules"]
    (public / "data").mkdir()
    for name, (_, lines) in played.items():
        lines.sort(key=lambda line: [int(part) for part in line.partition("|")[0].split(".")])
        (public / f"data/{name}.snmprec").write_text("\n".join(lines) + "\n")
    # snmpsim picks a recording by the community, and Debian's snmp_exporter has that in the module.
    copies = {
        name + end: module | {"auth": {"community": name}}
        for name, (kind, _) in played.items()
        for end in ("", "_levels")
        if (module := modules.get(f"truckroll_{kind}{end}"))
    }
    as_shipped = (RECIPES / "snmp.yml").read_text().replace("\nmodules:\n", "\n")
    (tmp_path / "snmp.yml").write_text(as_shipped + re.sub(r"(?m)^(?=.)", "  ", yaml.safe_dump(copies)))
    target = f"127.0.0.1:{agent}"
    snmpsim = [program("snmpsimd", "snmpsim-command-responder"), f"--agent-udpv4-endpoint={target}"]
    snmpsim += [f"--data-dir={public / 'data'}", f"--cache-dir={public}", "--logging-method=null"]
    snmpsim += ["--process-user=nobody", "--process-group=nogroup"] if os.geteuid() == 0 else []
    snmp = [program("prometheus-snmp-exporter"), f"--config.file={tmp_path / 'snmp.yml'}", "--log.level=error"]
    jobs = [job(name, exporter, "/snmp", name.removesuffix("_levels"), module=name, target=target) for name in copies]
    with (
        serving(exporter, "/metrics", *snmp, f"--web.listen-address=127.0.0.1:{exporter}"),
        serving(exporter, f"/snmp?module=delta&target={target}", *snmpsim),
        prometheus(program, port, tmp_path, scrape_configs=jobs) as server,
    ):
        until(lambda: len(query(port, "up == 1") or ()) == len(jobs), server)
        assert query(port, '{__name__=~"(huawei|zte).*power",job!~".*_levels"}') == []
        recipes = "".join(path.read_text() for path in RECIPES.glob("*.toml"))
        config = settings(tmp_path, f"http://127.0.0.1:{port}", NODES, recipes)
        events = events_of(truckroll("import", "prometheus", "--config", config, "--since", "5m"))
    keys = ("type", "node", "to", "online", "unpowered", "dbm", "mains", "battery_minutes", "up")
    assert {tuple(event[key] for key in keys if key in event) for event in events} == {
        ("presence", "huawei-pon", 3, 1),
        ("level", "huawei-pon", -14.64),
        ("presence", "zte-old/268501248", 3, 1),
        ("level", "zte-old/268501248", -24),
        ("presence", "zte-new", 2, 2),
        ("level", "zte-new", -31),
        ("presence", "ubiquiti/pon1", 6),
        ("level", "ubiquiti/pon1", -23.12),
        ("presence", "ubiquiti/pon5", 1),
        ("level", "ubiquiti/pon5", -23.56),
        ("presence", "ubiquiti/pon8", 0),
        ("power", "delta", True, 338),
        ("power", "eaton", True, 1092),
        ("power", "on-battery", False),
        ("link", "pop-b", "pop-a", False),
        ("link", "pop-b", "core", True),
    }


def field(number, value):
    """A field of a protocol buffer, with small numbers and short contents."""
    if isinstance(value, bytes):
        return bytes([number << 3 | 2, len(value)]) + value
    return bytes([number << 3, value]) if isinstance(value, int) else struct.pack("<Bd", number << 3 | 1, value)


class NativeSmokeping(BaseHTTPRequestHandler):
    """Debian's smokeping_prober is older than native histograms. This one gets one answer to two pings a scrape."""

    def do_GET(self):
        scrapes = next(self.server.scrapes)
        labels = b"".join(field(1, field(1, name) + field(2, b"192.0.2.1")) for name in (b"host", b"ip"))
        histogram = field(1, scrapes) + field(2, 0.0) + field(6, 1.0) + field(7, scrapes)  # all in the zero bucket
        families = [
            field(1, b"smokeping_requests_total") + field(4, labels + field(3, field(1, 2.0 * scrapes))),
            field(1, b"smokeping_response_duration_seconds") + field(3, 4) + field(4, labels + field(7, histogram)),
        ]
        self.send_response(200)
        kind = "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(b"".join(bytes([len(family)]) + family for family in families))

    def log_message(self, *_):
        pass


def test_smokeping_is_read_from_a_native_histogram(program, free_port, truckroll, tmp_path):
    port = free_port()
    with HTTPServer(("127.0.0.1", 0), NativeSmokeping) as exporter:
        exporter.scrapes = count()
        Thread(target=exporter.serve_forever, daemon=True).start()
        jobs = [job("smokeping", exporter.server_port, "/metrics", "probe-1") | {"scrape_interval": "1s"}]
        with prometheus(program, port, tmp_path, "--enable-feature=native-histograms", scrape_configs=jobs) as server:
            until(lambda: query(port, "smokeping_requests_total > 8"), server)
            assert query(port, "smokeping_response_duration_seconds_count") == []
            config = settings(tmp_path, f"http://127.0.0.1:{port}", "node,hosts\nhub,192.0.2.1", top="step_seconds = 2")
            events = events_of(truckroll("import", "prometheus", "--config", config, "--since", "1m", "--until", "1s"))
        exporter.shutdown()
    assert {(event["node"], event["lost"] / event["sent"]) for event in events} == {("hub", 0.5)}


def test_the_daemon_hears_the_real_probers_and_tells_when_prometheus_stops(program, free_port, truckroll, tmp_path):
    try:
        socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP).close()
    except PermissionError:
        pytest.skip("the exporters need leave to ping")
    blackbox, smokeping, port, http, broker = (free_port() for _ in range(5))
    modules = {name: {"prober": name, "timeout": "1s"} for name in ("icmp", "tcp", "http", "dns", "grpc")}
    modules["dns"]["dns"] = {"query_name": "example.net", "transport_protocol": "tcp"}
    (tmp_path / "blackbox.yml").write_text(yaml.safe_dump({"modules": modules}))
    (tmp_path / "smokeping.yml").write_text("targets: [{hosts: [127.0.0.1], interval: 200ms}]")
    with ExitStack() as stack:
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))  # and it does not listen
        for listen, name, *options in (
            (blackbox, "blackbox-exporter", f"--config.file={tmp_path / 'blackbox.yml'}"),
            (smokeping, "smokeping-prober", f"--config.file={tmp_path / 'smokeping.yml'}", "--privileged"),
        ):
            command = [program(f"prometheus-{name}"), f"--web.listen-address=127.0.0.1:{listen}", "--log.level=error"]
            stack.enter_context(serving(listen, "/metrics", *command, *options))
        shut = f"127.0.0.1:{closed.getsockname()[1]}"
        jobs = [
            *(job(name, blackbox, "/probe", "127.0.0.1", module=name, target=shut) for name in ("http", "dns", "grpc")),
            job("icmp", blackbox, "/probe", "127.0.0.1", module="icmp", target="127.0.0.1"),
            job("tcp", blackbox, "/probe", "dark", module="tcp", target=shut),
            job("unscraped", closed.getsockname()[1], "/probe", "absent"),
            job("smokeping", smokeping, "/metrics", "probe-1"),
        ]
        server = stack.enter_context(prometheus(program, port, tmp_path, scrape_configs=jobs))
        top = f'step_seconds = 1\n[http]\nlisten = "127.0.0.1:{http}"\n[broker]\nlisten = "127.0.0.1:{broker}"'
        config = settings(tmp_path, f"http://127.0.0.1:{port}", "node,hosts\nlit,127.0.0.1\ndark,\nabsent,\n", top=top)
        command = [sys.executable, "-m", "truckroll", "run", "--config", config]
        daemon = stack.enter_context(serving(http, "/metrics", *command))
        until(lambda: re.search(r'events_total\{type="ping"\} [1-9]', fetch(http, "/metrics")), daemon)
        until(lambda: query(port, "count_over_time(smokeping_requests_total[5m]) > 2"), server)
        until(lambda: len(query(port, "probe_success == 0")) == 4, server)

        events = events_of(truckroll("import", "prometheus", "--config", config, "--since", int(time.time()) - 600))
        assert {(event["node"], event["prober"], event["lost"] == event["sent"]) for event in events} == {
            ("lit", "icmp", False),
            ("lit", "smokeping/probe-1", False),
            ("dark", "tcp", True),
        }
        server.kill()
        until(lambda: "its server cannot be reached" in fetch(http, "/api/decisions"), daemon)
