"""`truckroll compare`."""

from typing import Annotated

import typer

from truckroll.cli.common import Config, read_duration
from truckroll.cli.history import EventFile, EventsArgument, ModelOption, NodesOption, read_setup


def command(
    events: EventsArgument,
    nodes: NodesOption = None,
    waits: Annotated[
        list[str] | None,
        typer.Option("--for", metavar="DURATION", help="Your rule's wait on a dark node. Repeats.", show_default="15m"),
    ] = None,
    lasting: Annotated[
        str, typer.Option(metavar="DURATION", help="Without an outcome, a shorter outage cleared by itself.")
    ] = "2h",
    model: ModelOption = None,
    config: Config = None,
    each: Annotated[bool, typer.Option("--list", help="List every truck, with its verdict.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every truck.")] = False,
) -> None:
    """Set truckroll's dispatches on your own history beside those of your `for:` rule. Nothing is sent or stored."""
    rules = {wait: read_duration("--for", wait) for wait in waits or ["15m"]}
    lasting_seconds = read_duration("--lasting", lasting)

    import msgspec

    from truckroll.comparison import report
    from truckroll.comparison.history import History

    setup = read_setup(config, nodes, model)
    settings = setup.settings.model_copy(update={"crews": None})  # the rule waits for no crew either
    file = EventFile(events, setup._replace(settings=settings))
    history = History(file.new_engine(), rules)
    history.read(file)
    file.conclude()

    comparison = report.compare(history, lasting_seconds)
    if as_json:
        print(msgspec.json.encode(comparison).decode())
    else:
        if each:
            print(report.listing(comparison, history.engine.network.zone), end="\n\n")
        print(report.summary(comparison))
