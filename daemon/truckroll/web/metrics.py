"""Prometheus metrics, read from the service at each scrape. No label holds a node's name."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import get_args

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from truckroll.decisions import Decision, Status
from truckroll.engine.view import View
from truckroll.events import Event
from truckroll.inputs.common.parsed import Reason
from truckroll.store.models import TrainingResult
from truckroll.web.backend import Backend, Vitals

_TYPES = [kind.__name__.lower() for kind in get_args(Event)]
_KINDS = [kind.__name__.lower() for kind in get_args(Decision)]
_REASONS = [*get_args(Reason), "duplicate", "late", "future", "unknown_node", "retained"]


class ServiceMetrics(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        yield from self._process.collect()
        yield _gauge("ready", "1 if /readyz answers 200.", not self._backend.obstacles())
        yield _gauge("leader", "1 while it runs the engine, and 0 while it starts or stands by.", self._backend.running)
        if self._backend.running:
            view, vitals = self._backend.view(), self._backend.vitals()
            yield from chain(_events(view, vitals), _decisions(view, vitals), _daemon(view, vitals))
            yield from chain(_receivers(vitals), _model(vitals))


def _events(view: View, vitals: Vitals) -> Iterator[Metric]:
    rejected = view.rejected + vitals.refused
    yield _counter("events", "Events ever committed, without repeats.", "type", _with_zeros(_TYPES, view.accepted))
    yield _counter("events_rejected", "Input that did not count.", "reason", _with_zeros(_REASONS, rejected))
    yield from vitals.timings
    yield _gauge("unmatched_names", "Recent names that no node has.", len(vitals.unmatched))
    working = {name: error is None for name, error in vitals.feeds.items()}
    yield _gauges("feed_up", "1 if the feed last reported success.", "feed", working)


def _decisions(view: View, vitals: Vitals) -> Iterator[Metric]:
    made = CounterMetricFamily("truckroll_decisions", "Decisions made since the start.", labels=["kind", "status"])
    for kind in _KINDS:
        for status in get_args(Status):
            made.add_metric([kind, status], vitals.decisions_made[kind, status])
    yield made
    still_open = Counter(decision.kind for decision in view.open_decisions())
    yield _gauges("open_decisions", "Decisions that are open.", "kind", _with_zeros(_KINDS, still_open))


def _daemon(view: View, vitals: Vitals) -> Iterator[Metric]:
    yield _gauge("nodes", "Nodes in the model.", len(view.topology))
    yield _gauge("engine_timestamp_seconds", "The engine's clock, which is event time.", view.now)
    lag = None if view.now is None else vitals.now - view.now
    yield _gauge("engine_lag_seconds", "How far the engine is behind the time of day.", lag)
    yield _gauge("catching_up", "1 while new decisions are held for a backlog.", vitals.catching_up)
    yield _gauge("clock_jump_seconds", "A jump of the wall clock that is being ignored.", vitals.clock_jump)
    yield _gauge("mqtt_connected", "1 while subscribed at the broker.", vitals.broker_error is None)
    yield CounterMetricFamily("truckroll_mqtt_connections", "Connections to the broker.", vitals.broker_connections)
    yield _gauge("store_writable", "0 while the disk refuses commits.", vitals.store_error is None)
    yield _gauge("store_bytes", "Size of the database on disk.", vitals.store_bytes)
    yield _gauge("last_reload_successful", "0 if the last reload was refused.", vitals.reload_error is None)


def _receivers(vitals: Vitals) -> Iterator[Metric]:
    health = vitals.receivers
    for build, name, meaning, field in (
        (_gauges, "outbox_waiting", "Messages that wait for a receiver.", "waiting"),
        (_gauges, "outbox_oldest_timestamp_seconds", "When the oldest of them was queued.", "waiting_since"),
        (_counter, "deliveries", "Messages that a receiver has taken.", "delivered"),
        (_counter, "delivery_failures", "Attempts that failed.", "failed_attempts"),
        (_counter, "deliveries_given_up", "Messages that will never be delivered.", "given_up"),
    ):
        yield build(name, meaning, "receiver", {each.name: getattr(each, field) for each in health})
    working = {each.name: each.error is None for each in health}
    yield _gauges("receiver_up", "0 if the last attempt failed.", "receiver", working)


def _model(vitals: Vitals) -> Iterator[Metric]:
    model, last = vitals.model, vitals.last_training
    yield _gauge("model_version", "The version in use.", model.version)
    yield _gauge("model_age_seconds", "Time since that version was made.", vitals.now - model.created)
    yield _gauge("model_score", "Its score on held-out history. Higher is better.", model.score)
    yield _gauge("training_running", "1 while a trainer runs.", vitals.training_now)
    results = {result: last is not None and last.result == result for result in get_args(TrainingResult)}
    yield _gauges("training_last_result", "1 for how the last training ended.", "result", results)
    yield _gauge("training_last_timestamp_seconds", "When it ended.", last.finished if last else None)
    yield _gauge("training_last_duration_seconds", "How long it took.", last.seconds if last else None)


def _with_zeros(keys: list[str], counts: Mapping[str, int]) -> dict[str, int]:
    """`increase()` misses a series' first count unless the series was there before."""
    return {**dict.fromkeys(keys, 0), **counts}


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"truckroll_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    return _filled(GaugeMetricFamily(f"truckroll_{name}", meaning, labels=[label]), values)


def _counter(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    return _filled(CounterMetricFamily(f"truckroll_{name}", meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float | None]) -> Metric:
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family
