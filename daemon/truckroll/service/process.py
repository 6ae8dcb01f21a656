"""The service as a process of its own: it handles signals, and reports to systemd."""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import suppress

from truckroll.service.control import systemd
from truckroll.service.daemon import Service
from truckroll.settings.daemon import Settings


async def serve(settings: Settings, read_settings: Callable[[], Settings]) -> None:
    """Runs until SIGTERM or SIGINT. SIGHUP reloads."""
    service, hangup = Service(settings), asyncio.Event()
    loop, main = asyncio.get_running_loop(), asyncio.current_task()
    assert main is not None

    def stop() -> None:
        if not main.cancelling():
            systemd.notify(STOPPING=1)
            main.cancel()

    for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup.set)):
        loop.add_signal_handler(number, handler)
    heartbeat = asyncio.create_task(_heartbeat(service))
    with suppress(asyncio.CancelledError):
        async with service:
            gc.freeze()
            service.tasks.spawn("reloads", _reloads(service, hangup, read_settings))
            systemd.notify(READY=1)  # even with the broker away, or systemd would kill a daemon that only has to wait
            await service.run_forever()
    heartbeat.cancel()


async def _reloads(service: Service, hangup: asyncio.Event, read_settings: Callable[[], Settings]) -> None:
    while await hangup.wait():
        hangup.clear()
        systemd.notify_reloading()
        await service.reload(read_settings)
        systemd.notify(READY=1)


async def _heartbeat(service: Service) -> None:
    while True:
        status = service.obstacles() or ["the last reload failed" if service.reload_error else "ready"]
        more_time = {} if service.running else {"EXTEND_TIMEOUT_USEC": 30_000_000}  # a first start compiles
        systemd.notify(WATCHDOG=1, STATUS="; ".join(status), **more_time)
        await asyncio.sleep(systemd.heartbeat_seconds())
