"""Inspects and rewrites users' PromQL."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

FAILING = "count by (job, instance) (up == 0)"

_SELECTOR = re.compile(r"""([a-zA-Z_:][\w:]*)?\s*(\{("(\\.|[^"\\])*"|'(\\.|[^'\\])*'|[^{}"'])*\})?""")
_STRING_OR_COMMENT = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|`[^`]*`|#.*""")
_GROUPING = r"(?:(by|without)\s*\(([\w\s,]*)\)\s*)?"
_TOTAL = re.compile(rf"\s*(sum|count)\s*{_GROUPING}\((.*?)\)\s*{_GROUPING}", re.DOTALL | re.IGNORECASE)
# Operations that give the same total if they are applied to each device's count.
_WRAPPERS = [
    re.compile(rf"\s*{pattern}\s*", re.DOTALL | re.IGNORECASE)
    for pattern in (
        r"(?:round\s*)?\((.*)\)",
        r"label_(?:replace|join)\s*\((.*?)(?:,\s*~+\s*)+\)",
        r"(.*)\bor\s+(?:on\s*\(\s*\)\s*)?vector\s*\(\s*0\s*\)",
        r"(.*)[*/]\s*[\d.]+",
        r"[\d.]+\s*\*(.*)",
    )
]


def is_selector(promql: str) -> bool:
    """Whether it only picks series, whose samples can then be had with their true times."""
    return _SELECTOR.fullmatch(promql) is not None


def is_recording_rule(selector: str) -> bool:
    """By convention, only a rule's name has a colon."""
    return re.match(r"\w*:", selector) is not None


def only_if_scraped(promql: str, seconds: float) -> str:
    """Keeps only the results whose target was scraped in the last `seconds`, going by the time of its `up`.

    Prometheus would otherwise repeat a sample for five minutes. If several targets share a result's labels, a scrape of
    any of them will do.
    """
    targets = {"job, instance, module": 'up{module!=""}', "job, instance": "up", "instance": "up"}
    return f"({promql}\n)" + "".join(
        f" unless on ({labels}) (max by ({labels}) (timestamp({up})) <= time() - {seconds})"
        for labels, up in targets.items()
    )


def split_total(promql: str, labels: Sequence[str]) -> str | None:
    """Makes the query's `sum`s and `count`s keep the labels, so that each device has a result of its own.

    These results add up to what the query gave before. Returns None if there is no such form of it.
    """
    code = _STRING_OR_COMMENT.sub(lambda text: "~ "[text[0].startswith("#")] * len(text[0]), promql)
    if pluses := [at for at, depth in enumerate(_depths(code)) if code[at] == "+" and not depth]:
        terms = [split_total(promql[start + 1 : end], labels) for start, end in pairwise([-1, *pluses, len(code)])]
        # `+` would match no two devices. `or` keeps all results, provided that a label tells the terms apart.
        labelled = (f'label_replace({term}\n, "term", "{i}.$1", "term", "(.*)")' for i, term in enumerate(terms))
        return f"({' or '.join(labelled)})" if all(terms) else None
    if (total := _TOTAL.fullmatch(code)) and -1 not in _depths(total[4]):  # and not sum(a) - sum(b)
        word, named = (total[2] or total[5] or "by").lower(), re.findall(r"\w+", total[3] or total[6] or "")
        others = [label for label in named if label not in labels]
        grouping = ", ".join([*others, *labels] if word == "by" else others)
        return f"{total[1]} {word} ({grouping}) ({promql[total.start(4) : total.end(4)]})"
    for wrapper in _WRAPPERS:
        if (found := wrapper.fullmatch(code)) and -1 not in _depths(found[1]):
            start, end = found.span(1)
            inner = split_total(promql[start:end], labels)
            return inner and promql[:start] + inner + promql[end:]
    return None


def _depths(code: str) -> Iterator[int]:
    """How many brackets are open after each character."""
    return accumulate((each == "(") - (each == ")") for each in code)
