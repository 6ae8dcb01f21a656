"""Callers and subscribers are replaced by keyed hashes before anything is stored."""

import hmac

from msgspec.structs import replace

from truckroll.events import Call, Event, Session


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._keyed = hmac.new(key, digestmod="sha256")

    def __call__(self, event: Event) -> Event:
        if type(event) is Session:
            return replace(event, subscriber=self._of(event.subscriber))
        if type(event) is Call and event.caller not in (None, ""):
            return replace(event, caller=self._of(event.caller))
        return event

    def _of(self, name: object) -> str:
        digest = self._keyed.copy()
        digest.update(str(name).encode(errors="replace"))
        return digest.digest()[:12].hex()
