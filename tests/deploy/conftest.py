import subprocess

import pytest


@pytest.fixture
def spawn():
    """Starts a server, and stops it after the test."""
    processes = []

    def start(*command, **options):
        processes.append(subprocess.Popen(list(map(str, command)), **options))
        return processes[-1]

    yield start
    for process in reversed(processes):
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


@pytest.fixture
def prometheus(program, spawn, free_port, tmp_path):
    """Starts Prometheus on a configuration file, and returns its port."""

    def start(config):
        port = free_port()
        options = [f"--storage.tsdb.path={tmp_path / 'tsdb'}", f"--web.listen-address=127.0.0.1:{port}"]
        spawn(program("prometheus"), f"--config.file={config}", "--log.level=warn", *options)
        return port

    return start
