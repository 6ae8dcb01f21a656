"""The program that the daemon starts for a training. It only reads the store, and prints its result."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, json

from truckroll.settings.store import StoreSettings
from truckroll.store import Location, open_store, snapshot


class Trained(Struct):
    model: bytes
    better: bool
    score: float | None  # JSON has null for NaN
    current_score: float | None
    changes: list[str]
    verdict: str
    unreadable: list[str]


def encode_location(location: Location) -> bytes:
    """A line for the trainer's standard input. An argument would show the database's password to every user."""
    if isinstance(location, Path):
        return json.encode(os.fsencode(location)) + b"\n"
    secrets = {"url": location.url, "password": location.password}
    return json.encode({name: secret.get_secret_value() for name, secret in secrets.items() if secret}) + b"\n"


def _end_with_the_daemon() -> None:
    os.read(0, 1)  # the pipe closes when the daemon ends, however it ends
    os._exit(1)


def main() -> None:
    from truckroll.learning.training import train  # the daemon imports this module too, and has no use for the learners

    os.nice(10)
    with suppress(OSError):  # short of memory, Linux then ends the trainer before the daemon
        Path("/proc/self/oom_score_adj").write_text("1000")
    given = json.decode(sys.stdin.buffer.readline(), type=bytes | dict[str, str])
    location = Path(os.fsdecode(given)) if isinstance(given, bytes) else StoreSettings.model_validate(given)
    threading.Thread(target=_end_with_the_daemon, daemon=True).start()
    unreadable: list[str] = []
    with open_store(location, "reader") as store:
        saved = store.journal.snapshot()
        assert saved is not None  # the daemon saves one before it starts us
        found = train(store.journal.history(unreadable.append), *snapshot.decode_setup(saved.engine))
    scores = (found.better, found.score, found.current_score)
    trained = Trained(found.model.to_json(), *scores, found.changes, found.verdict, unreadable)
    sys.stdout.buffer.write(json.encode(trained))
