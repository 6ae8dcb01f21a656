"""Keeps the engine and the store in step, while the daemon runs and when it starts."""
