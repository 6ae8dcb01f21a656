"""The health checks of the image and of the pod, as they are written there."""

import asyncio
import json
import re

import pytest
import yaml

from tests.deploy.support import DEPLOY, output
from tests.service.embedded import Embedded

IMAGE = json.loads(re.search(r"^HEALTHCHECK .*CMD (.+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1])
[POD] = yaml.safe_load((DEPLOY / "kubernetes/base/statefulset.yaml").read_text())["spec"]["template"]["spec"][
    "containers"
]
STARTED, ALIVE, READY = (POD[f"{kind}Probe"]["exec"]["command"] for kind in ("startup", "liveness", "readiness"))


@pytest.mark.parametrize("tls", [False, True])
async def test_the_checks_tell_alive_from_ready_and_from_dead(truckroll, program, free_port, tmp_path, tls):
    port = free_port()
    http = {"listen": f"127.0.0.1:{port}", "token": "x" * 32}
    if tls:
        http |= {"cert_file": tmp_path / "cert.pem", "key_file": tmp_path / "key.pem"}
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=truckroll.example.net"
        output(program("openssl"), *request.split(), "-out", http["cert_file"], "-keyout", http["key_file"])

    async def check(command):
        return await asyncio.to_thread(truckroll, *command[1:], "--port", port)

    async with Embedded(tmp_path, http=http) as running:
        assert [(await check(command)).returncode for command in (IMAGE, STARTED, ALIVE, READY)] == [0] * 4
        running.service.leader.mqtt.link.error = "the broker is away"
        alive, ready = await check(ALIVE), await check(READY)
        assert (alive.returncode, ready.returncode, "not subscribed" in ready.stderr) == (0, 1, True)
    assert (await check(IMAGE)).returncode == 1
