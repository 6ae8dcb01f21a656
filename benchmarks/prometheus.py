"""CPU time of `truckroll import prometheus`, beside that of `json.loads` on the same answers.

A stand-in server makes up the samples, since filling a real one with a month would take far longer than reading it.
"""

import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

import typer

START = 1_772_323_200


def host(target):
    return f"10.0.{target // 250}.{target % 250}"


def blackbox(targets, every, first, last):
    """Each target is scraped at its own moment of the interval, and loses one probe in 97."""
    rounds = range(int(first) // every, int(last) // every + 1)
    phases = [
        ",".join(f'[{turn * every + phase}.@,"{int((turn + phase) % 97 > 0)}"]' for turn in rounds)
        for phase in range(every)
    ]
    return ",".join(
        f'{{"metric":{{"__name__":"probe_success","instance":"{host(target)}","job":"icmp"}},'
        f'"values":[{phases[target * 7 % every].replace("@", f"{target % 1000:03}")}]}}'
        for target in range(targets)
    )


class Prometheus(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked, result = self.server, dict(parse_qsl(urlsplit(self.path).query)), ""
        if match := re.fullmatch(r"probe_success.*\[(\d+)s]", asked["query"]):
            last = float(asked["time"])
            result = blackbox(server.targets, server.every, last - int(match[1]), last)
        elif asked["query"] == "time()":
            result = f'{{"metric":{{}},"values":[[{asked["end"]},"{asked["end"]}"]]}}'
        body = f'{{"status":"success","data":{{"resultType":"matrix","result":[{result}]}}}}'.encode()
        began = time.thread_time()
        json.loads(body)
        server.seconds += time.thread_time() - began
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def main(
    days: int = 30,
    targets: int = 1000,
    every: Annotated[int, typer.Option(help="Seconds between scrapes.")] = 60,
    collector: Annotated[bool, typer.Option(help="Leave Python's garbage collector on for json.loads.")] = True,
):
    if not collector:
        gc.disable()
    with HTTPServer(("127.0.0.1", 0), Prometheus) as server, tempfile.TemporaryDirectory() as folder:
        server.targets, server.every, server.seconds = targets, every, 0
        Thread(target=server.serve_forever, daemon=True).start()
        config = Path(folder, "truckroll.toml")
        config.write_text(f'nodes = "nodes.csv"\n[[prometheus]]\nurl = "http://127.0.0.1:{server.server_port}"')
        Path(folder, "nodes.csv").write_text("node,hosts\n" + "".join(f"n{i},{host(i)}\n" for i in range(targets)))
        command = ["import", "prometheus", "--config", config, f"--since={START}", f"--until={START + days * 86_400}"]
        child = subprocess.Popen([sys.executable, "-m", "truckroll", *command], stdout=subprocess.PIPE)
        lines = sum(piece.count(b"\n") for piece in iter(lambda: child.stdout.read(1 << 20), b""))
        _, status, usage = os.wait4(child.pid, 0)
    assert (status, lines) == (0, days * 86_400 // max(every, 60) * targets), (status, lines)
    seconds = usage.ru_utime + usage.ru_stime
    print(f"import {seconds:.1f} s, json.loads {server.seconds:.1f} s, ratio {seconds / server.seconds:.2f}")
    print(f"{lines:,} events, peak memory {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    typer.run(main)
