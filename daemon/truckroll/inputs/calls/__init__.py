"""Calls to the support line, and the nodes that they come from."""
