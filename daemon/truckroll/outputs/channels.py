"""From the settings to channels."""

from collections.abc import Callable
from datetime import UTC, tzinfo

from truckroll.errors import BadSetup
from truckroll.outputs.alertmanager import AlertmanagerChannel
from truckroll.outputs.channel import Channel
from truckroll.outputs.mqtt import MqttChannel, Publish
from truckroll.outputs.slack import SlackChannel
from truckroll.outputs.webhook import WebhookChannel
from truckroll.settings.receivers import ReceiverSettings
from truckroll.topology import Topology

_CHANNELS: dict[str, Callable[..., Channel]] = {
    "webhook": WebhookChannel,
    "alertmanager": AlertmanagerChannel,
    "slack": SlackChannel,
}


def open_channels(
    settings: ReceiverSettings, topology: Topology | None = None, publish: Publish | None = None, zone: tzinfo = UTC
) -> list[Channel]:
    """Checks each receiver's secrets and, given a topology, its regions. Raises BadSetup.

    Nothing is connected until the first message, so this also serves to check the settings.
    """
    channels: dict[str, Channel] = {}
    for name, receiver in settings.named_receivers():
        channel = _CHANNELS[receiver.kind](name, receiver, zone)
        if (twin := channels.setdefault(channel.queue, channel)) is not channel:
            raise BadSetup(f"receivers {twin.name} and {name} have the same URL; remove one, or give it a `name`")
        if topology is not None:
            _check_regions(channel, topology)
    return [*channels.values(), *([MqttChannel(publish)] if publish else [])]


def _check_regions(channel: Channel, topology: Topology) -> None:
    """A misspelt region would keep every dispatch from the receiver, and nobody would know."""
    for region in channel.regions or ():
        if region not in topology.index or not topology.is_region[topology.index[region]]:
            raise BadSetup(f"receiver {channel.name}: {region!r} is not a region of the node table")
