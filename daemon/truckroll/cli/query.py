"""`truckroll query`."""

import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Collection
from typing import TYPE_CHECKING

from truckroll.errors import BadSetup, Failure

if TYPE_CHECKING:
    from truckroll_models.bayes import Explanation, Network

_BAR_WIDTH = 20


def command() -> None:
    """Ask a Bayes net, as in: truckroll query Damage --given Call=true --given Alert=true"""
    parser = ArgumentParser("truckroll query", description=command.__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("variables", nargs="*", metavar="VAR", help="By default, all that are not given.")
    add("--given", action="append", metavar="VAR=STATE", help="An observed state. Repeats.")
    add("--soft", action="append", metavar="VAR=W,W,...", help="Soft evidence: a likelihood for each state. Repeats.")
    add("--network", metavar="BIF", help="By default, the ISP net.")
    add("--mpe", action="store_true", help="The most probable states of all variables together.")
    add("--map", action="store_true", dest="map_", help="The most probable states of the VARs together.")
    add("--json", action="store_true", dest="as_json", help="Print JSON.")
    try:
        print(_answer(**vars(parser.parse_intermixed_args(sys.argv[2:]))), flush=True)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _answer(
    variables: list[str],
    given: list[str] | None,
    soft: list[str] | None,
    network: str | None,
    mpe: bool,
    map_: bool,
    as_json: bool,
) -> str:
    from truckroll_models import bayes

    if mpe and map_:
        raise BadSetup("choose one of --mpe and --map")
    if map_ and not variables:
        raise BadSetup("--map needs the variables to explain, as in: truckroll query Damage Outage --map")
    if mpe and variables:
        raise BadSetup("--mpe explains every variable; use --map for only some of them")
    try:
        net = bayes.read_bif(network) if network else bayes.isp_network()
    except OSError as error:
        raise BadSetup(f"{network}: {error.strerror}") from None
    except bayes.BayesError as error:
        raise BadSetup(f"{network}: {error}") from None
    try:
        names = list(dict.fromkeys(_spelt(name, net.variables) for name in variables or ()))
        evidence = {name: _spelt(state, net.states(name)) for name, state in _pairs(net, "--given", given).items()}
        weights = {name: _weights(name, text) for name, text in _pairs(net, "--soft", soft).items()}
        if mpe or map_:
            best = net.mpe(evidence, weights) if mpe else net.map(names, evidence, weights)
            return json.dumps(best._asdict()) if as_json else _explanation_table(best, evidence)
        marginals = net.marginals(names or None, evidence, weights)
        return json.dumps(marginals) if as_json else _marginal_table(marginals)
    except (bayes.ImpossibleEvidence, bayes.TooLarge) as error:
        raise Failure(str(error)) from None
    except bayes.BayesError as error:
        raise BadSetup(str(error)) from None


def _spelt(typed: str, known: Collection[str]) -> str:
    """The known name, if letter case is all that differs and only one fits."""
    fitting = [name for name in known if name.casefold() == typed.strip().casefold()]
    return fitting[0] if len(fitting) == 1 else typed.strip()


def _pairs(net: "Network", option: str, typed: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in typed or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadSetup(f"{option} {pair}: write the variable, `=` and its value, with no spaces")
        name = _spelt(name, net.variables)
        if pairs.setdefault(name, value) != value:
            raise BadSetup(f"{option} gives {name} twice, as {pairs[name]} and as {value}")
    return pairs


def _weights(name: str, text: str) -> list[float]:
    try:
        return [float(weight) for weight in text.split(",")]
    except ValueError:
        raise BadSetup(f"--soft {name}={text}: write a number for each state, as in {name}=0.2,0.9") from None


def _marginal_table(marginals: dict[str, dict[str, float]]) -> str:
    rows = [
        ("" if i else name, state, _share(probability), "#" * round(probability * _BAR_WIDTH))
        for name, marginal in marginals.items()
        for i, (state, probability) in enumerate(marginal.items())
    ]
    return _aligned([("variable", "state", "probability", ""), *rows])


def _explanation_table(best: "Explanation", given: Collection[str]) -> str:
    rows = [(name, state, "(given)" if name in given else "") for name, state in best.assignment.items()]
    table = _aligned([("variable", "state", ""), *rows])
    return f"{table}\n\nprobability, given the evidence: {_share(best.probability)}"


def _share(probability: float) -> str:
    return f"{probability:.2e}" if 0 < probability < 1e-4 else f"{probability:.6f}"


def _aligned(rows: Collection[tuple[str, ...]]) -> str:
    """By hand, because importing Rich would take longer than the query."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
