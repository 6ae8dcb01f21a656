"""`truckroll import`: prints what other systems know, as events or as a node table."""

import csv
import os
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.common import read_moment, read_translator, say
from truckroll.errors import BadSetup, Failure
from truckroll.inputs.common.parsed import Unreadable, listed

if TYPE_CHECKING:
    from truckroll.inputs.netbox.records import Inventory
    from truckroll.inputs.translator import Translator

command = typer.Typer(no_args_is_help=True, help="Print the past from Prometheus, or a node table from NetBox.")


@command.command()
def prometheus(
    config: Annotated[Path, typer.Option(help="The settings, which name the servers.", show_default=False)],
    since: Annotated[str, typer.Option(help="A time, a date, or an age like 30d.", show_default=False)],
    until: Annotated[str | None, typer.Option(help="The same; by default, now.")] = None,
    nodes: Annotated[Path | None, typer.Option(help="The node table, in place of that in the settings.")] = None,
) -> None:
    """Print the past of the configured queries as events, for `train` and `compare`."""
    import asyncio

    from truckroll.settings.daemon import load_settings

    settings, now = load_settings(config), time.time()
    if not settings.prometheus:
        raise BadSetup(f'{config} names no server; add [[prometheus]] with url = "http://127.0.0.1:9090"')
    start = read_moment("--since", since, settings.timezone, now)
    end = min(read_moment("--until", until, settings.timezone, now) if until else now, now)
    if start >= end:
        raise BadSetup(f"--since must be earlier than {'--until' if end < now else 'now'}")
    translator = read_translator(settings.overridden(nodes=nodes))
    asyncio.run(_print_past(translator, round(start * 1000), round(end * 1000), settings.step_seconds * 1000))


async def _print_past(translator: "Translator", start: int, end: int, step: int) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from truckroll.inputs.prometheus.history import read_history, stamp

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty())
    task = bar.add_task("Reading", total=end - start)
    events, first, last, unmatched = 0, end, start, set[str]()
    try:
        with bar:
            async for page in read_history(translator, start, end, step, say):
                sys.stdout.buffer.writelines(page.lines)
                events += len(page.times)
                first, last = int(page.times.min(initial=first)), int(page.times.max(initial=last))
                unmatched.update(problem.name for problem in page.problems if problem.name)
                for problem in (problem for problem in page.problems if not problem.name):
                    say(str(problem))
                bar.update(task, completed=page.reached - start)
        sys.stdout.flush()
    finally:
        if unmatched:
            say(f"left out, since no node has them in its `hosts`: {listed(sorted(unmatched), most=20)}")
        if events:
            say(f"{events:,} events, from {stamp(first)} to {stamp(last)}")


@command.command()
def netbox(
    url: Annotated[str, typer.Option(help="NetBox's address. The token comes from NETBOX_TOKEN.", show_default=False)],
    top: Annotated[list[str] | None, typer.Option(help="A device at the top of the network. It repeats.")] = None,
    skip_role: Annotated[list[str] | None, typer.Option(help="The slug of a role to leave out. It repeats.")] = None,
    keep_role: Annotated[list[str] | None, typer.Option(help="The slug of a role to keep. It repeats.")] = None,
) -> None:
    """Print a node table, from NetBox's devices and the paths of their cables."""
    import asyncio

    from truckroll.inputs.netbox.tree import Row, Tree

    inventory = asyncio.run(_fetch_inventory(url, os.environ.get("NETBOX_TOKEN", "").strip()))
    roles = {device.role_slug for device in inventory.devices.values()}
    for role in (*(skip_role or ()), *(keep_role or ())):
        if role not in roles:
            raise BadSetup(f"no device has the role {role!r}; there are {', '.join(sorted(roles))}")
    tree = Tree(inventory, top or (), skip_role or (), keep_role or ())
    for remark in tree.remarks:
        say(remark)
    if not (rows := list(tree.rows())):
        raise Failure("NetBox shows no active device that carries traffic")
    csv.writer(sys.stdout, lineterminator="\n").writerows([Row._fields, *rows])
    backups, unknown = sum(bool(row.backup) for row in rows), sum(not row.subscribers for row in rows)
    say(f"nodes: {len(rows):,}, with a backup: {backups:,}, with `subscribers` left to fill in: {unknown:,}")


async def _fetch_inventory(address: str, token: str) -> "Inventory":
    from truckroll.inputs.common.http import session
    from truckroll.inputs.netbox.api import NetBox
    from truckroll.settings.tls import web_address

    if not (url := web_address(address)):
        raise BadSetup("--url: write it like https://netbox.example.net")
    if not re.fullmatch(r"[ -~]*", token):
        raise BadSetup("NETBOX_TOKEN has a line break or a character outside ASCII")
    try:
        async with session() as http:
            return await NetBox(url, token, http).inventory()
    except Unreadable as error:
        raise Failure(f"NetBox: {error}") from None
