"""Two hours of made-up monitoring, in a real Prometheus and a real VictoriaMetrics."""

import time
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.deploy.support import fetch, output, until
from tests.monitoring.support import prometheus, serving


def series():
    """Each series, with its samples as (seconds from the start, value)."""

    def every(seconds, value, offset=0):
        return [(t + offset, value(t)) for t in range(0, 7200, seconds) if value(t) is not None]

    def icmp(host):
        return f'job="icmp",instance="{host}"'

    smokeping = '{job="smokeping",instance="probe-1:9374",host="oak.example.net",ip="192.0.2.13"}'
    restart = 3600  # of smokeping_prober, which sends one a second, and loses half from minute 10 to 20
    return {
        # On the very edges of the steps and pages.
        f"probe_success{{{icmp('192.0.2.1')}}}": every(15, lambda t: 1),
        # Dark from minute 30.
        f"probe_success{{{icmp('192.0.2.11')}}}": every(15, lambda t: int(t < 1800), 7.25),
        # Not scraped from minute 20 to 40, and probed without leave from minute 60 to 70.
        f"probe_success{{{icmp('192.0.2.12')}}}": every(
            60, lambda t: None if 1200 <= t < 2400 else int(not 3600 <= t < 4200), 59.5
        ),
        f'probe_icmp_duration_seconds{{{icmp("192.0.2.12")},phase="setup"}}': every(
            60, lambda t: 0 if 3600 <= t < 4200 else 0.0001, 59.5
        ),
        f"probe_success{{{icmp('198.51.100.8')}}}": every(60, lambda t: 1, 59.999),
        f"probe_success{{{icmp('203.0.113.99')}}}": every(60, lambda t: 1, 3),
        'probe_success{job="web",instance="https://192.0.2.1/"}': every(60, lambda t: 0),
        f"smokeping_requests_total{smokeping}": every(30, lambda t: t % restart, 1),
        f"smokeping_response_duration_seconds_count{smokeping}": every(
            30, lambda t: t - min(max(t - 600, 0), 600) / 2 if t < restart else t - restart, 1
        ),
        'ping_loss_percent{job="ping",instance="probe-2:9427",target="ash",ip="192.0.2.14"}': every(
            30, lambda t: "NaN" if t < 60 else 0.25, 2
        ),
        # An OLT that is scraped every four minutes.
        'up{job="olt",instance="192.0.2.1:161"}': every(240, lambda t: 1, 5),
        'onts{job="olt",instance="192.0.2.1:161",port="1"}': every(240, lambda t: 40, 5),
        'onts{job="olt",instance="192.0.2.1:161",port="2"}': every(240, lambda t: 7, 5),
    } | shared_nodes()


def shared_nodes():
    """Series of which several have one node."""

    def target(labels, seconds, offset, fails=(), ends=7200, **metrics):
        """Its scrapes fail in the minutes `fails`."""
        times = range(offset, ends, seconds)
        found = {f"up{{{labels}}}": [(t, int(t // 60 not in fails)) for t in times]}
        for name, value in metrics.items():
            found[f"{name}{{{labels}}}"] = [(t, value(t // 60)) for t in times if t // 60 not in fails]
        return found

    def bng(name, pop):
        return f'job="bng",instance="{name}",pop="{pop}"'

    def ups(name):
        return f'job="ups",instance="{name}",pop="uneven"'

    def probe(module):
        return f'job="checks",instance="uneven",module="{module}"'

    def behind_an_exporter(pop, label, name, minutes):
        labels = f'job="{label}",instance="exporter:49090",pop="{pop}",{label}="{name}"'
        return {f"sessions{{{labels}}}": [(60 * minute + 9, 50) for minute in minutes]}

    def port(number, value):
        labels = f'job="bng",instance="g",pop="spoilt",port="{number}"'
        return {f"sessions{{{labels}}}": [(60 * minute + 9, value(minute)) for minute in range(120)]}

    return (
        target(bng("a", "failing"), 60, 10, fails=range(20, 60), sessions=lambda _: 200)
        | target(bng("b", "failing"), 60, 30, sessions=lambda minute: 98 if minute < 90 else 8)
        | target(bng("c", "uneven"), 120, 70, sessions=lambda _: 200, light=lambda _: -20)
        | target(bng("d", "uneven"), 60, 30, sessions=lambda _: 98, light=lambda _: -24)
        | target(bng("e", "retired"), 60, 10, ends=1200, sessions=lambda _: 200)
        | target(bng("f", "retired"), 60, 30, sessions=lambda _: 98)
        | behind_an_exporter("behind", "routerboard_name", "one", range(120))
        | behind_an_exporter("behind", "routerboard_name", "other", [*range(20), *range(60, 120)])
        | behind_an_exporter("relayed", "agent_host", "one", range(120))
        | behind_an_exporter("relayed", "agent_host", "other", [*range(20), *range(60, 120)])
        | {'pop:sessions:sum{pop="uneven"}': [(60 * minute + 9, 98) for minute in range(120)]}
        | port(1, lambda _: 50)
        | port(2, lambda minute: -1 if 20 <= minute < 60 else 50)
        | target(ups("slow"), 120, 10, mains=lambda minute: int(not 20 <= minute < 60))
        | target(ups("quick"), 60, 30, fails=range(40, 120), mains=lambda _: 1)
        | target(probe("icmp"), 120, 10, reachable=lambda _: 1)
        | target(probe("tcp"), 120, 70, reachable=lambda _: 0)
    )


@pytest.fixture(scope="session")
def start():
    return int(time.time()) // 7200 * 7200 - 14_400


@pytest.fixture(scope="session")
def past(program, free_port, tmp_path_factory, start):
    folder, port = tmp_path_factory.mktemp("past"), free_port()
    lines = [f"{name} {value} {start + t + 1e-4:.4f}\n" for name, samples in series().items() for t, value in samples]
    (folder / "past.txt").write_text("".join(lines) + "# EOF\n")
    output(program("promtool"), "tsdb", "create-blocks-from", "openmetrics", folder / "past.txt", folder / "tsdb")
    with prometheus(program, port, folder, "--query.max-samples=900"):  # which makes the pages shrink
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def victoria(program, free_port, tmp_path_factory, start):
    folder, port = tmp_path_factory.mktemp("victoria"), free_port()
    lines = [f"{name} {v} {round((start + t) * 1000)}\n" for name, samples in series().items() for t, v in samples]
    options = [f"-storageDataPath={folder}", f"-httpListenAddr=127.0.0.1:{port}", "-loggerLevel=ERROR"]
    with serving(port, "/health", program("victoria-metrics"), *options) as server:
        url = f"http://127.0.0.1:{port}"
        build_opener(ProxyHandler({})).open(f"{url}/api/v1/import/prometheus", "".join(lines).encode()).close()
        every_series = f"/api/v1/series?match[]=%7Bjob!=%22%22%7D&start={start}"
        until(lambda: fetch(port, "/internal/force_flush") is not None and "onts" in fetch(port, every_series), server)
        yield f"{url}/prometheus"
