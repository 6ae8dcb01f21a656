import os
import subprocess
import sys
from importlib.metadata import version

import pytest


@pytest.mark.parametrize("command", [(), ("replay",), ("import",), ("import", "netbox")])
def test_help_shows_no_value_for_a_flag(truckroll, command):
    shown = truckroll(*command, "--help").stdout
    assert "--help" in shown and "bool" not in shown


def test_version(truckroll):
    done = truckroll("--version")
    assert (done.returncode, done.stdout) == (0, f"truckroll {version('truckroll')}\n")


PING = '{"type": "ping", "time": 1800000000, "node": "elm", "sent": 5, "lost": 0}'

# Ctrl-C comes while LLVM hands Numba the first kernel that it has compiled.
INTERRUPTED = """
import signal
from numba.core.codegen import CPUCodeLibrary
from truckroll.cli import main

def interrupt_once(*arguments, hook=CPUCodeLibrary._object_compiled_hook, signals=[signal.SIGINT]):
    while signals:
        signal.raise_signal(signals.pop())
    hook(*arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
CPUCodeLibrary._object_compiled_hook = staticmethod(interrupt_once)
main()
"""


def test_ctrl_c_ends_the_first_compile_quietly(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, "replay", "-"],
        input=PING,
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (130, "")


def test_replay_imports_no_library_that_only_the_daemon_needs(truckroll):
    done = truckroll("replay", "-", input=PING, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "numba" in imported
    assert not imported & {"aiohttp", "icalendar", "paho", "phonenumbers", "prometheus_client", "structlog"}


def test_train_does_not_overwrite_a_table_that_the_settings_name(truckroll, tmp_path):
    (tmp_path / "nodes.csv").write_text("node\nelm\n")
    (tmp_path / "truckroll.toml").write_text('nodes = "nodes.csv"')
    done = truckroll("train", "-", "--config", "truckroll.toml", "--out", "nodes.csv", input=PING, cwd=tmp_path)
    assert (done.returncode, (tmp_path / "nodes.csv").read_text()) == (2, "node\nelm\n")
    assert "one of the inputs" in done.stderr
