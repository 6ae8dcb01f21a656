"""`truckroll notify-test`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from truckroll.cli.common import Config
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll.settings.daemon import MqttSettings

Kind = Literal["notice", "staffing", "dispatch"]


def command(
    config: Config = None,
    receiver: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this receiver, or `mqtt` for the broker. Repeats.")
    ] = None,
    kind: Annotated[
        Kind | None, typer.Option(help="By default, the most harmless kind that each receiver takes.")
    ] = None,
) -> None:
    """Send a decision marked TEST to each receiver, and report the answers."""
    import asyncio

    from truckroll.outputs.channels import open_channels
    from truckroll.outputs.notify_test import send_test
    from truckroll.settings.daemon import load_settings
    from truckroll.settings.receivers import MQTT

    settings = load_settings(config)
    wants_mqtt = MQTT in (receiver or ())
    if wants_mqtt and settings.mqtt.url is None:
        raise BadSetup("--receiver mqtt needs mqtt.url in the settings")
    channels = open_channels(settings, publish=partial(_publish, settings.mqtt) if wants_mqtt else None)
    if not channels:
        raise BadSetup("the settings name no receiver; add [[webhooks]], [[alertmanagers]] or [[slack]]")
    names = [channel.name for channel in channels]
    if unknown := [name for name in receiver or () if name not in names]:
        raise BadSetup(f"there is no receiver {unknown[0]!r}; there are: {', '.join(names)}")
    channels = [
        channel
        for channel in channels
        if channel.name in (receiver or names) and (kind is None or channel.kinds is None or kind in channel.kinds)
    ]
    if not channels:
        raise BadSetup(f"no chosen receiver takes the kind {kind}")

    answers = asyncio.run(send_test(channels, kind))
    width = max(len(channel.name) for channel in channels)
    for channel, answer in zip(channels, answers, strict=True):
        verdict = "ok" if answer.delivered else "FAILED"
        print(f"{channel.name:{width}}  {verdict:6}  {answer.seconds * 1000:5.0f} ms  {answer.text}")
    if failed := sum(not answer.delivered for answer in answers):
        raise Failure(f"{failed} of {len(answers)} receivers did not take the test")


async def _publish(settings: "MqttSettings", kind: str, payload: bytes) -> None:
    from truckroll.inputs.mqtt.link import publisher

    async with publisher(settings) as client:
        await client.deliver(f"{settings.decisions_topic}/{kind}", payload)
