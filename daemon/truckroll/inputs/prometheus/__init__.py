"""Reads Prometheus's HTTP API, live and from the past.

`api` fetches samples, `subjects` finds their nodes, `figures` aggregates them by step, `parts` joins those of several
devices, and `lines` writes the events. `reader` runs these stages for one query. `poller` drives the readers for the
daemon, and `history` for `truckroll import`.

A *subject* is what an event is about: a node, with the target and prober of a ping or the far end of a link. A *figure*
is one measured field of an event, such as `online`. A *part* is one device's share of a subject's figure.
"""
