"""What the commands that read a file of events have in common."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.common import say
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll.engine import Engine
    from truckroll.events import Event
    from truckroll.service.setup import Setup

EventsArgument = Annotated[
    Path, typer.Argument(help="JSON Lines in time order; - is standard input.", show_default=False)
]
NodesOption = Annotated[
    Path | None, typer.Option(help="The node table. Without one, nodes are learned from the events.")
]
ModelOption = Annotated[Path | None, typer.Option(help="A model file from `train`.")]

_SHOWN_OF_A_KIND = 20
_REJECTIONS = {
    "duplicate": "it repeats an earlier one",
    "late": "it is too far behind the events before it; is the file in time order?",
    "future": "it is far ahead of the events around it",
    "no_time": "it has no time, and nor has any event before it",
    "bad_time": "it has a time before 1990 or after 2200",
    "unknown_node": "the node table has no such node",
    "too_many_nodes": "`max_learned_nodes` has been reached",
}


def read_setup(config: Path | None, nodes: Path | None, model: Path | None, with_model: bool = True) -> "Setup":
    """The files that are given overrule those in the settings."""
    from truckroll.service.setup import Setup
    from truckroll.settings.daemon import load_settings

    settings = load_settings(config).overridden(nodes=nodes, model=model)
    return Setup.read(settings if with_model else settings.model_copy(update={"model": None}))


class EventFile:
    """Streams a file, and reports on standard error what it, or the engine, could not use."""

    def __init__(self, path: Path, setup: "Setup") -> None:
        self._path, self._setup = path, setup
        self.name = "standard input" if str(path) == "-" else str(path)
        self.read = 0
        self.skipped: Counter[str] = Counter()

    def new_engine(self, forecasts: bool = False) -> "Engine":
        """An engine whose rejected events are reported here."""
        engine = self._setup.new_engine(forecasts)
        engine.on_reject = self.on_reject
        gc.freeze()  # so that the garbage collector stops sweeping the libraries' objects
        return engine

    def __iter__(self) -> Iterator[list["Event"]]:
        from truckroll.inputs.native.payload import read_events
        from truckroll.service.warmup import compiling_on_two_cores

        try:
            opened = nullcontext(sys.stdin.buffer) if str(self._path) == "-" else self._path.open("rb")
        except OSError as error:
            raise BadSetup(f"{self.name}: {error.strerror}") from None
        with opened as file, compiling_on_two_cores():
            for parsed in read_events(file):
                self._setup.translator.resolve(parsed)
                for problem in parsed.problems:
                    self.skipped["bad"] += 1
                    say(f"{self.name}, {problem}")
                self.read += len(parsed.events)
                yield parsed.events

    def on_reject(self, event: "Event", reason: str) -> None:
        self.skipped[reason] += 1
        if self.skipped[reason] <= _SHOWN_OF_A_KIND and reason != "duplicate":
            node = f" for {node!r}" if (node := getattr(event, "node", None)) else ""
            what = f"the {type(event).__name__.lower()}{node}{f' at {event.time}' if event.time else ''}"
            say(f"{self.name}: skipped {what}: {_REJECTIONS.get(reason, reason.replace('_', ' '))}")

    def conclude(self) -> None:
        """Sums up what was skipped. Raises Failure if that was everything."""
        used = self.read + self.skipped["bad"] - self.skipped.total()
        if self.skipped.total():
            reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in self.skipped.items())
            say(f"{self.name}: used {used:,} events and skipped {self.skipped.total():,} ({reasons})")
        if not used:
            raise Failure(f"{self.name} has no usable event")
