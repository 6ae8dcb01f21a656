"""What `.ci/deployment` checks inside the booted machine and inside the image. It needs only the standard library."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

CONFIG, STATE = Path("/etc/truckroll"), Path("/var/lib/truckroll")
TOKEN = "a-token-that-is-long-enough-to-be-taken"
START = 1_773_655_200


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def ask(path, data=None, token=TOKEN):
    """The status and the body."""
    request = Request(f"http://127.0.0.1:9870{path}", data, {"Authorization": f"Bearer {token}"})
    try:
        with urlopen(request, timeout=60) as answer:
            return answer.status, answer.read().decode()
    except OSError as error:
        return (error.code if isinstance(error, HTTPError) else None), ""


def until(what, condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, f"never true: {what}"
        time.sleep(0.2)
    print("ok:", what)


def holds(what, condition):
    assert condition, f"false: {what}"
    print("ok:", what)


def is_ready():
    return ask("/readyz")[0] == 200


def has_truck():
    return '"kind":"dispatch"' in ask("/api/decisions")[1].replace(" ", "")


def play_an_outage():
    nodes = [line.partition(",")[0] for line in (CONFIG / "nodes.csv").read_text().splitlines()[1:]]
    pings = [
        {"type": "ping", "time": START + 60 * minute, "node": node, "sent": 10, "lost": 10 * is_dark}
        for minute in range(300)
        for node in nodes
        for is_dark in [node == "harbour" and minute > 10]
    ]
    holds("events are taken", ask("/api/events", json.dumps(pings).encode())[0] == 200)
    until("a dark node gets a truck", has_truck)


def shown(name):
    return run("systemctl", "show", "--value", "--property", name, "truckroll")


def unit():
    """Installs as the manual says."""
    CONFIG.mkdir()
    shutil.copy("/src/config/nodes.csv", CONFIG)
    (settings := CONFIG / "truckroll.toml").write_text(good := 'nodes = "nodes.csv"\nclock = "events"\n')
    shutil.copy("/src/deploy/systemd/truckroll.service", "/etc/systemd/system")
    run("install", "/src/deploy/systemd/truckrollctl", "/usr/local/sbin/")
    run("install", "-d", "-m", "700", "/etc/credstore")
    Path("/etc/credstore/http.token").write_text(f"{TOKEN}\n")
    run("systemctl", "enable", "--now", "truckroll")
    holds("it is ready when the start returns", is_ready())
    holds("the credential guards the API", ask("/api/decisions", token="wrong")[0] == 401)
    status = Path(f"/proc/{shown('MainPID')}/status").read_text()
    holds("it runs sandboxed, and not as root", "Seccomp:\t2" in status and "Uid:\t0" not in status)
    holds("the kernels are in its cache", any(Path("/var/cache/truckroll/").rglob("*.nbi")))
    play_an_outage()

    with (CONFIG / "nodes.csv").open("a") as table:
        table.write("new-street,hub-1,10\n")
    run("systemctl", "reload", "truckroll")
    until("a reload takes up a new node", lambda: ask("/api/nodes/new-street")[0] == 200)
    settings.write_text("step_seconds = 'bad'")
    run("systemctl", "reload", "truckroll")
    until("the status line tells of bad settings", lambda: shown("StatusText") == "the last reload failed")
    holds("and the old settings stay", is_ready())
    settings.write_text(good)

    holds("truckrollctl reaches the daemon", "harbour" in run("truckrollctl", "status"))
    holds("truckrollctl reads the state", '"ping"' in run("truckrollctl", "export", "journal"))
    run("truckrollctl", "backup", "/root/backup")
    run("systemctl", "stop", "truckroll")
    holds("a stop is clean", shown("Result") == "success")
    run("truckrollctl", "restore", "/root/backup")
    run("systemctl", "start", "truckroll")
    holds("it starts on what root has restored", has_truck())

    Path("/etc/systemd/system/truckroll.service.d").mkdir()
    Path("/etc/systemd/system/truckroll.service.d/quick.conf").write_text("[Service]\nWatchdogSec=20\nRestartSec=1\n")
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "truckroll")
    for restarts, (fault, how) in enumerate([("kill", signal.SIGKILL), ("hang", signal.SIGSTOP)], 1):
        os.kill(int(shown("MainPID")), how)
        wanted = str(restarts), "active"
        until(f"it is restarted after a {fault}", lambda: (shown("NRestarts"), shown("ActiveState")) == wanted)  # noqa: B023
        holds("and still has its truck", has_truck())

    settings.write_text("step_seconds = 'bad'")
    run("systemctl", "restart", "truckroll", check=False)
    holds("bad settings are not tried again", (shown("ActiveState"), shown("ExecMainStatus")) == ("failed", "2"))


def image():
    config = json.loads((CONFIG / "image.json").read_text())["Docker"]["config"]
    command, health = [*config["Entrypoint"], *config["Cmd"]], config["Healthcheck"]["Test"][1:]
    holds("it runs as 10001", os.getuid() == 10001)
    holds("who cannot change the program", not os.access(sys.prefix, os.W_OK))
    holds(
        "it has the driver for PostgreSQL",
        run("python", "-c", "import psycopg; print(psycopg.pq.__impl__)") == "binary",
    )
    for is_first in (True, False):
        daemon = subprocess.Popen(command, stderr=None if is_first else subprocess.DEVNULL)
        try:
            until("the image's command gets ready", lambda: daemon.poll() is not None or is_ready())  # noqa: B023
            holds("the health check passes", subprocess.run(health, check=False).returncode == 0)
            if is_first:
                play_an_outage()
            else:
                holds("the truck has outlasted the stop", has_truck())
        finally:
            daemon.send_signal(signal.Signals[config["StopSignal"]])
        holds("a stop is clean", daemon.wait() == 0)
    holds("the health check fails without a daemon", subprocess.run(health, capture_output=True).returncode == 1)
    holds("the kernels are on the volume", any((STATE / "cache").rglob("*.nbi")))


if __name__ == "__main__":
    try:
        {"unit": unit, "image": image}[sys.argv[1]]()
    except AssertionError:
        if sys.argv[1] == "unit":
            print(run("journalctl", "--unit", "truckroll", "--lines", "40"))
        raise
    print("All checks hold.")
