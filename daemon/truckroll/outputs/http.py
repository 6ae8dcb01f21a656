"""Receivers that take a POST. Their URLs are secrets, so no text from the HTTP client or the server is passed on."""

import hashlib
import os
import time
from collections.abc import Mapping
from datetime import tzinfo
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from importlib.metadata import version

import aiohttp
from pydantic import SecretStr
from yarl import URL

from truckroll.errors import BadSetup
from truckroll.outputs.channel import Blame, Channel, Undelivered
from truckroll.settings.receivers import Receiver
from truckroll.settings.tls import certificate_remedy, trusting, web_address

MAX_RETRY_AFTER_SECONDS = 3600
_GONE = 410
_BLAME = dict.fromkeys([400, 409, 413, 422], Blame.MESSAGE) | dict.fromkeys([403, 404, _GONE, 500], Blame.EITHER)


class HttpChannel(Channel):
    def __init__(self, name: str, receiver: Receiver, zone: tzinfo) -> None:
        super().__init__(name, queue=f"{receiver.kind}:{name}")
        self.kind, self.kinds, self.regions = receiver.kind, receiver.kinds, receiver.regions
        self.topics, self.least_severity = receiver.topics, receiver.least_severity
        self.give_up_hours = receiver.give_up_hours
        self._receiver = receiver
        self._zone = zone  # for the times that people read
        self._url = self._parse_url("url", receiver.url)
        self._proxy = self._parse_url("proxy", receiver.proxy) if receiver.proxy else None
        try:
            self._tls = trusting(receiver.ca_file)
        except ValueError as error:
            raise self._bad(str(error)) from None
        self._session: aiohttp.ClientSession | None = None
        self._headers = {"Content-Type": "application/json", "User-Agent": f"truckroll/{version('truckroll')}"}
        if receiver.token:
            token = receiver.token.get_secret_value().strip()
            if self._url.user or self._url.password:
                raise self._bad("give a `token` or a password in the URL, not both")
            if not (token.isascii() and token.isprintable()):
                raise self._bad("`token` must be one line of ASCII")
            self._headers["Authorization"] = f"Bearer {token}"
        if receiver.name is None:
            # Its number changes when the list is edited, and a queue must not pass to another receiver.
            self.queue = f"{self.kind}#{hashlib.sha256(str(self._url).encode()).hexdigest()[:12]}"

    async def send(self, body: bytes) -> str:
        return await self._post(body)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def _post(self, body: bytes, headers: Mapping[str, str] | None = None) -> str:
        seconds = self._receiver.timeout_seconds
        if self._session is None:
            self._session = aiohttp.ClientSession(headers=self._headers, timeout=aiohttp.ClientTimeout(seconds))
        try:
            async with self._session.post(
                self._url, data=body, headers=headers, allow_redirects=False, ssl=self._tls, proxy=self._proxy
            ) as response:
                answer = f"{response.status} {responses.get(response.status, '')}".strip()
                if 200 <= response.status < 300:
                    return answer
                if 300 <= response.status < 400:
                    answer += " (redirects are not followed)"
                wait = retry_after(response.headers.get("Retry-After", ""), time.time())
                raise Undelivered(answer, _BLAME.get(response.status, Blame.RECEIVER), wait, response.status == _GONE)
        except TimeoutError:
            raise Undelivered(f"no answer within {seconds:g} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Undelivered(_describe(error)) from None

    def _bad(self, cause: str) -> BadSetup:
        return BadSetup(f"receiver {self.name}: {cause}")

    def _parse_url(self, key: str, secret: SecretStr) -> URL:
        if (url := web_address(text := secret.get_secret_value())) and len(text.split()) == 1:
            return url
        raise self._bad(f"`{key}` is not of the form http://host/path or https://host/path")


def retry_after(header: str, now: float) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date; 0 if it is neither."""
    try:
        seconds = float(header)
    except ValueError:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - now if date and date[0] <= 9999 else 0
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else 0


def _describe(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return f"its certificate is not trusted, has expired or is for another host{certificate_remedy(error)}"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "its host name was not found"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
        case _:
            return f"the connection failed ({type(error).__name__})"
