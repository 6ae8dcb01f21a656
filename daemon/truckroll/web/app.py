"""The HTTP server."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from html import escape

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from truckroll.errors import Failure
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES
from truckroll.settings.daemon import Address
from truckroll.store import Unavailable
from truckroll.web import api, auth, console, records, subscribers
from truckroll.web.backend import Backend
from truckroll.web.cache import CACHE, Cache
from truckroll.web.common import BACKEND, Refusal, reply
from truckroll.web.guard import PROBES, add_safe_headers, guard
from truckroll.web.metrics import ServiceMetrics

_ABSENT = (
    '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="refresh" content="2"><title>truckroll</title><h1>truckroll</h1><p>Just now, {}.'
)


def build_app(backend: Backend) -> web.Application:
    """Every route that is added here is behind the guard, and is called only while the service runs."""
    app = web.Application(middlewares=[guard, _only_while_running], client_max_size=MAX_MESSAGE_BYTES + 1)
    app[BACKEND] = backend
    app[api.UPLOADS] = asyncio.Semaphore(api.MAX_UPLOADS)
    app[CACHE], app[auth.SESSIONS], app[subscribers.TABLES] = Cache(), auth.Sessions(), subscribers.Tables()
    app.on_response_prepare.append(add_safe_headers)
    metrics = ServiceMetrics(backend)

    async def scrape(_: web.Request) -> web.Response:
        text = generate_latest(metrics)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    app.add_routes([web.get("/healthz", _health), web.get("/readyz", _readiness), web.get("/metrics", scrape)])
    app.add_routes([*api.routes, *auth.routes, *records.routes, *subscribers.routes])
    console.mount(app)
    return app


@asynccontextmanager
async def serve_http(backend: Backend) -> AsyncIterator[str]:
    """Yields the URL that it serves."""
    settings = backend.settings.http
    logger = logging.getLogger(__name__)
    logger.addFilter(_is_our_fault)
    runner = web.AppRunner(build_app(backend), access_log=None, logger=logger, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *settings.address, ssl_context=settings.tls()).start()
        except OSError as error:
            raise Failure(f"cannot listen on {settings.listen} (http.listen): {error.strerror}") from None
        yield f"http{'s' if settings.cert_file else ''}://{Address(*runner.addresses[0][:2])}"
    finally:
        await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Filters out aiohttp's tracebacks for malformed requests, which quote the request with its token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


@web.middleware
async def _only_while_running(request: web.Request, handler: Handler) -> web.StreamResponse:
    backend = request.app[BACKEND]
    try:
        if not backend.running and request.path == "/":
            return web.Response(text=_ABSENT.format(escape(backend.absence())), content_type="text/html")
        if not backend.running and request.path not in (*PROBES, "/metrics"):
            raise Unavailable(backend.absence())
        return await handler(request)
    except Unavailable as error:
        raise Refusal(503, str(error), {"Retry-After": "5"}) from None


async def _health(_: web.Request) -> web.Response:
    return reply({"alive": True})


async def _readiness(request: web.Request) -> web.Response:
    obstacles = request.app[BACKEND].obstacles()
    return reply({"ready": not obstacles, "obstacles": obstacles}, 503 if obstacles else 200)
