"""What all handlers share."""

from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web

if TYPE_CHECKING:
    from truckroll.service import Service

SERVICE: "web.AppKey[Service]" = web.AppKey("service")


def reply(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers=headers, content_type="application/json")


def refuse(status: int, cause: str, headers: dict[str, str] | None = None) -> web.Response:
    return reply({"error": cause}, status, headers)
