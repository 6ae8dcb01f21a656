"""What all handlers share."""

import re
from datetime import datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from aiohttp import web

from truckroll.events import utc
from truckroll.web.backend import Backend

Shape = TypeVar("Shape")

BACKEND: web.AppKey[Backend] = web.AppKey("backend")

_COMPLAINTS = {
    r"Object missing required field `(.*)`": r"`\1` is missing",
    r"Object contains unknown field `(.*)`": r"`\1` is not known here",
    r"Expected `str` of length >= 1 - at `\$\.(.*)`": r"`\1` is empty",
    r"Expected `str` of length <= (\d+) - at `\$\.(.*)`": r"`\2` is longer than \1 characters",
    r"Expected `\w+` <= (\S+?)(?:\.0)? - at `\$\.(.*)`": r"`\2` can be \1 at most",
    r"Expected `\w+` >= (\S+?)(?:\.0)? - at `\$\.(.*)`": r"`\2` must be at least \1",
    r"Expected `\w+` > (\S+?)(?:\.0)? - at `\$\.(.*)`": r"`\2` must be above \1",
    r"Expected `(?:int|float).* - at `\$\.(.*)`": r"`\1` is not a usable number",
    r"Expected `str.* - at `\$\.(.*)`": r"`\1` must be text",
    r"Expected `object`.*": "the body must be a JSON object",
    r"Invalid enum value (.*) - at `\$\.(.*)`": r"`\2` cannot be \1",
    r".*datetime.* - at `\$\.(.*)`": r"`\1` is not a time like 2026-03-16T14:30:00",
    r".* - at `\$\.(.*)`": r"`\1` is not valid",
}


class Parameters(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The base of the types that a query string or a body is read into. A misspelt key is an error."""


class Refusal(web.HTTPError):
    """Answers the request with this status, and with the cause as JSON."""

    def __init__(self, status: int, cause: str, headers: dict[str, str] | None = None) -> None:
        self.status_code, text = status, msgspec.json.encode({"error": cause}).decode()
        super().__init__(text=text, content_type="application/json", headers=headers)


def read_query(request: web.Request, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(dict(request.query), shape, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(400, _in_plain_words(error)) from None


async def read_body(request: web.Request, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=shape)
    except msgspec.ValidationError as error:
        raise Refusal(400, _in_plain_words(error)) from None
    except (ValueError, RecursionError, web.RequestPayloadError):
        raise Refusal(400, "the body is not valid JSON") from None


def time_zone(request: web.Request) -> ZoneInfo:
    return ZoneInfo(request.app[BACKEND].settings.timezone)


def to_utc(request: web.Request, moment: datetime, field: str) -> datetime:
    """A time without an offset is in the daemon's time zone, which is the one that the console shows."""
    if not 1970 <= moment.year < 2200:
        raise Refusal(400, f"`{field}` is in the year {moment.year}")
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=(zone := time_zone(request)))
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise Refusal(400, f"the clocks change in {zone} at {moment:%F %R}, so `{field}` comes twice or never")
    return utc(moment.timestamp())


def reply(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers=headers, content_type="application/json")


def reply_page(request: web.Request, items: Any, before: str | int | None) -> web.Response:
    """A header leads to the next page, if there is one."""
    more = {"Link": f'<{request.rel_url.update_query(before=before)}>; rel="next"'} if before else None
    return reply(items, headers=more)


def download(name: str, csv: bytes) -> web.Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(body=csv, content_type="text/csv", charset="utf-8", headers=headers)


def _in_plain_words(error: msgspec.ValidationError) -> str:
    """Rewords msgspec's message, since the console's forms show it to operators."""
    for pattern, words in _COMPLAINTS.items():
        if match := re.fullmatch(pattern, str(error)[:500]):
            return match.expand(words)
    return "the request is not valid"
