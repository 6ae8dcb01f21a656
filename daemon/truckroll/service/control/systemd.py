"""The sd_notify protocol. Outside systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


def notify(**fields: object) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(f"{key}={' '.join(str(value).split())}" for key, value in fields.items())
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def notify_reloading() -> None:
    notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)


def heartbeat_seconds() -> float:
    """Often enough for the watchdog, and for a status line that is up to date."""
    return min(1.0, int(os.environ.get("WATCHDOG_USEC") or 3e6) / 3e6)
