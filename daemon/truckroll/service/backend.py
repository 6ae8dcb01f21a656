"""The service as the web sees it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from truckroll.engine.view import View
from truckroll.inputs.common.parsed import Parsed
from truckroll.settings.daemon import Settings
from truckroll.store import Store, visit
from truckroll.store.audit import AuditLog
from truckroll.store.decisions import DecisionLog
from truckroll.store.jobs import JobLog
from truckroll.store.outages import OutageLog
from truckroll.web.backend import Unmatched, Vitals

if TYPE_CHECKING:
    from truckroll.service.daemon import Service

T = TypeVar("T")


class ServiceBackend:
    def __init__(self, service: "Service") -> None:
        self._service, self._readers = service, asyncio.Semaphore(2)

    @property
    def settings(self) -> Settings:
        return self._service.settings

    @property
    def running(self) -> bool:
        return self._service.running

    @property
    def decisions(self) -> DecisionLog:
        return self._service.store.decisions

    @property
    def outages(self) -> OutageLog:
        return self._service.store.outages

    @property
    def jobs(self) -> JobLog:
        return self._service.store.jobs

    @property
    def audit(self) -> AuditLog:
        return self._service.store.audit

    async def read(self, reading: Callable[[Store], T]) -> T:
        def run() -> T:
            with visit(self.settings.location, "reader") as store:
                return reading(store)

        async with self._readers:
            return await asyncio.to_thread(run)

    def obstacles(self) -> list[str]:
        return self._service.obstacles()

    def absence(self) -> str:
        return self._service.absence()

    def view(self) -> View:
        return View(self._service.engine)

    def now(self) -> float:
        by_events = self.settings.clock == "events"
        return (self._service.engine.now if by_events else None) or self._service.clock.now()

    def translate(self, payload: bytes) -> Parsed:
        return self._service.setup.translator.translate(payload)

    async def submit(self, parsed: Parsed, source: str) -> Counter[str]:
        return await self._service.submit(parsed, source)

    def vitals(self) -> Vitals:
        service = self._service
        intake, link, now = service.intake, service.link, service.intake.now()
        return Vitals(
            now=service.clock.now(),
            clock_jump=service.clock.jump,
            catching_up=service.timekeeper.holding,
            reload_error=service.reload_error,
            broker=str(link.address),
            broker_error=link.error,
            broker_connections=link.connections,
            store_error=service.recorder.error,
            store_bytes=service.store.size(),
            feeds=intake.feeds,
            receivers=service.outbox.health(),
            refused=intake.refusals.counts,
            unmatched=[
                Unmatched(each.name, each.count, each.last_seen)
                for each in intake.refusals.unmatched.values()
                if not each.is_mended(now)
            ],
            refusals=intake.refusals.latest,
            decisions_made=service.announce.made,
            model=service.model,
            training_now=service.retraining.pid is not None,
            last_training=service.store.models.last_training(),
            timings=intake.commit_seconds.collect(),
        )
