"""Caches answers and what is derived from the engine, so that ten consoles cost little more than one."""

import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiohttp import web

from truckroll.engine.view import View
from truckroll.topology import Topology

Result = TypeVar("Result")

_ANSWERS_KEPT = 100
_MAX_AGE = re.compile(r"max-age=(\d{1,4})\b")


class Cache:
    def __init__(self) -> None:
        self._answers: dict[str, tuple[float, bytes]] = {}
        self._topology: Topology | None = None  # that the results are for
        self._results: dict[object, tuple[object, Any]] = {}

    async def answer(self, request: web.Request, build: Callable[[], Awaitable[bytes]]) -> web.Response:
        """Builds the JSON afresh, unless the last answer is younger than the request's `max-age`."""
        accepted = _MAX_AGE.search(request.headers.get("Cache-Control", ""))
        kept = self._answers.pop(request.path_qs, None)
        if not (kept and accepted and time.monotonic() - kept[0] < int(accepted[1])):
            kept = time.monotonic(), await build()
        self._answers[request.path_qs] = kept
        if len(self._answers) > _ANSWERS_KEPT:
            del self._answers[next(iter(self._answers))]
        return web.Response(body=kept[1], content_type="application/json")

    def forget_answers(self) -> None:
        self._answers.clear()

    def per_step(self, view: View, build: Callable[[View], Result]) -> Result:
        return self._kept(view, build, view.revision())

    def per_decision(self, view: View, build: Callable[[View], Result]) -> Result:
        """Until the next step, or until a decision opens, changes or resolves."""
        return self._kept(view, build, (view.revision(), view.open_decisions()))

    def per_table(self, view: View, build: Callable[[View], Result]) -> Result:
        return self._kept(view, build, None)

    def _kept(self, view: View, build: Callable[[View], Result], version: object) -> Result:
        if view.topology is not self._topology:
            self._topology, self._results = view.topology, {}
        if build not in self._results or self._results[build][0] != version:
            self._results[build] = version, build(view)
        result: Result = self._results[build][1]
        return result


CACHE = web.AppKey("cache", Cache)
