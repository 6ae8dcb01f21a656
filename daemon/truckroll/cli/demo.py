"""`truckroll demo`."""

from pathlib import Path
from typing import Annotated

import typer

from truckroll.errors import BadSetup


def command(
    exit_after: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop this long after the daemon is ready.")
    ] = None,
    speed: Annotated[float, typer.Option(min=1, help="Times real time.")] = 180,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="The console's address, on loopback.")] = None,
    sign_in: Annotated[bool, typer.Option("--sign-in", help="Have two operators and a viewer sign in.")] = False,
) -> None:
    """Watch the real daemon at work on a simulated ISP, with time sped up. It needs no set-up and keeps nothing."""
    import asyncio
    import tempfile

    from truckroll import logs
    from truckroll.settings.daemon import HttpSettings

    try:
        http = HttpSettings(listen=listen) if listen else None
    except ValueError:
        raise BadSetup(f"--listen {listen}: write a loopback address and a port, like 127.0.0.1:9870") from None
    logs.configure("warning", "text")

    from truckroll.simulation.demo import Demo

    with tempfile.TemporaryDirectory(prefix="truckroll-demo-") as folder:
        asyncio.run(Demo(Path(folder), speed, http, sign_in).run(exit_after))
