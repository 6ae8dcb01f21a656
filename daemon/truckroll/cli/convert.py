"""`truckroll convert`: prints files of outside formats as events."""

import shutil
import sys
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from truckroll.cli.common import Config, read_translator, say
from truckroll.errors import BadSetup, Failure
from truckroll.inputs.common.parsed import Parsed

_LISTED = 50
_DAY = ["%Y-%m-%d"]


def command(
    files: Annotated[
        list[Path], typer.Argument(help="Several are merged by time; - is standard input.", show_default=False)
    ],
    nodes: Annotated[Path | None, typer.Option(help="The node table.")] = None,
    config: Config = None,
    subscribers: Annotated[Path | None, typer.Option(help="Phone numbers, accounts or user names, by node.")] = None,
    queue: Annotated[list[str] | None, typer.Option(help="A support queue to count. It repeats.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date like 01/02/2026.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="The zone of times that state none.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=_DAY, help="Expand recurring work from this day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=_DAY, help="And up to this day; a year from now.")] = None,
) -> None:
    """Print files of pings, alerts, maintenance, calls, tickets or RADIUS accounting as events."""
    import msgspec

    from truckroll.events import Call
    from truckroll.inputs.files import read_history
    from truckroll.inputs.translator import DAY
    from truckroll.settings.daemon import load_settings
    from truckroll.settings.policy import Policy

    settings = load_settings(config)
    calls = settings.calls.overridden(subscribers=subscribers, queues=tuple(queue or ()), date_order=date_order)
    try:
        zone = Policy(timezone=timezone or settings.timezone).timezone
    except ValueError:
        raise BadSetup(f"--timezone: {timezone!r} is not a time zone; write one like 'Europe/Berlin'") from None
    translator = read_translator(settings.overridden(nodes=nodes, calls=calls, timezone=zone))
    first = since.replace(tzinfo=UTC).timestamp() if since else 0
    last = until.replace(tzinfo=UTC).timestamp() if until else time.time() + 366 * DAY

    tally = _Tally()
    with TemporaryDirectory() as scratch:
        paths = [_rereadable(path, Path(scratch, f"input-{number}")) for number, path in enumerate(files, 1)]
        events = read_history(paths, translator, first, last, tally.observe)
        while batch := list(islice(events, 10_000)):
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(batch))
            tally.events += len(batch)
            tally.undated += sum(event.time is None for event in batch)
            tally.calls.update(event.node is not None for event in batch if type(event) is Call)
    sys.stdout.flush()
    if tally.calls and not timezone and "timezone" not in settings.model_fields_set:
        say("any time with no offset was read as UTC; see --timezone")
    tally.report()
    if tally.bad and not (tally.events or tally.unmatched or tally.left_out):
        raise Failure("nothing in the input could be used")


def _rereadable(path: Path, copy: Path) -> Path:
    """A file is read once for its format and once for its events, which a pipe does not allow."""
    if str(path) != "-" and not path.is_fifo():
        return path
    with copy.open("wb") as target, sys.stdin.buffer if str(path) == "-" else path.open("rb") as source:
        shutil.copyfileobj(source, target)
    return copy


class _Tally:
    def __init__(self) -> None:
        self.events = self.undated = self.bad = 0
        self.calls: Counter[bool] = Counter()  # by whether they have a node
        self.unmatched: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()

    def observe(self, path: Path, parsed: Parsed) -> None:
        self.left_out.update(parsed.left_out)
        for problem in parsed.problems:
            is_unmatched = problem.reason == "unmatched"
            if is_unmatched:
                self.unmatched[problem.name or ""] += 1
            self.bad += not is_unmatched and problem.reason != "unmeasured"
            if not is_unmatched or self.unmatched[problem.name or ""] == 1:
                say(f"{path}, {problem}")

    def report(self) -> None:
        for what, count in self.left_out.most_common(_LISTED):
            say(f"left out: {count:,} x {what}")
        if self.calls[False]:
            say(f"calls with no node, which count for staffing only: {self.calls[False]:,}; see --subscribers")
        if self.undated:
            say(f"events with no time, which can be published but not replayed: {self.undated:,}")
        counts = {"events": self.events, "matched no node": self.unmatched.total(), "left out": self.left_out.total()}
        say(", ".join(f"{what}: {count:,}" for what, count in (*counts.items(), ("bad", self.bad))))
