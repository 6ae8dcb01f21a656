import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

# Workers and their commands share the cores, and each one's idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The folders with the longest tests go first, or one worker would still be at them when the others are done."""
    items.sort(key=lambda item: item.path.parent.name not in ("deploy", "learning", "staffing"))


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which is kept beside the project because of its licences."""
    folder = ROOT.parent / "shared"
    return folder if folder.is_dir() else missing("the reference data in ../shared")


@pytest.fixture(scope="session")
def program():
    """Finds an outside program by any of its names."""
    path = os.pathsep.join([str(ROOT / ".tools/bin"), str(ROOT / ".tools/sbin"), os.environ["PATH"], "/usr/sbin"])

    def find(*names):
        return next(filter(None, (shutil.which(name, path=path) for name in names)), None) or missing(names[0])

    return find


@pytest.fixture(scope="session")
def postgres():
    from tests.service.postgres import Postgres, find_postgres

    with Postgres(find_postgres() or missing("PostgreSQL"), "-cfsync=off") as server:
        yield server


@pytest.fixture
def database_url(postgres):
    """Of an empty store in PostgreSQL."""
    return postgres.new_schema()


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def truckroll():
    """Runs the command to its end, as a user would."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "truckroll", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run
