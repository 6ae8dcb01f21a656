import os
import re
import subprocess
import sys

import pytest

from tests.deploy.support import DEPLOY, output, rewrite
from tests.service.rig import START, Daemon, Hook, pings
from truckroll.settings.daemon import load_settings

UNIT = (DEPLOY / "systemd/truckroll.service").read_text()


@pytest.fixture
def unit(tmp_path):
    """The unit, with a program that exists on this machine."""
    path = tmp_path / "truckroll.service"
    path.write_text(UNIT.replace("/opt/truckroll/bin/truckroll", sys.executable))
    return path


def test_systemd_accepts_the_unit_without_a_remark(program, unit):
    remarks = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True, check=True)
    assert "truckroll" not in remarks.stdout + remarks.stderr


def test_the_unit_is_hardened(program, unit):
    report = output(program("systemd-analyze"), "security", "--offline=true", unit)
    assert float(re.search(r"exposure level for truckroll.service: ([\d.]+)", report)[1]) < 2


def test_every_credential_reaches_its_setting(tmp_path, monkeypatch):
    names = re.findall(r"^LoadCredential=(.+)", UNIT, re.MULTILINE)
    for name in names:
        (tmp_path / name).write_text(f"the secret for {name}\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("TRUCKROLL_MQTT__USERNAME", "truckroll")
    monkeypatch.setenv("TRUCKROLL_STORE__URL", "postgresql://truckroll@127.0.0.1/truckroll")
    settings = load_settings().model_dump()
    assert len(names) == 7
    for name in names:
        value = settings
        for key in name.split("."):
            value = value[int(key) if key.isdecimal() else key]
        assert value.get_secret_value() == f"the secret for {name}"


def test_commands_find_the_services_state_and_credentials(tmp_path):
    units, credentials, state = tmp_path / "system", tmp_path / "credstore", tmp_path / "var"
    moved = {
        "/etc/systemd/system": units,
        "/etc/credstore": credentials,
        "/var/lib/truckroll": state,
        "/etc/truckroll": tmp_path,
        "/opt/truckroll/bin/truckroll": f"{sys.executable} -m truckroll",
        '"$(id -u)" = 0': f'"$(id -u)" = {os.getuid()}',
    }
    (units / "truckroll.service.d").mkdir(parents=True)
    (units / "truckroll.service").write_text(rewrite(UNIT, moved))
    drop_in = '[Service]\nLoadCredential=webhooks.0.token\nEnvironment="TRUCKROLL_WEBHOOKS__0__NAME=tickets" A="b c"'
    (units / "truckroll.service.d/override.conf").write_text(drop_in)
    (tmp_path / "truckrollctl").write_text(rewrite((DEPLOY / "systemd/truckrollctl").read_text(), moved))

    def control(*arguments):
        return output("sh", tmp_path / "truckrollctl", *arguments)

    credentials.mkdir()
    environment = {"TRUCKROLL_STATE_DIR": str(state), "CREDENTIALS_DIRECTORY": str(credentials)}
    with Hook() as hook, Daemon(tmp_path, top='clock = "events"', env=environment) as daemon:
        (credentials / "webhooks.0.url").write_text(hook.url)
        assert daemon.start().post(pings(START, 1)).status == 200
        (credentials / "slack.0.token").write_text("the unit does not load this one")
        assert f"state:     {state}" in control("check")
        assert "default" in control("models")
        assert control("export", "journal").count('"ping"') == len(pings(START, 1))
        assert control("notify-test").split()[:2] == ["tickets", "ok"]
        assert "TEST" in hook.received[-1]["reason"]
