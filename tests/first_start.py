"""Runs the demo as on a fresh, small machine: nothing compiled, and one core. It ends at the first dispatch.

python -m tests.first_start [EMPTY_FOLDER_TO_KEEP_THE_KERNELS_IN]
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import nullcontext, suppress

from tests.service.rig import http, unused_port

LONGEST_ANSWER_SECONDS = 10  # what `truckroll health` allows

# The demo, but it says so if the event loop's thread compiles.
WATCHED = """
import sys
from truckroll.cli import main
from truckroll_models.compiling import on_compile
with on_compile(lambda: print("the event loop waited for the compiler", file=sys.stderr)):
    main()
"""


def poll_health(url, answers, done):
    while not done.wait(0.2):
        began, status = time.monotonic(), None
        with suppress(OSError):
            status = http(url).status
        if status or answers:  # until the first answer, the port is not bound
            answers.append((status, time.monotonic() - began))


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    listen, answers, done, began = f"127.0.0.1:{unused_port()}", [], threading.Event(), time.monotonic()
    poller = threading.Thread(target=poll_health, args=(f"http://{listen}/healthz", answers, done))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with nullcontext(sys.argv[1]) if sys.argv[1:] else tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", WATCHED, "demo", "--listen", listen, "--exit-after", "240"]
        with subprocess.Popen(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, **pipes) as demo:
            poller.start()
            told = ""
            while "Send a truck" not in told and (line := demo.stdout.readline()):
                told += line
            done.set()
            poller.join()
            demo.send_signal(signal.SIGINT)
            _, errors = demo.communicate()
    slowest = max(seconds for _, seconds in answers)
    assert (demo.returncode, errors) == (0, ""), errors
    assert "kernels so far" in told and "Send a truck" in told, told
    assert {status for status, _ in answers} == {200} and slowest < LONGEST_ANSWER_SECONDS, answers
    print(f"First start: a dispatch after {time.monotonic() - began:.0f} s; /healthz took at most {slowest:.1f} s.")


if __name__ == "__main__":
    main()
