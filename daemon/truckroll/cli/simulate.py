"""`truckroll simulate`."""

import shutil
import sys
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from truckroll.cli.common import say
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll.settings.daemon import MqttSettings
    from truckroll.simulation.network import Climate, SimulatedNetwork

_MAX_PINGS = 2_000_000_000  # each takes a byte of memory
_ACCESS_BYTES = 10  # with its counts and its level
_ACCESS_READINGS = 2.2  # for each node and minute: a ping, a count, and a level every five minutes

ClimateName = Literal["fibre", "wireless", "cable", "pon", "wisp", "mixed"]


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path("simulated-isp"),
    climate: Annotated[
        ClimateName, typer.Option(help="The kind of ISP. pon, wisp and mixed also report counts, levels and mains.")
    ] = "fibre",
    rings: Annotated[
        bool, typer.Option("--rings", help="Link the hubs in pairs, and cut a span now and then.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same ISP and faults.")] = 1,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Of history, and again of events.")] = 3,
    regions: Annotated[int, typer.Option(min=1)] = 2,
    hubs: Annotated[int, typer.Option(min=1, help="In each region.")] = 5,
    areas: Annotated[int, typer.Option(min=1, help="On each hub.")] = 15,
    publish: Annotated[
        str | None, typer.Option(metavar="URL", help="Send the events to this broker, as in mqtt://127.0.0.1:1883.")
    ] = None,
    speed: Annotated[float, typer.Option(min=0, help="With --publish: times real time, or 0 for no pauses.")] = 1,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the files in DIR.")] = False,
) -> None:
    """Write a simulated ISP with known faults as files, or publish its events over MQTT from now on."""
    from truckroll.simulation import files
    from truckroll.simulation.facts import DAY
    from truckroll.simulation.network import ACCESS_CLIMATES, CLIMATES, build_network
    from truckroll.topology import MAX_NODES

    chosen = replace(
        (CLIMATES | ACCESS_CLIMATES)[climate], regions=regions, hubs_per_region=hubs, areas_per_hub=areas, rings=rings
    )
    pings = 0 if publish else 2 * chosen.nodes * days * DAY
    if chosen.nodes > MAX_NODES:
        raise BadSetup(f"that makes {chosen.nodes:,} nodes, and the limit is {MAX_NODES:,}")
    if pings > (limit := _MAX_PINGS // (_ACCESS_BYTES if chosen.access else 1)):
        raise BadSetup(f"that makes {pings:,} pings, and the limit is {limit:,}; lower --days, or use --publish")
    if rings and hubs < 2:
        raise BadSetup("--rings needs --hubs 2 or more")
    broker = _broker(publish) if publish else None
    network = build_network(chosen, seed)
    setup = {name: text.encode() for name, text in files.setup_files(network).items()}
    try:
        for file in (out / name for name in (*setup, *(() if publish else (files.HISTORY, files.EVENTS, files.TRUTH)))):
            if file.exists() and not force and not (file.name in setup and file.read_bytes() == setup[file.name]):
                raise BadSetup(f"{file} exists; choose another --out, or overwrite it with --force")
        out.mkdir(parents=True, exist_ok=True)
        if (size := pings * (_ACCESS_READINGS if chosen.access else 1) * files.BYTES_PER_READING) > shutil.disk_usage(
            out
        ).free:
            raise Failure(f"{out}: the files would take {size / 1e9:,.1f} GB, which is more than is free")
        if broker:
            files.write_setup(out, network)
        else:
            _write(out, network, chosen, seed, days)
    except OSError as error:
        raise Failure(f"{error.filename or out}: {error.strerror}") from None
    if broker:
        say(f"Publishing {chosen.nodes:,} nodes; their table is {out / files.NODES}.")
        if speed != 1:
            say('At this speed the daemon needs the setting clock = "events".')
        _publish(broker, network, chosen, seed, days, speed)


def _broker(url: str) -> "MqttSettings":
    from pydantic import SecretStr, ValidationError

    from truckroll.settings.daemon import MqttSettings

    try:
        return MqttSettings(url=SecretStr(url))
    except ValidationError:
        raise BadSetup("--publish needs an address like mqtt://127.0.0.1:1883 or mqtts://user:password@host") from None


def _write(out: Path, network: "SimulatedNetwork", climate: "Climate", seed: int, days: int) -> None:
    from rich.console import Console
    from rich.progress import track

    from truckroll.simulation.files import CREWS, EVENTS, HISTORY, NODES, write_files

    quiet, console = not sys.stderr.isatty(), Console(stderr=True)
    _, events = write_files(
        out,
        network,
        climate,
        seed,
        days,
        lambda each, name: track(each, name, console=console, transient=True, disable=quiet),
    )
    nodes, model = f"--nodes {out / NODES}", out / "model.json"
    damages = events.world.damages
    faults = f"{len(damages):,} damages (broken branches: {sum(damage.mode == 'silent' for damage in damages):,})"
    cuts = f" and {len(events.world.span_cuts):,} cuts in rings" if climate.rings else ""
    say(
        f"Wrote {climate.nodes:,} nodes to {out}. Its events hold {faults}{cuts}. Next:\n"
        f"  truckroll train {out / HISTORY} {nodes} --out {model}\n"
        f"  truckroll compare {out / EVENTS} {nodes} --model {model}\n"
        f"  truckroll replay {out / EVENTS} --config {out / CREWS} --model {model}"
    )


def _publish(
    broker: "MqttSettings", network: "SimulatedNetwork", climate: "Climate", seed: int, days: int, speed: float
) -> None:
    import asyncio

    from truckroll.inputs.mqtt.link import login_of
    from truckroll.simulation import live
    from truckroll.simulation.facts import DAY

    async def run() -> int:
        now = datetime.now(UTC)
        played = islice(live.minutes(network, climate, seed, now), days * DAY)
        async with live.connected_to(login_of(broker)) as client:
            return await live.publish_paced(client, played, now, speed)

    say(f"Published {asyncio.run(run()):,} events.")
