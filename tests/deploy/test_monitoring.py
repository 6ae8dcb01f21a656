import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.deploy.support import DEPLOY, fetch, output, query, rewrite, until

RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/truckroll.json").read_text())
CASES = Path(__file__).with_name("alerts_test.yml")


def test_every_alert_fires_when_it_should(program):
    output(program("promtool"), "test", "rules", CASES)
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {rule["alert"] for rule in RULES}


def test_every_query_of_the_dashboard_finds_data_in_the_demo(spawn, prometheus, free_port, tmp_path):
    http = free_port()
    command = [sys.executable, "-m", "truckroll", "demo", "--listen", f"127.0.0.1:{http}"]
    demo = spawn(*command, cwd=tmp_path, stdout=subprocess.DEVNULL)
    job = {"job_name": "truckroll", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{http}"]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    port = prometheus(tmp_path / "prometheus.yml")
    until(lambda: query(port, 'rate(truckroll_events_total{type="ping"}[1m]) > 0'), demo)

    expressions = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    expressions += re.findall(r"label_values\((.+), instance\)", DASHBOARD["templating"]["list"][1]["query"])
    results = {each: query(port, rewrite(each, {"$instance": ".+", "$__rate_interval": "1m"})) for each in expressions}
    assert [each for each, series in results.items() if not series or series[0]["value"][1] == "NaN"] == []

    # A rule on a metric that has been renamed would never fire, and nobody would know.
    watched = {name for rule in RULES for name in re.findall(r"(?:truckroll|process)_\w+", rule["expr"])}
    assert watched - set(re.findall(r"^# TYPE (\w+)", fetch(http, "/metrics"), re.MULTILINE)) == set()
