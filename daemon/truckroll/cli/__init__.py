"""The `truckroll` command.

Each subcommand is the function `command` in the module of its name. Those modules import the heavy libraries inside
that function, so that `--help` is quick. `query` reads its own arguments, since starting Typer would take longer than
all the rest of it.
"""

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
    chosen = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        if chosen == ("query",):
            _command("query")()
        else:
            build_app(chosen or COMMANDS)(prog_name="truckroll")
    except Failure as failure:
        print(f"truckroll: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
