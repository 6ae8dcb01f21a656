"""`truckroll probe`: a prober for networks that have none."""

import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.common import Config, say
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll.inputs.ping.prober import Prober
    from truckroll.inputs.ping.publisher import Publisher


def command(
    config: Config = None,
    nodes: Annotated[Path | None, typer.Option(help="The node table, with a `hosts` column.")] = None,
    internet: Annotated[list[str] | None, typer.Option(help="An Internet server to ping. It repeats.")] = None,
    count: Annotated[int | None, typer.Option(min=1, max=100, help="Pings to each host in a round.")] = None,
    every: Annotated[float | None, typer.Option(min=1, max=3600, help="Seconds from round to round.")] = None,
    name: Annotated[str | None, typer.Option(help="Tells this prober from others; by default, the host name.")] = None,
    topic: Annotated[str, typer.Option(help="Where to publish.")] = "truckroll/events/probe",
    once: Annotated[bool, typer.Option("--once", help="Stop after one round.")] = False,
    only_print: Annotated[bool, typer.Option("--print", help="Print the events, and publish nothing.")] = False,
) -> None:
    """Ping the node table's hosts with fping, and publish the results."""
    import asyncio

    from pydantic import SecretStr

    from truckroll.inputs.ping.prober import Prober
    from truckroll.inputs.ping.publisher import Publisher
    from truckroll.inputs.tables.nodes import read_nodes
    from truckroll.settings.daemon import load_settings

    settings = load_settings(config)
    if (table := nodes or settings.nodes) is None:
        raise BadSetup("name the node table, with --nodes or in the settings")
    if not topic or {"#", "+"} & set(topic):
        raise BadSetup(f"--topic: {topic!r} cannot be published to")
    ping = settings.ping.overridden(internet=tuple(internet or ()), count=count, every_seconds=every)
    prober = Prober(read_nodes(table, settings.columns), ping, name or socket.gethostname())
    mqtt, broker = settings.mqtt, settings.broker
    if mqtt.url is None:  # the daemon's embedded broker
        mqtt = mqtt.overridden(url=SecretStr(f"mqtt://{broker.listen}"))
        mqtt = mqtt.overridden(username=broker.username, password=broker.password) if broker.password else mqtt
    publisher = None if only_print else Publisher(mqtt, topic)
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(_probe(prober, publisher, None if once else ping.every_seconds))


async def _probe(prober: "Prober", publisher: "Publisher | None", every: float | None) -> None:
    import asyncio
    import signal

    import msgspec

    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    reported: set[str] = set()
    while True:
        started = time.monotonic()
        parsed = await prober.round()
        problems = {problem.message for problem in parsed.problems}
        try:
            if publisher:
                await publisher.publish(parsed.events)
            else:
                print(msgspec.json.Encoder().encode_lines(parsed.events).decode(), end="", flush=True)
        except Failure as failure:
            if every is None:
                raise
            problems.add(f"{failure}; results are kept until it is back")
        for problem in sorted(problems - reported):
            say(problem)
        reported = problems
        if every is None and not parsed.events:
            raise Failure("no host could be measured")
        if every is None:
            return
        await asyncio.sleep(started + every - time.monotonic())
