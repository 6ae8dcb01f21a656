"""The daemon: input, journal, engine, outbox and HTTP, on one event loop."""

from truckroll.service.clock import Clock
from truckroll.service.daemon import Service
from truckroll.store import Unavailable

__all__ = ["Clock", "Service", "Unavailable"]
