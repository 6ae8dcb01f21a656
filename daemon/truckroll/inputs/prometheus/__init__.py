"""Reads Prometheus's HTTP API, live and from the past.

`api` fetches samples, `places` finds their nodes, `figures` sums them up by step, `parts` joins those of several
devices, and `lines` writes the events. `reader` drives those for one query, and `poller` for the daemon.
"""
