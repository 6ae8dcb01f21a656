"""The Dockerfile's steps, taken without a container engine."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.deploy.support import DEPLOY, ROOT, fetch, output, rewrite, until

STEPS = re.findall(r"^([A-Z]+) (.+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
COPIES = [rest.split() for step, rest in STEPS if step == "COPY" and not rest.startswith("--from")]

# In a mount namespace of its own: $1 stays writable, while $2 and the root become read-only.
READ_ONLY = """
mount --bind "$1" "$1" && mount --bind "$2" "$2" && mount -o remount,bind,ro "$2" && mount -o remount,bind,ro / &&
cd "$1" && shift 2 && exec "$@"
"""


def test_the_builder_gets_what_is_copied_and_nothing_else():
    everything, *rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"]
    assert everything == "*"
    assert {rule[1:] for rule in rules if rule[0] == "!"} == {source for *sources, _ in COPIES for source in sources}


@pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="it installs every dependency afresh: set LONG_TESTS=1")
@pytest.mark.timeout(600)
def test_the_installed_package_runs_on_a_read_only_root(program, spawn, free_port, tmp_path):
    source, image, writable, port = tmp_path / "src", tmp_path / "image", tmp_path / "writable", free_port()
    for folder in (source, image, writable):
        folder.mkdir()
    moved = {"/opt/truckroll": image, "/var/lib/truckroll": writable, "$PATH": os.defpath, "9870": port}
    for *names, target in COPIES:
        for name in names:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(ROOT / name, source / target)
    steps = [(step, rewrite(rest, moved)) for step, rest in STEPS]
    for step, rest in steps:
        if step == "RUN" and str(image) in rest:
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            output("sh", "-c", rest, cwd=source, env=os.environ | {"PATH": path})
    shutil.rmtree(source)

    environment = dict(rest.split("=", 1) for step, rest in steps if step == "ENV")
    environment |= {"HOME": "/", "TMPDIR": str(writable), "NUMBA_OPT": "0"}  # which compiles sooner
    config = tmp_path / "truckroll.toml"
    config.write_text(f'http.listen = "127.0.0.1:{port}"\nbroker.listen = "127.0.0.1:{free_port()}"')
    command = [*json.loads(dict(steps)["ENTRYPOINT"]), *json.loads(dict(steps)["CMD"])[:-1], config]
    isolated = [program("unshare"), "--mount", "sh", "-c", READ_ONLY, "sh", writable, image]
    daemon = spawn(*isolated, *command, env=environment)
    until(lambda: fetch(port, "/readyz"), daemon)
    output(*json.loads(dict(steps)["HEALTHCHECK"].partition("CMD")[2]), env=environment)
    assert list((writable / "cache").rglob("*.nbi"))
    daemon.terminate()
    assert daemon.wait() == 0
