import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import typer

from truckroll.cli.common import Config, say


def command(
    record: Annotated[
        Literal["journal", "history", "decisions"],
        typer.Argument(help="Every recent event; the longer, thinner history for training; or the decisions."),
    ] = "journal",
    config: Config = None,
) -> None:
    """Print what the daemon has stored, as JSON Lines for `replay`, `train` or `compare`. It may be running."""
    from truckroll.settings.daemon import load_settings
    from truckroll.store import open_store
    from truckroll.store.journal import encode_events

    def report(damage: str) -> None:
        say(f"truckroll: {damage}, and is left out")

    with open_store(load_settings(config).location, "reader") as store:
        batches: dict[str, Iterator[Sequence[object]]] = {
            "journal": (entry.dated(seq) for seq, entry in store.journal.entries(on_damage=report)),
            "history": store.journal.history(report),
            "decisions": ([decision] for decision in store.decisions.all(report)),
        }
        sys.stdout.buffer.writelines(map(encode_events, batches[record]))
