"""Requests to other systems' APIs, with their failures in plain words."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

import aiohttp
from yarl import URL

from truckroll.inputs.common.parsed import Unreadable
from truckroll.settings.tls import certificate_remedy

MAX_ANSWER_BYTES = 64 << 20
TIMEOUT_SECONDS = 30


class TooLarge(Unreadable):
    """A smaller request may succeed."""


class Reply(NamedTuple):
    status: int
    body: bytes


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        headers={"User-Agent": f"truckroll/{version('truckroll')}"},  # api.weather.gov refuses requests without one
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        trust_env=True,
    )


async def get(
    http: aiohttp.ClientSession,
    url: URL,
    headers: Mapping[str, str],
    timeout_seconds: float,
    tls: ssl.SSLContext | bool = True,
) -> Reply:
    """Raises Unreadable. A redirect is not followed, so that the headers go to no other server."""
    limit = aiohttp.ClientTimeout(total=timeout_seconds)
    with plain_failures(timeout_seconds):
        async with http.get(url, headers=headers, timeout=limit, ssl=tls, allow_redirects=False) as response:
            if 300 <= response.status < 400:
                place = url.join(URL(response.headers.get("Location", ""))).with_user(None).with_query(None)
                raise Unreadable(f"it redirects to {str(place)[:200]}; correct the url")
            pieces, size = [], 0
            async for piece in response.content.iter_any():
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_ANSWER_BYTES:
                    raise TooLarge(f"its answer is larger than {MAX_ANSWER_BYTES >> 20} MiB, which is the limit")
            return Reply(response.status, b"".join(pieces))


@contextmanager
def plain_failures(timeout_seconds: float) -> Iterator[None]:
    """Raises Unreadable in place of aiohttp's errors, which quote the address and so perhaps a secret."""
    try:
        yield
    except Unreadable:
        raise
    except TimeoutError:
        raise Unreadable(f"it gave no answer in {timeout_seconds:g} s") from None
    except aiohttp.ClientSSLError as error:
        raise Unreadable(f"its TLS certificate or handshake was refused{certificate_remedy(error)}") from None
    except aiohttp.ClientConnectorError:
        raise Unreadable("its server cannot be reached") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Unreadable(f"the request failed ({type(error).__name__})") from None
