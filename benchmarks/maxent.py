"""MaxEnt from files to results: `python -m benchmarks.maxent`.

The reference learner has no licence and is not run. It takes about 30 s for one language, which is the yardstick.
Times are wall times, and those of the command include its start.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

from truckroll_models import maxent

REFERENCE_SECONDS = 30
ARCHIVE = Path(__file__).parents[2] / "shared/data/maxent/input_files.tar.xz"


def command(source, out, *flags):
    arguments = [sys.executable, "-m", "truckroll", "maxent", source, "--out", out, *flags]
    subprocess.run(arguments, check=True, capture_output=True)
    return [line.endswith(",1") for line in (out / "successes.csv").read_text().splitlines()[1:]]


def library(source, out):
    reader, learned = maxent.Reader(), []
    for file in sorted(source.iterdir()) if source.is_dir() else [source]:
        grammar = maxent.fit(reader.read(file))
        maxent.write_full(grammar, out / f"{file.stem}_Output.csv")
        maxent.write_brief(grammar, out / f"{file.stem}_BriefOutput.csv")
        learned.append(grammar.learned)
    return learned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archive", type=Path, default=ARCHIVE, help="the reference learner's Input_Files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(options.archive) as archive:
            archive.extractall(scratch, filter="data")
        inputs, out = Path(scratch, "Input_Files"), Path(scratch, "out")
        languages = inputs / "TesarSmolensky-TSOG"
        work = {
            "Tesar-Smolensky, command": partial(command, languages, out),
            "Tesar-Smolensky, command, one core": partial(command, languages, out, "--jobs=1"),
            "Tesar-Smolensky, command, no restarts": partial(command, languages, out, "--restarts=0"),
            "Tesar-Smolensky, Python": partial(library, languages, out),
            "one language, command": partial(command, languages / "ts1.csv", out),
            "one language, Python": partial(library, languages / "ts1.csv", out),
            "StressTyp2-TSRevNonfin, command": partial(command, inputs / "StressTyp2-TSRevNonfin", out),
        }
        print("| work | learned | ours (s) | as a share of the reference learner's 30 s for one |\n|---|--:|--:|--:|")
        for name, job in work.items():
            out.mkdir()
            start = time.perf_counter()
            learned = job()
            seconds = time.perf_counter() - start
            print(f"| {name} | {sum(learned)} of {len(learned)} | {seconds:.2f} | {seconds / REFERENCE_SECONDS:.3f} |")
            shutil.rmtree(out)


if __name__ == "__main__":
    main()
