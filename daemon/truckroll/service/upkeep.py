"""What the daemon does by the clock. Each chore is skipped while the disk is full, and comes round again."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from truckroll.service.faults import Faults
from truckroll.settings.receivers import MQTT
from truckroll.store import Unavailable

if TYPE_CHECKING:
    from truckroll.service.daemon import Service


_BEAT_SECONDS, _CHORE_SECONDS = 0.1, 1.0


async def keep_time(service: "Service") -> None:
    """Ticks, the clock's notice, the release of held decisions, and snapshots."""
    recorder, notices = service.recorder, Faults("clock", service.recorder, service.intake)
    while True:
        with suppress(Unavailable):
            if service.link.error is None:  # a broker that is away may be queueing events
                service.timekeeper.tick()
            notices.tell({"of this machine": service.clock.fault() if service.settings.clock == "wall" else None})
            service.resumption.follow_up()
            recorder.release()
            if recorder.snapshot_due:
                recorder.snapshot()
        await asyncio.sleep(_BEAT_SECONDS)


async def watch_receivers(service: "Service") -> None:
    notices = Faults("receiver", service.recorder, service.intake)
    while True:
        await asyncio.sleep(_BEAT_SECONDS)
        causes = dict.fromkeys(notices.told) | service.outbox.troubles()
        if service.link.error:  # that has a notice of its own
            causes.pop(MQTT, None)
        with suppress(Unavailable):
            notices.tell(causes)


async def keep_house(service: "Service") -> None:
    while True:
        await asyncio.sleep(_CHORE_SECONDS)
        with suppress(Unavailable):
            service.recorder.tidy(service.settings.retention)
            service.configurer.follow_chosen_model(service.setup)


async def keep_learning(service: "Service") -> None:
    while True:
        await asyncio.sleep(_CHORE_SECONDS)
        if service.retraining.due(service.settings.training) and not service.timekeeper.holding:
            await service.retraining.train(service.settings.training, service.model.version)
