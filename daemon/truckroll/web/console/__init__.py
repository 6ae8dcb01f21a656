"""The operator's console: static pages, and the JSON API behind each of their views and actions."""

import asyncio
from pathlib import Path

from aiohttp import web

from truckroll.web.console import actions, views

_STATIC = Path(__file__).parent / "static"
# With Trusted Types the browser refuses to parse any string as HTML, so a name from outside can only be text.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def mount(app: web.Application) -> None:
    app[actions.ACTING] = asyncio.Lock()
    app.add_routes([web.get("/", _page), web.static("/static", _STATIC), *views.routes, *actions.routes])


async def _page(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})
