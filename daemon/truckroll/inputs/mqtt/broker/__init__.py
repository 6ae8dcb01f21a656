"""The embedded broker, which speaks MQTT 3.1.1."""

from truckroll.inputs.mqtt.broker.server import EmbeddedBroker

__all__ = ["EmbeddedBroker"]
