"""Access control. Other machines need the token or a sign-in, and other sites' pages may change nothing."""

from typing import NoReturn
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from truckroll.settings.daemon import is_loopback
from truckroll.web.auth import SIGN_IN, person_of, takes_passwords
from truckroll.web.common import BACKEND, Refusal

PROBES = ("/healthz", "/readyz")
_SEND_TOKEN = "send http.token as a bearer token, or as the password with any user name"
_GIVE_TOKEN = "Not signed in. Reload the page, and give any user name with the daemon's http.token as the password."
_PAGE = '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>truckroll</title><p>'
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path in PROBES:
        return await handler(request)
    token = request.app[BACKEND].settings.http.token
    if token is None and not _named_as_loopback(request):
        # This stops DNS rebinding: a page can point its own name at 127.0.0.1, and would then pass as our origin.
        _turn_away(request, 403, "without http.token, the daemon answers only to localhost and loopback addresses")
    if request.method not in ("GET", "HEAD") and _from_another_origin(request):
        raise Refusal(403, "a page from another origin may not change anything")
    person, has_form = person_of(request), takes_passwords(request)
    if request.path == SIGN_IN and (has_form or person):
        return await handler(request)
    if person is None and not (has_form and (request.path == "/" or request.path.startswith("/static/"))):
        # A browser answers a Basic challenge with a prompt of its own, which would hide the console's form.
        challenge = 'Bearer realm="truckroll"' if has_form else 'Basic realm="truckroll", charset="UTF-8"'
        cause = "sign in, or send http.token as a bearer token" if has_form else _SEND_TOKEN
        _turn_away(request, 401, cause, {"WWW-Authenticate": challenge})
    if request.method not in ("GET", "HEAD") and person and person.role == "viewer":
        raise Refusal(403, f"{person.name} is a viewer, and may not change anything")
    return await handler(request)


async def add_safe_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


def _turn_away(request: web.Request, status: int, cause: str, headers: dict[str, str] | None = None) -> NoReturn:
    """A browser gets a page, and a program gets JSON."""
    refusal = Refusal(status, cause, headers)
    if "text/html" in request.headers.get("Accept", ""):
        refusal.content_type = "text/html"
        refusal.text = _PAGE + (_GIVE_TOKEN if cause == _SEND_TOKEN else f"Refused: {cause}.")
    raise refusal


def _named_as_loopback(request: web.Request) -> bool:
    try:
        return is_loopback(urlsplit(f"//{request.headers.get('Host', 'localhost')}").hostname or "")
    except ValueError:
        return False


def _from_another_origin(request: web.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host
