"""The state folder's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DATABASE, LOCK, WATERMARK = "truckroll.db", "lock", "watermark"
# These were kept beside the database up to format 2.
KEY = "caller.key"
SOURCES = ("broker", "feeds", "prometheus", "pushed-windows", "queue-log", "radius", "zabbix")  # each as NAME.json


def older_files(folder: Path) -> list[Path]:
    names = (KEY, "witness.jsonl", *(f"{source}.json" for source in SOURCES))
    return [folder / name for name in names if (folder / name).exists()]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty draft that only its owner can read. It takes the place of `path` once it is whole and on disk."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
