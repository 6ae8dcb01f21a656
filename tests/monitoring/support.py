import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.support import fetch, until

RECIPES = Path(__file__).parents[2] / "config/prometheus"


@contextmanager
def serving(port, path, *command, **options):
    """Runs a server from the moment when it answers at the path."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            until(lambda: fetch(port, path) is not None, process)
            yield process
        finally:
            process.kill()


def prometheus(program, port, folder, *options, **config):
    (folder / "prometheus.yml").write_text(json.dumps(config))
    files = [f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'tsdb'}"]
    options = [f"--web.listen-address=127.0.0.1:{port}", "--log.level=error", *options]
    return serving(port, "/-/ready", program("prometheus"), *files, *options)


def settings(folder, url, nodes, more="", top=""):
    (folder / "nodes.csv").write_text(nodes)
    (folder / "truckroll.toml").write_text(f'nodes = "nodes.csv"\n{top}\n[[prometheus]]\nurl = "{url}"\n{more}')
    return folder / "truckroll.toml"


def query(kind, **keys):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f'[[prometheus.queries]]\ntype = "{kind}"\n{lines}'


def events_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
