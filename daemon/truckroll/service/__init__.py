"""The daemon: input, journal, engine, outbox and HTTP, on one event loop. `daemon.Service` is the whole of it."""
