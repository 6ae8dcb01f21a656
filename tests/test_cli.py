from importlib.metadata import version

import pytest


@pytest.mark.parametrize("command", [(), ("replay",), ("import",), ("import", "netbox")])
def test_help_shows_no_value_for_a_flag(truckroll, command):
    shown = truckroll(*command, "--help").stdout
    assert "--help" in shown and "bool" not in shown


def test_version(truckroll):
    done = truckroll("--version")
    assert (done.returncode, done.stdout) == (0, f"truckroll {version('truckroll')}\n")
