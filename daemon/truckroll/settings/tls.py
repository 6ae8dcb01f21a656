"""Checks of the URLs and certificates in the settings."""

import ssl
from pathlib import Path
from typing import Literal

from yarl import URL

# What OpenSSL says only under VERIFY_X509_STRICT, which Python sets from 3.13 on.
_STRICT_COMPLAINTS = (
    "key usage extension",
    "key identifier",
    "not marked critical",
    "invalid ca certificate",
    "empty subject alternative name",
)


def web_address(text: str) -> URL | None:
    """None unless it is an HTTP or HTTPS URL with a host. The parser's own error may quote a password."""
    try:
        url = URL(text.strip())
        return url if url.scheme in ("http", "https") and url.host else None
    except ValueError:
        return None


def tls_context(purpose: ssl.Purpose, ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    """Raises ValueError."""
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")  # a daemon must not stop to prompt for one
    except OSError as error:
        raise ValueError(f"cannot load {' and '.join(str(f) for f in (ca, cert, key) if f)}: {error}") from None
    return context


def trusting(ca: Path | None) -> ssl.SSLContext | Literal[True]:
    """The `ssl` of an aiohttp request, for which True means the system's authorities. Raises ValueError."""
    return tls_context(ssl.Purpose.SERVER_AUTH, ca, None, None) if ca else True


def certificate_remedy(error: object) -> str:
    """Words to append to a failed verification, or none if the error says all."""
    if not any(complaint in str(error).lower() for complaint in _STRICT_COMPLAINTS):
        return ""
    return (
        "; a certificate lacks an extension that RFC 5280 requires, which Python checks from 3.13 on."
        " Issue the authority's again with `-addext basicConstraints=critical,CA:true -addext"
        " keyUsage=critical,keyCertSign`, and the server's with `authorityKeyIdentifier` and `subjectAltName`"
    )
