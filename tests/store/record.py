"""Records the present format, while it is unreleased: its forms, and state that every later release must open.

python -m tests.store.record
"""

import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.service.rig import lines
from tests.store import forms, scene
from truckroll.store.formats import FORMAT

RELEASED = 2  # the newest format that a release has written; raise it with each release
DATA = Path(__file__).parent / "data"
PRESENT = DATA / f"format-{FORMAT}"


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_folders(out):
    out.mkdir(exist_ok=True)
    for ending, status in {"stopped": 0, "killed": -signal.SIGKILL}.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            scene.write_inputs(folder)
            if ending == "stopped":
                train = ["train", "-", "--nodes", folder / "nodes.csv", "--out", out / "model.json"]
                subprocess.run([sys.executable, "-m", "truckroll", *train], input=lines(scene.history()), check=True)
            (folder / "model.json").write_bytes((out / "model.json").read_bytes())
            assert subprocess.run([sys.executable, "-m", scene.__name__, folder, ending]).returncode == status
            with tarfile.open(out / f"{ending}.tar.xz", "w:xz") as archive:
                archive.add(folder, ".", filter=_without_owner)


if __name__ == "__main__":
    if FORMAT <= RELEASED:
        sys.exit(f"Format {FORMAT} is released, so its record stays. Add a step to store/formats/ first.")
    write_folders(PRESENT)
    (PRESENT / "forms.txt").write_text("\n".join(forms.describe()) + "\n")
