"""Decides what time it is, and whether the daemon is catching up on a backlog."""
