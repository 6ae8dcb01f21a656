"""`truckroll password`."""

import sys

import typer

from truckroll.errors import BadSetup

_SHORTEST = 10


def command() -> None:
    """Print the hash of a password, for a user's `password_hash`. It asks, or reads a line of standard input."""
    import argon2

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    if not _SHORTEST <= len(password) <= 256:
        raise BadSetup(f"a password needs {_SHORTEST} to 256 characters")
    print(argon2.PasswordHasher().hash(password))
