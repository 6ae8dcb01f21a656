"""`truckroll replay`: the engine on a file."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.common import Config
from truckroll.cli.history import EventFile, EventsArgument, ModelOption, NodesOption, read_setup

if TYPE_CHECKING:
    from collections.abc import Sequence

    from truckroll.decisions import Forecast, Outage


def command(
    events: EventsArgument,
    nodes: NodesOption = None,
    model: ModelOption = None,
    config: Config = None,
    forecasts: Annotated[bool, typer.Option("--forecasts", help="Add a call forecast each half hour.")] = False,
    outages: Annotated[bool, typer.Option("--outages", help="Add a record of each outage, at the end.")] = False,
    text: Annotated[bool, typer.Option("--text", help="Print lines for people, in place of JSON.")] = False,
) -> None:
    """Print the decisions that a file of events leads to. Nothing is sent or stored."""
    import msgspec

    from truckroll.decisions import Decision
    from truckroll.outputs.lines import line

    file = EventFile(events, read_setup(config, nodes, model))
    engine, encoder, records = file.new_engine(forecasts), msgspec.json.Encoder(), dict[str, "Outage"]()

    still_open = dict[str, Decision]()

    def in_words(item: "Decision | Forecast | Outage") -> bytes:
        before = still_open.pop(getattr(item, "id", ""), None)
        if isinstance(item, Decision) and item.status != "resolved":
            still_open[item.id] = item
        return f"{line(item, engine.network.zone, before)}\n".encode()

    def write(items: "Sequence[Decision | Forecast | Outage]") -> None:
        sys.stdout.buffer.write(b"".join(map(in_words, items)) if text else encoder.encode_lines(items))
        sys.stdout.buffer.flush()

    for batch in file:
        write(engine.feed(batch))
        records |= {record.id: record for record in engine.take_outages() if outages}
    write(engine.finish())
    records |= {record.id: record for record in engine.take_outages(and_open=True) if outages}
    write(sorted((record for record in records.values() if not record.withdrawn), key=lambda record: record.start))
    file.conclude()
