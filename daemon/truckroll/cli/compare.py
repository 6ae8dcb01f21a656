"""`truckroll compare`."""

import gc
import re
from typing import Annotated

import typer

from truckroll.cli.history import ConfigOption, EventFile, EventsArgument, ModelOption, NodesOption, read_setup
from truckroll.errors import BadSetup

_UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "min": 60, "s": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?) *(d|h|min|m|s) *")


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
    config: ConfigOption = None,
    each: Annotated[bool, typer.Option("--list", help="List every truck, with its verdict.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every truck.")] = False,
) -> None:
    """Set truckroll's dispatches on your own history beside those of your `for:` rule. Nothing is sent or stored."""
    rules = {wait: _seconds("--for", wait) for wait in waits or ["15m"]}
    lasting_seconds = _seconds("--lasting", lasting)

    import msgspec

    from truckroll.comparison import report
    from truckroll.comparison.history import History
    from truckroll.engine import Engine
    from truckroll_models.fleet import Model

    setup = read_setup(config, nodes, model)
    policy = setup.settings.policy.model_copy(update={"crews": None})  # the rule waits for no crew either
    engine = Engine(setup.topology, policy, setup.model or Model())
    file, history = EventFile(events, setup), History(engine, rules)
    engine.on_reject = file.on_reject
    gc.freeze()  # the libraries' objects need no further sweeps
    history.read(file)
    file.conclude()

    comparison = report.compare(history, lasting_seconds)
    if as_json:
        print(msgspec.json.encode(comparison).decode())
    else:
        print(*([report.listing(comparison)] if each else []), report.summary(comparison), sep="\n\n")


def _seconds(option: str, text: str) -> float:
    """A duration as Prometheus writes it."""
    if not text or _PART.sub("", text.lower()):
        raise BadSetup(f"{option} {text}: write a duration with its unit, like 15m, 90s or 1h30m")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(text.lower()))
