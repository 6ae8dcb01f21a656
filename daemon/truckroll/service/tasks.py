"""The daemon's running parts. If one fails, all stop."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import structlog

from truckroll.errors import Failure
from truckroll.store import Unavailable

log = structlog.get_logger()

T = TypeVar("T")


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """A thread cannot be cancelled, so a cancellation waits for it. Otherwise its database would close under it."""
    thread = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(thread)
    except asyncio.CancelledError:
        await asyncio.gather(thread, return_exceptions=True)
        raise


class Tasks:
    def __init__(self, is_deposed: Callable[[], bool]) -> None:
        """While `is_deposed()`, a task that fails for want of the database is no failure: the daemon stands by."""
        self._is_deposed = is_deposed
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._failed = asyncio.Event()
        self._closed = False
        self.failure: BaseException | None = None

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        """Does nothing once the daemon is stopping, since nothing would end the task."""
        if self._closed or self.failure:
            work.close()
            return
        self._tasks[name] = asyncio.create_task(work, name=name)
        self._tasks[name].add_done_callback(self._on_end)

    async def cancel(self, *names: str) -> None:
        """Returns when they have ended. They stay listed, so a caller that is itself cancelled leaves no orphan."""
        tasks = [self._tasks[name] for name in names if name in self._tasks]
        while running := [task for task in tasks if not task.done()]:
            for task in running:  # again and again, since asyncio.wait_for in Python 3.11 can swallow a cancellation
                task.cancel()
            await asyncio.wait(running, timeout=2)

    async def close(self) -> None:
        self._closed = True
        await self.cancel(*self._tasks)

    async def watch(self) -> None:
        """Raises whatever has stopped a part."""
        await self._failed.wait()
        assert self.failure is not None
        raise self.failure

    def _on_end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and self.failure is None:
            if isinstance(error, Unavailable | ExceptionGroup) and self._is_deposed():
                return
            if isinstance(error, Unavailable):
                error = Failure(f"{task.get_name()} cannot read the store: {error}")
            elif not isinstance(error, Failure):
                log.error("a part of the daemon crashed", part=task.get_name(), exc_info=error)
                error = Failure(f"{task.get_name()} crashed; please report the error above")
            self.failure = error
            self._failed.set()
            for other in self._tasks.values():  # the engine may be in any state, and must commit nothing more
                other.cancel()
