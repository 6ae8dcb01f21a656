"""The `truckroll` command.

Each subcommand is the function `command` in the module of its name. Those modules import the heavy libraries inside
that function, so that `--help` is quick. `query` reads its own arguments, since starting Typer would take longer than
all the rest of it.
"""

import gc
import os
import sys
from importlib import import_module
from keyword import iskeyword
from typing import TYPE_CHECKING, Annotated, Any

from truckroll.errors import Failure

if TYPE_CHECKING:
    import typer

COMMANDS = (
    "demo",
    "run",
    "check",
    "status",
    "health",
    "report",
    "replay",
    "train",
    "compare",
    "models",
    "export",
    "backup",
    "restore",
    "convert",
    "import",
    "probe",
    "notify-test",
    "password",
    "simulate",
    "query",
    "maxent",
)
_COMPILE_ON_THE_MAIN_THREAD = ("replay", "train", "compare", "report")


def _command(name: str) -> Any:
    return import_module(f"{__name__}.{name.replace('-', '_')}{'_' * iskeyword(name)}").command


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"truckroll {version('truckroll')}")
        sys.exit()


class _PlainFlags:
    """Typer's help shows a flag as if it took a value, `<bool>`."""

    def get_params(self, ctx: Any) -> list[Any]:
        params: list[Any] = super().get_params(ctx)  # type: ignore[misc]  # it is mixed into a command
        for param in params:
            param.metavar = "" if getattr(param, "is_flag", False) else param.metavar
        return params


def build_app(names: tuple[str, ...] = COMMANDS) -> "typer.Typer":
    import typer
    from typer.core import TyperCommand, TyperGroup

    class Command(_PlainFlags, TyperCommand): ...

    class Group(_PlainFlags, TyperGroup): ...

    app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def truckroll(
        _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    ) -> None:
        """Tells an ISP when to send a truck and when to add call-centre staff."""

    for name in names:
        if isinstance(command := _command(name), typer.Typer):  # it has subcommands
            for each in command.registered_commands:
                each.cls = Command
            app.add_typer(command, name=name, cls=Group)
        else:
            app.command(name, cls=Command)(command)
    return app


def main() -> None:
    gc.set_threshold(50_000)  # imports and events make many objects and few cycles, so collections find little
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, so its threads would only spin
    name = sys.argv[1] if sys.argv[1:] else ""
    if name in _COMPILE_ON_THE_MAIN_THREAD:
        from truckroll.cli.interrupts import defer_ctrl_c_in_llvm

        defer_ctrl_c_in_llvm()
    try:
        if name == "query":
            _command(name)()
        else:
            build_app((name,) if name in COMMANDS else COMMANDS)(prog_name="truckroll")
    except Failure as failure:
        print(f"truckroll: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
    finally:
        gc.freeze()  # or else the interpreter sweeps all of the libraries' objects as it exits
