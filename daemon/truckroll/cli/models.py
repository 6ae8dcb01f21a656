import sys
from typing import Annotated

import typer

from truckroll.cli.common import Config
from truckroll.errors import BadSetup, Failure


def command(
    config: Config = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the version before the one in use.")] = False,
    use: Annotated[int | None, typer.Option(metavar="VERSION", max=1 << 62, min=1, help="Go to this version.")] = None,
    show: Annotated[int | None, typer.Option(metavar="VERSION", max=1 << 62, min=1, help="Print its file.")] = None,
) -> None:
    """List the daemon's models, or roll back. A running daemon follows within seconds, and keeps its beliefs."""
    from truckroll.events import utc
    from truckroll.settings.daemon import load_settings
    from truckroll.store import open_store

    if rollback + (use is not None) + (show is not None) > 1:
        raise BadSetup("give only one of --rollback, --use and --show")
    with open_store(load_settings(config).location, "guest" if rollback or use else "reader") as store:
        models = store.models
        if show is not None:
            sys.stdout.buffer.write(models.body(show))
            return
        if rollback:
            chosen = models.chosen()
            if not (earlier := [it.version for it in models.versions() if chosen and it.version < chosen.version]):
                raise Failure("there is no earlier model to go back to")
            use = earlier[-1]
        if use is not None:
            with store.transaction():
                models.choose(use)
        print(f"  {'version':>7}  {'made (UTC)':16}  {'source':8}  {'score':>10}  changes")
        for model in models.versions():
            score = "" if model.score is None else f"{model.score:.6g}"
            mark = "*" if model.chosen else " "
            row = f"{mark} {model.version:7}  {utc(model.created):%F %R}  {model.source:8}  {score:>10}  "
            print((row + model.changes.replace("\n", "\n" + " " * len(row))).rstrip())
        if last := models.last_training():
            print(f"Last training, {utc(last.finished):%F %R}: {last.result}", end="")
            print("" if last.result == "replaced" else f" ({last.detail})")
