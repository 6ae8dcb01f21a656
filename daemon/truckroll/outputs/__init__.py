"""Decisions on their way out: a durable outbox, and a channel for each kind of receiver."""
