"""`truckroll report`."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truckroll.cli.common import Config, read_moment
from truckroll.cli.history import EventFile, ModelOption, NodesOption, read_setup
from truckroll.errors import BadSetup

if TYPE_CHECKING:
    from truckroll.service.setup import Setup
    from truckroll.store import Store
    from truckroll.topology import Topology

_TIME = "A time, a date, or an age like 30d."


def command(
    events: Annotated[
        Path | None, typer.Argument(help="A file of events to report on, in place of the daemon's records.")
    ] = None,
    config: Config = None,
    since: Annotated[str | None, typer.Option(help=f"{_TIME} Without it, all that is on record.")] = None,
    until: Annotated[str | None, typer.Option(help=_TIME)] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the outages for a spreadsheet.")] = False,
    nodes: NodesOption = None,
    model: ModelOption = None,
) -> None:
    """Print a period's outages, availability and repeat offenders, and what the trucks found."""
    import time
    from zoneinfo import ZoneInfo

    from truckroll.events import YEAR_1990, YEAR_2200
    from truckroll.outputs.report import in_words, outages_as_csv
    from truckroll.store.report import compile_report

    setup = read_setup(config, nodes, model, with_model=events is not None)
    timezone, now = setup.settings.timezone, time.time()
    start = read_moment("--since", since, timezone, now) if since else YEAR_1990
    end = read_moment("--until", until, timezone, now) if until else YEAR_2200
    if start >= end:
        raise BadSetup("--since must be earlier than --until")
    with _replayed(events, setup) if events else _stored(setup) as (store, topology):
        report = compile_report(store, topology, start, end)
    if csv:
        sys.stdout.buffer.write(outages_as_csv(report, ZoneInfo(timezone)))
    else:
        print(*in_words(report, ZoneInfo(timezone)), sep="\n")


@contextmanager
def _stored(setup: "Setup") -> Iterator[tuple["Store", "Topology"]]:
    from truckroll.store import open_store, snapshot

    with open_store(setup.settings.location, "reader") as store:
        saved = None if setup.topology else store.journal.snapshot()  # it has the nodes that were learned
        yield store, snapshot.decode_setup(saved.engine)[0] if saved else setup.topology


@contextmanager
def _replayed(events: Path, setup: "Setup") -> Iterator[tuple["Store", "Topology"]]:
    """A scratch store, with the records that a daemon would have kept of these events."""
    import tempfile

    from truckroll.decisions import Forecast
    from truckroll.events import seconds
    from truckroll.store import Store
    from truckroll.store.journal import Entry

    file = EventFile(events, setup)
    engine = file.new_engine()
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder), "owner")) as store:
        with store.transaction():
            for batch in chain(file, [None]):
                made = engine.finish() if batch is None else engine.feed(batch)
                store.decisions.add(each for each in made if not isinstance(each, Forecast))
                store.outages.put(engine.take_outages(and_open=batch is None))
                store.audit.add(engine.take_actions())
                if batch and engine.now:
                    store.outages.begin(min(engine.now, seconds(batch[0].time or engine.now)))
            store.journal.append(1, Entry([]), engine)  # which says where the records end
        file.conclude()
        yield store, engine.topology
