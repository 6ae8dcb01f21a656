"""No container engine is needed: the stack's own configuration files drive the same programs on loopback."""

import getpass
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.deploy.support import DEPLOY, ROOT, fetch, output, query, rewrite, until
from tests.service.postgres import PASSWORD
from tests.service.rig import Mosquitto


@pytest.fixture
def stack(tmp_path):
    shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    shutil.copytree(ROOT / "config", tmp_path / "config")
    output(tmp_path / "deploy/compose/make-secrets")
    return tmp_path / "deploy/compose"


def test_secrets_are_private_distinct_and_made_once(stack):
    made = [file.read_text() for file in sorted((stack / "secrets").iterdir())]
    output(stack / "make-secrets")
    assert made == [file.read_text() for file in sorted((stack / "secrets").iterdir())]
    assert [len(secret) for secret in set(made)] == [48] * 5
    assert (stack / "secrets").stat().st_mode & 0o077 == 0


def merged(program, stack, *more):
    files = [f"--file={name}" for name in ("compose.yaml", *more)]
    return json.loads(output(program("docker-compose"), *files, "config", "--format", "json", cwd=stack))


@pytest.mark.parametrize(("more", "added"), [([], []), (["standby.yaml"], ["truckroll-2", "postgres"])])
def test_compose_accepts_the_file_and_all_it_names_exists(program, stack, more, added):
    config = merged(program, stack, *more)
    services = config["services"].values()
    assert config["services"].keys() == {"truckroll", "mosquitto", "prometheus", "alertmanager", "grafana", *added}
    ports = [(port["host_ip"], port["published"]) for service in services for port in service.get("ports", [])]
    assert ({address for address, _ in ports}, len(set(ports))) == ({"127.0.0.1"}, len(ports))
    mounted = [volume["source"] for service in services for volume in service["volumes"] if volume["type"] == "bind"]
    secrets = [secret["file"] for secret in config["secrets"].values()]
    assert [path for path in mounted + secrets if not Path(path).exists()] == []
    assert config["services"]["truckroll"]["restart"] == "always"  # these two together outlast a HUP from Docker
    assert "\nSTOPSIGNAL SIGTERM\n" in (DEPLOY / "Dockerfile").read_text()
    build = config["services"]["truckroll"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


def test_the_stack_works_together(program, stack, spawn, prometheus, free_port, tmp_path):
    mqtt, http, alerts = free_port(), free_port(), free_port()
    (tmp_path / "broker").mkdir()
    shutil.copy(DEPLOY / "prometheus/alerts.yml", stack)
    on_loopback = {
        "/run/secrets": stack / "secrets",
        "/mosquitto/data": tmp_path / "broker",
        "/etc/mosquitto-compose": stack / "mosquitto",
        "/etc/mosquitto-shipped.conf": ROOT / "config/mosquitto.conf",
        "mosquitto:mosquitto": getpass.getuser(),
        "listener 1883": f"user {getpass.getuser()}\nlistener {mqtt} 127.0.0.1",
        "mosquitto:1883": f"127.0.0.1:{mqtt}",
        "0.0.0.0:9870": f"127.0.0.1:{http}",
        "truckroll:9870": f"127.0.0.1:{http}",
        "alertmanager:9093": f"127.0.0.1:{alerts}",
        "15s": "1s",
    }
    for name in ("mosquitto/start", "mosquitto/mosquitto.conf", "config/truckroll.toml", "prometheus.yml"):
        (stack / name).write_text(rewrite((stack / name).read_text(), on_loopback))
    secret = {file.name: file.read_text() for file in (stack / "secrets").iterdir()}

    def publish(topic, lines, login=("-u", "events", "-P", secret["mqtt-events-password"])):
        """Returns the client's complaint."""
        command = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(mqtt), "-V", "5", "-q", "1", "-t", topic]
        return subprocess.run([*command, *login, "-l"], input=lines, capture_output=True, text=True, check=False).stderr

    def start_daemon():
        daemon = spawn(sys.executable, "-m", "truckroll", "run", "--config", stack / "config/truckroll.toml")
        until(lambda: fetch(http, "/readyz"), daemon, broker)
        return daemon

    folders = [str(Path(program(name)).parent) for name in ("mosquitto", "mosquitto_passwd")]
    broker = spawn("sh", stack / "mosquitto/start", env={"PATH": os.pathsep.join([*folders, os.defpath])})
    spawn(
        program("prometheus-alertmanager", "alertmanager"),
        f"--config.file={stack / 'alertmanager.yml'}",
        f"--storage.path={tmp_path / 'alertmanager'}",
        f"--web.listen-address=127.0.0.1:{alerts}",
        "--cluster.listen-address=",
    )
    port = prometheus(stack / "prometheus.yml")
    daemon = start_daemon()
    assert fetch(http, "/metrics") is None
    assert "Not authorized" in publish("truckroll/events/x", "{}\n", login=())
    assert "Not authorized" in publish("truckroll/decisions/dispatch", "{}\n")

    # More than Mosquitto would queue by default arrive while the daemon is away.
    daemon.terminate()
    assert daemon.wait() == 0
    pings = [{"type": "ping", "node": f"n{i}", "time": time.time(), "sent": 5, "lost": 0} for i in range(1500)]
    assert publish("truckroll/events/x", "".join(f"{json.dumps(ping)}\n" for ping in pings)) == ""
    daemon = start_daemon()
    until(lambda: query(port, 'truckroll_events_total{job="truckroll",type="ping"} == 1500'), daemon)

    test = [sys.executable, "-m", "truckroll", "notify-test", "--config", stack / "config/truckroll.toml"]
    assert output(*test, "--receiver", "alertmanager-1", "--receiver", "mqtt").count(" ok ") == 2
    assert "TEST" in fetch(alerts, "/api/v2/alerts")


