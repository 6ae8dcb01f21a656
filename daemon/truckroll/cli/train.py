"""`truckroll train`: a model file from a history."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.common import Config
from truckroll.cli.history import EventFile, EventsArgument, NodesOption, read_setup
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll.events import Event


def command(
    events: EventsArgument,
    out: Annotated[Path, typer.Option(help="The model file to write.", show_default=False)],
    nodes: NodesOption = None,
    config: Config = None,
) -> None:
    """Learn a network's risks, durations and call rhythm from its history."""
    from rich.console import Console
    from rich.progress import Progress

    from truckroll.learning.training import STAGES, train
    from truckroll_models.fleet import Model

    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise BadSetup(f"{out}: cannot write a file there")
    setup = read_setup(config, nodes, None, with_model=False)
    inputs = (events, config, setup.settings.nodes, setup.settings.calls.subscribers)
    if out.resolve() in {path.resolve() for path in inputs if path}:
        raise BadSetup(f"{out} is one of the inputs")
    file, console = EventFile(events, setup), Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with Progress(console=console) as bars:
        reading, learning = bars.add_task("Reading", total=None), bars.add_task("Learning", total=STAGES)

        def batches() -> Iterator[list["Event"]]:
            for batch in file:
                bars.update(reading, description=f"Read {file.read:,} events")
                yield batch
            bars.update(reading, total=1, completed=1)

        policy = setup.settings.policy
        found = train(batches(), setup.topology, policy, Model(), lambda: bars.advance(learning), file.on_reject)
    file.conclude()
    try:
        out.write_bytes(found.model.to_json())
    except OSError as error:
        raise Failure(f"{out}: {error.strerror}") from None
    if not math.isnan(found.score):
        scores = f"log-likelihood a day {found.score:,.1f} against {found.current_score:,.1f}"
        console.print(f"On the held-out last days: {scores} for the defaults.")
    console.print(f"Wrote {out}.")
    print(*found.changes, found.verdict, sep="\n")
