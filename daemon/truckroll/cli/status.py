"""`truckroll status`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from truckroll.cli.common import Config
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

    from truckroll.settings.daemon import HttpSettings

_TIMEOUT_SECONDS = 10
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_CREWS = {"on_call": "wake the crew on call", "none": "no crew is free in time"}
_STYLES = {"ok": "green", "idle": "dim", "patchy": "yellow", "failing": "bold red"}


def command(
    config: Config = None,
    url: Annotated[str | None, typer.Option(help="The daemon's address, if not that in the settings.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as the API gives it.")] = False,
) -> None:
    """Show what a running daemon sees: incidents, calls, feeds, receivers and the model."""
    from rich.console import Console

    from truckroll.settings.daemon import load_settings

    summary = _fetch(load_settings(config).http, url)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    console = Console(highlight=False)
    for part in _report(summary):
        console.print(part)


def _fetch(http: "HttpSettings", url: str | None) -> dict[str, Any]:
    import ssl
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

    tls = ssl.create_default_context()
    if url is None:
        address = http.address._replace(host=_LOOPBACK_FOR.get(http.address.host, http.address.host))
        url = f"http{'s' if http.cert_file else ''}://{address}"
        if http.cert_file:  # only the daemon's own certificate will do, whichever name it is made out to
            tls = ssl.create_default_context(cafile=http.cert_file)
            tls.check_hostname, tls.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    elif not url.startswith(("http://", "https://")) or "@" in url:
        raise BadSetup("write --url like http://127.0.0.1:9870, and give any token as TRUCKROLL_HTTP__TOKEN")
    try:
        request = Request(f"{url.rstrip('/')}/api/summary")
        if http.token:
            request.add_unredirected_header("Authorization", f"Bearer {http.token.get_secret_value()}")
        with build_opener(ProxyHandler({}), HTTPSHandler(context=tls)).open(request, None, _TIMEOUT_SECONDS) as answer:
            summary = json.load(answer)
    except HTTPError as error:
        hint = "give its token with --config or TRUCKROLL_HTTP__TOKEN" if error.code == 401 else error.reason
        if error.code == 503:  # it is starting, or it stands by and says who leads
            with suppress(ValueError, LookupError, TypeError, OSError):
                hint = _text(str(json.load(error)["error"])).plain
        raise Failure(f"{url} answered {error.code}: {hint}") from None
    except (OSError, HTTPException) as error:
        raise Failure(f"no daemon answers at {url}: {getattr(error, 'reason', error)}") from None
    except ValueError:
        summary = None
    if not isinstance(summary, dict) or "incidents" not in summary:
        raise Failure(f"{url} is not the address of a truckroll daemon")
    return summary


def _report(summary: dict[str, Any]) -> Iterator["RenderableType"]:
    now, states = datetime.fromisoformat(summary["time"]).astimezone(ZoneInfo(summary["timezone"])), summary["states"]
    counts = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in reversed(states.items()) if count)
    yield _text(f"truckroll at {now:%F %R %Z}", "bold")
    yield from (_text(warning, "bold yellow") for warning in summary["warnings"])
    if not summary["events"]:
        yield _text(f"No events yet. Publish to {summary['mqtt']['topics'][0]}, or post to /api/events.", "yellow")
    facts = {
        "Nodes": f"{summary['nodes']:,}{counts and ': '}{counts}",
        "Subscribers": f"{summary['subscribers_dark']:,} of {summary['subscribers']:,} dark",
        "Calls": _calls(summary["calls"], summary["agents"]),
        "Model": "version {version} ({source})".format(**summary["model"]),
    }
    yield _table([[_text(name, "dim"), _text(fact)] for name, fact in facts.items()])

    incidents, watching, unmatched = summary["incidents"], summary["watching"], summary["unmatched"]
    standings = (standing for incident in incidents["items"] for standing in incident["decisions"])
    decisions = [_decision(each) for each in standings]
    heading = "Open incidents, those not taken on first" if decisions else "No open incidents"
    yield from _section(heading, decisions, incidents["total"])
    if watching["total"]:
        rows = [
            [_text(row["node"], "bold"), _text(row["state"].replace("_", " ")), _text(row["why"])]
            for row in watching["items"]
        ]
        yield from _section("No truck yet", rows, watching["total"])
    for title, parts in (("Feeds", summary["feeds"]), ("Receivers", summary["receivers"])):
        rows = [[_text(p["state"], _STYLES[p["state"]]), _text(p["name"]), _text(p["detail"])] for p in parts]
        yield from _section(title, rows, len(rows))
    if unmatched["total"]:
        rows = [[_text(each["name"]), _text(f"x {each['count']:,}")] for each in unmatched["items"]]
        yield from _section("Names that matched no node", rows, unmatched["total"])


def _calls(outlook: dict[str, Any] | None, plan: dict[str, Any]) -> str:
    if outlook is None:
        return "no forecast yet"
    period = outlook["next"]
    roster = "" if period["roster"] is None else f", {period['roster']:,} on the roster"
    return f"{period['expected_calls']:,.0f} expected in 30 min; agents: {plan['next']['agents']:,} needed{roster}"


def _decision(standing: dict[str, Any]) -> list["Text"]:
    decision = standing["decision"]
    kind, taken = decision["kind"], decision.get("acknowledged")
    figures = ""
    if kind == "dispatch":
        figures = f"{standing.get('cost_per_hour', 0):,.0f}/h"
        if "damage_probability" in standing:  # a generator job has none
            figures += f", {min(0.99, standing['damage_probability']):.0%} damage"
    style = "bold red" if kind == "dispatch" and not taken else "bold"
    state = "scheduled" if decision.get("urgency") == "scheduled" else _CREWS.get(decision.get("crew"))
    words = "; ".join(filter(None, (decision["reason"], decision.get("latest"), "acknowledged" if taken else state)))
    return [_text(kind, style), _text(figures), _text(words)]


def _section(title: str, rows: list[list["Text"]], total: int) -> Iterator["RenderableType"]:
    yield ""
    yield _text(title, "bold")
    if rows:
        yield _table(rows)
    if total > len(rows):
        yield _text(f"and {total - len(rows):,} more", "dim")


def _table(rows: list[list["Text"]]) -> "RenderableType":
    from rich.table import Column, Table

    table = Table.grid(*(Column(overflow="fold") for _ in rows[0]), padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    return table


def _text(words: str, style: str = "") -> "Text":
    """Names come from outside, and must not steer the terminal."""
    from rich.text import Text

    return Text("".join(letter if letter.isprintable() else " " for letter in words), style)
