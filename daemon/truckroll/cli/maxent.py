"""`truckroll maxent`."""

import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from truckroll.cli.common import say
from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll_models.maxent import Fit, Reader, Tableaux

_RESULTS = re.compile(r"successes|.*_(Brief)?Output")

Method = Literal["lbfgsb", "cg", "gd"]


class _Summary(NamedTuple):
    learned: bool
    categorical: bool
    loss: float
    restarts: int
    epoch: int | None


def command(
    source: Annotated[Path, typer.Argument(metavar="FILE_OR_FOLDER", help="CSV: UR, SR, p, HR, then constraints.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")],
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="L-BFGS-B, conjugate gradient or gradient descent.")
    ] = "lbfgsb",
    restarts: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The most new starts to try.", show_default="200; 0 for gd")
    ] = None,
    init_weight: Annotated[
        float | None, typer.Option(metavar="W", help="Every constraint's first weight.", show_default="1")
    ] = None,
    random_weights: Annotated[bool, typer.Option("--random-weights", help="Start at random, from 1 to 10.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="For random weights and restarts.")] = 0,
    negative_weights: Annotated[bool, typer.Option("--negative-weights", help="Allow weights below 0.")] = False,
    l2: Annotated[float, typer.Option(min=0, metavar="STRENGTH", help="An L2 prior's strength: 1 / variance.")] = 0,
    l2_centre: Annotated[
        float | None, typer.Option("--l2-centre", "--l2-center", metavar="W", help="Its centre.", show_default="0")
    ] = None,
    rate: Annotated[float | None, typer.Option(help="A fixed rate for gd.", show_default="adaptive")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="The passes of gd.", show_default="1000")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Files to fit at once.", show_default="one a core")] = None,
) -> None:
    """Fit MaxEnt grammars with hidden structure to tableaux."""
    if random_weights and init_weight is not None:
        raise BadSetup("choose one of --init-weight and --random-weights")
    if method != "gd" and (rate is not None or epochs is not None):
        raise BadSetup("--rate and --epochs are for --method gd")
    if l2_centre is not None and not l2:
        raise BadSetup("--l2-centre needs a strength, as in --l2 0.1")
    if init_weight is not None and init_weight < 0 and not negative_weights:
        raise BadSetup("an --init-weight below 0 needs --negative-weights")
    if rate is not None and not rate > 0:
        raise BadSetup("--rate must be above 0")

    from rich.console import Console
    from rich.progress import track

    from truckroll_models import maxent

    fit = partial(
        maxent.fit,
        method=method,
        initial="random" if random_weights else 1 if init_weight is None else init_weight,
        prior=maxent.Prior(l2, l2_centre or 0) if l2 else None,
        negative=negative_weights,
        restarts=restarts,
        seed=seed,
        rate=rate,
        epochs=epochs or maxent.DEFAULT_EPOCHS,
    )
    fitted: dict[str, _Summary] = {}
    try:
        files = _files(source)
        out.mkdir(parents=True, exist_ok=True)
        with _in_parallel(partial(_fit_file, fit, out), files, jobs) as results:
            for result, file in zip(
                track(results, "Fitting", len(files), console=Console(stderr=True)), files, strict=True
            ):
                if isinstance(result, str):
                    say(f"truckroll: {result}")
                else:
                    fitted[file.stem] = result
        if fitted:
            maxent.write_successes({name: each.learned for name, each in fitted.items()}, out / "successes.csv")
            _report(fitted)
        if converged := {name: each.epoch for name, each in fitted.items() if each.epoch is not None}:
            maxent.write_epochs(converged, out / "EpochsToConvergence.txt")
    except OSError as error:
        raise Failure(f"{error.filename or out}: {error.strerror}") from None
    if len(fitted) < len(files):
        raise Failure(f"{len(files) - len(fitted)} of {len(files)} files could not be fitted")


def _files(source: Path) -> list[Path]:
    """In natural order, without hidden files, spreadsheet locks or earlier results."""
    if not source.exists():
        raise BadSetup(f"{source}: there is no such file or folder")
    if not source.is_dir():
        return [source]
    files: dict[str, Path] = {}
    for file in source.iterdir():
        wanted = file.suffix.lower() == ".csv" and not file.name.startswith((".", "~$"))
        if wanted and not _RESULTS.fullmatch(file.stem) and files.setdefault(file.stem, file) != file:
            raise BadSetup(f"{file} and {files[file.stem]} would write the same results; rename one")
    if not files:
        raise BadSetup(f"{source}: it holds no .csv file of tableaux")
    return sorted(files.values(), key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.stem))


@contextmanager
def _in_parallel(
    job: Callable[[Path], _Summary | str], files: list[Path], jobs: int | None
) -> Iterator[Iterator[_Summary | str]]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    workers = min(jobs or os.cpu_count() or 1, len(files))
    if workers == 1:
        yield map(job, files)
        return
    pool = ProcessPoolExecutor(workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL))
    try:
        yield pool.map(job, files)
    except BrokenExecutor:
        raise Failure("a worker was killed, perhaps for lack of memory; try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _reader() -> "Reader":
    from truckroll_models.maxent import Reader

    return Reader()


def _fit_file(fit: "Callable[[Tableaux], Fit]", out: Path, file: Path) -> _Summary | str:
    """Or what is wrong with the file, which should not cost the others their results."""
    from truckroll_models import maxent

    try:
        tableaux = _reader().read(file)
    except maxent.TableauError as error:
        return str(error)
    except OSError as error:
        return f"{file}: {error.strerror}"
    try:
        grammar = fit(tableaux)
    except maxent.TableauError as error:
        return f"{file}: {error}"
    maxent.write_full(grammar, out / f"{file.stem}_Output.csv")
    maxent.write_brief(grammar, out / f"{file.stem}_BriefOutput.csv")
    return _Summary(grammar.learned, tableaux.categorical, grammar.loss, grammar.restarts, grammar.epoch)


def _report(fitted: dict[str, _Summary]) -> None:
    width = max(map(len, [*fitted, "language"]))
    print(f"{'language':{width}}  learned   loss      restarts")
    for name, each in fitted.items():
        verdict = "no" if not each.learned else "yes" if each.categorical else "gradient"
        print(f"{name:{width}}  {verdict:8}  {each.loss:<8.6f}  {each.restarts}")
    if judged := [each.learned for each in fitted.values() if each.categorical]:
        print(f"Learned {sum(judged)} of {len(judged)}.")
