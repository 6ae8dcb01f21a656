import json
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def rewrite(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


def fetch(port, path, token=None):
    """The body, or None unless the server answers with 2xx."""
    request = Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None


def query(port, expression):
    """Prometheus's series for the expression; None if it refuses it, or is not up yet."""
    body = fetch(port, f"/api/v1/query?{urlencode({'query': expression})}")
    return body and json.loads(body)["data"]["result"]


def until(condition, *processes):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert all(process.poll() is None for process in processes), "a server has stopped"
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result
