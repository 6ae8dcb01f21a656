"""Requests to other systems' APIs, with their failures in plain words."""

import ssl
from collections.abc import Mapping
from importlib.metadata import version

import aiohttp
from yarl import URL

from truckroll.inputs.common.parsed import Unreadable
from truckroll.settings.tls import certificate_remedy

MAX_ANSWER_BYTES = 64 << 20


class TooLarge(Unreadable):
    """A smaller request may succeed."""


def session() -> aiohttp.ClientSession:
    """api.weather.gov refuses a request that has no User-Agent."""
    return aiohttp.ClientSession(headers={"User-Agent": f"truckroll/{version('truckroll')}"}, trust_env=True)


async def get(
    http: aiohttp.ClientSession,
    url: URL,
    headers: Mapping[str, str],
    timeout_seconds: float,
    tls: ssl.SSLContext | bool = True,
    follow_redirects: bool = False,
) -> tuple[int, bytes]:
    """Returns the status and the body. By default a redirect fails, so that the headers go to no other server.

    Raises Unreadable in place of aiohttp's errors, since those quote the address, which may hold a secret.
    """
    limit, body = aiohttp.ClientTimeout(total=timeout_seconds), bytearray()
    try:
        async with http.get(url, headers=headers, timeout=limit, ssl=tls, allow_redirects=follow_redirects) as response:
            if 300 <= response.status < 400 and not follow_redirects:
                target = url.join(URL(response.headers.get("Location", ""))).with_user(None).with_query(None)
                raise Unreadable(f"it redirects to {str(target)[:200]}; correct the url")
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > MAX_ANSWER_BYTES:
                    raise TooLarge(f"its answer is larger than {MAX_ANSWER_BYTES >> 20} MiB, which is the limit")
            return response.status, bytes(body)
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
