"""Learns a model from a history of events."""

from truckroll.learning.sample import watched_nodes

__all__ = ["watched_nodes"]
