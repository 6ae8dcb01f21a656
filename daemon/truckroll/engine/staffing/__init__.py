"""How many calls are coming, and how many agents they need."""

from truckroll.engine.staffing.desk import CallDesk, Outlook, outlook, shard_forecast

__all__ = ["CallDesk", "Outlook", "outlook", "shard_forecast"]
