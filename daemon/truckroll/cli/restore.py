from pathlib import Path
from typing import Annotated

import typer

from truckroll.cli.common import Config, say


def command(
    folder: Annotated[Path, typer.Argument(help="What `truckroll backup` wrote.")], config: Config = None
) -> None:
    """Put a backup in place of the stopped daemon's state. Decisions that were sent since then stay in force."""
    from truckroll.settings.daemon import load_settings
    from truckroll.store.backup import restore

    settings = load_settings(config)
    aside = restore(folder, state := settings.location, settings.state_dir)
    say(f"Restored {folder} to {state}.{f' What was there is in {aside}.' if aside else ''}")
