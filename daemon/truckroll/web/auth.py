"""Authentication. A request is from a user who has signed in, a user whom a proxy names, or a holder of the token."""

import asyncio
import hmac
import secrets
import time
from base64 import b64decode
from math import ceil
from typing import NamedTuple

import argon2
import structlog
from aiohttp import web

from truckroll.settings.users import Role, User
from truckroll.web.common import BACKEND, Parameters, Refusal, read_body, reply

log = structlog.get_logger()
routes = web.RouteTableDef()

SIGN_IN = "/api/session"
_IDLE_SECONDS = 12 * 3600
_FREE_TRIES, _LONGEST_WAIT_SECONDS = 3, 300
_MOST_WAITING, _MOST_KEPT = 8, 10_000


class Person(NamedTuple):
    name: str | None  # None: nobody has signed in, so a request may name its own author
    role: Role


class Sessions:
    """The users who are signed in. They are kept in memory only, so a restart signs everybody out."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[User, float]] = {}  # by cookie, with when each was last used
        self._failures: dict[str, tuple[int, float]] = {}  # how many, and when the next try may come
        self._checking, self._waiting, self._hasher = asyncio.Lock(), 0, argon2.PasswordHasher()

    def user(self, cookie: str) -> User | None:
        """The user's settings as they were at the sign-in."""
        user, used = self._open.pop(cookie, (None, 0))
        if user is None or time.monotonic() - used > _IDLE_SECONDS:
            return None
        self._open[cookie] = user, time.monotonic()
        return user

    def close(self, cookie: str) -> None:
        self._open.pop(cookie, None)

    async def open(self, user: User | None, password: str, who: str) -> str | None:
        """Returns the cookie, or None if the password is wrong. Each wrong one doubles the wait for `who`."""
        for table in (self._open, self._failures):
            while len(table) > _MOST_KEPT:
                del table[next(iter(table))]
        if self._waiting >= _MOST_WAITING:
            raise Refusal(429, "too many are signing in at once; try again", {"Retry-After": "1"})
        self._waiting += 1
        try:
            async with self._checking:  # one at a time, since Argon2 is made to be costly
                failures, free_at = self._failures.get(who, (0, 0))
                if (wait := ceil(free_at - time.monotonic())) > 0:
                    cause = f"too many wrong passwords; try again in {wait} s"
                    raise Refusal(429, cause, {"Retry-After": str(wait)})
                is_right = await asyncio.to_thread(self._matches, user, password)
        finally:
            self._waiting -= 1
        self._failures.pop(who, None)
        if user is None or not is_right:
            wait = min(_LONGEST_WAIT_SECONDS, 2 << (failures + 1 - _FREE_TRIES)) if failures + 1 >= _FREE_TRIES else 0
            self._failures[who] = failures + 1, time.monotonic() + wait
            return None
        self._open[cookie := secrets.token_urlsafe(32)] = user, time.monotonic()
        return cookie

    def _matches(self, user: User | None, password: str) -> bool:
        if user is None or user.password_hash is None:
            self._hasher.hash(password)  # as slow as a real check, so that timing does not reveal who is a user
            return False
        try:
            return self._hasher.verify(user.password_hash.get_secret_value(), password)
        except (argon2.exceptions.VerificationError, ValueError):
            return False


SESSIONS = web.AppKey("sessions", Sessions)


def person_of(request: web.Request) -> Person | None:
    """Returns None if the request has neither the token nor a session."""
    settings = request.app[BACKEND].settings
    http, role = settings.http, settings.http.default_role
    has_token = http.token is None or hmac.compare_digest(_credential(request), http.token.get_secret_value().encode())
    if has_token and http.user_header and (name := request.headers.get(http.user_header, "").strip()[:256]):
        listed = settings.user(name := name.encode(errors="replace").decode())
        return Person(listed.name, listed.role) if listed else Person(name, role)
    then = request.app[SESSIONS].user(request.cookies.get(_cookie(request), ""))
    if then and (now := settings.user(then.name)) and now.password_hash == then.password_hash:
        return Person(now.name, now.role)
    return Person(None, "operator") if has_token else None


def author(request: web.Request, claimed: str | None) -> str | None:
    """A name from the sign-in wins over one in the request."""
    return (person := person_of(request)) and (person.name or claimed or None)


def takes_passwords(request: web.Request) -> bool:
    return any(user.password_hash for user in request.app[BACKEND].settings.users)


class _Credentials(Parameters, kw_only=True):
    name: str
    password: str


@routes.get(SIGN_IN)
async def who_is_it(request: web.Request) -> web.Response:
    name, role = person_of(request) or (None, None)
    return reply({"name": name, "role": role, "can_sign_out": bool(name) and _cookie(request) in request.cookies})


@routes.post(SIGN_IN)
async def sign_in(request: web.Request) -> web.Response:
    given, sessions = await read_body(request.clone(client_max_size=4096), _Credentials), request.app[SESSIONS]
    user = request.app[BACKEND].settings.user(name := given.name.strip())
    if not (cookie := await sessions.open(user, given.password, f"{request.remote} {name.casefold()}")):
        # An unknown name is not logged, since it may be a password that was typed in the wrong field.
        log.warning("wrong password", user=user and user.name, address=request.remote)
        raise Refusal(401, "the name or the password is wrong")
    response = reply({"signed_in": True})
    is_encrypted = request.secure or request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(_cookie(request), cookie, httponly=True, samesite="Strict", secure=is_encrypted or None)
    return response


@routes.delete(SIGN_IN)
async def sign_out(request: web.Request) -> web.Response:
    request.app[SESSIONS].close(request.cookies.get(_cookie(request), ""))
    response = reply({"signed_in": False})
    response.del_cookie(_cookie(request))
    return response


def _cookie(request: web.Request) -> str:
    """Browsers share cookies between the ports of a host, which may have a daemon each."""
    return f"truckroll-{request.app[BACKEND].settings.http.address.port}"


def _credential(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    try:
        return b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.strip().encode()
    except ValueError:
        return b""