def test_one_of_the_two_daemons_leads_and_the_other_takes_over(
    program, stack, spawn, prometheus, postgres, free_port, tmp_path
):
    services, ports = merged(program, stack, "standby.yaml")["services"], {}
    (stack / "secrets/store-password").write_text(PASSWORD)
    shutil.copy(DEPLOY / "prometheus/alerts.yml", stack)
    with Mosquitto(program("mosquitto"), tmp_path).start() as broker:
        on_loopback = {
            "/run/secrets": stack / "secrets",
            "mosquitto:1883": f"127.0.0.1:{broker.port}",
            "postgres:5432/truckroll": f"127.0.0.1:{postgres.port}/{postgres.new_database()}",
            "alertmanager:9093": f"127.0.0.1:{free_port()}",
            "15s": "1s",
        }
        (config := stack / "config/truckroll.toml").write_text(rewrite(config.read_text(), on_loopback))
        for name in ("truckroll", "truckroll-2"):
            port = free_port()
            on_loopback[f"{name}:9870"] = f"127.0.0.1:{port}"
            environment = {key: rewrite(value, on_loopback) for key, value in services[name]["environment"].items()}
            environment |= {"TRUCKROLL_HTTP__LISTEN": f"127.0.0.1:{port}", "TRUCKROLL_STATE_DIR": str(tmp_path / name)}
            ports[port] = spawn(
                sys.executable, "-m", "truckroll", "run", "--config", config, env=os.environ | environment
            )
        for mount in services["prometheus"]["volumes"]:
            if mount["type"] == "bind" and mount["target"] != "/etc/prometheus/alerts.yml":
                (stack / Path(mount["target"]).name).write_text(rewrite(Path(mount["source"]).read_text(), on_loopback))
        scraper = prometheus(stack / "prometheus.yml")
        until(lambda: query(scraper, "count(truckroll_leader) == 2 and sum(truckroll_leader) == 1"), *ports.values())
        [leader] = until(lambda: [port for port in ports if fetch(port, "/readyz")])
        ports.pop(leader).kill()
        [(standby, daemon)] = ports.items()
        until(lambda: fetch(standby, "/readyz"), daemon)
