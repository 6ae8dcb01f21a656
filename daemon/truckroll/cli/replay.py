"""`truckroll replay`: the engine on a file."""

import gc
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.history import ConfigOption, EventFile, EventsArgument, ModelOption, NodesOption, read_setup

if TYPE_CHECKING:
    from collections.abc import Sequence

    from truckroll.decisions import Decision, Forecast, Outage


def command(
    events: EventsArgument,
    nodes: NodesOption = None,
    model: ModelOption = None,
    config: ConfigOption = None,
    forecasts: Annotated[bool, typer.Option("--forecasts", help="Add a call forecast each half hour.")] = False,
    outages: Annotated[bool, typer.Option("--outages", help="Add a record of each outage, at the end.")] = False,
    text: Annotated[bool, typer.Option("--text", help="Print lines for people, in place of JSON.")] = False,
) -> None:
    """Print the decisions that a file of events leads to. Nothing is sent or stored."""
    import msgspec

    from truckroll.engine import Engine
    from truckroll.outputs.lines import line
    from truckroll_models.fleet import Model

    setup = read_setup(config, nodes, model)
    engine = Engine(setup.topology, setup.settings.policy, setup.model or Model(), forecasts)
    file, encoder, records = EventFile(events, setup), msgspec.json.Encoder(), dict[str, "Outage"]()

    def write(items: "Sequence[Decision | Forecast | Outage]") -> None:
        lines = (
            "".join(line(item, engine.network.zone) + "\n" for item in items).encode()
            if text
            else encoder.encode_lines(items)
        )
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()

    engine.on_reject = file.on_reject
    gc.freeze()  # the libraries' objects need no further sweeps
    for batch in file:
        write(engine.feed(batch))
        records |= {record.id: record for record in engine.take_outages() if outages}
    write(engine.finish())
    records |= {record.id: record for record in engine.take_outages(and_open=True) if outages}
    write(sorted((record for record in records.values() if not record.withdrawn), key=lambda record: record.start))
    file.conclude()
