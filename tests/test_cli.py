from importlib.metadata import version


def test_version(truckroll):
    done = truckroll("--version")
    assert (done.returncode, done.stdout) == (0, f"truckroll {version('truckroll')}\n")
