from pathlib import Path
from typing import Annotated

import typer

from truckroll.cli.common import Config, say


def command(
    folder: Annotated[Path, typer.Argument(help="A new folder, or an earlier backup to replace.")],
    config: Config = None,
) -> None:
    """Copy the daemon's state to a folder that only its owner can read. The daemon may be running."""
    from truckroll.settings.daemon import load_settings
    from truckroll.store.backup import back_up

    state = load_settings(config).location
    back_up(state, folder)
    say(f"Copied {state} to {folder}.")
