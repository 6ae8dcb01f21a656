"""`truckroll replay`: the engine on a file."""

import gc
import sys
from typing import Annotated

import typer

from truckroll.cli.history import ConfigOption, EventFile, EventsArgument, ModelOption, NodesOption, read_setup


def command(
    events: EventsArgument,
    nodes: NodesOption = None,
    model: ModelOption = None,
    config: ConfigOption = None,
    forecasts: Annotated[bool, typer.Option("--forecasts", help="Add a call forecast each half hour.")] = False,
) -> None:
    """Print the decisions that a file of events leads to. Nothing is sent or stored."""
    import msgspec

    from truckroll.engine import Engine
    from truckroll_models.fleet import Model

    setup = read_setup(config, nodes, model)
    engine = Engine(setup.topology, setup.settings.policy, setup.model or Model(), forecasts)
    file, encoder = EventFile(events, setup), msgspec.json.Encoder()
    engine.on_reject = file.on_reject
    gc.freeze()  # the libraries' objects need no further sweeps
    for batch in file:
        if decisions := engine.feed(batch):
            sys.stdout.buffer.write(encoder.encode_lines(decisions))
            sys.stdout.buffer.flush()
    sys.stdout.buffer.write(encoder.encode_lines(engine.finish()))
    file.conclude()
